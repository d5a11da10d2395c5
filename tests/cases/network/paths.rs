//! Paths that are narrower or wider than usual.

use weir_lab::{Family, Mode, Setup, json, lab::Subnet, lab::Uplink};

use crate::story::NAT;

#[test]
fn an_upload_through_a_narrow_hop_behind_the_balancer_ends() {
    for setup in Setup::each([Mode::Nat, Mode::FullNat, Mode::Ipip, Mode::Gue]) {
        let lab = Setup { backends: 1, ..setup }.start_with(|lab| {
            // The balancer reaches the backend through the router, which finds the way too narrow.
            let (backend, router) =
                (lab.backends[0].address, Subnet::BACKENDS.host(setup.family, 1));
            let mtu = if NAT.contains(&setup.mode) { 1300 } else { 1380 };
            lab.balancer().ip(&format!("route add {backend} via {router}"));
            lab.router.ip(&format!("route add {backend} dev back mtu lock {mtu}"));
            if setup.mode == Mode::Nat {
                // In `nat` all that goes from the backends' side to a client must pass the balancer.
                let icmp = if setup.family == Family::V4 { "ipproto 1" } else { "ipproto 58" };
                lab.router.divert(
                    icmp,
                    lab.client_address(2),
                    Subnet::BACKENDS.host(setup.family, 2),
                );
            }
        });
        lab.client.connect(lab.vip()).transfer(1_000_000).unwrap();
        let learned = lab.client.namespace.run(&format!("ip route get {}", lab.vip().ip()));
        assert!(learned.contains(" mtu 13"), "{learned}");
    }
}

#[test]
fn an_error_that_reaches_another_balancer_still_finds_the_downloads_backend() {
    for setup in Setup::each([Mode::Dsr, Mode::Ipip]) {
        let lab = setup.start();
        let mut second = lab.add_balancer(1);
        second.start();
        // The router's own packets, which are its errors, go to the second balancer.
        lab.router.divert("", lab.vip().ip(), Subnet::BACKENDS.host(setup.family, 3));
        lab.router.ip(&format!("route add {} dev clients mtu lock 1300", lab.client_address(2)));

        lab.client.download(lab.vip(), 1_000_000).unwrap();
        assert!(second.total("packets") > 0);
    }
}

#[test]
fn a_4000_byte_datagram_and_a_small_one_reach_one_backend_whole() {
    for setup in Setup::all() {
        // A tunnel needs room for its header around a fragment of full size.
        let lab = Setup { inner_mtu: if setup.is_tunnel() { 1600 } else { 1500 }, ..setup }
            .start_with(|lab| {
                let gateway = Subnet::BACKENDS.host(setup.family, 1);
                for backend in lab.backends.iter().filter(|_| setup.is_tunnel()) {
                    backend.namespace.ip(&format!("route replace default via {gateway} mtu 1500"));
                }
            });
        for _ in 0..10 {
            let udp = lab.client.udp(None, lab.vip());
            assert_eq!(udp.try_ask(4000).unwrap().backend, udp.ask());
        }
    }
}

#[test]
fn jumbo_frames_are_forwarded_natively() {
    let gue = Setup { backend_family: Family::V6, ..Setup::new(Mode::Gue, Family::V4) };
    for setup in Setup::each([Mode::Dsr, Mode::FullNat])
        .chain([Setup::new(Mode::Nat, Family::V4).with(Uplink::Two), gue])
    {
        let lab = Setup { mtu: 9000, inner_mtu: 9000, ..setup }
            .start_with(|lab| lab.weir.config["xdp"] = json!("native"));
        lab.client.connect(lab.vip()).transfer(5_000_000).unwrap();
        let before = lab.weir.total("packets");
        lab.client.udp(None, lab.vip()).try_ask(8000).unwrap();
        assert!(lab.weir.total("packets") - before < 5, "it was fragmented");
    }
}
