//! The benchmark's balancer, its peers, and their flows.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Mutex,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use aya::programs::Xdp;
use aya_obj::programs::XdpAttachType;
use lb_common::{driver::Step, flow::Kind};
use weir_lab::{
    Family, Mode, Value,
    driver::{Driver, Template, step},
    frames::{ACK, SYN},
    json,
    rig::{self, BALANCER_MAC, Rig},
    wait::pause,
};

pub const VIPS: u32 = 100;
const BACKENDS: u8 = 100;
/// Flows are opened this many at a time.
const BATCH: u32 = 25_000;

pub struct Peer {
    pub name: String,
    pub program: Xdp,
    /// How many flows of each kind it has been given.
    opened: Mutex<HashMap<Flows, u32>>,
}

impl Peer {
    pub fn open(argument: &str) -> Result<Self> {
        let (name, place) = argument.split_once('=').context("expected NAME=PROGRAM")?;
        let program = match place.parse() {
            Ok(id) => rig::program(id).context("no XDP program has that id")?,
            Err(_) => Xdp::from_pin(place, XdpAttachType::Interface)?,
        };
        Ok(Self { name: name.to_owned(), program, opened: Mutex::default() })
    }
}

/// An endless series of distinct flows.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Flows {
    pub family: Family,
    pub udp: bool,
    pub vips: u32,
}

fn vip(family: Family, number: u32) -> IpAddr {
    match Rig::vip(family).ip() {
        IpAddr::V4(first) => Ipv4Addr::from(first.to_bits() + number).into(),
        IpAddr::V6(first) => Ipv6Addr::from(first.to_bits() + u128::from(number)).into(),
    }
}

impl Flows {
    pub const fn tcp(family: Family) -> Self {
        Self { family, udp: false, vips: 1 }
    }

    fn client(self, host: u32) -> IpAddr {
        match self.family {
            Family::V4 => Ipv4Addr::from(0x6440_0000 | host).into(),
            Family::V6 => Ipv6Addr::from(0x2001_0db8_000c << 80 | u128::from(host)).into(),
        }
    }

    /// The client's part in opening these flows.
    fn handshakes(self, numbers: std::ops::Range<u32>) -> Vec<Step> {
        let flags: &[u8] = if self.udp { &[0] } else { &[SYN, ACK] };
        numbers
            .flat_map(|number| flags.iter().map(move |&flags| self.step(number, flags)))
            .collect()
    }

    /// A packet of the flow with this number.
    pub fn step(self, number: u32, flags: u8) -> Step {
        // The product is one to one, so flows never coincide.
        let mixed = number.wrapping_mul(0x9e37_79b1);
        let client =
            SocketAddr::new(self.client(mixed & 0x3f_ffff), 1024 + (mixed >> 22) as u16 * 60);
        let service = lb_common::hash::reduce(lb_common::hash::mix(number.into()), self.vips);
        step(client, SocketAddr::new(vip(self.family, service), 80), flags)
    }
}

/// Weir, with a hundred services in both families, of a hundred backends each.
pub struct Subject {
    pub rig: Rig,
    pub mode: Mode,
    pub driver: Driver,
}

impl Subject {
    pub fn config(mode: Mode, family: Family) -> Value {
        let families = if mode.kind() == Kind::Nat { &Family::ALL[..] } else { &[family] };
        let backends: Vec<_> = families
            .iter()
            .flat_map(|&family| (0..BACKENDS).map(move |index| Rig::backend(family, index)))
            .collect();
        let service = |number, protocol| {
            let (name, vips) =
                (format!("{protocol}-{number}"), Family::ALL.map(|family| vip(family, number)));
            json!({"name": name, "vip": vips, "port": 80, "protocol": protocol, "mode": mode, "health": "none", "backends": backends})
        };
        let services: Vec<_> =
            (0..VIPS).map(|number| service(number, "tcp")).chain([service(0, "udp")]).collect();
        json!({"interfaces": ["eth0"], "limits": {"backends": 32_768}, "services": services})
    }

