//! `announce.arp`.

use std::{
    net::{IpAddr, SocketAddr, TcpListener},
    time::Duration,
};

use nix::sys::signal::SIGKILL;
use weir_lab::{
    Family, Lab, Mode, Setup,
    backend::PORT,
    eventually, json,
    lab::{Subnet, Uplink},
    wait::PATIENCE,
};

use super::both;

const STRANGER: &str = "02:00:00:00:00:99";

/// A `dsr` service whose VIP is on the backends' segment, which is one of the balancer's two.
fn lab(family: Family) -> (Lab, SocketAddr) {
    let setup = Setup { backends: 1, ..Setup::new(Mode::Dsr, family).with(Uplink::Two) };
    let mut lab = Lab::build(setup);
    let vip = Subnet::BACKENDS.host(family, 100);
    lab.backends[0].namespace.ip(&format!("address add {vip} dev lo"));
    lab.weir.set("vip", json!(vip));
    lab.weir.config["announce"] = json!({"arp": true});
    (lab, SocketAddr::new(vip, PORT))
}

fn cached(lab: &Lab, vip: IpAddr) -> String {
    lab.router.ip(&format!("neigh show {vip}"))
}

/// The router believes that the VIP is elsewhere, and learns better from `step` without asking.
#[track_caller]
fn assert_announces(lab: &mut Lab, vip: IpAddr, step: impl FnOnce(&mut Lab)) {
    lab.router.ip(&format!("neigh replace {vip} dev back lladdr {STRANGER} nud stale"));
    step(lab);
    let mac = lab.balancer().link("eth0")["address"].as_str().unwrap().to_owned();
    eventually("the router has heard where the VIP is", || cached(lab, vip).contains(&mac));
}

/// Whether a router that has forgotten the VIP can find it.
fn is_answered(lab: &Lab, vip: SocketAddr) -> bool {
    lab.router.ip(&format!("neigh flush to {}", vip.ip()));
    lab.client.dial(None, vip, PATIENCE).is_ok()
}

/// A router that has forgotten the VIP asks for it in vain.
#[track_caller]
fn assert_unanswered(lab: &Lab, vip: SocketAddr) {
    let retry = |milliseconds| {
        for family in ["ipv4", "ipv6"] {
            lab.router.sysctl(&format!("{family}/neigh/back/retrans_time_ms"), milliseconds);
        }
    };
    retry("30");
    lab.router.ip(&format!("neigh flush to {}", vip.ip()));
    assert!(lab.client.dial(None, vip, Duration::from_millis(150)).is_err());
    eventually("the router has given up", || cached(lab, vip.ip()).contains("FAILED"));
    retry("1000");
}

#[test]
fn a_vip_on_the_segment_is_announced_and_answered_for_while_it_can_serve() {
    for family in Family::ALL {
        let (mut lab, vip) = lab(family);
        lab.weir.config["services"].as_array_mut().unwrap().truncate(1);
        assert_announces(&mut lab, vip.ip(), |lab| lab.weir.start());
        assert!(is_answered(&lab, vip));

        lab.weir.run("leave");
        assert_unanswered(&lab, vip);
        assert_announces(&mut lab, vip.ip(), |lab| _ = lab.weir.run("join"));

        // Probes go to the VIP, and are answered although the balancer has it too.
        lab.set_health("A", "down");
        assert!(lab.reason("A").contains("503"), "{}", lab.reason("A"));
        assert_unanswered(&lab, vip);
        assert_announces(&mut lab, vip.ip(), |lab| lab.set_health("A", "up"));

        assert_announces(&mut lab, vip.ip(), |lab| {
            lab.balancer().ip("link delete eth0\nlink delete eth1");
            lab.rewire_balancer();
        });
        lab.weir.wait_for_health("web", lab.backends[0].address, "up");

        lab.weir.stop(SIGKILL);
        assert!(is_answered(&lab, vip));
        lab.weir.run("detach");
        assert_unanswered(&lab, vip);
    }
}

#[test]
fn an_announced_vip_is_not_the_hosts_own_address() {
    for family in Family::ALL {
        let (mut lab, vip) = lab(family);
        let own = Lab::balancer_address(family, 0);
        // Neither the host's own address nor one off its subnets is Weir's to hold.
        let elsewhere = lab.vip().ip();
        lab.weir.config["services"][1]["vip"] = json!([own, elsewhere]);
        lab.weir.config["services"][1]["health"] = json!("none");
        let addresses = |lab: &Lab| lab.balancer().run("ip -brief address show eth0");
        let before = addresses(&lab);
        lab.weir.start();
        assert!(addresses(&lab).contains(&vip.ip().to_string()));
        assert!(lab.weir.log().contains(&format!("cannot announce {elsewhere}, which is in no")));

        let private = lab.balancer().enter(|| TcpListener::bind("[::]:0")).unwrap();
        let at = |address| SocketAddr::new(address, private.local_addr().unwrap().port());
        lab.client.dial(None, at(own), PATIENCE).unwrap();
        eventually("a connection to the host by the VIP is dropped", || {
            assert!(lab.client.dial(None, at(vip.ip()), Duration::from_millis(50)).is_err());
            lab.weir.drops("unserved") > 0
        });

        // IPv6 would prefer the address that shares the longest prefix with the destination.
        for near in both(Subnet::BACKENDS, 101) {
            let route = lab.balancer().ip(&format!("route get {near}"));
            let source = Lab::balancer_address(Family::of(near), 0);
            assert!(route.contains(&format!("src {source} ")), "{route}");
        }
        lab.weir.run("detach");
        assert_eq!(addresses(&lab), before);
    }
}

#[test]
fn a_router_that_checks_its_cache_is_answered() {
    for family in Family::ALL {
        let (mut lab, vip) = lab(family);
        assert_announces(&mut lab, vip.ip(), |lab| lab.weir.start());
        // It asks by unicast, which in IPv6 is a packet to the VIP.
        lab.router.ip(&format!("neigh change {} dev back nud probe", vip.ip()));
        eventually("the router has finished asking", || !cached(&lab, vip.ip()).contains("PROBE"));
        let entry = cached(&lab, vip.ip());
        assert!(entry.contains("REACHABLE"), "{entry}");
    }
}
