//! Moving flows to a table of another size, while the data plane does the same for those in use.

use std::{thread, time::Duration};

use lb_common::{
    flow::{Flow, Key, Peers, Refusal, Table},
    time::Tick,
    word::Lines,
};

use super::{clock::Clock, store::Store};
use crate::plan::Plan;

/// Copies the previous tables' flows. Returns how many confirmed ones found no room.
pub fn all(store: &Store, plan: &Plan, clock: Clock) -> usize {
    let mut lost = 0;
    for (old, new) in store.previous_tables().iter().flatten().zip(store.tables()) {
        let began = clock.now();
        for (key, flow) in old.flows(0..old.capacity()) {
            if new.serves(key.family) && !old.has_expired(flow.meta, began, plan) {
                let arrived = copy(&new, &key, &flow, plan, || clock.now());
                lost += usize::from(!arrived && flow.meta.state().is_active());
            }
        }
    }
    lost
}

/// Whether the flow is now in `table`, whoever put it there. It is false only for lack of room.
fn copy(
    table: &Table<impl Lines + ?Sized>,
    key: &Key,
    flow: &Flow,
    peers: &impl Peers,
    now: impl Fn() -> Tick,
) -> bool {
    while table.find(key, table.place(key)).is_none() {
        match table.admit(key, flow.meta.backend(), now(), peers) {
            Ok(reservation) => return table.transplant(&reservation, key, flow, peers),
            Err(Refusal::Full) => return false,
            // The data plane is done in a moment. A daemon that was killed here never will be, and
            // its reservation takes some seconds to lapse.
            Err(Refusal::Contended) => thread::sleep(Duration::from_millis(1)),
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use lb_common::{
        backend::{Backend, Takes},
        flow::{Geometry, Kind, Meta, Needs, State},
        hash::Secret,
        ids::{AddressId, BackendId},
        net::{Protocol, Tuple},
        time::Ticks,
        word::Line,
    };

    use super::*;

    #[test]
    fn a_flow_that_a_killed_daemon_had_half_copied_arrives() {
        let geometry = Geometry::new(&[Needs { flows: 100, ipv6: false }; 4]);
        let memory: Vec<_> = (0..geometry.lines()).map(|_| Line::default()).collect();
        let secret = Secret::new([1, 2]);
        let table = Table::new(&memory[..], &geometry, &secret, Kind::Direct, Protocol::Tcp);
        let backend = Backend { takes: Takes::New, idle: Ticks::LONGEST, ..Backend::default() };
        let plan = Plan { backends: vec![backend; 2], ..Plan::default() };

        let [client, vip] = ["203.0.113.7:1", "198.51.100.1:80"].map(|it| it.parse().unwrap());
        let key = Key::new(&Tuple::between(client, vip, Protocol::Tcp), AddressId(1));
        let time = Cell::new(Tick::default());
        let meta = Meta::new(&key, BackendId(1), State::OPEN, time.get());
        table.admit(&key, BackendId(1), time.get(), &plan).unwrap();

        let now = || time.replace(time.get().after(Ticks(1)));
        assert!(copy(&table, &key, &Flow { meta, ..Flow::default() }, &plan, now));
        assert_eq!(table.find(&key, table.place(&key)).map(|flow| flow.meta), Some(meta));
    }
}
