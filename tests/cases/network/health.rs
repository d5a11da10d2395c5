//! Health checks, and what follows from them.

use std::io::ErrorKind;

use weir_lab::{
    Family, Mode, Setup,
    client::assert_alive,
    eventually,
    frames::{Packet, SYN},
    json,
};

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
        assert!(lab.reason("B").starts_with("GET /healthz gave 503 Service Unavailable"));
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
        );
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

#[test]
fn a_backend_that_loses_the_vip_goes_down_though_its_own_address_serves() {
    for setup in Setup::each([Mode::Dsr, Mode::Ipip, Mode::Gue]) {
        let mut lab = setup.start_with(|lab| {
            lab.balancer().ip(&format!("address add {} dev lo", lab.vip().ip()));
            lab.balancer().sysctl("ipv4/conf/all/rp_filter", "1");
            lab.weir.set(
                "health",
                json!({"interval": "100ms", "timeout": "2s", "rise": 1, "fall": 1, "port": 80}),
            );
        });
        assert_eq!(lab.answering(60), "ABC");
        lab.backends[0].namespace.ip(&format!("address flush dev lo to {}", lab.vip().ip()));
        if setup.is_tunnel() {
            lab.backends[1].namespace.ip("link set tunnel down");
        }
        let expected = if setup.is_tunnel() { "C" } else { "BC" };
        for backend in lab.backends.iter().filter(|backend| !expected.contains(&backend.name)) {
            lab.weir.wait_for_health("web", backend.address, "down");
        }
        assert!(lab.reason("A").ends_with(&format!("at the VIP {}", lab.vip().ip())));
        assert_eq!(lab.answering(60), expected);

        lab.weir.edit(|config| config["services"][0]["health"]["via"] = json!("address"));
        assert_eq!(lab.reason("A"), "its check passes");
    }
}

#[test]
fn a_backend_that_fails_real_connections_is_probed_at_once_and_a_repeated_syn_gets_another() {
    for mode in [Mode::Dsr, Mode::Nat, Mode::FullNat] {
        let mut lab = Setup::new(mode, Family::V4)
            .start_with(|lab| lab.weir.config["services"][0]["health"] = json!({"interval": "1h"}));
        lab.backends[0].stop();
        eventually("refusals have drawn a probe", || {
            _ = lab.client.try_connect(None, lab.vip());
            lab.weir.backend("web", lab.backends[0].address)["health"] == "down"
        });

        // B hears no SYN. Whoever is sent there gets through on a later one.
        lab.backends[1].namespace.ip("rule add pref 0 iif eth0 ipproto 6 blackhole\nrule delete pref 0 table local\nrule add pref 1 table local");
        assert_eq!(lab.answering(60), "C");
        assert_eq!(lab.weir.backend("web", lab.backends[1].address)["health"], "down");
    }
}

#[test]
fn a_client_that_abandons_its_handshakes_takes_no_backend_out() {
    let lab = Setup::new(Mode::Dsr, Family::V4).start_with(|lab| {
        lab.weir.config["services"][0]["health"] =
            json!({"interval": "1h", "timeout": "20s", "fall": 1});
    });
    let (program, ifindex) = weir_lab::rig::attached(lab.balancer(), "eth0");
    let accepted = || lab.backends[0].namespace.counter("TcpPassiveOpens");
    let (mac, mut port, before) = (lab.balancer().mac("eth0"), 0, accepted());
    eventually("the backends have been probed three times more", || {
        for _ in 0..10 {
            port += 1;
            let syn = Packet::tcp((lab.client_address(9), port).into(), lab.vip(), SYN).frame();
            lab.balancer().enter(|| {
                weir_lab::rig::test_run(&program, ifindex, &[&mac, &syn[6..]].concat(), 1)
            });
        }
        accepted() >= before + 3
    });
    assert_eq!(lab.answering(60), "ABC");
}

#[test]
fn probes_of_an_unreachable_backend_and_reloads_leak_no_descriptors() {
    let mut lab = Setup::new(Mode::Ipip, Family::V4).start_with(|lab| {
        lab.weir.set("health", json!({"port": 80, "interval": "10ms", "timeout": "5s", "fall": 1}));
    });
    let pid = lab.weir.daemon.as_ref().unwrap().0.id();
    let descriptors = || std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
    let before = descriptors();
    lab.balancer().ip("route add throw 10.0.0.11");
    lab.weir.wait_for_health("web", lab.backends[0].address, "down");
    for round in 0..100 {
        lab.weir.edit(|config| config["hash_seed"] = json!(round / 10));
    }
    eventually("a thousand probes have failed", || lab.balancer().counter("IpOutNoRoutes") >= 1000);
    eventually("the descriptors are as few as before", || descriptors() <= before);
    assert_eq!(lab.reason("A"), "there is no route to it");
}

#[test]
fn counters_match_the_backends_own_through_a_flap_and_a_reload() {
    let mut lab = Setup::new(Mode::Dsr, Family::V4)
        .start_with(|lab| lab.weir.config["services"][1]["backends"] = json!(["10.0.0.12"]));
    let (udp, backend) = (lab.client.udp(None, lab.vip()), lab.backends[1].address);
    for round in 1..=3 {
        (0..100).for_each(|_| _ = udp.try_ask(72).unwrap());
        lab.set_health("B", "down");
        lab.set_health("B", "up");
        lab.weir.edit(|config| config["hash_seed"] = json!(round));
        let received = lab.backends[1].namespace.counter("UdpInDatagrams");
        let counted = lab.weir.backend("echo", backend);
        assert_eq!(counted["packets"], received);
        assert_eq!([&counted["packets"], &counted["bytes"]], [100 * round, 10_000 * round]);
    }
}
