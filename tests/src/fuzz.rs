//! Mutated frames through the real program, against a simple model of what it may do.

use std::net::SocketAddr;

use anyhow::{Context, Result, bail, ensure};
use etherparse::{Ipv4Header, checksum::Sum16BitWords};
use fastrand::Rng;

use crate::{
    Family, Mode,
    frames::{
        ACK, FIN, Packet, RST, SYN, Seen, Transport, ethernet, fragments, icmp_error, inspect,
        inspect_ip,
    },
    json,
    lab::Subnet,
    rig::{BALANCER_MAC, Fate, ROUTER_MAC, Rig},
};

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 10_000_000)]
    pub frames: u64,
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

#[derive(Debug, Default)]
pub struct Report {
    /// Frames that an independent parser found valid.
    pub valid: u64,
    pub forwarded: u64,
    pub passed: u64,
    pub dropped: u64,
}

/// The VIP with host number n + 1 has the nth of these.
const SERVICES: [(Mode, Option<Family>); 7] = [
    (Mode::Dsr, Some(Family::V4)),
    (Mode::Nat, None),
    (Mode::FullNat, None),
    (Mode::Ipip, Some(Family::V4)),
    (Mode::Ipip, Some(Family::V6)),
    (Mode::Gue, Some(Family::V4)),
    (Mode::Gue, Some(Family::V6)),
];

pub fn run(options: Options) -> Result<Report> {
    let services = (1..).zip(SERVICES).flat_map(|(host, (mode, outer))| {
        let families = Family::ALL.into_iter().filter(|&family| outer.is_none_or(|outer| outer == family));
        let backends: Vec<_> = families.flat_map(|family| (0..20).map(move |index| Rig::backend(family, index))).collect();
        let vips = Family::ALL.map(|family| Subnet::VIPS.host(family, host));
        ["tcp", "udp"].map(|protocol| json!({"name": format!("{protocol}{host}"), "vip": vips, "port": 80, "protocol": protocol, "mode": mode, "health": "none", "backends": backends}))
    });
    let rig = Rig::with(
        json!({"interfaces": ["eth0"], "limits": {"flows": 500_000}, "services": services.collect::<Vec<_>>()}),
    );

    let mut report = Report::default();
    let mut maker = Maker { random: Rng::with_seed(options.seed), translated: Vec::new() };
    rig.weir.namespace.enter(|| {
        (0..options.frames).try_for_each(|number| {
            let frame = maker.frame();
            let fate = rig.run_inside(&frame);
            let sent = judge(&frame, &fate, &mut report)
                .with_context(|| format!("frame {number}: {frame:02x?}\nbecame {fate:02x?}"))?;
            maker.learn(sent);
            if number.is_multiple_of(100_000) {
                crate::wait::pause(std::time::Duration::ZERO);
            }
            anyhow::Ok(())
        })
    })?;

    let counted: u64 = rig.weir.status()["drops"]
        .as_object()
        .context("drops")?
        .values()
        .filter_map(crate::Value::as_u64)
        .sum();
    ensure!(
        counted == report.dropped,
        "{} frames were dropped, and {counted} counted",
        report.dropped
    );
    Ok(report)
}

/// Returns the packet that went to a backend, if the frame was valid and one did.
fn judge(frame: &[u8], fate: &Fate, report: &mut Report) -> Result<Option<Seen>> {
    let before = inspect(frame).ok();
    report.valid += u64::from(before.is_some());
    let must_be_forwarded = before.as_ref().is_some_and(is_plain_request);
    match fate {
        Fate::Aborted => bail!("the program aborted"),
        Fate::Passed(out) => {
            report.passed += 1;
            ensure!(out == frame && !must_be_forwarded, "it should not have been passed like this");
        }
        Fate::Dropped => {
            report.dropped += 1;
            let is_ours = |it: &Seen| {
                is_vip(it.to) || it.icmp.is_some() || it.macs.0 != ROUTER_MAC || is_backend(it.from)
            };
            ensure!(
                before.as_ref().is_none_or(is_ours) && !must_be_forwarded,
                "it should not have been dropped"
            );
        }
        Fate::Sent(out) => {
            let refused = is_refusal(frame, out);
            *if refused { &mut report.dropped } else { &mut report.forwarded } += 1;
            let Some(before) = before else { return Ok(None) };
            let after = inspect(out).context("a valid frame was made invalid")?;
            ensure!(!(refused && must_be_forwarded), "it should not have been refused");
            if !refused {
                compare(&before, after.delivered())?;
                return Ok(Some(after));
            }
        }
    }
    Ok(None)
}

fn is_vip(address: SocketAddr) -> bool {
    (1..=SERVICES.len() as u8)
        .any(|host| Subnet::VIPS.host(Family::of(address.ip()), host) == address.ip())
}

fn is_backend(address: SocketAddr) -> bool {
    (0..20).any(|index| Rig::backend(Family::of(address.ip()), index) == address.ip())
}

/// The start of a flow, with nothing odd about it.
fn is_plain_request(packet: &Seen) -> bool {
    let starts = packet.transport == Some(Transport::Udp) || packet.flags() == SYN;
    let bare = if packet.to.is_ipv4() { true } else { [6, 17].contains(&packet.bytes[6]) };
    starts
        && bare
        && is_vip(packet.to)
        && packet.to.port() == 80
        && packet.ttl > 1
        && packet.bytes.len() <= 1448
        && packet.macs.1 == BALANCER_MAC
}

