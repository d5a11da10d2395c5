//! What each mode makes of a packet.

use std::collections::BTreeSet;

use weir_lab::{
    Family, Mode,
    frames::{ACK, Icmp, Packet, RST, SYN, Transport, ethernet, inspect},
    json,
    lab::Subnet,
    rig::{BALANCER_MAC, ROUTER_MAC, Rig},
};

use crate::story::{NAT, Story, TUNNELS, backend, rigs, with_port};

#[test]
fn dsr_changes_only_the_mac_addresses() {
    for (rig, _, client, vip) in rigs([Mode::Dsr]) {
        for packet in [
            Packet::tcp(client, vip, SYN),
            Packet::tcp(client, vip, ACK),
            Packet::udp(client, vip),
            Packet::udp(client, vip),
        ] {
            let sent = rig.forward(&packet);
            assert_eq!(
                (sent.macs, &sent.bytes),
                ((BALANCER_MAC, Rig::backend_mac(backend(&sent))), &packet.ip())
            );
        }
    }
}

#[test]
fn nat_translates_both_ways_and_lowers_the_ttl() {
    for (rig, mode, client, vip) in rigs(NAT) {
        let family = Family::of(vip.ip());
        for request in [rig.connect(client, vip), rig.forward(&Packet::udp(client, vip))] {
            assert_eq!(
                (request.to, request.ttl),
                ((Rig::backend(family, backend(&request)), 80).into(), 63)
            );
            if mode == Mode::Nat {
                assert_eq!(request.from, client);
            } else {
                assert!(
                    request.from.ip() == Rig::host(family)
                        && (1024..32_768).contains(&request.from.port())
                );
            }
            // The first reply may go the long way, and the second the short one.
            for length in [0, 333] {
                let reply = Packet::new(request.to, request.from, request.transport.unwrap())
                    .carrying(length);
                let answer = rig.forward_frame(&ethernet(request.macs.1, &reply.ip()));
                assert_eq!(
                    (answer.macs.1, answer.bytes),
                    (ROUTER_MAC, Packet { from: vip, to: client, ttl: 63, ..reply }.ip())
                );
            }
        }
    }
}

/// Every length, with every DSCP and ECN, makes sums that carry in every way.
#[test]
fn tunnels_carry_any_mix_of_families_with_valid_checksums() {
    for (mode, inner, outer) in TUNNELS.into_iter().flat_map(|mode| {
        Family::ALL.into_iter().flat_map(move |inner| Family::ALL.map(|outer| (mode, inner, outer)))
    }) {
        let rig = Rig::with(Rig::config(mode, inner, outer));
        let (client, vip) = (Rig::client(inner, 40_000), Rig::vip(inner));
        for length in 0..1380 {
            for packet in [Packet::tcp(client, vip, ACK), Packet::udp(client, vip)] {
                let packet = Packet { class: length as u8, ..packet.carrying(length) };
                let sent = rig.forward(&packet);
                assert_eq!(
                    (sent.from.ip(), sent.to.ip(), sent.class),
                    (Rig::host(outer), Rig::backend(outer, backend(&sent)), packet.class)
                );
                assert_eq!(sent.to.port(), if mode == Mode::Gue { 6080 } else { 0 });
                assert_eq!(sent.inner.unwrap().bytes, Packet { ttl: 63, ..packet }.ip());
            }
        }
    }
}

#[test]
fn gue_gives_each_flow_a_source_port_of_its_own() {
    let (rig, vip) = (Rig::new(Mode::Gue, Family::V4), Rig::vip(Family::V4));
    let port = |client, flags| {
        rig.forward(&Packet::tcp(Rig::client(Family::V4, client), vip, flags)).from.port()
    };
    assert!(
        (1..100).all(|client| [port(client, ACK), port(client, ACK)] == [port(client, SYN); 2])
    );
    assert!((1..100).map(|client| port(client, SYN)).collect::<BTreeSet<_>>().len() > 90);
}

#[test]
fn a_missing_udp_checksum_stays_missing() {
    for (mode, outer) in [(Mode::FullNat, Family::V4), (Mode::Gue, Family::V6)] {
        let rig = Rig::with(Rig::config(mode, Family::V4, outer));
        let mut frame = Packet::udp(Rig::client(Family::V4, 1), Rig::vip(Family::V4)).frame();
        frame[40..42].fill(0);
        assert_eq!(rig.forward_frame(&frame).delivered().bytes[26..28], [0, 0]);
    }
}

#[test]
fn a_backend_behind_a_gateway_is_reached_through_it() {
    for mode in [Mode::FullNat, Mode::Ipip, Mode::Dsr] {
        let mut config = Rig::config(mode, Family::V4, Family::V4);
        config["services"][0]["backends"] = json!(["10.9.9.9"]);
        let rig = Rig::with(config);
        let sent = rig.forward(&Packet::tcp(Rig::client(Family::V4, 1), Rig::vip(Family::V4), SYN));
        if mode == Mode::Dsr {
            assert_eq!(sent.flags(), RST | ACK);
            assert!(
                rig.weir
                    .run("status")
                    .contains("it is behind 10.0.0.1, and `dsr` needs it on the segment")
            );
        } else {
            assert_eq!((sent.macs.1, sent.to.ip().to_string().as_str()), (ROUTER_MAC, "10.9.9.9"));
        }
    }
}

