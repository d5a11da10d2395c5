//! Health checks, and what follows from them.

use std::io::ErrorKind;

use weir_lab::{Family, Mode, Setup, client::assert_alive, json};

#[test]
fn a_sick_backend_keeps_its_connections_loses_its_udp_flows_and_returns() {
    for setup in Setup::each([Mode::Dsr, Mode::Nat]) {
        let lab = setup.start();
        let held = lab.client.hold(lab.vip(), 30);
        let udp: Vec<_> = (0..60)
            .map(|_| lab.client.udp(None, lab.vip()))
            .map(|socket| (socket.ask(), socket))
            .collect();

        lab.set_health("B", "down");
        assert_eq!(
            lab.weir.backend("web", lab.backend("B").address)["reason"],
            "GET /healthz gave 503 Service Unavailable"
        );
        assert_eq!(lab.answering(60), "AC");
        assert_alive(&held);
        assert!(udp.iter().all(|(before, socket)| if before == "B" {
            socket.ask() != "B"
        } else {
            socket.ask() == *before
        }));

        lab.set_health("B", "up");
        assert_eq!(lab.answering(60), "ABC");
    }
}

#[test]
fn the_default_check_connects_and_its_first_result_decides() {
    let mut lab = Setup::new(Mode::FullNat, Family::V6).start_with(|lab| {
        lab.weir.set("health", json!(null));
        lab.backends[0].stop();
    });
    assert_eq!(lab.answering(60), "BC");
    assert_eq!(lab.weir.backend("echo", lab.backends[0].address)["health"], "up");
    lab.backends[0].restart();
    lab.weir.wait_for_health("web", lab.backends[0].address, "up");
}

#[test]
fn backups_serve_only_when_no_other_can_and_then_when_all_down_decides() {
    let mut lab = Setup::new(Mode::Dsr, Family::V4).start_with(|lab| {
        lab.weir.set(
            "backends",
            json!(["10.0.0.11", "10.0.0.12", {"address": "10.0.0.13", "backup": true}]),
        )
    });
    lab.set_health("A", "down");
    assert_eq!(lab.answering(30), "B");
    lab.set_health("B", "down");
    assert_eq!(lab.answering(30), "C");
    lab.set_health("C", "down");
    assert_eq!(
        lab.client.try_connect(None, lab.vip()).err().map(|error| error.kind()),
        Some(ErrorKind::ConnectionRefused)
    );

    lab.weir.edit(|config| config["services"][0]["when_all_down"] = json!("use-all"));
    assert_eq!(lab.answering(40), "AB");
}

#[test]
fn a_down_backend_stays_down_through_a_reordered_file_and_is_gone_once_deleted() {
    let mut lab = Setup::new(Mode::Nat, Family::V4).start();
    lab.set_health("A", "down");
    lab.use_backends("CAB");
    lab.weir.reload();
    assert_eq!(lab.answering(60), "BC");
    lab.set_health("A", "up");
    assert_eq!(lab.answering(60), "ABC");

    lab.set_health("A", "down");
    lab.use_backends("BC");
    lab.weir.reload();
    lab.backend("A").set_sick(false);
    assert!(lab.weir.backend("web", lab.backend("A").address).is_null());
    assert_eq!(lab.answering(60), "BC");
}

#[test]
fn a_service_on_any_port_checks_that_the_host_answers() {
    let lab = Setup::new(Mode::Nat, Family::V4).start_with(|lab| {
        lab.weir.set("port", "any");
        lab.weir.config["services"][0]["health"] =
            json!({"interval": "100ms", "timeout": "2s", "fall": 1});
    });
    assert_eq!(lab.answering(60), "ABC");
    lab.backends[0].namespace.ip("link set eth0 down");
    lab.weir.wait_for_health("web", lab.backends[0].address, "down");
}