    pub fn new(mode: Mode, config: Value) -> Result<Self> {
        Ok(Self { rig: Rig::with(config), mode, driver: Driver::load()? })
    }

    pub fn requests(&self, flows: Flows) -> Template {
        let interface = (BALANCER_MAC, self.rig.ifindex());
        Template {
            from: flows.client(0),
            to: vip(flows.family, 0),
            udp: flows.udp,
            length: 0,
            interface,
        }
    }

    pub fn replies(&self, flows: Flows) -> Template {
        let to = if self.mode == Mode::FullNat { Rig::host(flows.family) } else { flows.client(0) };
        Template { from: Rig::backend(flows.family, 0), to, ..self.requests(flows) }
    }

    /// Completes the handshakes of these flows. Returns a reply for each, in the NAT modes.
    pub fn open(&mut self, flows: Flows, numbers: std::ops::Range<u32>) -> Result<Vec<Step>> {
        let (requests, replies) = (self.requests(flows), self.replies(flows));
        let program = self.rig.program();
        let mut answers = Vec::new();
        for first in numbers.clone().step_by(BATCH as usize) {
            let batch = first..numbers.end.min(first + BATCH);
            if self.mode.kind() == Kind::Direct {
                self.driver.record(program, &requests, &flows.handshakes(batch))?;
                continue;
            }
            let steps =
                |flags| batch.clone().map(|number| flows.step(number, flags)).collect::<Vec<_>>();
            let sent = self.driver.record(program, &requests, &steps(SYN))?;
            let back: Vec<_> = sent.iter().map(|step| reversed(step, SYN | ACK)).collect();
            let translated = self.driver.record(program, &replies, &back)?;
            ensure!(
                translated.iter().map(|step| reversed(step, 0)).eq(steps(0)),
                "a reply was not translated back"
            );
            self.driver.record(program, &requests, &steps(ACK))?;
            answers.extend(sent.iter().map(|step| reversed(step, ACK)));
        }
        Ok(answers)
    }

    /// Gives a peer the first `count` flows, slowly enough that it does not take them for a flood.
    pub fn open_for(&mut self, peer: &Peer, flows: Flows, count: u32) -> Result<()> {
        let mut opened = peer.opened.lock().expect("no holder panics");
        let opened = opened.entry(flows).or_default();
        for first in (*opened..count).step_by(BATCH as usize) {
            let numbers = first..count.min(first + BATCH);
            self.driver.record(
                &peer.program,
                &self.requests(flows),
                &flows.handshakes(numbers.clone()),
            )?;
            pause(Duration::from_micros(10) * numbers.len() as u32);
        }
        *opened = count.max(*opened);
        Ok(())
    }

    /// How many flows Weir has in the table for these.
    pub fn tracked(&self, flows: Flows) -> u64 {
        let status = self.rig.weir.status();
        let protocol = if flows.udp { "udp" } else { "tcp" };
        // In the NAT modes a SYN alone makes a flow, so only confirmed ones count.
        let field = if self.mode.kind() == Kind::Nat { "confirmed" } else { "flows" };
        let tables = status["tables"].as_array().into_iter().flatten();
        tables
            .filter(|table| table["name"].as_str().is_some_and(|name| name.ends_with(protocol)))
            .filter_map(|table| table[field].as_u64())
            .sum()
    }

    /// Fails if Weir has dropped a packet or lost a flow.
    pub fn check_clean(&self) -> Result<()> {
        let status = self.rig.weir.status();
        let clean =
            status["drops"].as_object().is_some_and(|drops| drops.values().all(|count| count == 0));
        ensure!(
            clean && status["pressure"]["untracked"] == 0,
            "{} {}",
            status["drops"],
            status["pressure"]
        );
        Ok(())
    }
}

pub fn reversed(step: &Step, flags: u8) -> Step {
    Step {
        source: step.destination,
        destination: step.source,
        ports: step.ports.reversed(),
        flags: flags.into(),
    }
}
