//! What is not Weir's stays as it is.

use std::net::{SocketAddr, UdpSocket};

use weir_lab::{
    Family, Mode,
    frames::{ACK, Packet, SYN, Transport, ethernet, icmp_error},
    json,
    rig::{Fate, ROUTER_MAC, Rig},
};

use crate::story::{Story, rigs, with_port};

#[test]
fn the_hosts_own_and_routed_traffic_passes_untouched() {
    for (rig, _, client, vip) in rigs([Mode::Ipip, Mode::Nat, Mode::FullNat]) {
        let family = Family::of(vip.ip());
        let (host, backend) =
            (SocketAddr::new(Rig::host(family), 22), SocketAddr::new(Rig::backend(family, 0), 80));
        for packet in [
            Packet::tcp(client, host, SYN),
            Packet::udp(client, backend),
            Packet::tcp(backend, host, ACK),
            Packet::tcp(backend, client, ACK),
        ] {
            rig.assert_passes(&packet.frame());
        }
        rig.assert_passes(&Packet::new(client, host, Transport::Ping).frame());
        rig.assert_passes(&ethernet(
            ROUTER_MAC,
            &icmp_error(client.ip(), host.ip(), Some(1300), &Packet::udp(host, client).ip()),
        ));

        let request = Packet::tcp(client, vip, SYN).frame();
        let (for_another_host, arp, on_another_vlan) = (
            [&[6], &request[1..]].concat(),
            [&request[..12], &[8, 6], &request[14..]].concat(),
            [&request[..12], &[0x81, 0, 0, 5], &request[12..]].concat(),
        );
        for frame in [for_another_host, arp, on_another_vlan] {
            rig.assert_passes(&frame);
        }
        assert_eq!(rig.weir.total("packets"), 0);
    }
}

#[test]
fn an_unserved_port_goes_to_the_host_only_if_the_vip_is_its_own() {
    for family in Family::ALL {
        let (client, vip) = (Rig::client(family, 1), Rig::vip(family));
        let (ssh, ping) = (
            Packet::tcp(client, with_port(vip, 22), SYN).frame(),
            Packet::new(client, vip, Transport::Ping).frame(),
        );
        let mut rig = Rig::new(Mode::Dsr, family);
        assert_eq!(rig.refuse(&ssh, "unserved"), Fate::Dropped);

        rig.weir.namespace.ip(&format!("address add {} dev lo", vip.ip()));
        weir_lab::eventually("Weir sees the address", || {
            rig.reopen();
            rig.run(&ssh) == Fate::Passed(ssh.clone())
        });
        rig.assert_passes(&ping);
        rig.forward(&Packet::tcp(client, vip, SYN));
    }
}

#[test]
fn a_service_on_any_port_of_the_hosts_address_spares_the_hosts_connections() {
    let mut config = Rig::config(Mode::FullNat, Family::V4, Family::V4);
    config["services"][1]["vip"] = json!(Rig::host(Family::V4));
    config["services"][1]["port"] = json!("any");
    let (rig, peer) = (Rig::with(config), Rig::client(Family::V4, 53));
    let socket = rig.weir.namespace.enter(|| UdpSocket::bind("0.0.0.0:0")).unwrap();
    socket.connect(peer).unwrap();
    let own = socket.local_addr().unwrap();

    rig.assert_passes(&Packet::udp(peer, own).frame());
    let sent = rig.forward(&Packet::udp(with_port(peer, 54), own));
    let answer = rig.forward_frame(&ethernet(sent.macs.1, &Packet::udp(sent.to, sent.from).ip()));
    assert_eq!((answer.from, answer.to), (own, with_port(peer, 54)));
}

#[test]
fn full_nat_keeps_clear_of_the_hosts_ports() {
    let mut rig = Rig::new(Mode::Dsr, Family::V4);
    let namespace = rig.weir.namespace.clone();
    let reserved = || {
        namespace
            .enter(|| std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_reserved_ports"))
            .unwrap()
    };
    namespace.sysctl("ipv4/ip_local_port_range", "1024 65535");
    namespace.sysctl("ipv4/ip_local_reserved_ports", "40000");
    let _bound: Vec<_> = namespace
        .enter(|| (2000..2500).map(|port| UdpSocket::bind(("0.0.0.0", port)).unwrap()).collect());

    rig.weir.set("mode", "full-nat");
    rig.edit(|_| {});
    assert_eq!(reserved(), "1024-32767,40000\n");
    for port in 1..3000 {
        let source = rig
            .forward(&Packet::udp(Rig::client(Family::V4, port), Rig::vip(Family::V4)))
            .from
            .port();
        assert!(!(2000..2500).contains(&source), "{source} is the host's");
    }
    rig.weir.run("detach");
    assert_eq!(reserved(), "40000\n");
}
