//! A network namespace that lasts as long as something uses it.

use std::{
    ffi::OsStr,
    fs::{self, File},
    net::IpAddr,
    os::{fd::AsRawFd, unix::process::CommandExt},
    process::Command,
};

use nix::sched::{CloneFlags, setns, unshare};

use crate::process::output;

pub struct Namespace(File);

/// Takes the thread back to the namespace that it was in.
struct Return(File);

impl Return {
    fn here() -> Self {
        Self(File::open("/proc/thread-self/ns/net").expect("/proc is mounted"))
    }
}

impl Drop for Return {
    fn drop(&mut self) {
        setns(&self.0, CloneFlags::CLONE_NEWNET).expect("a thread can go back");
    }
}

impl Namespace {
    #[expect(clippy::new_without_default, reason = "it makes something in the kernel")]
    pub fn new() -> Self {
        assert!(
            nix::unistd::geteuid().is_root(),
            "the lab needs root; `cargo xtask test` and `cargo xtask run` get it with sudo"
        );
        let namespace = {
            let _back = Return::here();
            unshare(CloneFlags::CLONE_NEWNET)
                .expect("the lab needs the right to make network namespaces");
            Self(File::open("/proc/thread-self/ns/net").expect("/proc is mounted"))
        };
        // Whatever the host's own settings, addresses work at once, and nothing is routed unasked.
        for interfaces in ["all", "default"] {
            namespace.sysctl(&format!("ipv6/conf/{interfaces}/accept_dad"), "0");
            namespace.sysctl(&format!("ipv6/conf/{interfaces}/accept_redirects"), "0");
            namespace.sysctl(&format!("ipv4/conf/{interfaces}/rp_filter"), "0");
            namespace.sysctl(&format!("ipv4/conf/{interfaces}/send_redirects"), "0");
        }
        namespace.sysctl("ipv4/ip_forward", "0");
        namespace.ip("link set lo up");
        namespace
    }

    /// A path by which other processes can name it.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    /// Sockets made in `work` stay in this namespace.
    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        let _back = Return::here();
        setns(&self.0, CloneFlags::CLONE_NEWNET).expect("root can enter a namespace");
        work()
    }

    /// Unlike `ip netns exec`, it leaves the mounts as they are.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let namespace = self.0.try_clone().expect("there is a descriptor to spare");
        let mut command = Command::new(program);
        // SAFETY: `setns` is one system call, which a forked child may make.
        unsafe { command.pre_exec(move || Ok(setns(&namespace, CloneFlags::CLONE_NEWNET)?)) };
        command
    }

    /// Runs a command line of plain words, which must succeed.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        let mut words = line.split_whitespace();
        output(self.command(words.next().expect("a program")).args(words))
    }

    /// Runs `ip` commands, one a line.
    #[track_caller]
    pub fn ip(&self, lines: &str) -> String {
        let script = tempfile::NamedTempFile::new().expect("there is a temporary folder");
        fs::write(&script, format!("{lines}\n")).expect("the temporary folder has room");
        output(self.command("ip").arg("-batch").arg(script.path()))
    }

    /// Sends this host's own packets for `destination` to `gateway`, if they match `selector` too.
    pub fn divert(&self, selector: &str, destination: IpAddr, gateway: IpAddr) {
        let family = if destination.is_ipv4() { "-4" } else { "-6" };
        self.run(&format!("ip {family} rule add iif lo to {destination} {selector} table 100"));
        self.ip(&format!("route add {destination} via {gateway} table 100"));
    }

    /// What `ip link` knows of an interface.
    pub fn link(&self, interface: &str) -> serde_json::Value {
        let links: serde_json::Value =
            serde_json::from_str(&self.run(&format!("ip -json link show {interface}")))
                .expect("ip prints JSON");
        links[0].clone()
    }

    pub fn mac(&self, interface: &str) -> crate::frames::Mac {
        let link = self.link(interface);
        let mut octets = link["address"]
            .as_str()
            .expect("a MAC address")
            .split(':')
            .flat_map(|octet| u8::from_str_radix(octet, 16));
        [(); 6].map(|()| octets.next().expect("six octets"))
    }

    /// One of the kernel's protocol counters, by the name that `nstat` has for it.
    pub fn counter(&self, name: &str) -> u64 {
        let report = self.run(&format!("nstat --ignore --noupdate --zeros {name}"));
        report.split_whitespace().nth(2).and_then(|count| count.parse().ok()).expect("a count")
    }

    /// `key` is a path under `/proc/sys/net`.
    #[track_caller]
    pub fn sysctl(&self, key: &str, value: &str) {
        self.enter(|| fs::write(format!("/proc/sys/net/{key}"), value))
            .unwrap_or_else(|error| panic!("cannot set {key}: {error}"));
    }

    /// Gives it a name for `ip netns`, which keeps it until `ip netns delete`.
    pub fn publish(&self, name: &str) {
        let holder = crate::process::Process::spawn(self.command("sleep").arg("60"));
        output(Command::new("ip").args(["netns", "attach", name, &holder.0.id().to_string()]));
    }
}
