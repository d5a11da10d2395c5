//! ICMP, fragments, options, sizes and lies.

use weir_lab::{
    Family, Mode,
    frames::{
        ACK, Icmp, Packet, SYN, Transport, ethernet, fragments, icmp_error, inspect, inspect_ip,
    },
    rig::{Fate, ROUTER_MAC, Rig},
};

use crate::story::{NAT, Story, TUNNELS, backend, rigs, with_port};

#[test]
fn a_vip_answers_ping() {
    for (rig, _, client, vip) in rigs([Mode::Dsr]) {
        for length in [0, 1, 56, 1400] {
            let pong = rig.forward(&Packet::new(client, vip, Transport::Ping).carrying(length));
            assert_eq!(
                (pong.macs.1, pong.bytes),
                (ROUTER_MAC, Packet::new(vip, client, Transport::Pong).carrying(length).ip())
            );
        }
    }
}

#[test]
fn options_change_nothing_and_arrive_intact_both_ways() {
    for (rig, mode, client, vip) in rigs(Mode::ALL) {
        for (port, options) in (1..).zip([4, 40, 4, 40, 4, 40]) {
            let client = with_port(client, port);
            let syn = rig.forward(&Packet { options, ..Packet::tcp(client, vip, SYN) });
            let plain = rig.connect(client, vip);
            let data = Packet { options, ..Packet::tcp(client, vip, ACK).carrying(99) };
            let sent = rig.forward(&data);
            assert_eq!([backend(&syn), backend(&sent)], [backend(&plain); 2]);
            let (from, to, ttl) =
                (plain.delivered().from, plain.delivered().to, plain.delivered().ttl);
            assert_eq!(sent.delivered().bytes, Packet { from, to, ttl, ..data.clone() }.ip());
            if NAT.contains(&mode) {
                let answer = rig.forward_frame(&ethernet(
                    plain.macs.1,
                    &Packet { from: to, to: from, ..data.clone() }.ip(),
                ));
                assert_eq!(answer.bytes, Packet { from: vip, to: client, ttl, ..data }.ip());
            }
        }
    }
}

#[test]
fn fragments_follow_their_first_and_one_that_leads_is_a_counted_drop() {
    for (rig, _, client, vip) in rigs(Mode::ALL) {
        let datagram = Packet::udp(client, vip).carrying(4000);
        let pieces: Vec<_> = fragments(&datagram.ip(), 1200, 7)
            .iter()
            .map(|piece| ethernet(ROUTER_MAC, piece))
            .collect();
        assert_eq!(rig.refuse(&pieces[1], "orphan_fragment"), Fate::Dropped);

        let sent: Vec<_> = pieces.iter().map(|piece| rig.forward_frame(piece)).collect();
        let small = rig.forward(&Packet::udp(client, vip));
        assert!(sent.iter().all(|piece| piece.macs == small.macs
            && piece.delivered().from.ip() == small.delivered().from.ip()));
        let expected =
            Packet { from: small.delivered().from, to: small.delivered().to, ..datagram }.ip();
        let whole: Vec<_> =
            sent.iter().flat_map(|piece| piece.delivered().payload.clone()).collect();
        assert_eq!(whole, expected[expected.len() - 4008..]);
    }
}

#[test]
fn an_error_from_the_clients_side_reaches_the_flows_backend() {
    for (rig, _, client, vip) in rigs(Mode::ALL) {
        let router = weir_lab::lab::Subnet::CLIENTS.host(Family::of(vip.ip()), 1);
        for client in (1..20).map(|port| with_port(client, port)) {
            let flow = rig.connect(client, vip);
            let reply = Packet::tcp(vip, client, ACK).carrying(100);
            let sent = rig.forward_frame(&ethernet(
                ROUTER_MAC,
                &icmp_error(router, vip.ip(), Some(1300), &reply.ip()),
            ));
            let (error, flow) = (sent.delivered(), flow.delivered());
            assert_eq!(
                (sent.macs.1, error.icmp, error.to.ip()),
                (rig.connect(client, vip).macs.1, Some(Icmp::TooBig(1300)), flow.to.ip())
            );
            assert_eq!(error.payload, Packet { from: flow.to, to: flow.from, ..reply }.ip());
        }
    }
}

