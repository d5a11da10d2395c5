//! `weir capture`: from the daemon's stream to a file, a pipe or a terminal, in whole packets.

use std::{
    fs::File,
    io::{self, IsTerminal, Write},
    net::SocketAddr,
    os::{fd::AsFd, unix::fs::OpenOptionsExt},
    path::PathBuf,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail};
use etherparse::{LaxNetSlice, LaxSlicedPacket, TransportSlice};
use futures_util::TryStreamExt;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use pcap_file::pcapng::{
    Block, PcapNgParseError, PcapNgParser,
    blocks::{
        enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption},
        opt_common::CommonOption,
    },
};
use tokio::signal::unix::{SignalKind, signal};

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
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut stream = client.stream("capture", &options.query).await?;
    let mut sink = Sink::open(&options)?;
    eprintln!("Capturing. Ctrl-C ends it.");
    let end = tokio::time::sleep(options.duration.unwrap_or(Duration::MAX));
    let (mut end, mut looks) =
        (std::pin::pin!(end), tokio::time::interval(Duration::from_millis(250)));
    let outcome = loop {
        tokio::select! {
            piece = stream.try_next() => match piece {
                Ok(Some(piece)) if sink.take(&piece)? => {}
                Ok(Some(_)) => break Ok(()),
                _ => break Err(anyhow::anyhow!("the daemon has ended the capture; its log says why")),
            },
            _ = looks.tick() => if sink.is_forsaken() { break Ok(()) },
            _ = interrupt.recv() => break Ok(()),
            _ = terminate.recv() => break Ok(()),
            () = &mut end => break Ok(()),
        }
    };
    eprintln!("Captured {}.", counted(sink.packets as usize, "packet"));
    if sink.missed > 0 {
        eprintln!("{} more came too fast; narrow the filter, or give --snaplen.", sink.missed);
    }
    outcome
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

    /// Whether it is a pipe that has lost its reader. With no traffic, no write would tell.
    fn is_forsaken(&self) -> bool {
        let mut asked = [PollFd::new(self.file.as_fd(), PollFlags::empty())];
        poll(&mut asked, PollTimeout::ZERO).is_ok_and(|troubled| troubled > 0)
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
            if let Some(Block::EnhancedPacket(packet)) = block {
                self.packets += 1;
                for option in &packet.options {
                    if let EnhancedPacketOption::DropCount(missed) = option {
                        self.missed += missed;
                    }
                }
                lines.extend(self.as_text.then(|| line(&packet)));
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