/// Whether `out` goes back where `frame` came from, and is not the answer to a ping.
fn is_refusal(frame: &[u8], out: &[u8]) -> bool {
    let (addresses, size, protocol) = if frame[12] == 8 { (26, 4, 23) } else { (22, 16, 20) };
    let address = |frame: &'_ [u8], which: usize| {
        frame.get(addresses + which * size..addresses + (which + 1) * size).map(<[u8]>::to_vec)
    };
    let turned = out[..6] == frame[6..12]
        && out[12..14] == frame[12..14]
        && address(out, 0) == address(frame, 1)
        && address(out, 1) == address(frame, 0);
    turned && ![1, 58].contains(&frame[protocol])
}

fn compare(before: &Seen, after: &Seen) -> Result<()> {
    if before.icmp.is_some() {
        ensure!(
            after.icmp == before.icmp && after.payload.len() == before.payload.len(),
            "the error has changed"
        );
        ensure!(
            inspect_ip(&before.payload).is_err() || inspect_ip(&after.payload).is_ok(),
            "a valid quote was made invalid"
        );
    } else if before.transport == Some(Transport::Ping) {
        ensure!(
            after.transport == Some(Transport::Pong) && after.payload == before.payload,
            "that is no answer to the ping"
        );
    } else if before.is_fragment {
        ensure!(
            after.is_fragment && after.payload.len() == before.payload.len(),
            "the fragment has changed"
        );
    } else {
        ensure!(
            (&after.transport, &after.payload, after.class)
                == (&before.transport, &before.payload, before.class),
            "the contents have changed"
        );
    }
    Ok(())
}

struct Maker {
    random: Rng,
    /// Packets as NAT backends have lately got them, which replies and errors can be about.
    translated: Vec<Seen>,
}

impl Maker {
    fn learn(&mut self, sent: Option<Seen>) {
        if let Some(sent) =
            sent.filter(|it| it.inner.is_none() && is_backend(it.to) && it.to.port() == 80)
        {
            self.translated.push(sent);
            if self.translated.len() > 64 {
                self.translated.swap_remove(self.random.usize(..64));
            }
        }
    }

    fn packet(&mut self, from: SocketAddr, to: SocketAddr, udp: bool) -> Packet {
        let random = &mut self.random;
        let flags = [SYN, SYN, SYN | ACK, ACK, ACK, ACK, FIN | ACK, RST][random.usize(..8)];
        let mut packet = if udp { Packet::udp(from, to) } else { Packet::tcp(from, to, flags) };
        packet.ttl = [0, 1, 2, 255].get(random.usize(..40)).copied().unwrap_or(64);
        packet.class = random.u8(..);
        packet.options = if random.u8(..8) == 0 { random.usize(1..=10) * 4 } else { 0 };
        let length =
            if random.u8(..16) == 0 { random.usize(1300..1500) } else { random.usize(..100) };
        packet.payload = (0..length).map(|_| random.u8(..)).collect();
        packet
    }

    /// A valid IP packet that has something to do with a service.
    fn valid(&mut self) -> Vec<u8> {
        let family = Family::ALL[self.random.usize(..2)];
        let client = Rig::client(family, self.random.u16(1..40));
        let vip = SocketAddr::new(
            Subnet::VIPS.host(family, self.random.u8(1..=SERVICES.len() as u8 + 1)),
            80,
        );
        let (from, to, udp) = match self.random.choice(&self.translated) {
            Some(sent) if self.random.u8(..3) == 0 => {
                (sent.to, sent.from, sent.transport == Some(Transport::Udp))
            }
            _ => (client, vip, self.random.bool()),
        };
        let packet = self.packet(from, to, udp);
        match self.random.u8(..10) {
            0 => Packet { transport: Transport::Ping, ..packet }.ip(),
            1 | 2 => {
                let quote = self.packet(to, from, udp).ip();
                let length = if self.random.bool() {
                    quote.len()
                } else {
                    self.random.usize(20..=quote.len())
                };
                icmp_error(
                    from.ip(),
                    to.ip(),
                    self.random.bool().then_some(1300),
                    &quote[..length.min(1100)],
                )
            }
            3 => {
                let pieces = fragments(
                    &Packet { options: 0, ..packet }.carrying(100).ip(),
                    48,
                    self.random.u16(..4),
                );
                self.random.choice(pieces).expect("there are pieces")
            }
            _ => packet.ip(),
        }
    }

    fn frame(&mut self) -> Vec<u8> {
        let mut frame = ethernet(ROUTER_MAC, &self.valid());
        let random = &mut self.random;
        for _ in 0..random.u8(..4) {
            let headers = frame.len().min(110);
            match random.u8(..6) {
                0 => frame[random.usize(..headers)] ^= 1 << random.u8(..8),
                1 => {
                    frame[random.usize(..headers)] =
                        [0, 1, 6, 17, 43, 44, 58, 60, 255, random.u8(..)][random.usize(..10)];
                }
                2 => frame.truncate(random.usize(frame.len().min(54)..=frame.len())),
                3 => frame.extend((0..random.u8(..20)).map(|_| random.u8(..))),
                // Exchanging two words changes no sum that covers both.
                _ => {
                    let [one, other] = [(); 2].map(|()| random.usize(7..headers / 2) * 2);
                    frame.swap(one, other);
                    frame.swap(one + 1, other + 1);
                }
            }
        }
        if let Ok((header, _)) = Ipv4Header::from_slice(&frame[14..])
            && random.bool()
        {
            frame[24..26].fill(0);
            let sum = Sum16BitWords::new().add_slice(&frame[14..][..header.header_len()]);
            frame[24..26].copy_from_slice(&sum.ones_complement().to_ne_bytes());
        }
        frame
    }
}
