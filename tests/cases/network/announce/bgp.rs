//! A fleet behind a router, with BIRD on each.

use std::process::Command;

use weir_lab::{
    Family, Lab, Mode, Setup,
    client::Connection,
    eventually,
    fleet::{Bird, Fleet, Load, share_flows},
    json,
    process::{built, output, raise_descriptor_limit},
};

use super::two_services;

#[test]
fn held_connections_survive_a_leave_a_power_cut_and_a_return_while_a_backend_is_added() {
    const HELD: usize = 5000;
    raise_descriptor_limit();
    let mut lab = Lab::build(Setup { backends: 4, ..Setup::new(Mode::Dsr, Family::V4) });
    let router = Bird::on_router(&mut lab, 3);
    share_flows(&mut lab, 3);
    let vip = lab.vip();
    let mut fleet = Fleet::<Bird>::start(&lab, 3);
    let use_backends = |fleet: &mut Fleet<Bird>, number, count| {
        let addresses: Vec<_> = lab.backends.iter().take(count).map(|it| it.address).collect();
        fleet.weir(number).set("backends", json!(addresses));
        fleet.weir(number).reload();
    };
    // The lab's config has all four, which the balancer that returns will start with.
    (1..=3).for_each(|number| use_backends(&mut fleet, number, 3));
    fleet.wait_for_route(vip.ip(), &[1, 2, 3]);

    let held = lab.client.hold(vip, HELD);
    for member in fleet.members.values() {
        assert!(member.weir.total("connections") > HELD as u64 / 5);
    }
    fleet.wait_for_flows(HELD);

    let talk = |connection: &Connection| connection.ping().is_ok();
    Load::during(&held, talk, |load| {
        // From here on, the hash alone would send a quarter of them to the wrong backend.
        use_backends(&mut fleet, 3, 4);
        fleet.weir(1).run("leave");
        fleet.wait_for_route(vip.ip(), &[2, 3]);
        assert_eq!(load.failures(), 0, "after the leave");

        (1..=2).for_each(|number| use_backends(&mut fleet, number, 4));
        router.wait_for_bfd(3);
        fleet.power_off(2);
        fleet.wait_for_route(vip.ip(), &[3]);
        assert_eq!(load.failures(), 0, "after the power cut");

        fleet.power_on(2);
        fleet.wait_for_route(vip.ip(), &[2, 3]);
        assert_eq!(load.failures(), 0, "after the return");
        assert!(fleet.weir(2).total("packets") > HELD as u64 / 5);
    });
    assert_eq!(lab.answering(100), "ABCD");
}

#[test]
fn every_vip_that_can_serve_is_announced_again_when_the_bgp_peer_returns() {
    let mut lab = Lab::build(Setup { backends: 2, ..Setup::new(Mode::Dsr, Family::V4) });
    let [web, other] = two_services(&mut lab);
    let router = Bird::on_router(&mut lab, 1);
    let mut fleet = Fleet::<Bird>::start(&lab, 1);
    for vip in [web, other].concat() {
        fleet.wait_for_route(vip, &[1]);
    }
    router.wait_for_bfd(1);
    fleet.members[&1].partner.wait_for_bfd(1);

    lab.switch.ip("link set router-back nomaster");
    eventually("both ends have given up", || {
        router.bgp_sessions() + fleet.members[&1].partner.bgp_sessions() == 0
    });
    for vip in web {
        fleet.wait_for_route(vip, &[]);
    }
    lab.backends[1].set_sick(true);
    fleet.weir(1).wait_for_health("other", lab.backends[1].address, "down");

    lab.switch.ip("link set router-back master back");
    for vip in web {
        fleet.wait_for_route(vip, &[1]);
        assert_eq!(lab.client.connect((vip, lab.vip().port()).into()).greeting.backend, "A");
    }
    assert!(other.iter().all(|&vip| fleet.next_hops(vip).is_empty()));
    lab.backends[1].set_sick(false);
    for vip in other {
        fleet.wait_for_route(vip, &[1]);
    }
}

#[test]
fn the_fleet_demonstration_loses_nothing_and_cleans_up() {
    let folder = tempfile::tempdir().unwrap();
    let mut demo = Command::new(built("weir-lab"));
    let story = output(demo.args(["run", "--fleet"]).env("TMPDIR", folder.path()));
    assert!(story.contains("Held connections: 0 of 1000 lost"), "{story}");
    assert!(story.contains("New requests: 0 of "), "{story}");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
