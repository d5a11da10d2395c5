//! Ordinary traffic, in every mode.

use std::{io::ErrorKind, net::SocketAddr, time::Duration};

use weir_lab::{
    Family, Mode, Setup, backend::OTHER_PORT, client::assert_alive, json, lab::Uplink, wait::pause,
};

use crate::story::{NAT, ROUTED, TUNNELS, with_port};

fn carries_traffic(setup: Setup, bytes: usize) {
    let lab = setup.start();
    let native = |interface: &weir_lab::Value| interface["xdp"] == "native";
    assert!(lab.weir.status()["interfaces"].as_array().unwrap().iter().all(native));

    let page = lab.client.namespace.run(&format!(
        "curl --silent --show-error --noproxy * --max-time 20 http://{}/",
        lab.vip()
    ));
    let seen: SocketAddr = page.split_whitespace().nth(1).unwrap().parse().unwrap();
    assert_eq!(seen.ip() == lab.client_address(2), setup.mode != Mode::FullNat, "{seen}");
    assert_eq!(lab.answering(60), "ABC");
    lab.client.connect(lab.vip()).transfer(bytes).unwrap();
    let udp = lab.client.udp(None, lab.vip());
    assert_eq!(udp.ask(), udp.ask());
}

#[test]
fn curl_a_100_mb_echo_and_udp_work_with_one_interface() {
    Setup::each(ROUTED).for_each(|setup| carries_traffic(setup, 100_000_000));
}

#[test]
fn curl_a_100_mb_echo_and_udp_work_with_two_interfaces() {
    Setup::each(ROUTED).for_each(|setup| carries_traffic(setup.with(Uplink::Two), 100_000_000));
}

#[test]
fn tunnels_carry_traffic_in_any_mix_of_families() {
    for setup in Setup::each(TUNNELS) {
        for (backend_family, uplink) in [(Family::V4, Uplink::One), (Family::V6, Uplink::Two)] {
            carries_traffic(Setup { backend_family, uplink, ..setup }, 2_000_000);
        }
    }
}

#[test]
fn generic_xdp_carries_traffic_and_the_mode_can_be_changed() {
    for mode in [Mode::FullNat, Mode::Ipip] {
        let mut lab = Setup::new(mode, Family::V4).with(Uplink::Two).start();
        let held = lab.client.hold(lab.vip(), 5);
        lab.weir.edit(|config| config["xdp"] = json!("generic"));
        assert_eq!(lab.weir.status()["interfaces"][1]["xdp"], "generic");
        assert_alive(&held);
        held[0].transfer(2_000_000).unwrap();
    }
}

#[test]
fn one_client_port_reaches_one_backend_by_two_vips() {
    for setup in Setup::each(ROUTED) {
        let lab = Setup { backends: 1, ..setup }
            .start_with(|lab| lab.weir.set("vip", json!([lab.vip().ip(), lab.other_vip().ip()])));
        let (from, vips) =
            (SocketAddr::new(lab.client_address(2), 5000), [lab.vip(), lab.other_vip()]);
        assert_alive(&vips.map(|vip| lab.client.connect_from(from, vip)));
        let sockets = vips.map(|vip| lab.client.udp(Some(from), vip));
        assert!(sockets.iter().chain(&sockets).all(|socket| socket.ask() == "A"));
    }
}

#[test]
fn a_closed_udp_port_on_a_nat_backend_is_a_refused_connection() {
    for setup in Setup::each(NAT) {
        let lab = setup.start_with(|lab| {
            let backend = |port| json!([{"address": lab.backends[0].address, "port": port}]);
            (
                lab.weir.config["services"][0]["backends"],
                lab.weir.config["services"][1]["backends"],
            ) = (backend(OTHER_PORT), backend(9));
        });
        assert_eq!(
            lab.client.udp(None, lab.vip()).try_ask(10).unwrap_err().kind(),
            ErrorKind::ConnectionRefused
        );
        assert_eq!(lab.answering(1), "A");
    }
}

#[test]
fn a_small_table_keeps_held_connections_through_many_short_ones() {
    for mode in ROUTED {
        let lab = Setup::new(mode, Family::V4)
            .start_with(|lab| lab.weir.config["limits"]["flows"] = json!(1024));
        let held = lab.client.hold(lab.vip(), 50);
        (0..10_000).for_each(|_| lab.client.connect(lab.vip()).finish().unwrap());
        lab.weir.run(&format!("weight web {} 0", lab.backends[0].address));
        assert_alive(&held);
        let pressure = &lab.weir.status()["pressure"];
        assert!(pressure["evicted"] != 0 || pressure["untracked"] != 0, "{pressure}");
    }
}

#[test]
fn a_flow_that_speaks_outlives_the_idle_timeout_and_a_silent_one_never_hangs() {
    let labs = ROUTED.map(|mode| {
        Setup::new(mode, Family::V4)
            .start_with(|lab| lab.weir.set("timeouts", json!({"tcp": "5s"})))
    });
    let flows = labs.each_ref().map(|lab| lab.client.hold(lab.vip(), 2));
    for _ in 0..5 {
        pause(Duration::from_secs(2));
        for flows in &flows {
            assert_alive(&flows[..1]);
        }
    }
    for (lab, flows) in labs.iter().zip(&flows) {
        assert_eq!(lab.weir.total("active"), 1);
        let expected = (lab.setup.mode != Mode::Dsr).then_some(ErrorKind::ConnectionReset);
        assert_eq!(flows[1].ping().err().map(|error| error.kind()), expected);
    }
}

#[test]
fn a_real_ping_is_answered_and_an_unserved_port_does_not_loop() {
    for setup in Setup::each([Mode::Dsr]) {
        let lab = setup.start();
        lab.client.namespace.run(&format!("ping -c 1 -W 20 {}", lab.vip().ip()));
        lab.client.udp(None, with_port(lab.vip(), 81)).0.send(b"anyone?").unwrap();
        weir_lab::eventually("it is dropped, once", || lab.weir.drops("unserved") == 1);
    }
}
