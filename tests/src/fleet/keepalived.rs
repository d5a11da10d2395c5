//! keepalived, with the shipped config.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::Command,
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

use super::{Fleet, Partner, substitute};
use crate::{
    Family, Weir, eventually,
    lab::Subnet,
    process::{Process, output},
};

const SHIPPED: &str = include_str!("../../../config/keepalived.conf");

pub struct Keepalived {
    process: Process,
    log: PathBuf,
}

impl Keepalived {
    /// The hosts of the backends' subnet that the shipped config moves.
    pub const VIP: u8 = 100;
    pub const GATEWAY: u8 = 254;
    pub const SNAT: u8 = 200;

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }
}

impl Partner for Keepalived {
    fn beside(weir: &Weir, _: u8) -> Self {
        let path = |name| weir.folder().join(name);
        // keepalived runs only what nobody but root can change.
        output(Command::new("install").arg(&weir.binary).arg(path("weir")));
        let config = substitute(SHIPPED, "/usr/bin/weir", &path("weir").to_string_lossy());
        fs::write(path("keepalived.conf"), config).expect("the temporary folder has room");

        let mut command = weir.namespace.command("keepalived");
        command.args(["--dont-fork", "--vrrp", "--log-console", "--no-syslog"]);
        for (option, name) in
            [("--use-file", "keepalived.conf"), ("--pid", "main.pid"), ("--vrrp_pid", "vrrp.pid")]
        {
            command.arg(option).arg(path(name));
        }
        let log = path("keepalived.log");
        command.stderr(File::create(&log).expect("the log opens"));
        Self { process: Process::spawn(command.env("WEIR_STATE_DIR", weir.state_dir())), log }
    }
}

impl Drop for Keepalived {
    fn drop(&mut self) {
        // A child of it speaks VRRP.
        _ = killpg(Pid::from_raw(self.process.0.id().cast_signed()), Signal::SIGKILL);
        if std::thread::panicking() {
            eprintln!("keepalived's log:\n{}", self.log());
        }
    }
}

impl Fleet<'_, Keepalived> {
    /// The members that hold the VIP.
    pub fn active(&self) -> Vec<u8> {
        let vip = Subnet::BACKENDS.host(Family::V4, Keepalived::VIP);
        let holds = |weir: &Weir| !weir.namespace.ip(&format!("address show to {vip}")).is_empty();
        self.members.iter().filter(|(_, it)| holds(&it.weir)).map(|(&number, _)| number).collect()
    }

    #[track_caller]
    pub fn wait_until_active(&self, number: u8) {
        eventually(&format!("balancer {number} alone is active"), || self.active() == [number]);
    }
}
