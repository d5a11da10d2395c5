//! An active and a standby, with keepalived on each.

use std::net::SocketAddr;

use nix::sys::signal::SIGTERM;
use weir_lab::{
    Family, Lab, Mode, Setup,
    backend::{OTHER_PORT, PORT},
    client::{Connection, assert_alive},
    eventually,
    fleet::{Fleet, Keepalived, share_flows},
    json,
    lab::Subnet,
};

use super::both;

/// The VIPs have `nat` on one port and `full-nat` on another, to backends of both families.
fn lab() -> Lab {
    let mut lab = Lab::build(Setup { backends: 2, ..Setup::new(Mode::Nat, Family::V4) });
    for backend in &lab.backends {
        backend.namespace.ip(&Subnet::BACKENDS.default_route(Keepalived::GATEWAY));
    }
    lab.weir.set("vip", json!(both(Subnet::BACKENDS, Keepalived::VIP)));
    lab.weir.set("backends", json!([11, 12].map(|host| both(Subnet::BACKENDS, host)).concat()));
    let second = &mut lab.weir.config["services"][1];
    second["protocol"] = json!("tcp");
    second["port"] = json!(OTHER_PORT);
    second["mode"] = json!("full-nat");
    second["snat"] = json!(both(Subnet::BACKENDS, Keepalived::SNAT));
    share_flows(&mut lab, 2);
    lab
}

/// Connections in each mode and family.
fn connect(lab: &Lab) -> Vec<Connection> {
    let mut all = Vec::new();
    for family in Family::ALL {
        let vip = Subnet::BACKENDS.host(family, Keepalived::VIP);
        let (client, snat) =
            (Subnet::CLIENTS.host(family, 2), Subnet::BACKENDS.host(family, Keepalived::SNAT));
        for (port, source) in [(PORT, client), (OTHER_PORT, snat)] {
            let held = lab.client.hold(SocketAddr::new(vip, port), 25);
            assert!(held.iter().all(|connection| connection.greeting.sees.ip() == source));
            all.extend(held);
        }
    }
    all
}

#[test]
fn nat_and_full_nat_connections_survive_a_restart_a_leave_and_a_power_cut() {
    let lab = lab();
    let mut fleet = Fleet::<Keepalived>::start(&lab, 2);
    eventually("one is active", || fleet.active().len() == 1);
    let first = fleet.active()[0];
    let second = 3 - first;
    let mut held = connect(&lab);
    fleet.wait_for_flows(held.len());

    let log = |fleet: &Fleet<Keepalived>| fleet.members[&first].partner.log();
    let start = log(&fleet).len();
    let logged = |fleet: &Fleet<Keepalived>, words| log(fleet)[start..].contains(words);
    fleet.weir(first).stop(SIGTERM);
    eventually("keepalived has missed the daemon", || logged(&fleet, "now returning 1"));
    fleet.weir(first).start();
    eventually("keepalived has found it again", || logged(&fleet, "now returning 0"));
    assert!(!logged(&fleet, "Entering"), "a quick restart moved the VIP");
    assert_alive(&held);

    fleet.weir(first).run("leave");
    fleet.wait_until_active(second);
    assert_alive(&held);
    held.extend(connect(&lab));

    fleet.weir(first).run("join");
    fleet.wait_for_flows(held.len());
    fleet.power_off(second);
    fleet.wait_until_active(first);
    assert_alive(&held);
    connect(&lab);
}
