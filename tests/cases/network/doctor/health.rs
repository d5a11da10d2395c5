//! No false alarms.

use weir_lab::{
    Family, Lab, Mode, Setup, Weir,
    client::assert_alive,
    json,
    lab::{Subnet, Uplink},
};

use super::{Diagnosis, reveal, side_by_side};

#[test]
fn a_healthy_lab_has_no_fault_in_any_mode_before_weir_runs_or_after() {
    let mixed = [Mode::Dsr, Mode::Gue].map(|mode| Setup {
        backend_family: Family::V4,
        ..Setup::new(mode, Family::V6).with(Uplink::Two)
    });
    let setups: Vec<_> = Setup::all().chain(mixed).collect();
    side_by_side(setups.chunks(4), |setups| {
        for &setup in setups {
            let mut lab = Lab::build(Setup { backends: 1, ..setup });
            let _switch = reveal(&lab.switch);
            lab.weir.write_config();
            Diagnosis::of(&lab.weir).finds(&[]).has("unchecked", &["pins", "xdp-mode"]);

            lab.weir.start();
            let held = lab.client.hold(lab.vip(), 2);
            let warnings: &[_] = if setup.is_tunnel() { &["mtu"] } else { &[] };
            // The daemon's config needs no file.
            Diagnosis::by(&mut lab.weir.command("doctor --json"))
                .finds(&[])
                .has("warnings", warnings)
                .has("unchecked", &[]);
            assert_alive(&held);
        }
    });
}

#[test]
fn a_standby_is_not_blamed_for_what_goes_to_the_active_balancer() {
    let lab = Setup { backends: 1, ..Setup::new(Mode::Nat, Family::V4) }.start();
    let _switch = reveal(&lab.switch);
    let mut standby = lab.add_balancer(1);
    standby.start();
    Diagnosis::of(&standby).finds(&[]).has("unchecked", &["vip-route", "nat-replies"]);
}

#[test]
fn a_vip_that_the_balancer_holds_or_has_withdrawn_is_no_fault() {
    let mut lab = Lab::build(Setup { backends: 1, ..Setup::new(Mode::Dsr, Family::V6) });
    let (_switch, vip) = (reveal(&lab.switch), lab.vip().ip());
    lab.balancer().ip(&format!("address add {vip} dev lo"));
    lab.weir.start();
    Diagnosis::of(&lab.weir).finds(&[]).has("unchecked", &[]);

    lab.weir.edit(|config| config["announce"] = json!({"route_table": 100}));
    lab.weir.run("leave");
    lab.router.ip(&format!("route add unreachable {vip}"));
    Diagnosis::of(&lab.weir).finds(&[]).has("unchecked", &["vip-route"]);
}

#[test]
fn silence_behind_a_firewall_is_not_taken_for_a_fault() {
    let lab = Setup { backends: 2, ..Setup::new(Mode::Dsr, Family::V4) }.start();
    let _switch = reveal(&lab.switch);
    let filter = |host: &weir_lab::namespace::Namespace, hook: &str, rule: &str| {
        let chain =
            format!("add chain inet wall {hook} {{ type filter hook {hook} priority 0 ; }}");
        host.run(&format!(
            "nft add table inet wall ; {chain} ; add rule inet wall {hook} {rule} drop"
        ));
    };
    filter(&lab.router, "forward", "meta l4proto icmp");
    filter(&lab.backends[0].namespace, "input", "meta l4proto icmp");
    filter(&lab.backends[1].namespace, "input", "ip saddr 10.0.0.2");

    let diagnosis = Diagnosis::of(&lab.weir);
    diagnosis.finds(&[]).has("unchecked", &["vip-route", "backend-vip"]);
    // The first has answered a SYN.
    assert!(
        diagnosis.list("unchecked")[1]["why"].as_str().unwrap().starts_with("10.0.0.12 cannot")
    );
}

#[test]
fn two_thousand_backends_with_one_fault_make_one_finding() {
    let mut lab = Lab::build(Setup { backends: 1, ..Setup::new(Mode::Dsr, Family::V4) });
    // One host stands for them all. Its entry for us is all that any neighbour table must hold.
    let (host, own) = (&lab.backends[0].namespace, Subnet::BACKENDS.host(Family::V4, 2));
    host.ip("route add local 10.8.0.0/16 dev lo");
    host.sysctl("ipv4/conf/all/arp_ignore", "0");
    lab.balancer().ip(&format!("route add 10.8.0.0/16 dev eth0 src {own}"));
    let backends: Vec<_> = (0..2000).map(|n| format!("10.8.{}.{}", n / 250, n % 250 + 1)).collect();
    lab.weir.set("backends", json!(backends));
    lab.weir.write_config();

    let diagnosis = Diagnosis::of(&lab.weir);
    diagnosis.finds(&["backend-arp"]);
    assert_eq!(diagnosis.list("findings")[0]["addresses"], json!(backends));
}

#[test]
fn it_refuses_a_missing_config_and_another_networks_daemon() {
    let lab = Setup { backends: 1, ..Setup::new(Mode::Dsr, Family::V4) }.start();
    let mut elsewhere = lab.router.command(&lab.weir.binary);
    elsewhere.arg("doctor").arg("--state-dir").arg(lab.weir.state_dir());
    assert!(Weir::refusal(&mut elsewhere, 2).contains("nsenter --net=/proc/"));

    let unconfigured = lab.add_balancer(1);
    let mut command = unconfigured.command("doctor -c");
    assert!(Weir::refusal(command.arg(unconfigured.config_path()), 2).contains("cannot read it"));
}
