//! `weir capture`: from the daemon's stream to a file, a pipe or a terminal, in whole packets.

use std::{
    fs::File,
    io::{self, IsTerminal, Write},
    net::SocketAddr,
    os::{fd::AsFd, unix::fs::OpenOptionsExt},
    path::PathBuf,
    thread,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail};
use etherparse::{LaxNetSlice, LaxSlicedPacket, TransportSlice};
use futures_util::TryStreamExt;
use http_body_util::BodyDataStream;
use hyper::body::{Bytes, Incoming};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use pcap_file::pcapng::{
    Block, PcapNgParseError, PcapNgParser,
    blocks::{
        enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption},
        interface_statistics::InterfaceStatisticsOption,
        opt_common::CommonOption,
    },
};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{mpsc, oneshot},
    time::sleep,
};

use super::counted;
use crate::{
    control::Client,
    inspect::capture::{INBOUND, Query},
};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    query: Query,
    /// Write pcapng to this file, or with - to standard output. That is the default, unless it is a terminal
    #[arg(short, long, visible_short_alias = 'o', visible_alias = "output", value_name = "FILE")]
    write: Option<PathBuf>,
    /// End after this many packets
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// End after this long, such as 30s
    #[arg(long, value_name = "T", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
}

pub async fn run(options: Options, client: &Client) -> Result<()> {
    // A named pipe opens only once it has a reader.
    let sink = Sink::open(&options)?;
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut signalled =
        async || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} };
    let stream = client.stream("capture", &options.query).await?;
    eprintln!("Capturing. Ctrl-C ends it.");

    // A write may block for ever, so it has a thread that nothing need wait for.
    let (output, (pieces, to_write)) = (sink.file.try_clone()?, mpsc::channel(1));
    let (finish, mut finished) = oneshot::channel();
    thread::spawn(move || _ = finish.send(sink.drain(to_write)));
    let (outcome, patience) = tokio::select! {
        outcome = relay(stream, pieces) => (outcome, Duration::MAX),
        () = until_forsaken(&output) => (Ok(()), Duration::MAX),
        () = sleep(options.duration.unwrap_or(Duration::MAX)) => (Ok(()), Duration::MAX),
        () = signalled() => (Ok(()), Duration::from_secs(1)),
    };
    let Sink { packets, missed, .. } = tokio::select! {
        sink = &mut finished => sink??,
        () = signalled() => bail!("the reader has not taken all that was captured"),
        () = sleep(patience) => bail!("the reader has not taken all that was captured"),
    };
    eprintln!("Captured {}.", counted(packets as usize, "packet"));
    if missed > 0 {
        eprintln!("{missed} more came too fast; narrow the filter, or give --snaplen.");
    }
    outcome
}

/// Ends when the sink wants no more.
async fn relay(mut stream: BodyDataStream<Incoming>, sink: mpsc::Sender<Bytes>) -> Result<()> {
    loop {
        let piece = tokio::select! {
            piece = stream.try_next() => piece.ok().flatten(),
            () = sink.closed() => return Ok(()),
        };
        _ = sink.send(piece.context("the daemon has ended the capture; its log says why")?).await;
    }
}

