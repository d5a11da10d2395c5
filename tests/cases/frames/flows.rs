//! Which backend a flow has, and for how long.

use std::sync::Barrier;

use weir_lab::{
    Family, Mode,
    frames::{ACK, FIN, Packet, RST, SYN, inspect},
    json,
    process::on_both_cpus,
    rig::{Fate, Rig},
};

use crate::story::{NAT, Story, backend, rigs, with_port};

fn command(rig: &Rig, verb: &str, family: Family, index: u8) {
    rig.weir.run(&format!("{verb} web {}", Rig::backend(family, index)));
}

#[test]
fn a_flow_keeps_its_backend_when_the_table_changes_even_in_mid_handshake() {
    for (mut rig, mode, client, vip) in rigs(Mode::ALL) {
        let clients: Vec<_> = (1..100).map(|port| with_port(client, port)).collect();
        let syns: Vec<_> =
            clients.iter().map(|&client| rig.forward(&Packet::tcp(client, vip, SYN))).collect();
        for seed in 1..3 {
            rig.edit(|config| config["hash_seed"] = json!(seed));
            for (&client, syn) in clients.iter().zip(&syns) {
                if NAT.contains(&mode) {
                    rig.reply(syn, SYN | ACK);
                }
                assert_eq!(rig.backend_of(&Packet::tcp(client, vip, ACK)), backend(syn));
            }
        }
        assert_eq!(rig.weir.total("active"), 99);
    }
}

#[test]
fn a_syn_on_a_finished_connection_is_scheduled_afresh() {
    for (mut rig, _, client, vip) in rigs([Mode::Dsr, Mode::Nat]) {
        let clients: Vec<_> = (1..100).map(|port| with_port(client, port)).collect();
        let first: Vec<_> =
            clients.iter().map(|&client| backend(&rig.connect(client, vip))).collect();
        rig.edit(|config| config["hash_seed"] = json!(1));
        let repeated: Vec<_> =
            clients.iter().map(|&client| rig.backend_of(&Packet::tcp(client, vip, SYN))).collect();
        assert_eq!(repeated, first);

        for (&client, flags) in clients.iter().zip([FIN | ACK, RST].into_iter().cycle()) {
            rig.forward(&Packet::tcp(client, vip, flags));
        }
        let moved = clients
            .iter()
            .zip(first)
            .filter(|&(&client, first)| backend(&rig.connect(client, vip)) != first)
            .count();
        assert!(moved > 40, "only {moved} moved");
    }
}

#[test]
fn no_syn_reaches_a_draining_backend_and_its_connections_go_on() {
    for (rig, _, client, vip) in rigs([Mode::Ipip, Mode::Nat, Mode::FullNat]) {
        let family = Family::of(vip.ip());
        let mut on_first = (1..1000)
            .map(|port| with_port(client, port))
            .filter(|&client| rig.backend_of(&Packet::tcp(client, vip, SYN)) == 0);
        let [held, remembered, repeating] = [(); 3].map(|()| on_first.next().unwrap());
        rig.connect(held, vip);
        rig.connect(remembered, vip);

        command(&rig, "drain", family, 0);
        assert_eq!(rig.backend_of(&Packet::tcp(held, vip, ACK)), 0);
        assert!(
            [remembered, repeating].iter().all(|&client| backend(&rig.connect(client, vip)) != 0)
        );

        command(&rig, "disable", family, 0);
        command(&rig, "enable", family, 0);
        assert_eq!(rig.weir.backend("web", Rig::backend(family, 0))["active"], 0);
    }
}

#[test]
fn nat_resets_a_connection_that_it_does_not_know() {
    for (rig, _, client, vip) in rigs(NAT) {
        let reset =
            inspect(&rig.refuse(&Packet::tcp(client, vip, ACK).frame(), "no_flow").sent()).unwrap();
        assert_eq!((reset.flags(), reset.to), (RST, client));
        assert_eq!(rig.refuse(&Packet::tcp(client, vip, RST).frame(), "no_flow"), Fate::Dropped);
    }
}

