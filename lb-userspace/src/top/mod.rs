//! `weir top`: statuses go into a [`Board`], a [`Listing`] picks its rows, and `screen` draws both.

mod board;
mod figures;
mod listing;
mod screen;
mod table;
#[cfg(test)]
mod tests;

use std::{
    io::{self, IsTerminal},
    iter,
    mem::ManuallyDrop,
    ops::ControlFlow,
    pin::pin,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use board::Board;
use futures_util::{StreamExt, future::select_all, stream};
use listing::Listing;
use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, Event},
};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    time::sleep,
};

use crate::control::{Client, Failure};

/// A status costs the daemon a walk over its flows.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// Numbers that are this late are marked as stale.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Options {
    /// The time between updates, such as 500ms or 5s
    #[arg(short = 'n', long, value_name = "T", default_value = "1s", value_parser = interval)]
    interval: Duration,
}

fn interval(text: &str) -> Result<Duration> {
    let interval = humantime::parse_duration(text)?;
    ensure!(interval >= SHORTEST_INTERVAL, "the least is {SHORTEST_INTERVAL:?}");
    Ok(interval)
}

pub async fn run(Options { interval }: Options, client: &Client) -> Result<()> {
    ensure!(
        io::stdout().is_terminal(),
        Failure::usage(
            "`weir top` needs a terminal; use `ssh -t`, or `weir status --json` in a pipe or a script"
        )
    );
    let mut board = Board::new(client.status().await?, Instant::now());
    let mut listing = Listing::new(&board);
    let mut statuses = pin!(stream::repeat(()).then(async |()| {
        sleep(interval).await;
        client.status().await
    }));
    let mut ended = pin!(ending_signal()?);
    let mut terminal = Terminal::take().context("cannot use the terminal")?;
    let mut events = events();
    loop {
        terminal.0.draw(|frame| screen::draw(frame, &board, &mut listing))?;
        tokio::select! {
            Some(status) = statuses.next() => match status {
                Ok(status) => {
                    board.update(status, Instant::now());
                    listing.arrange(&board);
                }
                Err(error) => board.outage = Some(format!("{error:#}")),
            },
            Some(first) = events.recv() => {
                for event in iter::once(first).chain(iter::from_fn(|| events.try_recv().ok())) {
                    if let Event::Key(key) = event.context("cannot read the terminal")?
                        && listing.press(key, &board) == ControlFlow::Break(())
                    {
                        return Ok(());
                    }
                }
            }
            () = sleep(interval.saturating_add(PATIENCE).saturating_sub(board.taken.elapsed())),
                if board.outage.is_none() => board.outage = Some("it is slow to answer".to_owned()),
            () = &mut ended => return Ok(()),
        }
    }
}

/// Left to themselves, these would end the process with the terminal still raw.
fn ending_signal() -> Result<impl Future<Output = ()>> {
    let kinds = [
        SignalKind::hangup(),
        SignalKind::interrupt(),
        SignalKind::quit(),
        SignalKind::terminate(),
    ];
    let mut signals = kinds.into_iter().map(signal).collect::<io::Result<Vec<_>>>()?;
    Ok(async move { _ = select_all(signals.iter_mut().map(|it| Box::pin(it.recv()))).await })
}

/// Keys and changes of size. The runtime would wait for a thread of its own to end, and this never does.
fn events() -> mpsc::Receiver<io::Result<Event>> {
    let (sender, events) = mpsc::channel(256);
    thread::spawn(move || while sender.blocking_send(event::read()).is_ok() {});
    events
}

/// It is restored when this is dropped. Its own `drop` would panic if its window had been closed.
struct Terminal(ManuallyDrop<DefaultTerminal>);

impl Terminal {
    fn take() -> io::Result<Self> {
        let terminal = ratatui::try_init().inspect_err(|_| _ = ratatui::try_restore())?;
        Ok(Self(ManuallyDrop::new(terminal)))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = self.0.show_cursor();
        _ = ratatui::try_restore();
    }
}
