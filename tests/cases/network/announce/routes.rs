//! `announce.route_table`, and `weir serving`.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    net::IpAddr,
};

use nix::sys::signal::{SIGKILL, SIGTERM};
use weir_lab::{Family, Lab, Mode, Setup, Value, Weir, eventually, json, process::Process};

use super::two_services;

fn lab() -> (Lab, [[IpAddr; 2]; 2]) {
    let mut lab = Lab::build(Setup { backends: 2, ..Setup::new(Mode::Dsr, Family::V4) });
    let vips = two_services(&mut lab);
    lab.weir.config["announce"] = json!({"route_table": 100});
    (lab, vips)
}

/// Where the routes of a table lead.
fn routed(lab: &Lab, table: u32) -> BTreeSet<IpAddr> {
    // To name a table that does not exist is an error.
    let routes = lab.balancer().run("ip -json route show table all");
    let routes: Vec<Value> = serde_json::from_str(&routes).unwrap();
    let name = table.to_string();
    let routes = routes.iter().filter(|route| route["table"] == name);
    routes.map(|route| route["dst"].as_str().unwrap().parse().unwrap()).collect()
}

fn set(vips: &[[IpAddr; 2]]) -> BTreeSet<IpAddr> {
    vips.concat().into_iter().collect()
}

#[test]
fn a_vip_has_a_route_while_it_can_serve_and_the_balancer_has_not_left() {
    let (mut lab, [web, other]) = lab();
    lab.weir.start();
    let refusal = |lab: &Lab, words, code| Weir::refusal(&mut lab.weir.command(words), code);
    assert_eq!(routed(&lab, 100), set(&[web, other]));
    assert_eq!(lab.weir.run("serving"), "2 services can take new connections.\n");
    assert!(refusal(&lab, "serving 198.51.100.9", 2).contains("no service has the VIP"));

    lab.set_health("A", "down");
    assert_eq!(routed(&lab, 100), set(&[other]));
    assert!(refusal(&lab, "serving 198.51.100.1", 1).contains("10.0.0.11 of web is out: "));
    lab.weir.run("serving 2001:db8:f::2");
    lab.weir.run("drain other 10.0.0.12");
    assert_eq!(routed(&lab, 100), set(&[]));
    assert!(refusal(&lab, "serving", 1).contains("no backend takes new connections"));
    lab.weir.run("enable other 10.0.0.12");
    lab.set_health("A", "up");
    assert_eq!(routed(&lab, 100), set(&[web, other]));

    lab.weir.run("leave");
    assert_eq!(routed(&lab, 100), set(&[]));
    assert_eq!(lab.answering(5), "A");
    lab.weir.stop(SIGTERM);
    assert!(refusal(&lab, "serving", 1).contains("no daemon"));
    lab.weir.start();
    assert_eq!(routed(&lab, 100), set(&[]));
    assert!(refusal(&lab, "serving", 1).contains("`weir join`"));
    lab.weir.run("join");
    assert_eq!(routed(&lab, 100), set(&[web, other]));

    lab.weir.run("detach");
    assert_eq!(routed(&lab, 100), set(&[]));
}

#[test]
fn a_restart_or_a_crash_withdraws_nothing_even_for_a_moment() {
    let (mut lab, vips) = lab();
    lab.weir.start();
    let log = lab.file("routes.log", "");
    let mut monitor = lab.balancer().command("ip");
    let _monitor =
        Process::spawn(monitor.args(["monitor", "route"]).stdout(File::create(&log).unwrap()));
    // What the monitor has seen, once it has caught up with a change to this table.
    let seen = |lab: &Lab, table: &str| {
        eventually("the monitor has caught up", || {
            let route = format!("blackhole 192.0.2.1 {table}");
            lab.balancer().ip(&format!("route add {route}\nroute delete {route}"));
            fs::read_to_string(&log).unwrap().contains(table)
        });
        fs::read_to_string(&log).unwrap()
    };

    seen(&lab, "table 7");
    for signal in [SIGTERM, SIGKILL] {
        lab.weir.stop(signal);
        lab.weir.start();
    }
    lab.weir.stop(SIGKILL);
    let changes = seen(&lab, "table 8");
    assert!(!changes.contains("table 100"), "{changes}");
    assert_eq!(routed(&lab, 100), set(&vips));

    lab.weir.run("detach");
    assert!(seen(&lab, "table 9").contains("Deleted blackhole 198.51.100.1 table 100"));
    assert_eq!(routed(&lab, 100), set(&[]));
}

#[test]
fn thousands_of_routes_follow_the_config_and_are_mended_and_others_routes_stay() {
    let (mut lab, [web, _]) = lab();
    let many = (0..2000).flat_map(|n: u16| {
        let [high, low] = n.to_be_bytes();
        [IpAddr::from([198, 18, high, low]), IpAddr::from([0x2001, 0xdb8, 0xe, 0, 0, 0, 0, n])]
    });
    let many: Vec<_> = many.collect();
    lab.weir.config["services"][1]["vip"] = json!(many);
    lab.weir.config["services"][1]["health"] = json!("none");
    let all: BTreeSet<_> = many.into_iter().chain(web).collect();
    for vip in web {
        lab.balancer().ip(&format!("route add blackhole {vip} table 100"));
    }
    lab.weir.start();
    assert_eq!(routed(&lab, 100), all);

    // The daemon that made the routes is not the one that must take them away.
    lab.weir.stop(SIGKILL);
    lab.weir.config["announce"]["route_table"] = json!(70_000);
    lab.weir.start();
    assert_eq!((routed(&lab, 100), routed(&lab, 70_000)), (set(&[web]), all.clone()));

    lab.balancer().ip("route flush table 70000");
    eventually("the routes are back", || routed(&lab, 70_000) == all);
    lab.weir.edit(|config| config["announce"] = json!({}));
    assert_eq!((routed(&lab, 100), routed(&lab, 70_000)), (set(&[web]), set(&[])));
}

#[test]
fn a_route_that_cannot_be_added_is_reported_once_and_tried_again() {
    let (mut lab, vips) = lab();
    let rival = "unreachable 198.51.100.1 table 100 metric 8700";
    lab.balancer().ip(&format!("route add {rival}"));
    lab.weir.start();
    assert_eq!(routed(&lab, 100), set(&vips));
    let complaint = "cannot announce 198.51.100.1 via routing table 100: File exists";
    assert!(Weir::refusal(&mut lab.weir.command("join"), 1).contains(complaint));
    // This makes it try again.
    lab.weir.run("drain other 10.0.0.12");

    lab.balancer().ip(&format!("route delete {rival}"));
    eventually("the route is Weir's", || routed(&lab, 100) == set(&vips[..1]));
    lab.weir.run("join");
    assert_eq!(lab.weir.log().matches(complaint).count(), 1);
}
