//! BIRD, on a balancer with the shipped config and on the router.

use std::{collections::BTreeSet, fs, net::IpAddr};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Fleet, Partner, substitute};
use crate::{
    Family, Lab, Weir, eventually,
    namespace::Namespace,
    process::{Process, output},
};

const SHIPPED: &str = include_str!("../../../config/bird.conf");

const ROUTER: &str = r#"
router id 10.0.0.1;
protocol device {}
protocol bfd { interface "*" { interval 300 ms; multiplier 5; }; }
protocol kernel { merge paths on; ipv4 { export all; }; }
protocol kernel { merge paths on; ipv6 { export all; }; }
template bgp balancer { local as 65000; passive on; bfd on; error wait time 1, 1; }
"#;

pub struct Bird {
    process: Process,
    folder: TempDir,
}

impl Bird {
    fn start(namespace: &Namespace, config: &str) -> Self {
        let folder = TempDir::with_prefix("bird-").expect("there is a temporary folder");
        fs::write(folder.path().join("bird.conf"), config).expect("the temporary folder has room");
        let mut command = namespace.command("bird");
        // With -l, its config and its socket are in the working folder.
        let process = Process::spawn(command.args(["-f", "-l"]).current_dir(&folder));
        let mut bird = Self { process, folder };
        eventually("BIRD listens", || {
            assert!(!bird.process.has_exited(), "BIRD refuses this config:\n{config}");
            bird.folder.path().join("bird.ctl").exists()
        });
        bird
    }

    /// Has the lab's router spread flows over the balancers that announce to it, of this many.
    pub fn on_router(lab: &mut Lab, balancers: u8) -> Self {
        lab.weir.config["announce"] = json!({"route_table": 100});
        let mut config = ROUTER.to_owned();
        for (family, name) in [(Family::V4, "ipv4"), (Family::V6, "ipv6")] {
            // Addresses, protocol and ports. Policy 1 would take the sender's own hash from a veth.
            lab.router.sysctl(&format!("{name}/fib_multipath_hash_fields"), "0x37");
            lab.router.sysctl(&format!("{name}/fib_multipath_hash_policy"), "3");
            config.extend((1..=balancers).map(|number| {
                let peer = Lab::balancer_address(family, number);
                format!(
                    "protocol bgp from balancer {{ neighbor {peer} as 65001; {name} {{ import all; export none; }}; }}\n"
                )
            }));
        }
        Self::start(&lab.router, &config)
    }

    /// How many lines of its answer to `birdc show` have this word.
    fn count(&self, what: &str, word: &str) -> usize {
        let mut birdc = std::process::Command::new("birdc");
        let answer = output(birdc.args(["-l", "show", what]).current_dir(&self.folder));
        answer.split_whitespace().filter(|&it| it == word).count()
    }

    pub fn bgp_sessions(&self) -> usize {
        self.count("protocols", "Established")
    }

    /// Waits until BFD would notice the loss of any of this many balancers, in both families.
    #[track_caller]
    pub fn wait_for_bfd(&self, balancers: usize) {
        eventually("BFD is up", || self.count("bfd sessions", "Up") == balancers * 2);
    }
}

impl Partner for Bird {
    fn beside(weir: &Weir, number: u8) -> Self {
        let id = format!("router id {};", Lab::balancer_address(Family::V4, number));
        Self::start(&weir.namespace, &substitute(SHIPPED, "router id 10.0.0.2;", &id))
    }
}

impl Fleet<'_, Bird> {
    /// The router's next hops for a VIP.
    pub fn next_hops(&self, vip: IpAddr) -> BTreeSet<IpAddr> {
        let family = if vip.is_ipv4() { "-4" } else { "-6" };
        let routes = self.lab.router.run(&format!("ip -json {family} route show {vip}"));
        let route = &serde_json::from_str::<Value>(&routes).expect("ip prints JSON")[0];
        let hops = route["nexthops"].as_array().into_iter().flatten().chain([route]);
        hops.filter_map(|hop| hop["gateway"].as_str()?.parse().ok()).collect()
    }

    /// Waits until the router sends a VIP to these balancers, and to no other.
    #[track_caller]
    pub fn wait_for_route(&self, vip: IpAddr, balancers: &[u8]) {
        let addresses = balancers.iter().map(|&it| Lab::balancer_address(Family::of(vip), it));
        let expected = addresses.collect();
        eventually(&format!("{vip} is routed to the balancers {balancers:?}"), || {
            self.next_hops(vip) == expected
        });
    }
}
