//! The lab's commands. `cargo xtask` builds this and runs it as root.

mod bench;
mod demo;

use std::sync::atomic::Ordering;

use anyhow::{Result, ensure};
use clap::Parser;
use nix::sys::signal::{SigHandler, Signal, signal};
use weir_lab::{Mode, backend, flood, fuzz, guest, soak, wait::INTERRUPTED};

#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Command {
    /// Balance real requests in a lab, and show a failover
    #[command(name = "run")]
    Demo(demo::Options),
    /// Measure nanoseconds per packet
    Bench(bench::Options),
    /// Hold connections through a long series of reloads, crashes and upgrades
    Soak {
        #[command(flatten)]
        modes: Modes,
        #[command(flatten)]
        options: soak::Options,
    },
    /// Connect during a SYN flood
    Flood {
        #[command(flatten)]
        modes: Modes,
        #[command(flatten)]
        options: flood::Options,
    },
    /// Run mutated frames through the program
    Fuzz(fuzz::Options),
    #[command(hide = true)]
    Backend(backend::Options),
    #[command(hide = true)]
    Guest,
}

#[derive(clap::Args)]
struct Modes {
    #[arg(long, value_parser = demo::mode, value_delimiter = ',', default_value = "dsr,nat,full-nat")]
    mode: Vec<Mode>,
}

fn soak(mode: Mode, options: soak::Options) -> Result<()> {
    let soak::Report { exchanges, connects } = soak::run(mode, options)?;
    let soak::Options { connections, events, .. } = options;
    println!(
        "{}: {connections} connections lived through {events} events, with {exchanges} checked exchanges and {connects} new connections",
        mode.name()
    );
    Ok(())
}

fn flood(mode: Mode, options: flood::Options) -> Result<()> {
    let flood::Report { rate, connects, at_first_try } = flood::run(mode, options)?;
    println!(
        "{}: {rate:.0} SYNs a second; {} held connections lived; {at_first_try} of {connects} connects worked at the first try",
        mode.name(),
        options.connections
    );
    ensure!(at_first_try * 100 >= connects * 99, "that is under 99%");
    ensure!(rate >= f64::from(options.rate) * 0.99, "this machine did not reach the rate");
    Ok(())
}

fn fuzz(options: fuzz::Options) -> Result<()> {
    let fuzz::Report { valid, forwarded, passed, dropped } = fuzz::run(options)?;
    println!(
        "{} frames, {valid} of them valid: {forwarded} forwarded, {passed} passed and {dropped} dropped, all as the model allows",
        options.frames
    );
    Ok(())
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Backend(options) => backend::serve(options),
        Command::Guest => {
            guest::checks();
            Ok(())
        }
        Command::Soak { modes, options } => {
            interruptible(|| modes.mode.iter().try_for_each(|&mode| soak(mode, options)))
        }
        Command::Flood { modes, options } => {
            interruptible(|| modes.mode.iter().try_for_each(|&mode| flood(mode, options)))
        }
        Command::Fuzz(options) => interruptible(|| fuzz(options)),
        Command::Demo(options) => interruptible(|| demo::run(&options)),
        Command::Bench(options) => interruptible(|| bench::run(&options)),
    }
}

/// Turns Ctrl-C into an unwinding, which takes the lab down.
fn interruptible(work: impl FnOnce() -> Result<()>) -> Result<()> {
    extern "C" fn note(_: i32) {
        INTERRUPTED.store(true, Ordering::Relaxed);
    }
    for number in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        // SAFETY: the handler only sets a flag.
        unsafe { signal(number, SigHandler::Handler(note)) }?;
    }
    std::panic::set_hook(Box::new(|panic| {
        let interrupted = INTERRUPTED.load(Ordering::Relaxed);
        eprintln!(
            "{}",
            if interrupted {
                "\nInterrupted. Cleaning up."
            } else {
                panic.payload_as_str().unwrap_or("panicked")
            }
        );
    }));
    work()
}
