use std::net::{IpAddr, Ipv4Addr};

use proptest::{collection::vec, prelude::*};

use super::{
    answer::{Transport, reply},
    zone::Zone,
};

/// It asks for `a.b`, type A, with EDNS.
const QUERY: &[u8] =
    b"\x12\x34\x01\0\0\x01\0\0\0\0\0\x01\x01a\x01b\0\0\x01\0\x01\0\0\x29\x10\0\0\0\0\0\0\0";

fn zone(vips: u32, old: &Zone) -> Zone {
    let mut zone = Zone::default();
    zone.add("a.b", &(0..vips).map(|n| IpAddr::from(Ipv4Addr::from(n))).collect(), old);
    zone
}

/// The number of answers, and the last byte of the first.
fn ask(zone: &Zone, transport: Transport) -> (u8, Option<u8>) {
    let reply = reply(zone, QUERY, transport).unwrap();
    (reply[7], reply.get(36).copied())
}

#[test]
fn neither_truncation_nor_a_new_zone_costs_a_vip_its_turn() {
    let first = zone(30_000, &Zone::default());
    for turn in 0..3 {
        assert_eq!(ask(&first, Transport::Udp), (0, None));
        assert_eq!(ask(&first, Transport::Tcp), (100, Some(turn)));
    }
    assert_eq!(ask(&zone(5, &first), Transport::Udp), (5, Some(3)));
}

#[test]
fn what_is_not_a_plain_query_gets_an_error_or_nothing() {
    let zone = zone(1, &Zone::default());
    let code = |message: &[u8]| reply(&zone, message, Transport::Udp).map(|reply| reply[3] & 15);
    let with = |at: usize, byte| [&QUERY[..at], &[byte], &QUERY[at + 1..]].concat();
    for (what, message, expected) in [
        ("a query", QUERY.to_vec(), Some(0)),
        ("a response", with(2, 0x80), None),
        ("an update", with(2, 5 << 3), Some(4)),
        ("two questions", with(5, 2), Some(1)),
        ("a pointer", with(12, 0xc0), Some(1)),
        ("one label with a dot in it", [&QUERY[..12], b"\x03a.b", &QUERY[16..]].concat(), Some(5)),
        ("a transfer", with(18, 252), Some(5)),
        ("an unknown class", with(20, 77), Some(5)),
    ] {
        assert_eq!(code(&message), expected, "{what}");
    }
    for length in 0..QUERY.len() {
        assert_eq!(code(&QUERY[..length]), (length >= 12).then_some(1), "{length} bytes");
    }
}

proptest! {
    #[test]
    fn a_reply_to_junk_is_short_and_gets_no_reply_itself(
        changes in vec((0..QUERY.len(), any::<u8>()), 0..4),
        tail in vec(any::<u8>(), 0..300),
    ) {
        let (zone, mut message) = (zone(3, &Zone::default()), [QUERY, &tail].concat());
        for (at, byte) in changes {
            message[at] = byte;
        }
        if let Some(answer) = reply(&zone, &message, Transport::Udp) {
            prop_assert!(answer.len() <= 512 && answer[..2] == message[..2]);
            prop_assert_eq!(reply(&zone, &answer, Transport::Udp), None);
        }
    }
}
