//! Several balancers in one lab, each with BIRD or keepalived beside it.

mod bird;
mod keepalived;
mod load;

use std::{collections::BTreeMap, net::SocketAddr};

pub use bird::Bird;
pub use keepalived::Keepalived;
pub use load::{Load, Tally};
use serde_json::json;

use crate::{Family, Lab, Weir, eventually};

const SYNC_PORT: u16 = 7400;

/// A balancer, and the program that brings it traffic.
pub struct Member<Partner> {
    pub partner: Partner,
    pub weir: Weir,
}

/// Its members are numbered from 1. The lab's own balancer stays off, and lends them its config.
pub struct Fleet<'a, Partner> {
    pub members: BTreeMap<u8, Member<Partner>>,
    lab: &'a Lab,
}

pub trait Partner {
    /// Starts it beside a Weir that does not run yet.
    fn beside(weir: &Weir, number: u8) -> Self;
}

/// Has the members of a fleet of this size share their flows.
pub fn share_flows(lab: &mut Lab, size: u8) {
    let peers: Vec<_> = (1..=size).map(sync_address).collect();
    lab.weir.share_flows(sync_address(0), &peers, "a key for this lab, and for nothing else\n");
}

fn sync_address(number: u8) -> SocketAddr {
    SocketAddr::new(Lab::balancer_address(Family::V4, number), SYNC_PORT)
}

impl<'a, P: Partner> Fleet<'a, P> {
    pub fn start(lab: &'a Lab, size: u8) -> Self {
        lab.unroute_vips();
        let mut fleet = Self { members: BTreeMap::new(), lab };
        (1..=size).for_each(|number| fleet.power_on(number));
        fleet
    }

    /// Starts a machine that remembers nothing.
    pub fn power_on(&mut self, number: u8) {
        let mut weir = self.lab.add_balancer(number);
        if let Some(sync) = weir.config.get_mut("sync") {
            sync["listen"] = json!(sync_address(number));
        }
        let partner = P::beside(&weir, number);
        weir.start();
        self.members.insert(number, Member { partner, weir });
    }

    /// Its cable goes first, so that nothing on it can say goodbye.
    pub fn power_off(&mut self, number: u8) {
        self.lab.unplug_balancer(number);
        self.members.remove(&number);
    }

    #[track_caller]
    pub fn weir(&mut self, number: u8) -> &mut Weir {
        &mut self.members.get_mut(&number).expect("that balancer is on").weir
    }

    /// Waits until every member knows of this many confirmed flows.
    #[track_caller]
    pub fn wait_for_flows(&self, count: usize) {
        for (number, Member { weir, .. }) in &self.members {
            eventually(&format!("balancer {number} knows of {count} flows"), || {
                let status = weir.status();
                let tables = status["tables"].as_array().into_iter().flatten();
                tables.filter_map(|table| table["confirmed"].as_u64()).sum::<u64>() >= count as u64
            });
        }
    }
}

/// Replaces a part of a shipped config, which must have it.
#[track_caller]
fn substitute(config: &str, part: &str, with: &str) -> String {
    assert!(config.contains(part), "the shipped config has no {part:?}");
    config.replace(part, with)
}
