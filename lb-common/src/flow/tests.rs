use std::{collections::HashMap, sync::Barrier, thread};

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::{
    backend::{Backend, Takes},
    hash::{Secret, mix},
    ids::{AddressId, BackendId},
    link::Hop,
    net::{Address, Family, Port, Ports, Protocol},
    time::{Tick, Ticks},
    word::Line,
};

const BACKEND: BackendId = BackendId(1);
const START: Tick = Tick::from_bits(0xff_ff00);

struct Host {
    memory: Vec<Line>,
    geometry: Geometry,
    secret: Secret,
    backend: Backend,
}

impl Peers for Host {
    fn backend(&self, _: BackendId) -> Option<&Backend> {
        Some(&self.backend)
    }

    fn address(&self, id: AddressId) -> Option<Address> {
        Some(Address::v4(id.0.into()))
    }
}

impl Host {
    fn new(kind: Kind, needs: Needs) -> Self {
        let mut all = [Needs::default(); 4];
        all[Geometry::index(kind, Protocol::Tcp)] = needs;
        let geometry = Geometry::new(&all);
        let backend =
            Backend { takes: Takes::New, idle: Ticks::seconds(7200), ..Backend::default() };
        Self {
            memory: (0..geometry.lines()).map(|_| Line::default()).collect(),
            geometry,
            secret: Secret::new([mix(1), mix(2)]),
            backend,
        }
    }

    /// It has one region.
    fn tiny(kind: Kind) -> Self {
        Self::new(kind, Needs { flows: 1, ipv6: true })
    }

    fn table(&self) -> Table<'_, [Line]> {
        let table =
            |kind| Table::new(&self.memory[..], &self.geometry, &self.secret, kind, Protocol::Tcp);
        Kind::ALL.map(table).into_iter().find(|table| table.capacity() > 0).unwrap()
    }

    fn add(&self, key: &Key, state: State, now: Tick) -> Result<(), Refusal> {
        let table = self.table();
        let reservation = table.admit(key, BACKEND, now, self)?;
        let translation = Translation::new(AddressId(9), key.ports.source());
        let flow =
            Flow { meta: Meta::new(key, BACKEND, state, now), translation, hop: Hop(1), slot: 0 };
        assert!(table.transplant(&reservation, key, &flow, self));
        Ok(())
    }

    fn find(&self, key: &Key) -> Option<Flow> {
        self.table().find(key, key.place(&self.secret))
    }
}

fn key(number: u32, family: Family) -> Key {
    let client = if family == Family::V4 {
        Address::v4(number >> 10)
    } else {
        Address([0xb80d_0120, u64::from(number >> 10).swap_bytes()])
    };
    Key {
        client,
        ports: Ports::new(Port::new(number as u16 & 1023), Port::new(80)),
        vip: AddressId(1),
        protocol: Protocol::Tcp,
        family,
    }
}

#[test]
fn a_table_holds_its_limit_in_under_40_bytes_a_flow() {
    const FLOWS: u32 = 2_000_000;
    let host = Host::new(Kind::Direct, Needs { flows: FLOWS, ipv6: false });
    let keys = || (0..FLOWS).map(|number| key(number, Family::V4));
    keys().for_each(|key| host.add(&key, State::OPEN, START).unwrap());
    assert!(keys().all(|key| host.find(&key).is_some()));
    let at_a_glance =
        keys().filter(|key| host.table().glance(key, key.place(&host.secret)).is_some()).count();
    assert!(
        at_a_glance > FLOWS as usize * 95 / 100
            && size_of_val(&host.memory[..]) < 40 * FLOWS as usize
    );
}

#[test]
fn a_full_table_gives_up_unconfirmed_flows_and_then_long_idle_ones() {
    let host = Host::tiny(Kind::Direct);
    let minutes = |count: u32| START.after(Ticks::seconds(count * 60));
    let [idle, finished, seen] = [0, 1, 2].map(|number| key(number, Family::V4));
    host.add(&idle, State::OPEN, START).unwrap();
    host.add(&finished, State::FINISHED, minutes(16)).unwrap();
    (3..64)
        .for_each(|number| host.add(&key(number, Family::V4), State::OPEN, minutes(16)).unwrap());
    let now = minutes(16).after(Ticks::seconds(3));
    host.add(&seen, State::SEEN, now).unwrap();

    for (number, victim) in (100..).zip([seen, finished, idle]) {
        assert!(host.find(&victim).is_some());
        host.add(&key(number, Family::V4), State::OPEN, now).unwrap();
        assert!(host.find(&victim).is_none());
    }
    assert_eq!(host.add(&key(200, Family::V4), State::OPEN, now), Err(Refusal::Full));
}

#[test]
fn a_reservation_that_was_abandoned_is_reclaimed() {
    let (host, flow) = (Host::tiny(Kind::Direct), key(1, Family::V6));
    host.table().admit(&flow, BACKEND, START, &host).unwrap();
    assert_eq!(host.add(&flow, State::OPEN, START), Err(Refusal::Contended));
    assert_eq!(host.add(&flow, State::OPEN, START.after(Ticks::seconds(9))), Ok(()));
}

#[test]
fn threads_that_add_the_same_flows_make_each_once() {
    const FLOWS: u32 = 50_000;
    let (host, start) =
        (Host::new(Kind::Direct, Needs { flows: FLOWS, ipv6: true }), Barrier::new(2));
    let add_all = || {
        for number in 0..FLOWS {
            if number.is_multiple_of(500) {
                start.wait();
            }
            let key = key(number, Family::ALL[number as usize % 2]);
            while host.find(&key).is_none()
                && host.add(&key, State::OPEN, START) == Err(Refusal::Contended)
            {}
        }
    };
    thread::scope(|scope| {
        [(); 2].map(|()| scope.spawn(add_all)).map(|thread| thread.join().unwrap())
    });
    assert_eq!(host.table().flows(0..host.table().capacity()).count(), FLOWS as usize);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// Both directions of a NAT flow come and go together, as in a map.
    #[test]
    fn a_nat_table_behaves_as_a_map(toggles in prop::collection::vec(0..60_u32, 0..300)) {
        let (host, mut model) = (Host::tiny(Kind::Nat), HashMap::new());
        let key = |number| key(number, Family::ALL[number as usize % 2]);
        for number in toggles {
            if let Some(flow) = model.remove(&number) {
                prop_assert!(host.table().remove(&flow, START, &host));
            } else {
                host.add(&key(number), State::OPEN, START).unwrap();
                model.insert(number, host.find(&key(number)).unwrap());
            }
        }
        for number in 0..60 {
            let sent = Translation::new(AddressId(9), key(number).ports.source()).apply(&key(number), &host.backend, &host).unwrap();
            prop_assert_eq!(host.find(&key(number)), model.get(&number).copied());
            prop_assert_eq!(host.table().find_sent(&sent, None, &host), model.get(&number).map(|&flow| (key(number), flow)));
        }
    }
}
