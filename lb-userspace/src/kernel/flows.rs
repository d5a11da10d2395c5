//! Walks over the flow tables: counting, redirecting, and clearing out.

use std::collections::HashMap;

use lb_common::{
    flow::{Flow, Key, Kind, Meta, Peers},
    ids::AddressId,
    link::Hop,
    net::Protocol,
    service::Vip,
    time::Tick,
};

use super::store::Store;
use crate::{ledger::Unused, plan::Plan};

#[derive(Clone, Copy, Debug, Default)]
pub struct Occupancy {
    pub flows: u64,
    pub active: u64,
}

#[derive(Debug, Default)]
pub struct Census {
    /// By backend id.
    pub active: Vec<u64>,
    pub tables: [Occupancy; 4],
}

impl Census {
    pub fn take(store: &Store, plan: &Plan, now: Tick) -> Self {
        let mut census = Self { active: vec![0; plan.backends.len()], ..Self::default() };
        for (table, occupancy) in store.tables().iter().zip(&mut census.tables) {
            let counts =
                |meta: &Meta| meta.vip() != AddressId::NONE && !table.has_expired(*meta, now, plan);
            table.metas().filter(counts).for_each(|meta| {
                // A UDP flow has no handshake to wait for.
                let active = meta.state().is_active() || table.protocol == Protocol::Udp;
                occupancy.flows += 1;
                occupancy.active += u64::from(meta.state().is_active());
                census.active[meta.backend().0 as usize] += u64::from(active);
            });
        }
        census
    }
}

/// Sends replies that went to a neighbour's old MAC address to its new one.
pub fn redirect(store: &Store, old: Hop, new: Hop) {
    for table in store.tables().iter().filter(|table| table.kind == Kind::Nat) {
        table
            .flows(0..table.capacity())
            .filter(|(_, flow)| flow.hop == old)
            .for_each(|(_, flow)| table.set_hop(&flow, new));
    }
}

/// One pass that removes dead flows, a part at a time.
///
/// The data plane reuses their slots by itself. This pass is what lets their ids be reused, and
/// keeps a flow's age from wrapping.
pub struct Sweep {
    /// Ids that were unused when the pass began, less those that it has met.
    pub unused: Unused,
    part: u32,
}

impl Sweep {
    pub const PARTS: u32 = 50;

    pub fn new(unused: Unused) -> Self {
        Self { unused, part: 0 }
    }

    pub fn is_done(&self) -> bool {
        self.part == Self::PARTS
    }

    pub fn step(&mut self, store: &Store, plan: &Plan, vips: &HashMap<AddressId, Vip>, now: Tick) {
        for table in store.tables() {
            let bound = |part: u32| {
                (u64::from(table.capacity()) * u64::from(part) / u64::from(Self::PARTS)) as u32
            };
            for (key, flow) in table.flows(bound(self.part)..bound(self.part + 1)) {
                let vip = vips.get(&key.vip).filter(|vip| vip.tracks(table.kind, table.protocol));
                let dead = table.has_expired(flow.meta, now, plan)
                    || !(key.is_affinity()
                        || vip.is_some_and(|vip| is_served(vip, &key, &flow, plan)));
                let stays = !(dead && table.remove(&flow, now, plan));
                if stays && !self.unused.is_empty() {
                    self.unused.backends.remove(&flow.meta.backend());
                    self.unused.addresses.remove(&key.vip);
                    self.unused.addresses.remove(&flow.translation.source());
                }
            }
        }
        self.part += 1;
    }
}

/// A TCP connection may go on when its port is no longer served. A UDP flow would never end.
fn is_served(vip: &Vip, key: &Key, flow: &Flow, plan: &Plan) -> bool {
    key.protocol == Protocol::Tcp
        || vip.service(key.protocol, key.ports.destination(), |index| {
            plan.blueprint.listeners.get(index as usize)
        }) == plan.backend(flow.meta.backend()).map(|backend| backend.service)
}
