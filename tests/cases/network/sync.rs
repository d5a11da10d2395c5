//! Shared flows.

use std::{fs, net::SocketAddr};

use nix::sys::signal::Signal;
use weir_lab::{
    Family, Lab, Mode, Setup, Weir, client::assert_alive, eventually, json, lab::Subnet,
};

const KEY: &str = "2c1f0e5d8a7b4c3d9e6f1a0b5c4d7e8f";

/// The first balancer runs, and the second does not yet. No hash could repeat their choices.
fn pair(mode: Mode, family: Family, adjust: impl FnOnce(&mut Weir)) -> (Lab, Weir) {
    let peers = [2, 3].map(|host| SocketAddr::new(Subnet::BACKENDS.host(family, host), 7400));
    let lab = Setup::new(mode, family).start_with(|lab| {
        lab.weir.set("scheduler", "random");
        if mode == Mode::FullNat {
            lab.weir.set("snat", json!(Subnet::SOURCES.host(family, 1)));
        }
        adjust(&mut lab.weir);
        lab.weir.share_flows(peers[0], &peers, KEY);
    });
    let mut second = lab.add_balancer(1);
    // As Notepad would save it.
    second.share_flows(peers[1], &peers, &format!("\u{feff}{KEY}\r\n"));
    (lab, second)
}

fn established(weir: &Weir) -> usize {
    weir.flows("--state established").len()
}

fn wait_for_flows(weir: &Weir, count: usize) {
    eventually(&format!("it has {count} flows"), || established(weir) == count);
}

/// Sends requests and replies alike to the second balancer.
fn fail_over(lab: &Lab) {
    lab.route_to_balancer(1);
    let (family, second) = (lab.setup.family, Subnet::BACKENDS.host(lab.setup.family, 3));
    for backend in &lab.backends {
        backend
            .namespace
            .ip(&format!("route replace {} via {second}", Subnet::SOURCES.host(family, 1)));
        if lab.setup.mode == Mode::Nat {
            backend.namespace.ip(&format!("route replace default via {second}"));
        }
    }
    lab.weir.run("detach");
}

#[test]
fn connections_move_to_a_balancer_that_never_saw_them() {
    for (mode, family) in
        [(Mode::Dsr, Family::V6), (Mode::Nat, Family::V4), (Mode::FullNat, Family::V6)]
    {
        let (mut lab, mut second) = pair(mode, family, |_| {});
        let mut held = lab.client.hold(lab.vip(), 100);
        // Its ids are not the first one's.
        second.config["services"].as_array_mut().unwrap().reverse();
        second.start();
        eventually("it has joined", || second.status()["presence"] == "joined");
        assert_eq!(established(&second), 100, "it joined before it had the flows");

        held.extend(lab.client.hold(lab.vip(), 100));
        wait_for_flows(&second, 200);
        held.drain(..50).for_each(|connection| connection.finish().unwrap());
        wait_for_flows(&second, 150);

        lab.weir.stop(Signal::SIGKILL);
        fail_over(&lab);
        assert_alive(&held);
    }
}

#[test]
fn affinity_and_steady_udp_flows_stay_shared_past_their_timeout() {
    let (lab, mut second) = pair(Mode::Nat, Family::V4, |weir| {
        weir.config["services"][0]["affinity"] = json!("10m");
        weir.set("timeouts", json!({"udp": "3s"}));
    });
    second.start();
    let chosen = lab.client.connect(lab.vip()).greeting.backend;
    let [steady, silent] = [(); 2].map(|()| lab.client.udp(None, lab.vip()));
    let udp_flows = || second.flows("--service echo").len();
    let (backend, _) = (steady.ask(), silent.ask());
    eventually("both flows are shared", || (steady.ask(), silent.ask(), udp_flows()).2 == 2);
    eventually("the silent one has timed out", || (steady.ask(), udp_flows()).1 == 1);
    assert_eq!(second.flows("--state affinity").len(), 1);

    fail_over(&lab);
    assert_eq!(steady.ask(), backend);
    assert_eq!(lab.answering(20), chosen);
}

#[test]
fn sync_makes_up_for_a_partition_a_restart_and_a_late_config() {
    let (mut lab, mut second) = pair(Mode::Dsr, Family::V4, |_| {});
    let all = second.config.clone();
    second.config["services"][0]["backends"].as_array_mut().unwrap().pop();
    second.start();
    let mut held = lab.client.hold(lab.vip(), 60);
    wait_for_flows(&second, held.iter().filter(|it| it.greeting.backend != "C").count());
    second.edit(|config| *config = all);
    wait_for_flows(&second, 60);

    let skipped = |weir: &Weir| weir.status()["sync"]["peers"][0]["skipped"].as_u64().unwrap();
    let before = skipped(&second);
    lab.weir.edit(|config| config["services"][0]["affinity"] = json!("10m"));
    lab.client.connect(lab.vip()).finish().unwrap();
    eventually("the affinity is skipped", || skipped(&second) > before);
    second.edit(|config| config["services"][0]["affinity"] = json!("10m"));
    eventually("it is fetched again", || second.flows("--state affinity").len() == 1);

    lab.switch.ip("link set lb1-0 nomaster");
    eventually("the peer is down", || second.log().contains("is down: it has gone silent"));
    held.drain(..20).for_each(|connection| connection.finish().unwrap());
    held.extend(lab.client.hold(lab.vip(), 40));
    lab.switch.ip("link set lb1-0 master back");
    wait_for_flows(&second, 80);

    lab.weir.stop(Signal::SIGKILL);
    held.extend(lab.client.hold(lab.vip(), 20));
    lab.weir.start();
    second.edit(|config| config["limits"]["flows"] = json!(70_000));
    wait_for_flows(&second, 100);
    fail_over(&lab);
    assert_alive(&held);
}

#[test]
fn a_peer_with_the_wrong_key_gets_no_flows_and_gives_none() {
    let (lab, mut second) = pair(Mode::Dsr, Family::V4, |_| {});
    let key_file = second.config["sync"]["key_file"].as_str().unwrap().to_owned();
    fs::write(&key_file, KEY.replace('2', "3")).unwrap();
    second.start();
    let _first = lab.client.hold(lab.vip(), 10);
    lab.route_to_balancer(1);
    let _second = lab.client.hold(lab.vip(), 5);
    for weir in [&lab.weir, &second] {
        eventually("it blames the key", || {
            weir.status()["sync"]["peers"][0]["reason"].to_string().contains("key")
        });
    }
    assert_eq!([&lab.weir, &second].map(established), [10, 5]);

    fs::write(&key_file, "secret").unwrap();
    assert!(Weir::refusal(&mut second.command("reload"), 1).contains("must have from 32"));
    fs::write(&key_file, KEY).unwrap();
    second.reload();
    wait_for_flows(&lab.weir, 15);
    wait_for_flows(&second, 15);
    eventually("the peer is live", || second.status()["sync"]["peers"][0]["state"] == "live");
    let page = second.scrape();
    for sample in ["peer_up{peer=\"10.0.0.2:7400\"} 1", "received_total{", "skipped_total{"] {
        assert!(page.contains(&format!("\nweir_sync_{sample}")), "{page}");
    }

    // One listener may take over another's port.
    second.edit(|config| {
        (config["metrics"], config["sync"]["listen"]) =
            (json!("0.0.0.0:7400"), json!("10.0.0.3:9180"));
    });
}
