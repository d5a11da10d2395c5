//! What is pinned must open in every later version. If a test here fails, raise [`VERSION`], add a
//! line to [`HISTORY`], and migrate the state of each earlier version.

use std::{collections::BTreeSet, mem::offset_of};

use lb_common::{
    backend::{Backend, Takes},
    counters::{Pressure, Reason, Totals, Traffic},
    flow::{Flow, Key, Kind, Meta, Needs, State, Table, Translation},
    gauge::Gauge,
    hash::{Secret, mix},
    ids::{AddressId, BackendId, LinkId},
    link::{Hop, Mac},
    memo::{Handshake, Memo},
    net::{Address, Family, Protocol, Tuple},
    time::{Tick, Ticks},
    word::Line,
};

use super::layout::{Layout, VERSION};
use crate::{
    clock::Moment,
    config::Source,
    health::{Advisor, Findings, Heard, Probe, Verdict},
    ledger::Ledger,
    plan::Plan,
};

/// Each version's fingerprints: of its maps, and of its records.
const HISTORY: [(u32, [u64; 2]); 1] =
    [(1, [12_102_438_898_947_328_672, 9_055_078_953_489_140_535])];

fn digest(words: impl IntoIterator<Item = u64>) -> u64 {
    words.into_iter().fold(0, |hash, word| mix(hash ^ word).wrapping_add(1))
}

fn layout() -> Layout {
    Layout::new(Secret::new([mix(1), mix(2)])).towards([Needs { flows: 100, ipv6: true }; 4], 1)
}

/// Puts flows in every state into every table, and a note into every memo.
fn maps() -> u64 {
    let (layout, now) = (layout(), Tick::from_bits(0x12_3456));
    let geometry = layout.flows.geometry();
    let [flows, memos]: [Vec<_>; 2] =
        [geometry.lines(), Memo::LINES].map(|count| (0..count).map(|_| Line::default()).collect());
    let backend = Backend {
        address: Address([1, 2]),
        takes: Takes::New,
        idle: Ticks(100),
        ..Backend::default()
    };
    let peers =
        Plan { backends: vec![backend; 4], addresses: vec![Address([3, 4]); 4], ..Plan::default() };

    let states = [
        State::ANSWERED,
        State::SEEN,
        State::CALLING,
        State::OPEN,
        State::CLIENT_DONE,
        State::BACKEND_DONE,
        State::FINISHED,
        State::RESET,
        State::CLOSED,
    ];
    for (kind, protocol) in
        Kind::ALL.into_iter().flat_map(|kind| Protocol::ALL.map(|protocol| (kind, protocol)))
    {
        let table = Table::new(&flows[..], &geometry, &layout.secret, kind, protocol);
        for (port, state) in (1..).zip(states) {
            let ends = if port % 2 == 0 {
                ["203.0.113.7", "198.51.100.1"]
            } else {
                ["2001:db8:c::7", "2001:db8:f::1"]
            };
            let [client, vip] =
                ends.map(|address| std::net::SocketAddr::new(address.parse().unwrap(), port));
            let key = Key::new(&Tuple::between(client, vip, protocol), AddressId(2));
            let translation = Translation::new(AddressId(1), key.ports.source()).marked(7);
            let flow = Flow {
                meta: Meta::new(&key, BackendId(3), state, now),
                translation,
                hop: Hop::new(LinkId(1), Mac(2)),
                slot: 0,
            };
            assert!(table.transplant(
                &table.admit(&key, BackendId(3), now, &peers).unwrap(),
                &key,
                &flow,
                &peers
            ));
        }
    }
    for memo in [Memo::HANDSHAKES, Memo::FRAGMENTS, Memo::RATES] {
        memo.page(&memos[..], layout.secret.fold(Address([5, 6]), Family::V6), now)
            .unwrap()
            .write(Handshake::new(BackendId(3), 77).0);
    }

    let counters = [
        size_of::<Totals>(),
        offset_of!(Totals, pressure),
        size_of::<Traffic>(),
        size_of::<Gauge>(),
        offset_of!(Gauge, time),
        offset_of!(Traffic, bytes),
        offset_of!(Traffic, connections),
    ];
    // Names may be added after these, since their counters start at zero anyway.
    let names = Reason::ALL[..16]
        .iter()
        .map(|it| it.name())
        .chain(Pressure::ALL[..2].iter().map(|it| it.name()));
    let words = flows.iter().chain(&memos).flatten().map(lb_common::word::Word::get);
    digest(
        words
            .chain(counters.map(|it| it as u64))
            .chain(names.flat_map(str::bytes).map(u64::from))
            .chain([Ticks::SECOND.0.into()]),
    )
}

/// The layout, a ledger with something retiring, and a verdict.
fn records() -> String {
    let config = |backends| {
        let text = format!(
            "interfaces: [eth0]\nservices: [{{name: web, vip: 198.51.100.1, port: 80, mode: full-nat, snat: 10.0.0.2, agent: {{}}, health: {{type: https}}, backends: [{backends}]}}]"
        );
        Source::new("f", &text).parse().unwrap()
    };
    let (mut ledger, last) = (Ledger::default(), config("10.0.0.11"));
    for config in [&config("10.0.0.11, 10.0.0.12:8080"), &last] {
        ledger.enrol(config, &BTreeSet::new(), ["eth0"].into_iter(), Moment::default()).unwrap();
    }
    let probe = Probe::of(&last.services[0], last.services[0].backends[0].endpoint);
    let verdict =
        Verdict { up: false, since: Moment::default(), failure: Some("refused".to_owned()) };
    let source = Advisor::of(&last.services[0], last.services[0].backends[0].endpoint).unwrap();
    let findings = Findings {
        verdicts: vec![(probe.unwrap(), verdict)],
        advice: vec![(source, Heard::default())],
    };
    serde_json::to_string(&(layout(), ledger, findings)).unwrap()
}

#[test]
fn pinned_layouts_do_not_change_without_their_version() {
    let fingerprints = [maps(), digest(records().bytes().map(u64::from))];
    assert_eq!(HISTORY.last(), Some(&(VERSION, fingerprints)));
    assert!(HISTORY.iter().map(|(version, _)| *version).eq(1..=VERSION));
}
