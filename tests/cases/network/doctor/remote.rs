//! Faults of the router and the backends.

use std::net::SocketAddr;

use weir_lab::{
    Family, Lab, Mode, Setup, json,
    lab::{Subnet, Uplink},
};

use super::{Diagnosis, assert_well, router, side_by_side};

#[test]
fn an_unrouted_vip_and_backends_that_lack_it_or_claim_it_are_mended() {
    side_by_side(Setup::each([Mode::Dsr, Mode::Gue]), |setup| {
        let lab = setup.start();
        let (vip, [a, b, c]) = (lab.vip().ip(), [0, 1, 2].map(|it| &lab.backends[it]));
        lab.router.ip(&format!("route add blackhole {vip}"));
        // One that forwards must not pass for one that holds the VIP.
        a.namespace.ip(&format!("address del {vip} dev lo"));
        a.namespace.sysctl("ipv4/ip_forward", "1");
        b.namespace.sysctl("ipv4/conf/all/arp_ignore", "0");
        for claimant in [b, c].iter().filter(|it| vip.is_ipv6() || it.name == "C") {
            claimant.namespace.ip(&format!("address add {vip} dev eth0"));
        }

        let diagnosis = Diagnosis::of(&lab.weir);
        let findings =
            diagnosis.finds(&["vip-route", "backend-vip", "backend-arp"]).list("findings");
        assert_eq!(findings[1]["addresses"], json!([a.address]));
        assert_eq!(findings[2]["addresses"], json!([b.address, c.address]));
        assert!(!lab.router.ip("neigh").contains(&format!("{vip} ")));
        diagnosis.mend(&lab);
        assert_well(&lab, "ABC");
    });
}

#[test]
fn a_vip_on_the_segment_that_nobody_holds_is_given_to_the_balancer() {
    side_by_side(Family::ALL, |family| {
        let vip = SocketAddr::new(Subnet::BACKENDS.host(family, 80), 80);
        let setup = Setup { backends: 1, ..Setup::new(Mode::FullNat, family) };
        let lab = setup.start_with(|lab| lab.weir.set("vip", json!(vip.ip())));
        Diagnosis::of(&lab.weir).finds(&["vip-route"]).mend(&lab);
        Diagnosis::of(&lab.weir).finds(&[]);
        lab.client.connect(vip).ping().unwrap();
    });
}

#[test]
fn a_vip_that_goes_straight_to_a_backend_or_to_an_unlisted_interface_is_found() {
    let mut lab =
        Lab::build(Setup { backends: 1, ..Setup::new(Mode::Dsr, Family::V4).with(Uplink::Two) });
    lab.weir.config["interfaces"] = json!(["eth0"]);
    lab.weir.start();
    let diagnosis = Diagnosis::of(&lab.weir);
    assert_eq!(
        diagnosis.finds(&["vip-route"]).0["findings"][0]["by_hand"],
        "Add eth1 to `interfaces`"
    );
    lab.weir.config["interfaces"] = json!(["eth0", "eth1"]);
    lab.weir.write_config();
    diagnosis.mend(&lab);

    lab.router.ip(&format!("route add {} via {}", lab.vip().ip(), lab.backends[0].address));
    lab.balancer().ip(&format!("route replace default via {}", router(Family::V4)));
    Diagnosis::of(&lab.weir).finds(&["vip-route"]).mend(&lab);
    assert_well(&lab, "A");
    assert!(lab.weir.total("connections") > 0);
}

#[test]
fn next_hops_that_are_silent_or_misrouted_are_mended() {
    side_by_side(Family::ALL, |family| {
        let lab = Setup::new(Mode::Dsr, family).start();
        let [a, b, c] = [0, 1, 2].map(|it| &lab.backends[it]);
        a.namespace.sysctl("ipv6/conf/eth0/keep_addr_on_down", "1");
        a.namespace.ip("link set eth0 down");
        lab.balancer().ip(&format!("route add {} via {}", b.address, router(family)));
        lab.balancer().ip(&format!("route add unreachable {}", c.address));

        Diagnosis::of(&lab.weir).finds(&["next-hops"; 3]).mend(&lab);
        // A host's network manager would do this.
        a.namespace.ip(&format!("route replace default via {}", router(family)));
        assert_well(&lab, "ABC");
    });
}

#[test]
fn a_backend_behind_an_unlisted_interface_and_then_a_silent_gateway_is_reached() {
    let setup = Setup { backends: 1, ..Setup::new(Mode::FullNat, Family::V4).with(Uplink::Two) };
    let mut lab = Lab::build(setup);
    let mut edit = |interfaces| {
        lab.weir.config["interfaces"] = interfaces;
        lab.weir.write_config();
        Diagnosis::of(&lab.weir)
    };
    edit(json!(["eth7"])).finds(&["interfaces"]);
    let unlisted = edit(json!(["eth1"]));
    assert_eq!(
        unlisted.finds(&["next-hops"]).0["findings"][0]["by_hand"],
        "Add eth0 to `interfaces`"
    );
    edit(json!(["eth1", "eth0"])).finds(&[]);

    lab.balancer().ip(&format!("route add {} via {}", lab.backends[0].address, router(Family::V4)));
    lab.router.ip("link set back arp off");
    Diagnosis::of(&lab.weir).finds(&["next-hops"]).mend(&lab);
    lab.weir.start();
    assert_well(&lab, "A");
}

#[test]
fn nat_replies_are_brought_back_from_the_segment_and_from_behind_a_router() {
    side_by_side(Family::ALL, |family| {
        let lab = Setup::new(Mode::Nat, family).start_with(|lab| {
            for backend in &lab.backends[..2] {
                backend.namespace.ip(&format!("route replace default via {}", router(family)));
            }
            lab.balancer().ip(&format!(
                "route add {} via {}",
                lab.backends[1].address,
                router(family)
            ));
        });
        let diagnosis = Diagnosis::of(&lab.weir);
        let findings = diagnosis.finds(&["nat-replies"; 2]).list("findings");
        assert_eq!([&findings[0]["on"], &findings[1]["on"]], ["backends", "router"]);
        diagnosis.mend(&lab);
        assert_well(&lab, "ABC");
    });
}

#[test]
fn snat_addresses_that_nothing_routes_back_are_mended() {
    side_by_side(Family::ALL, |family| {
        let snat = [7, 8].map(|host| Subnet::SOURCES.host(family, host));
        let lab = Setup { backends: 2, ..Setup::new(Mode::FullNat, family) }.start_with(|lab| {
            lab.weir.set("snat", json!(snat));
            for source in snat {
                lab.backends[0].namespace.ip(&format!("route add {source} via {}", router(family)));
            }
        });
        Diagnosis::of(&lab.weir).finds(&["nat-replies"]).mend(&lab);
        assert_well(&lab, "AB");
    });
}

/// Not every kernel has tunnel devices, so the lab's own unwrapper takes the command's place.
#[test]
fn a_backend_that_does_not_unwrap_is_told_from_one_that_lacks_the_vip() {
    let mut lab = Setup { backends: 1, ..Setup::new(Mode::Ipip, Family::V4) }.start();
    lab.backends[0].stop();
    let diagnosis = Diagnosis::of(&lab.weir);
    let command = diagnosis.finds(&["backend-vip"]).0["findings"][0]["command"].as_str().unwrap();
    assert!(command.starts_with("modprobe ipip; ip link set tunl0 up"), "{command}");
    lab.backends[0].restart();
    assert_well(&lab, "A");
}
