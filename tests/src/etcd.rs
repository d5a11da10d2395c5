//! A real etcd, with a member on each of the lab's first backends.

use std::{
    fs::{self, File},
    net::SocketAddr,
    process::Command,
};

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Lab, Weir,
    backend::Server,
    eventually,
    process::{Process, output},
};

pub const KEY: &str = "/weir/edge";

pub struct Etcd<'a> {
    hosts: &'a [Server],
    /// More arguments for each member.
    options: String,
    members: Vec<Option<Process>>,
    folder: TempDir,
}

impl<'a> Etcd<'a> {
    /// Starts a member on each host, and waits until all serve.
    pub fn start(hosts: &'a [Server]) -> Self {
        Self::start_with(hosts, "")
    }

    /// With `--cert-file` among the options, clients use TLS.
    pub fn start_with(hosts: &'a [Server], options: &str) -> Self {
        let folder = TempDir::with_prefix("weir-etcd-").expect("there is a temporary folder");
        let mut etcd = Self { hosts, options: options.to_owned(), members: Vec::new(), folder };
        etcd.revive();
        etcd
    }

    /// Starts all members anew, with the data that they have.
    pub fn revive(&mut self) {
        self.members.clear();
        self.members = (0..self.hosts.len()).map(|member| Some(self.spawn(member))).collect();
        for member in 0..self.hosts.len() {
            eventually("etcd serves", || {
                let exited = self.members[member].as_mut().is_none_or(Process::has_exited);
                let log = self.folder.path().join(format!("{member}.log"));
                assert!(!exited, "etcd has exited: {:?}", fs::read_to_string(log));
                self.control(member, "get health").output().is_ok_and(|it| it.status.success())
            });
        }
    }

    fn spawn(&self, member: usize) -> Process {
        let peer = |host: &Server| format!("http://{}", SocketAddr::new(host.address, 2380));
        let all: Vec<_> = self.hosts.iter().map(|it| format!("{}={}", it.name, peer(it))).collect();
        let (host, url) = (&self.hosts[member], self.url(member));
        let words = format!(
            "--name {} --initial-cluster {} --listen-peer-urls {2} --initial-advertise-peer-urls {2} \
             --listen-client-urls {url},http://127.0.0.1:2378 --advertise-client-urls {url} {3}",
            host.name,
            all.join(","),
            peer(host),
            self.options
        );
        let log = File::create(self.folder.path().join(format!("{member}.log")));
        let mut command = host.namespace.command("etcd");
        command.args(words.split_whitespace()).current_dir(self.folder.path());
        Process::spawn(without_settings(&mut command).stderr(log.expect("the log opens")))
    }

    pub fn url(&self, member: usize) -> String {
        let scheme = if self.options.contains("--cert-file") { "https" } else { "http" };
        format!("{scheme}://{}", SocketAddr::new(self.hosts[member].address, 2379))
    }

    /// What tells `weir` of all members, and the key.
    pub fn arguments(&self) -> String {
        let urls: Vec<_> = (0..self.hosts.len()).map(|member| self.url(member)).collect();
        format!("--etcd {} --key {KEY}", urls.join(","))
    }

    fn control(&self, member: usize, words: &str) -> Command {
        let mut command = self.hosts[member].namespace.command("etcdctl");
        without_settings(&mut command).args(["--endpoints", "127.0.0.1:2378", "-w", "json"]);
        command.args(words.split(' '));
        command
    }

    /// Runs `etcdctl` at the first member.
    #[track_caller]
    pub fn etcdctl(&self, words: &str) -> String {
        output(&mut self.control(0, words))
    }

    #[track_caller]
    pub fn put(&self, value: &str) {
        output(self.control(0, "put").args([KEY, value]));
    }

    pub fn leader(&self) -> usize {
        let leads = |&member: &usize| {
            let report = output(&mut self.control(member, "endpoint status"));
            let report: Value = serde_json::from_str(&report).expect("etcdctl prints JSON");
            report[0]["Status"]["leader"] == report[0]["Status"]["header"]["member_id"]
        };
        let mut leader = None;
        eventually("etcd has a leader", || {
            leader = (0..self.hosts.len()).filter(|&it| self.members[it].is_some()).find(leads);
            leader.is_some()
        });
        leader.expect("it was waited for")
    }

    pub fn kill(&mut self, member: usize) {
        self.members[member] = None;
    }

    pub fn signal(&self, member: usize, signal: Signal) {
        self.members[member].as_ref().expect("the member runs").signal(signal);
    }

    /// Kills all members, and loses their data.
    pub fn destroy(&mut self) {
        self.members.fill_with(|| None);
        self.folder = TempDir::with_prefix("weir-etcd-").expect("there is a temporary folder");
    }

    /// `weir publish`, for a file with the balancer's whole config.
    pub fn publish_command(&self, weir: &Weir) -> Command {
        let path = weir.folder().join("fleet.yaml");
        fs::write(&path, format!("{:#}", weir.config)).expect("the temporary folder has room");
        weir.command(&format!("publish -c {} {}", path.display(), self.arguments()))
    }

    /// Returns the revision.
    #[track_caller]
    pub fn publish(&self, weir: &Weir) -> u64 {
        let said = output(&mut self.publish_command(weir));
        let revision = said.lines().next().and_then(|line| line.rsplit(' ').next()?.parse().ok());
        revision.unwrap_or_else(|| panic!("{said:?} names no revision"))
    }

    /// `weir run`, following this etcd.
    pub fn run_command(&self, weir: &Weir) -> Command {
        let mut command = weir.run_command();
        command.args(self.arguments().split(' '));
        command
    }

    /// Starts a balancer whose own file has no services.
    #[track_caller]
    pub fn follow(&self, weir: &mut Weir) {
        let Value::Object(mut own) = weir.config.clone() else { panic!("a config has keys") };
        own.remove("services");
        weir.write(&json!(own).to_string());
        weir.spawn(&mut self.run_command(weir));
        weir.wait_until_ready();
    }

    /// Three more balancers, which follow what the lab's own has published.
    pub fn fleet(&self, lab: &Lab) -> [Weir; 3] {
        self.publish(&lab.weir);
        [1, 2, 3].map(|number| {
            let mut weir = lab.add_balancer(number);
            self.follow(&mut weir);
            weir
        })
    }
}

/// etcd's programs would take settings and proxies from the environment.
fn without_settings(command: &mut Command) -> &mut Command {
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
}

#[track_caller]
pub fn wait_for_revision(weir: &Weir, revision: u64) {
    eventually(&format!("revision {revision} is in force"), || {
        weir.status()["etcd"]["revision"] == revision
    });
}
