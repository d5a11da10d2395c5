//! The network changes under Weir, and it follows unaided.

use std::io::{Read, Write};

use weir_lab::{Family, Mode, Setup, client::assert_alive, eventually, lab::Uplink};

#[test]
fn a_backends_new_mac_address_and_then_the_routers_are_found_unannounced() {
    let setups = [
        Setup::new(Mode::Dsr, Family::V4),
        Setup::new(Mode::FullNat, Family::V6),
        Setup::new(Mode::Nat, Family::V4),
    ];
    let labs = setups.map(|setup| {
        Setup { backends: 1, ..setup.with(Uplink::Two) }
            .start_with(|lab| lab.weir.set("health", "none"))
    });
    let held = labs.each_ref().map(|lab| lab.client.connect(lab.vip()));
    let knows = |lab: &weir_lab::Lab, mac| lab.balancer().ip("neigh show").contains(mac);

    for lab in &labs {
        lab.backends[0].namespace.ip("link set eth0 address 02:00:00:00:00:aa");
    }
    for lab in &labs {
        eventually("the backend is found again", || knows(lab, "02:00:00:00:00:aa"));
        lab.router.ip("neigh flush all");
    }
    assert_alive(&held);

    // A download under way has a client with nothing to say, until data reaches it again.
    let mut downloads = labs
        .each_ref()
        .map(|lab| lab.client.dial(None, lab.vip(), weir_lab::wait::PATIENCE).unwrap());
    for (lab, download) in labs.iter().zip(&mut downloads) {
        download.write_all(b"GET /bytes/20000000 HTTP/1.1\r\n\r\n").unwrap();
        download.read_exact(&mut [0; 1]).unwrap();
        lab.router.ip("link set front address 02:00:00:00:00:bb");
    }
    for (lab, download) in labs.iter().zip(&mut downloads) {
        eventually("the router is found again", || knows(lab, "02:00:00:00:00:bb"));
        assert!(download.read_to_end(&mut Vec::new()).unwrap() > 20_000_000);
    }
    assert_alive(&held);
}

#[test]
fn a_backend_that_answers_no_arp_gets_no_flows_and_says_why() {
    let lab = Setup::new(Mode::Dsr, Family::V4).start_with(|lab| {
        lab.weir.set("health", "none");
        lab.backends[0].namespace.ip("link set eth0 arp off");
    });
    assert_eq!(
        lab.weir.backend("web", lab.backends[0].address)["reason"],
        "10.0.0.11 does not answer ARP"
    );
    assert_eq!(lab.answering(60), "BC");
    lab.backends[0].namespace.ip("link set eth0 arp on");
    eventually("it is found", || {
        lab.weir.backend("web", lab.backends[0].address)["serving"] == true
    });
}

#[test]
fn forwarding_resumes_when_the_interface_comes_up_or_is_made_again() {
    for mode in [Mode::Dsr, Mode::FullNat] {
        let lab = Setup::new(mode, Family::V4).start();
        let held = lab.client.hold(lab.vip(), 10);
        let serving = |expected: bool| {
            eventually("Weir has noticed", || {
                lab.backends
                    .iter()
                    .all(|it| lab.weir.backend("web", it.address)["serving"] == expected)
            });
        };

        lab.balancer().ip("link set eth0 down");
        serving(false);
        lab.balancer().ip("link set eth0 up");
        serving(true);
        assert_alive(&held);

        lab.balancer().ip("link delete eth0");
        serving(false);
        assert_eq!(lab.weir.status()["interfaces"][0]["reason"], "the interface is missing");
        lab.rewire_balancer();
        lab.router.ip("neigh flush all");
        serving(true);
        assert_alive(&held);
        assert_eq!(lab.answering(60), "ABC");
    }
}
