//! Floods, full tables, and ports that run out.

use std::{collections::HashSet, net::SocketAddr, time::Duration};

use nix::sys::signal::Signal::{SIGHUP, SIGKILL};
use weir_lab::{
    Family, Mode,
    driver::{Driver, Template, step},
    eventually,
    frames::{ACK, Packet, SYN, ethernet, inspect},
    json,
    lab::Subnet,
    rig::{BALANCER_MAC, Fate, Rig},
    wait::pause,
};

use crate::story::{NAT, Story, rigs, with_port};

/// Sends packets from this many made-up sources.
fn flood(rig: &Rig, vip: SocketAddr, udp: bool, flags: u8, packets: u32) {
    let from = Subnet::FRONT.host(Family::of(vip.ip()), 1);
    let mut driver = Driver::load().unwrap();
    driver.set_script(
        &(1..=1000).map(|port| step((from, 50_000 + port).into(), vip, flags)).collect::<Vec<_>>(),
    );
    driver.stride = 0x9e37_79b9;
    let template =
        Template { from, to: vip.ip(), udp, length: 0, interface: (BALANCER_MAC, rig.ifindex()) };
    rig.weir.namespace.enter(|| driver.send(rig.program(), &template, packets)).unwrap();
}

#[test]
fn floods_displace_no_confirmed_flow() {
    for (mut rig, mode, client, vip) in rigs([Mode::Dsr, Mode::Nat, Mode::FullNat]) {
        rig.edit(|config| config["limits"]["flows"] = json!(1024));
        let clients = (1..=200).map(|port| with_port(client, port));
        let packets: Vec<_> = clients
            .clone()
            .flat_map(|client| [Packet::tcp(client, vip, ACK), Packet::udp(client, vip)])
            .collect();
        clients.for_each(|client| _ = rig.connect(client, vip));
        eventually("the flows are confirmed", || {
            for sent in
                packets.iter().map(|packet| rig.forward(packet)).filter(|_| NAT.contains(&mode))
            {
                rig.forward_frame(&ethernet(
                    sent.macs.1,
                    &Packet::new(sent.to, sent.from, sent.transport.unwrap()).ip(),
                ));
            }
            rig.weir.status()["tables"]
                .as_array()
                .unwrap()
                .iter()
                .all(|table| table["confirmed"] == 200)
        });
        let before: Vec<_> = packets.iter().map(|packet| rig.run(&packet.frame())).collect();

        // With another seed, a flow that was lost would show.
        rig.edit(|config| config["hash_seed"] = json!(1));
        for (udp, flags) in [(false, SYN), (false, ACK), (true, 0)] {
            flood(&rig, vip, udp, flags, 100_000);
        }
        assert!(packets.iter().map(|packet| rig.run(&packet.frame())).eq(before));
        assert!(rig.weir.status()["pressure"]["evicted"].as_u64() > Some(90_000));
        rig.connect(with_port(client, 201), vip);
    }
}

#[test]
fn a_table_holds_its_limit_and_past_it_dsr_goes_untracked_and_nat_is_refused() {
    for mode in [Mode::Dsr, Mode::Nat] {
        let mut config = Rig::config(mode, Family::V4, Family::V4);
        config["limits"]["flows"] = json!(5000);
        let (rig, vip) = (Rig::with(config), Rig::vip(Family::V4));
        let client = |port| Rig::client(Family::V4, port);
        (1..=5000).for_each(|port| _ = rig.connect(client(port), vip));
        assert_eq!(rig.weir.status()["tables"][0]["confirmed"], 5000);

        for port in 5001..15_000 {
            if rig.run(&Packet::tcp(client(port), vip, SYN).frame()) != Fate::Dropped {
                rig.connect(client(port), vip);
            }
        }
        let (untracked, refused) = (
            rig.weir.status()["pressure"]["untracked"].as_u64().unwrap(),
            rig.weir.drops("flows_full"),
        );
        assert!(
            if mode == Mode::Dsr { untracked > 3000 && refused == 0 } else { refused > 3000 },
            "{untracked} {refused}"
        );
        eventually("the log tells of it", || rig.weir.log().contains("the flow table is full"));
        assert_eq!(rig.weir.log().matches("the flow table is full").count(), 1);

        // The other protocol has room of its own.
        rig.forward(&Packet::udp(client(1), vip));
        assert_eq!(rig.weir.status()["tables"][1]["flows"], 1);
    }
}

#[test]
fn when_the_nat_ports_run_out_only_new_flows_fail() {
    for family in Family::ALL {
        let mut config = Rig::config(Mode::FullNat, family, family);
        config["limits"]["flows"] = json!(50_000);
        config["services"][0]["backends"] = json!([Rig::backend(family, 0)]);
        let (rig, vip) = (Rig::with(config), Rig::vip(family));

        // Two clients use the same source ports.
        let clients = (1..=17_000).flat_map(|port| {
            [7, 8].map(|host| SocketAddr::new(Subnet::CLIENTS.host(family, host), port))
        });
        let mut flows = Vec::new();
        for client in clients {
            if let Fate::Sent(syn) = rig.run(&Packet::tcp(client, vip, SYN).frame()) {
                rig.reply(&inspect(&syn).unwrap(), SYN | ACK);
                flows.push((client, rig.forward(&Packet::tcp(client, vip, ACK))));
            } else {
                assert!(flows.len() > 15_000, "refused after only {}", flows.len());
            }
        }
        assert_eq!(rig.weir.drops("ports_exhausted") as usize, 34_000 - flows.len());
        assert_eq!(
            flows.iter().map(|(_, sent)| sent.from).collect::<HashSet<_>>().len(),
            flows.len()
        );
        assert!(flows.iter().all(|(client, sent)| rig.reply(sent, ACK).to == *client));
        eventually("the log tells of it", || rig.weir.log().contains("the NAT ports ran out"));
    }
}

#[test]
fn a_daemon_that_is_killed_while_it_resizes_the_table_loses_no_flow() {
    let mut config = Rig::config(Mode::Dsr, Family::V4, Family::V4);
    config["limits"]["flows"] = json!(1_500_000);
    let mut rig = Rig::with(config);
    // So many take long enough to move that the kill comes in the middle.
    flood(&rig, Rig::vip(Family::V4), true, 0, 1_000_000);
    let flows = |rig: &Rig| rig.weir.status()["tables"][1]["flows"].as_u64().unwrap();
    let before = flows(&rig);
    assert!(before > 900_000, "{before}");

    let program = |rig: &Rig| rig.weir.namespace.link("eth0")["xdp"]["prog"]["id"].clone();
    for limit in [1_600_000, 1_700_000] {
        let old = program(&rig);
        rig.weir.config["limits"]["flows"] = json!(limit);
        rig.weir.write_config();
        rig.weir.daemon.as_ref().unwrap().signal(SIGHUP);
        eventually("the new table is in use", || program(&rig) != old);
        pause(Duration::from_millis(60));
        rig.weir.stop(SIGKILL);
        rig.weir.start();
        assert_eq!(flows(&rig), before);
    }
}
