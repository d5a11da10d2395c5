//! The names and their VIPs, worked out at each change so that a query is one lookup.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use lb_common::net::Family;

use crate::daemon::{Presence, Snapshot};

/// With more VIPs than this, each answer has the next few.
const MOST_IN_ANSWER: usize = 100;

#[derive(Default)]
pub struct Zone {
    pub ttl: u32,
    /// By the name as it is on the wire, in lower case.
    hosts: HashMap<Vec<u8>, Host>,
}

impl Zone {
    /// Rotations go on from where they were in `old`.
    pub fn new(snapshot: &Snapshot, old: &Self) -> Self {
        let Some(dns) = &snapshot.config.dns else { return Self::default() };
        let services = snapshot.config.services.iter().enumerate();
        let indices: HashMap<_, _> = services.map(|(index, it)| (&it.name, index)).collect();
        // A balancer that asks for no traffic leaves the answering to the others.
        let is_present = snapshot.presence == Presence::Joined;
        let mut zone = Self { ttl: dns.ttl.as_secs() as u32, ..Self::default() };
        for (name, services) in &dns.names {
            let behind = services.iter().filter(|_| is_present).filter_map(|it| indices.get(it));
            zone.add(name, &behind.flat_map(|&index| snapshot.serving_vips(index)).collect(), old);
        }
        zone
    }

    pub fn add(&mut self, name: &str, vips: &BTreeSet<IpAddr>, old: &Self) {
        let labels =
            name.split('.').flat_map(|label| [label.len() as u8].into_iter().chain(label.bytes()));
        let name: Vec<_> = labels.chain([0]).collect();
        let before = old.hosts.get(&name);
        let rotation = |family| Rotation {
            vips: vips.iter().copied().filter(|&vip| Family::of(vip) == family).collect(),
            turn: before.map_or(0, |host| host.rotation(family).turn.load(Relaxed)).into(),
        };
        self.hosts.insert(name, Host { v4: rotation(Family::V4), v6: rotation(Family::V6) });
    }

    /// No length of a label is as high as a capital letter, so lengths stay as they are.
    pub fn host(&self, wire_name: &[u8]) -> Option<&Host> {
        self.hosts.get(&wire_name.to_ascii_lowercase())
    }
}

/// Each family turns by itself, or clients that ask for both would see every other turn.
pub struct Host {
    pub v4: Rotation,
    pub v6: Rotation,
}

impl Host {
    fn rotation(&self, family: Family) -> &Rotation {
        if family == Family::V4 { &self.v4 } else { &self.v6 }
    }

    /// A family that has VIPs, if either does.
    pub fn any(&self) -> Option<&Rotation> {
        [&self.v4, &self.v6].into_iter().find(|rotation| !rotation.vips.is_empty())
    }
}

pub struct Rotation {
    vips: Vec<IpAddr>,
    turn: AtomicUsize,
}

impl Rotation {
    pub fn vips(&self) -> impl Iterator<Item = IpAddr> {
        let first = self.turn.load(Relaxed).checked_rem(self.vips.len()).unwrap_or(0);
        self.vips[first..].iter().chain(&self.vips[..first]).copied().take(MOST_IN_ANSWER)
    }

    pub fn turn(&self) {
        self.turn.fetch_add(1, Relaxed);
    }
}
