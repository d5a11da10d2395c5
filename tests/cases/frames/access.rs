//! `allow`, `deny` and `rate_limit`.

use std::net::SocketAddr;

use weir_lab::{
    Family, Mode,
    frames::{ACK, Packet, SYN},
    json,
    lab::Subnet,
    rig::{Fate, Rig},
};

use crate::story::{Story, rigs, with_port};

#[test]
fn deny_wins_over_allow_and_cuts_connections_that_exist() {
    for (mut rig, _, client, vip) in rigs([Mode::Dsr, Mode::Nat]) {
        let family = Family::of(vip.ip());
        let (friend, stranger) = (
            SocketAddr::new(Subnet::CLIENTS.host(family, 8), 1),
            SocketAddr::new(Subnet::FRONT.host(family, 8), 1),
        );
        rig.connect(client, vip);
        rig.edit(|config| {
            config["services"][0]["allow"] =
                json!(["203.0.113.0/24", "2001:db8:c::/48", client.ip()]);
            config["services"][0]["deny"] = json!(["203.0.113.0/29", "2001:db8:c::/125"]);
        });

        rig.connect(friend, vip);
        for packet in [
            Packet::tcp(client, vip, ACK),
            Packet::tcp(client, vip, SYN),
            Packet::tcp(stranger, vip, SYN),
        ] {
            assert_eq!(rig.refuse(&packet.frame(), "denied"), Fate::Dropped);
        }
        rig.forward(&Packet::udp(stranger, vip));
    }
}

#[test]
fn a_rate_limit_holds_back_one_clients_new_connections_and_nothing_else() {
    for (mut rig, _, client, vip) in rigs([Mode::Dsr, Mode::FullNat]) {
        rig.weir.set("rate_limit", 10);
        rig.edit(|_| {});
        rig.connect(client, vip);
        for packet in [Packet::tcp(client, vip, SYN), Packet::udp(client, vip)] {
            let start =
                |port| rig.run(&Packet { from: with_port(client, port), ..packet.clone() }.frame());
            let admitted = (1..2000).take_while(|&port| start(port) != Fate::Dropped).count();
            assert!((9..1000).contains(&admitted), "{admitted}");
        }
        assert_eq!(rig.weir.drops("rate_limited"), 2);
        rig.forward(&Packet::tcp(client, vip, ACK));
        rig.connect(SocketAddr::new(Subnet::CLIENTS.host(Family::of(vip.ip()), 8), 1), vip);
    }
}

#[test]
fn debug_events_reach_the_log_only_when_asked_for() {
    let mut rig = Rig::new(Mode::Dsr, Family::V4);
    let stray =
        Packet::tcp(Rig::client(Family::V4, 1), with_port(Rig::vip(Family::V4), 81), SYN).frame();
    rig.refuse(&stray, "unserved");
    rig.weir.stop(nix::sys::signal::SIGTERM);
    assert!(!rig.weir.log().contains("dropped a packet"));

    rig.weir.spawn(rig.weir.run_command().env("RUST_LOG", "weir::xdp=debug"));
    rig.weir.wait_until_ready();
    rig.reopen();
    rig.refuse(&stray, "unserved");
    weir_lab::eventually("the drop is logged", || {
        rig.weir.log().contains("dropped a packet: unserved")
    });
}