#[test]
fn an_error_from_the_backends_side_quotes_the_vip() {
    for (rig, _, client, vip) in rigs(NAT) {
        for request in [Packet::udp(client, vip), Packet::tcp(client, vip, SYN)] {
            let sent = rig.forward(&request);
            let hop = Rig::backend(Family::of(vip.ip()), 50);
            // RFC 792 asks for only eight bytes of the transport's header.
            let least =
                sent.bytes.len() - sent.payload.len() - if sent.flags() == 0 { 0 } else { 12 };
            for (from, mtu, length) in
                [(sent.to.ip(), None, sent.bytes.len()), (hop, Some(1300), least)]
            {
                let error = rig.forward_frame(&ethernet(
                    sent.macs.1,
                    &icmp_error(from, sent.from.ip(), mtu, &sent.bytes[..length]),
                ));
                assert_eq!(
                    (error.macs.1, error.from.ip(), error.to.ip()),
                    (ROUTER_MAC, vip.ip(), client.ip())
                );
                assert_eq!(error.payload, Packet { ttl: 63, ..request.clone() }.ip()[..length]);
            }
        }
    }
}

#[test]
fn a_packet_one_byte_too_big_for_its_tunnel_draws_an_error() {
    for (rig, mode, client, vip) in rigs(TUNNELS) {
        let limit =
            1500 - Family::of(vip.ip()).header_length() - if mode == Mode::Gue { 12 } else { 0 };
        rig.connect(client, vip);
        assert_eq!(rig.forward(&Packet::tcp(client, vip, ACK).sized(limit)).bytes.len(), 1500);
        let large = Packet::tcp(client, vip, ACK).sized(limit + 1);
        let error = inspect(&rig.refuse(&large.frame(), "too_big").sent()).unwrap();
        assert_eq!(
            (error.icmp, error.macs.1, error.from.ip(), error.to.ip()),
            (Some(Icmp::TooBig(limit as u16)), ROUTER_MAC, vip.ip(), client.ip())
        );
        assert_eq!(error.payload, large.ip()[..512]);
    }
}

#[test]
fn a_routers_complaint_about_a_tunnel_packet_lowers_the_limit() {
    for (rig, _, client, vip) in rigs(TUNNELS) {
        let packet = Packet::tcp(client, vip, ACK).sized(1400);
        let sent = rig.forward(&packet);
        let hop = Rig::backend(Family::of(vip.ip()), 50);
        rig.assert_passes(&ethernet(
            ROUTER_MAC,
            &icmp_error(hop, sent.from.ip(), Some(1380), &sent.bytes[..500]),
        ));
        assert_eq!(
            rig.forward(&packet).icmp,
            Some(Icmp::TooBig((1380 - (sent.bytes.len() - 1400)) as u16))
        );
    }
}

#[test]
fn errors_are_rate_limited() {
    let rig = Rig::new(Mode::Ipip, Family::V4);
    let large = Packet::udp(Rig::client(Family::V4, 1), Rig::vip(Family::V4)).sized(1500).frame();
    let mut fates = (0..1_000_000).map(|_| rig.run(&large));
    assert!(
        fates.by_ref().take(100).all(|fate| fate != Fate::Dropped)
            && fates.any(|fate| fate == Fate::Dropped)
    );
}

#[test]
fn a_ttl_that_runs_out_draws_an_error_where_weir_routes() {
    for (rig, mode, client, vip) in rigs(Mode::ALL) {
        let packet = Packet { ttl: 1, ..Packet::udp(client, vip) };
        if mode == Mode::Dsr {
            assert_eq!(rig.forward(&packet).ttl, 1);
        } else {
            let error = inspect(&rig.refuse(&packet.frame(), "ttl_expired").sent()).unwrap();
            assert_eq!(
                (error.icmp, inspect_ip(&error.payload).unwrap().bytes),
                (Some(Icmp::TtlExpired), packet.ip())
            );
        }
    }
}

#[test]
fn truncated_and_lying_headers_are_never_forwarded() {
    for (rig, _, client, vip) in rigs([Mode::Dsr, Mode::Gue, Mode::FullNat]) {
        rig.connect(client, vip);
        let (tcp, udp) =
            (Packet::tcp(client, vip, ACK).carrying(10).frame(), Packet::udp(client, vip).frame());
        let transport = 14 + Family::of(vip.ip()).header_length();
        let lying =
            |frame: &[u8], at: usize, byte| [&frame[..at], &[byte], &frame[at + 1..]].concat();
        let length = if vip.is_ipv4() { 17 } else { 19 };
        let lies = [
            lying(&tcp, 14, 0x55),
            lying(&tcp, length, 200),
            lying(&tcp, length, 10),
            lying(&tcp, transport + 12, 0x40),
            lying(&tcp, transport + 12, 0xf0),
            lying(&udp, transport + 5, 29),
            lying(&udp, transport + 5, 7),
        ];
        for frame in
            lies.into_iter().chain((transport..tcp.len()).map(|length| tcp[..length].to_vec()))
        {
            assert_eq!(rig.refuse(&frame, "malformed"), Fate::Dropped);
        }
    }
}
