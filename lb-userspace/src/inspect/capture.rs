//! `weir capture`, in the daemon: the data plane's reports, as pcapng.

use std::{
    borrow::Cow,
    collections::HashMap,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use lb_common::{
    counters::Reason,
    tap::{Look, Report, Tap},
};
use nix::time::ClockId;
use pcap_file::{
    DataLink,
    pcapng::{
        PcapNgWriter,
        blocks::{
            enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption},
            interface_description::{InterfaceDescriptionBlock, InterfaceDescriptionOption},
            interface_statistics::{InterfaceStatisticsBlock, InterfaceStatisticsOption},
            opt_common::CommonOption,
        },
    },
};
use serde::{Deserialize, Serialize};

use super::Selection;
use crate::{
    config::Config,
    control::{Failure, status::printable},
    daemon::Snapshot,
    kernel::Reports,
};

/// The directions of pcapng's `epb_flags`.
pub const INBOUND: u32 = 1;
const OUTBOUND: u32 = 2;

#[derive(Clone, Debug, Deserialize, Serialize, clap::Args)]
pub struct Query {
    #[command(flatten)]
    #[serde(flatten)]
    pub selection: Selection,
    /// Only packets that are dropped
    #[arg(long)]
    #[serde(default)]
    pub dropped: bool,
    /// Keep only this many bytes of each frame
    #[arg(short, long, value_name = "BYTES")]
    pub snaplen: Option<u32>,
}

impl Query {
    pub fn tap(&self, config: &Config) -> Result<Tap, Failure> {
        let longest = Tap::ROOM as u32 - 1;
        Ok(Tap {
            filter: self.selection.filter(config)?,
            // As for tcpdump, zero means all.
            length: self.snaplen.filter(|&it| it != 0).map_or(longest, |it| it.min(longest)),
            drops_only: self.dropped.into(),
            ..Tap::default()
        })
    }
}

pub struct Encoder {
    writer: PcapNgWriter<Vec<u8>>,
    /// The number of each interface that the stream has described.
    interfaces: HashMap<u32, u32>,
    /// When the monotonic clock was at zero.
    boot: Duration,
    missed: u64,
}

impl Encoder {
    pub fn new(snapshot: &Snapshot) -> Result<Self> {
        let uptime = Duration::from(ClockId::CLOCK_MONOTONIC.now()?);
        let mut encoder = Self {
            writer: PcapNgWriter::new(Vec::new())?,
            interfaces: HashMap::new(),
            missed: 0,
            boot: SystemTime::UNIX_EPOCH.elapsed()?.saturating_sub(uptime),
        };
        // Some readers refuse a file with no interface, even if it has no packet.
        for wire in &snapshot.plan.blueprint.wires {
            encoder.interface(wire.ifindex, snapshot)?;
        }
        Ok(encoder)
    }

    /// The next piece of the stream.
    pub fn encode(&mut self, reports: &Reports, snapshot: &Snapshot) -> Result<Vec<u8>> {
        for bytes in &reports.each {
            let (report, bytes) = bytes.split_at(size_of::<Report>());
            let report: Report = bytemuck::pod_read_unaligned(report);
            let (before, after) = bytes.split_at(report.before.kept as usize);
            let story = story(&report, snapshot);
            for (look, data, direction) in
                [(report.before, before, INBOUND), (report.after, after, OUTBOUND)]
            {
                let Look { ifindex, length: original_len @ 1.., .. } = look else { continue };
                let comment = CommonOption::Comment(Cow::Borrowed(&story));
                let options = vec![
                    EnhancedPacketOption::Flags(direction),
                    EnhancedPacketOption::Common(comment),
                ];
                let packet = EnhancedPacketBlock {
                    interface_id: self.interface(ifindex, snapshot)?,
                    timestamp: self.boot + Duration::from_nanos(report.time),
                    original_len,
                    data: data.into(),
                    options,
                };
                self.writer.write_pcapng_block(packet).context("cannot encode a packet")?;
            }
        }
        if reports.missed > 0 {
            self.missed += reports.missed;
            self.writer.write_pcapng_block(InterfaceStatisticsBlock {
                interface_id: 0,
                timestamp: SystemTime::UNIX_EPOCH.elapsed()?,
                options: vec![InterfaceStatisticsOption::IsbOsDrop(self.missed)],
            })?;
        }
        Ok(std::mem::take(self.writer.get_mut()))
    }

    fn interface(&mut self, ifindex: u32, snapshot: &Snapshot) -> Result<u32> {
        let next = self.interfaces.len() as u32;
        let number = *self.interfaces.entry(ifindex).or_insert(next);
        if number == next {
            let mut description = InterfaceDescriptionBlock::new(DataLink::ETHERNET, 0);
            let name = snapshot.topology.devices.get(&ifindex).map(|device| device.name.as_str());
            description
                .options
                .extend(name.map(|it| InterfaceDescriptionOption::IfName(it.into())));
            self.writer.write_pcapng_block(description)?;
        }
        Ok(number)
    }
}

/// What became of a packet, in words.
fn story(report: &Report, snapshot: &Snapshot) -> String {
    let identity = snapshot.ledger.backends.get(&report.backend).map(|record| &record.identity);
    let service = snapshot.service(report.service).map(|service| &service.name);
    let service = service.or(identity.map(|it| &it.service));
    let fate = match (Reason::ALL.get(report.reason as usize), identity) {
        (Some(reason), _) if report.after.length == 0 => format!("dropped: {}", reason.name()),
        (Some(reason), _) => format!("dropped and answered: {}", reason.name()),
        (None, Some(it)) if report.is_reply != 0 => format!("returned from {}", it.endpoint),
        (None, Some(it)) => format!("forwarded to {} by {}", it.endpoint, it.mode.name()),
        (None, None) => "answered".to_owned(),
    };
    service.map_or_else(|| fate.clone(), |service| format!("{}: {fate}", printable(service)))
}