#[test]
fn without_tracking_there_are_no_flows_and_the_hash_alone_decides() {
    let mut config = Rig::config(Mode::Gue, Family::V4, Family::V4);
    config["services"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|service| service["tracking"] = json!("never"));
    let (rig, vip) = (Rig::with(config), Rig::vip(Family::V4));
    let client = (1..1000)
        .map(|port| Rig::client(Family::V4, port))
        .find(|&client| backend(&rig.connect(client, vip)) == 0)
        .unwrap();
    assert_eq!(rig.weir.status()["tables"], json!([]));
    command(&rig, "drain", Family::V4, 0);
    assert_ne!(rig.backend_of(&Packet::tcp(client, vip, ACK)), 0);
}

#[test]
fn balancers_agree_whatever_their_files_order_and_their_history() {
    for family in Family::ALL {
        let pool = |indices: &[u8]| {
            json!(indices.iter().map(|&index| json!({"address": Rig::backend(family, index), "weight": index + 1})).collect::<Vec<_>>())
        };
        let histories: [&[&[u8]]; 2] =
            [&[&[0, 1, 2, 3, 4]], &[&[7, 4], &[4, 9, 2, 7], &[4, 3, 0, 2, 1]]];
        let [one, other] = histories.map(|history| {
            let mut rig = Rig::new(Mode::Dsr, family);
            for indices in history {
                rig.edit(|config| config["services"][0]["backends"] = pool(indices));
            }
            command(&rig, "drain", family, 2);
            (1..=10_000)
                .map(|port| {
                    rig.backend_of(&Packet::tcp(Rig::client(family, port), Rig::vip(family), SYN))
                })
                .collect::<Vec<_>>()
        });
        assert!(one == other);
    }
}

#[test]
fn a_failed_backends_slots_move_and_no_others() {
    let rig = Rig::new(Mode::Dsr, Family::V4);
    let backends = |sequence| -> Vec<_> {
        let syn = |port| {
            Packet::new(
                Rig::client(Family::V4, port),
                Rig::vip(Family::V4),
                weir_lab::frames::Transport::Tcp { flags: SYN, sequence, acknowledged: 0 },
            )
        };
        (1..5000).map(|port| rig.backend_of(&syn(port))).collect()
    };
    let before = backends(1);
    command(&rig, "drain", Family::V4, 1);
    assert!(before.iter().zip(backends(2)).all(|(&old, new)| if old == 1 {
        new != 1
    } else {
        new == old
    }));
}

#[test]
fn two_cpus_that_start_the_same_flows_at_once_make_each_once() {
    const FLOWS: u16 = 10_000;
    let (rig, start) = (Rig::new(Mode::FullNat, Family::V4), Barrier::new(2));
    let send = |_| {
        let frames: Vec<_> = (1..=FLOWS)
            .map(|port| Packet::udp(Rig::client(Family::V4, port), Rig::vip(Family::V4)).frame())
            .collect();
        let batches = frames.chunks(50).flat_map(|batch| {
            start.wait();
            // One of two that collide gives way, and gets through when it is sent again.
            batch.iter().map(|frame| {
                std::iter::repeat_with(|| rig.run_inside(frame))
                    .take(10_000)
                    .find(|fate| *fate != Fate::Dropped)
            })
        });
        rig.weir.namespace.enter(|| batches.collect::<Vec<_>>())
    };
    let [one, other] = on_both_cpus(send);
    assert!(one == other && one.iter().all(Option::is_some));
    assert_eq!(rig.weir.status()["tables"][1]["flows"], FLOWS);
}

#[test]
fn a_change_of_limit_carries_the_flows_over_and_will_not_squeeze_them_out() {
    for (mut rig, mode, client, vip) in rigs([Mode::Dsr, Mode::Nat, Mode::FullNat]) {
        let flows: Vec<_> = (1..=3000)
            .map(|port| (with_port(client, port), rig.connect(with_port(client, port), vip)))
            .collect();
        for limit in [100_000, 4000] {
            rig.edit(|config| {
                (config["limits"]["flows"], config["hash_seed"]) = (json!(limit), json!(limit));
            });
            for (client, before) in &flows {
                assert!(!NAT.contains(&mode) || rig.reply(before, ACK).to == *client);
                let after = rig.forward(&Packet::tcp(*client, vip, ACK));
                assert_eq!((after.macs, &after.bytes), (before.macs, &before.bytes));
            }
        }
        rig.weir.config["limits"]["flows"] = json!(1000);
        rig.weir.write_config();
        assert!(
            weir_lab::Weir::refusal(&mut rig.weir.command("reload"), 1).contains("flows are live")
        );
        assert_eq!(rig.weir.status()["tables"][0]["limit"], 4000);
    }
}
