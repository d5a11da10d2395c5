//! Reloads and commands, under traffic.

use std::{
    io::{BufRead, BufReader, ErrorKind},
    net::SocketAddr,
    process::Stdio,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use nix::sys::signal::SIGHUP;
use weir_lab::{
    Family, Mode, Setup, Weir, client::assert_alive, eventually, json, process::Process,
};

use crate::story::ROUTED;

#[test]
fn a_backend_with_weight_0_keeps_its_connection_and_gets_no_more() {
    for setup in Setup::all() {
        let lab = setup.start();
        let held = lab.client.connect_to_backend(lab.vip(), "A");
        lab.weir.run(&format!("weight web {} 0", lab.backends[0].address));
        assert_eq!(lab.answering(1000), "BC");
        held.ping().unwrap();
    }
}

#[test]
fn a_weight_from_the_command_stands_until_the_files_weight_changes() {
    let mut lab = Setup::new(Mode::Dsr, Family::V4).start();
    let address = lab.backends[0].address;
    lab.weir.run(&format!("weight web {address}:80 7"));
    lab.weir.edit(|config| {
        config["services"][0]["backends"][1] = json!({"address": "10.0.0.12", "weight": 2});
    });
    assert_eq!(lab.weir.backend("web", address)["weight"], 7);
    lab.weir.edit(|config| {
        config["services"][0]["backends"][0] = json!({"address": address, "weight": 3});
    });
    assert_eq!(lab.weir.backend("web", address)["weight"], 3);
}

#[test]
fn reused_source_ports_leave_a_drained_backend_and_its_count_falls_to_0() {
    for setup in Setup::each(ROUTED) {
        let mut lab = setup.start();
        let (vip, from, address) = (lab.vip(), lab.client_address(2), lab.backends[0].address);
        let cycle = |client: &weir_lab::client::Client| -> Vec<_> {
            (5000..5050).map(|port| client.connect_from(SocketAddr::new(from, port), vip)).collect()
        };
        cycle(&lab.client).into_iter().for_each(weir_lab::client::Connection::abort);
        let held = cycle(&lab.client);
        assert!(lab.weir.backend("web", address)["active"] != 0);

        lab.weir.run(&format!("drain web {address}"));
        lab.backends[0].stop();
        held.into_iter().for_each(weir_lab::client::Connection::abort);
        assert!(cycle(&lab.client).iter().all(|connection| connection.greeting.backend != "A"));
        eventually("A has no connections", || lab.weir.backend("web", address)["active"] == 0);
    }
}

#[test]
fn drain_waits_for_the_last_connection_or_for_its_timeout() {
    for mode in [Mode::Dsr, Mode::Nat] {
        let lab = Setup::new(mode, Family::V4).start();
        let held = lab.client.connect_to_backend(lab.vip(), "A");
        assert!(
            Weir::refusal(&mut lab.weir.command("drain web 10.0.0.11 --wait --timeout 100ms"), 1)
                .contains("still has 1 connection")
        );

        let mut drain =
            Process::spawn(lab.weir.command("drain web 10.0.0.11 --wait").stdout(Stdio::piped()));
        let mut progress =
            BufReader::new(drain.0.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert_eq!(progress.next().unwrap(), "10.0.0.11 has 1 connection left");
        held.ping().and_then(|()| held.finish()).unwrap();
        assert_eq!(progress.next().unwrap(), "10.0.0.11 is drained");
        assert!(drain.0.wait().unwrap().success());
    }
}

#[test]
fn disable_cuts_a_backends_connections_and_enable_brings_it_back() {
    for mode in ROUTED {
        let lab = Setup::new(mode, Family::V4).start();
        let [cut, kept] = ["A", "B"].map(|name| lab.client.connect_to_backend(lab.vip(), name));
        lab.weir.run("disable web 10.0.0.11");
        assert_eq!(cut.ping().unwrap_err().kind(), ErrorKind::ConnectionReset);
        kept.ping().unwrap();
        assert_eq!(lab.answering(60), "BC");
        lab.weir.run("enable web 10.0.0.11");
        assert_eq!(lab.answering(60), "ABC");
    }
}

#[test]
fn a_removed_backends_connections_go_on_for_the_drain_timeout() {
    for mode in ROUTED {
        let mut lab = Setup::new(mode, Family::V4).start();
        let [patient, hasty] =
            ["A", "B"].map(|name| lab.client.connect_to_backend(lab.vip(), name));
        lab.use_backends("BC");
        lab.weir.reload();
        lab.use_backends("C");
        lab.weir.set("timeouts", json!({"drain": "1s"}));
        lab.weir.reload();

        assert_eq!(lab.answering(20), "C");
        eventually("B's connection is cut", || hasty.ping().is_err());
        patient.ping().unwrap();
        assert_eq!(lab.weir.status()["retiring"][0]["address"], "10.0.0.11");
    }
}

#[test]
fn connections_and_commands_outlive_a_new_name_range_and_mode_and_the_services_removal() {
    let mut lab = Setup::new(Mode::FullNat, Family::V4).start_with(|lab| {
        lab.weir.set("timeouts", json!({"drain": "0s"}));
        lab.weir.set("backends", json!(["10.0.0.11:80", "10.0.0.12", "10.0.0.13"]));
    });
    let mut held = lab.client.hold(lab.vip(), 20);
    lab.weir.run("drain web 10.0.0.11");
    lab.weir.run("weight web 10.0.0.12 5");
    let edits = [
        json!({"name": "www", "port": "79-81"}),
        json!({"port": 80}),
        json!({"mode": "ipip"}),
        json!({"mode": "full-nat"}),
    ];
    for edit in edits {
        lab.weir.edit(|config| {
            config["services"][0]
                .as_object_mut()
                .unwrap()
                .extend(edit.as_object().unwrap().clone());
        });
        assert_alive(&held);
        assert_eq!(lab.weir.total("active"), 20);
        let [first, second] =
            [0, 1].map(|index| lab.weir.backend("www", lab.backends[index].address));
        assert_eq!([&first["admin"], &second["weight"]], [&json!("draining"), &json!(5)]);
    }

    lab.weir.edit(|config| config["services"][0]["timeouts"] = json!({}));
    held.push(lab.client.connect_to_backend(lab.vip(), "C"));
    lab.weir.edit(|config| config["services"] = json!([]));
    assert_alive(&held);
    lab.weir.run("disable www 10.0.0.13");
    assert!(held.last().unwrap().ping().is_err());
}

#[test]
fn a_steady_udp_sender_leaves_a_removed_backend_and_finds_a_new_one() {
    for setup in Setup::all() {
        let mut lab = setup.start_with(|lab| lab.use_backends("A"));
        let udp = lab.client.udp(None, lab.vip());
        assert_eq!(udp.ask(), "A");
        lab.use_backends("");
        lab.weir.reload();
        assert_eq!(udp.try_ask(10).unwrap_err().kind(), ErrorKind::ConnectionRefused);
        lab.use_backends("B");
        lab.weir.reload();
        assert_eq!(udp.ask(), "B");
    }
}

#[test]
fn a_hundred_weight_changes_and_bad_files_fail_no_connection() {
    for mode in ROUTED {
        let mut lab = Setup::new(mode, Family::V4).start();
        let (vip, client, done) = (lab.vip(), &lab.client, AtomicBool::new(false));
        let held = client.hold(vip, 20);
        thread::scope(|scope| {
            let _end = weir_lab::wait::End(&done);
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    client.connect(vip).finish().unwrap();
                    thread::sleep(Duration::from_millis(1));
                }
            });
            for weight in 0..100 {
                lab.weir.edit(|config| {
                    config["services"][0]["backends"][0] =
                        json!({"address": "10.0.0.11", "weight": weight % 10});
                });
            }
            let whole = "interfaces: [eth0]\nservices:\n  - name: web\n    vip: 198.51.100.1\n    port: 80\n    mode: dsr\n    backends:\n      - 10.0.0.11\n";
            let cuts = [
                ("interfaces", "is empty"),
                ("  - name", "`services` is missing"),
                ("kends", "not valid YAML"),
                ("10.0", "is blank"),
                (".11", "is not an IP address"),
            ];
            for (rest, complaint) in cuts {
                lab.weir.write(&whole[..whole.find(rest).unwrap()]);
                let message = Weir::refusal(&mut lab.weir.command("reload"), 2);
                assert!(message.contains(complaint), "{message}");
            }
        });
        assert_alive(&held);
        assert_eq!(lab.weir.backend("web", lab.backends[0].address)["weight"], 9);
    }
}

#[test]
fn sighup_reloads() {
    let mut lab = Setup::new(Mode::Dsr, Family::V4).start();
    lab.use_backends("C");
    lab.weir.write_config();
    lab.weir.daemon.as_ref().unwrap().signal(SIGHUP);
    eventually("only C answers", || lab.answering(30) == "C");
}
