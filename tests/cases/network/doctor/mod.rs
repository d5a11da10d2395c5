//! `weir doctor` finds each fault, and the command that it prints mends it.

mod health;
mod local;
mod remote;

use std::{env, net::IpAddr, process::Command, thread};

use serde_json::Value;
use weir_lab::{
    Family, Lab, Weir,
    lab::Subnet,
    namespace::Namespace,
    process::{Process, output},
};

/// What `weir doctor --json` printed.
struct Diagnosis(Value);

impl Diagnosis {
    #[track_caller]
    fn of(weir: &Weir) -> Self {
        Self::by(weir.command("doctor --json -c").arg(weir.config_path()))
    }

    #[track_caller]
    fn by(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let report = serde_json::from_slice(&output.stdout);
        let diagnosis = Self(report.unwrap_or_else(|_| panic!("{output:?}")));
        assert_eq!(output.status.code(), Some((!diagnosis.list("findings").is_empty()).into()));
        diagnosis
    }

    fn list(&self, name: &str) -> &[Value] {
        self.0[name].as_array().unwrap()
    }

    /// Asserts which checks the entries of a list belong to.
    #[track_caller]
    fn has(&self, list: &str, checks: &[&str]) -> &Self {
        let found: Vec<_> =
            self.list(list).iter().map(|it| it["check"].as_str().unwrap()).collect();
        assert_eq!(found, checks, "{list} of {:#}", self.0);
        self
    }

    #[track_caller]
    fn finds(&self, checks: &[&str]) -> &Self {
        self.has("findings", checks)
    }

    /// Runs each fault's command, on the hosts that it names.
    #[track_caller]
    fn mend(&self, lab: &Lab) {
        self.list("findings").iter().for_each(|finding| mend(lab, finding));
    }
}

#[track_caller]
fn mend(lab: &Lab, finding: &Value) {
    let addresses: Vec<IpAddr> =
        serde_json::from_value(finding["addresses"].clone()).unwrap_or_default();
    let backend = |address: &IpAddr| lab.backends.iter().find(|it| it.address == *address).unwrap();
    let hosts = match finding["on"].as_str().unwrap() {
        "balancer" => vec![lab.balancer()],
        "peer" => vec![&lab.switch],
        "backends" => addresses.iter().map(|address| &backend(address).namespace).collect(),
        _ => {
            assert!(lab.router.ip("address").contains(&format!(" {}/", addresses[0])));
            vec![&lab.router]
        }
    };
    for host in hosts {
        obey(&lab.weir, host, finding);
    }
}

#[track_caller]
fn obey(weir: &Weir, host: &Namespace, finding: &Value) {
    let path = format!("{}:{}", weir.binary.parent().unwrap().display(), env::var("PATH").unwrap());
    output(
        host.command("sh").env("PATH", path).args(["-ec", finding["command"].as_str().unwrap()]),
    );
}

/// The lab's namespaces have no names, so one is found only while a process is in it.
fn reveal(namespace: &Namespace) -> Process {
    Process::spawn(namespace.command("sleep").arg("600"))
}

/// Most of a story's time is `doctor` waiting out a silence, so several can go at once.
fn side_by_side<T: Send>(cases: impl IntoIterator<Item = T>, story: impl Fn(T) + Sync) {
    thread::scope(|scope| cases.into_iter().for_each(|case| _ = scope.spawn(|| story(case))));
}

fn router(family: Family) -> IpAddr {
    Subnet::BACKENDS.host(family, 1)
}

#[track_caller]
fn assert_well(lab: &Lab, backends: &str) {
    Diagnosis::of(&lab.weir).finds(&[]);
    for name in backends.chars() {
        lab.weir.wait_for_health("web", lab.backend(&name.to_string()).address, "up");
        lab.client.connect_to_backend(lab.vip(), &name.to_string()).transfer(100_000).unwrap();
    }
}