/// Ends if it is a pipe that loses its reader. With no traffic, no write would tell.
async fn until_forsaken(output: &File) {
    let is_troubled =
        || poll(&mut [PollFd::new(output.as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1);
    while !is_troubled() {
        sleep(Duration::from_millis(250)).await;
    }
}

struct Sink {
    file: File,
    as_text: bool,
    parser: Option<PcapNgParser>,
    /// The start of a block whose end has not come yet.
    pending: Vec<u8>,
    wanted: Option<u64>,
    packets: u64,
    missed: u64,
}

impl Sink {
    fn open(options: &Options) -> Result<Self> {
        let file = match &options.write {
            // Packets hold other people's secrets.
            Some(path) if path != "-" => (File::options().write(true).create(true).truncate(true))
                .mode(0o600)
                .open(path)
                .with_context(|| format!("cannot write {}", path.display()))?,
            _ => io::stdout().as_fd().try_clone_to_owned()?.into(),
        };
        let (as_text, wanted) = (file.is_terminal(), options.count);
        Ok(Self { file, as_text, parser: None, pending: Vec::new(), wanted, packets: 0, missed: 0 })
    }

    fn drain(mut self, mut pieces: mpsc::Receiver<Bytes>) -> Result<Self> {
        while let Some(piece) = pieces.blocking_recv()
            && self.take(&piece)?
        {}
        Ok(self)
    }

    /// Returns whether it wants more.
    fn take(&mut self, piece: &[u8]) -> Result<bool> {
        let mut bytes = std::mem::take(&mut self.pending);
        bytes.extend_from_slice(piece);
        let (mut rest, mut lines) = (&bytes[..], String::new());
        while self.wanted != Some(self.packets) {
            let parsed = match &mut self.parser {
                Some(parser) => parser.next_block(rest).map(|(rest, block)| (rest, Some(block))),
                None => PcapNgParser::new(rest).map(|(rest, parser)| {
                    self.parser = Some(parser);
                    (rest, None)
                }),
            };
            let block;
            (rest, block) = match parsed {
                Err(PcapNgParseError::IncompleteBuffer(..)) => break,
                Err(error) => bail!("the daemon's capture is not pcapng: {error}"),
                Ok(parsed) => parsed,
            };
            match block {
                Some(Block::EnhancedPacket(packet)) => {
                    self.packets += 1;
                    lines.extend(self.as_text.then(|| line(&packet)));
                }
                Some(Block::InterfaceStatistics(counts)) => {
                    if let [InterfaceStatisticsOption::IsbOsDrop(missed)] = counts.options[..] {
                        self.missed = missed;
                    }
                }
                _ => {}
            }
        }
        let whole = &bytes[..bytes.len() - rest.len()];
        self.file.write_all(if self.as_text { lines.as_bytes() } else { whole })?;
        self.pending = rest.to_vec();
        Ok(self.wanted != Some(self.packets))
    }
}

fn line(packet: &EnhancedPacketBlock) -> String {
    let time = humantime::format_rfc3339_micros(SystemTime::UNIX_EPOCH + packet.timestamp);
    let is_inbound = packet.options.contains(&EnhancedPacketOption::Flags(INBOUND));
    let story = packet.options.iter().find_map(|option| match option {
        EnhancedPacketOption::Common(CommonOption::Comment(story)) if is_inbound => Some(&**story),
        _ => None,
    });
    let (way, ends) =
        (if is_inbound { "in " } else { "out" }, ends(&packet.data).unwrap_or_default());
    let line = format!(
        "{time} {way} {ends}, {} bytes  {}",
        packet.original_len,
        story.unwrap_or_default()
    );
    line.trim_end().to_owned() + "\n"
}

fn ends(frame: &[u8]) -> Option<String> {
    let packet = LaxSlicedPacket::from_ethernet(frame).ok()?;
    let (from, to) = match packet.net? {
        LaxNetSlice::Ipv4(ip) => {
            (ip.header().source_addr().into(), ip.header().destination_addr().into())
        }
        LaxNetSlice::Ipv6(ip) => {
            (ip.header().source_addr().into(), ip.header().destination_addr().into())
        }
        LaxNetSlice::Arp(_) => return None,
    };
    let (protocol, source, destination) = match packet.transport {
        Some(TransportSlice::Tcp(tcp)) => ("tcp", tcp.source_port(), tcp.destination_port()),
        Some(TransportSlice::Udp(udp)) => ("udp", udp.source_port(), udp.destination_port()),
        _ => return Some(format!("{from} > {to}")),
    };
    Some(format!(
        "{} > {} {protocol}",
        SocketAddr::new(from, source),
        SocketAddr::new(to, destination)
    ))
}