#[test]
fn services_are_told_apart_by_vip_protocol_and_port() {
    let [one, two, six] = [(Family::V4, 1), (Family::V4, 2), (Family::V6, 1)]
        .map(|(family, host)| Subnet::VIPS.host(family, host));
    let service = |index: u8, vip, port, protocol| json!({"name": index, "vip": vip, "port": port, "protocol": protocol, "mode": "dsr", "health": "none", "backends": [Rig::backend(Family::V4, index)]});
    let services = [
        service(0, json!([one, six]), "80", "tcp"),
        service(1, json!(one), "8000-8099", "tcp"),
        service(2, json!(two), "any", "tcp"),
        service(3, json!(one), "80", "udp"),
    ];
    let rig =
        Rig::with(json!({"interfaces": ["eth0"], "limits": {"flows": 1000}, "services": services}));
    let syn = |vip, port| Packet::tcp(Rig::client(Family::of(vip), 1), (vip, port).into(), SYN);

    let served = [(one, 80), (six, 80), (one, 8000), (one, 8099), (two, 1), (two, 65_535)];
    assert_eq!(served.map(|(vip, port)| rig.backend_of(&syn(vip, port))), [0, 0, 1, 1, 2, 2]);
    assert_eq!(rig.backend_of(&Packet { transport: Transport::Udp, ..syn(one, 80) }), 3);
    for (vip, port) in [(one, 7999), (one, 8100), (six, 8000)] {
        rig.refuse(&syn(vip, port).frame(), "unserved");
    }
}

#[test]
fn nat_keeps_a_ranges_port_unless_the_backend_has_its_own() {
    let mut config = Rig::config(Mode::Nat, Family::V4, Family::V4);
    config["services"][0]["port"] = json!("8000-8099");
    config["services"][1]["backends"] = json!(["10.0.0.11:5353"]);
    let (rig, client, vip) = (Rig::with(config), Rig::client(Family::V4, 1), Rig::vip(Family::V4));
    let ranged = rig.connect(client, with_port(vip, 8042));
    assert_eq!((ranged.to.port(), rig.reply(&ranged, ACK).from), (8042, with_port(vip, 8042)));
    assert_eq!(rig.forward(&Packet::udp(client, vip)).to.port(), 5353);
}

#[test]
fn weights_set_the_shares_and_source_ip_keeps_a_client_together() {
    let mut rig = Rig::new(Mode::Dsr, Family::V4);
    rig.edit(|config| config["services"][0]["backends"] = json!(["10.0.0.11", {"address": "10.0.0.12", "weight": 3}, {"address": "10.0.0.13", "weight": 0}]));
    let backends = |rig: &Rig, ports: std::ops::Range<u16>| -> Vec<_> {
        ports
            .map(|port| {
                rig.backend_of(&Packet::tcp(
                    Rig::client(Family::V4, port),
                    Rig::vip(Family::V4),
                    SYN,
                ))
            })
            .collect()
    };
    let chosen = backends(&rig, 1..4001);
    let [first, second, third] =
        [0, 1, 2].map(|index| chosen.iter().map(|&it| usize::from(it == index)).sum::<usize>());
    assert!(
        first.abs_diff(1000) < 100 && second.abs_diff(3000) < 100 && third == 0,
        "{first} {second} {third}"
    );

    rig.edit(|config| config["services"][0]["hash"] = json!("source-ip"));
    assert_eq!(BTreeSet::from_iter(backends(&rig, 5000..5100)).len(), 1);
}

#[test]
fn with_no_backend_a_client_is_told_at_once() {
    for (mut rig, _, client, vip) in rigs([Mode::Dsr, Mode::FullNat]) {
        rig.weir.set("backends", json!([]));
        rig.edit(|_| {});
        let reset = inspect(
            &rig.refuse(&Packet::tcp(client, vip, SYN).carrying(5).frame(), "no_backend").sent(),
        )
        .unwrap();
        assert_eq!((reset.macs.1, reset.from, reset.to), (ROUTER_MAC, vip, client));
        assert_eq!(
            reset.transport,
            Some(Transport::Tcp { flags: RST | ACK, sequence: 0, acknowledged: 1006 })
        );

        let datagram = Packet::udp(client, vip).carrying(21);
        let error = inspect(&rig.refuse(&datagram.frame(), "no_backend").sent()).unwrap();
        assert_eq!(
            (error.icmp, error.from.ip(), error.payload),
            (Some(Icmp::PortUnreachable), vip.ip(), datagram.ip())
        );
    }
}

#[test]
fn counters_match_what_was_sent_and_never_fall() {
    for (mut rig, _, client, vip) in rigs([Mode::Ipip, Mode::Nat]) {
        let address = Rig::backend(Family::of(vip.ip()), backend(&rig.connect(client, vip)));
        (0..10).for_each(|_| _ = rig.forward(&Packet::tcp(client, vip, ACK).sized(100)));
        let handshake = 2 * Packet::tcp(client, vip, SYN).ip().len();
        let counters = |rig: &Rig| {
            ["packets", "bytes", "connections", "active"]
                .map(|name| rig.weir.backend("web", address)[name].clone())
        };
        assert_eq!(counters(&rig), [12, 1000 + handshake, 1, 1]);

        // So many backends need a larger map of counters.
        let many: Vec<_> = (0..1100).map(|n| format!("10.9.{}.{}", n / 250, n % 250 + 1)).collect();
        rig.edit(|config| config["services"][1] = json!({"name": "many", "vip": "198.51.100.9", "port": 1, "mode": "ipip", "health": "none", "backends": many}));
        rig.forward(&Packet::tcp(client, vip, ACK).sized(100));
        assert_eq!(counters(&rig), [13, 1100 + handshake, 1, 1]);
    }
}
