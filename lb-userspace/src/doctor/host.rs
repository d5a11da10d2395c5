//! The kernel, this process's privileges, and the daemon's namespaces.

use std::{
    env, fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use tokio::net::UnixStream;

use super::{
    report::{Check, Finding, Host, Report},
    shell::quote,
};
use crate::{control::Failure, kernel, state_dir::StateDir};

pub fn check(report: &mut Report) {
    if let Err(error) = kernel::check_kernel() {
        let finding = Finding::new(Check::Kernel, format!("{error:#}"));
        report
            .findings
            .push(finding.by_hand("Install your distribution's newest kernel, and boot it"));
    }
    if let Err(error) = kernel::check_privileges() {
        let finding = Finding::new(Check::Privileges, format!("{error:#}"));
        report.findings.push(finding.run(Host::Balancer, format!("sudo {}", this_command())));
    }
}

fn this_command() -> String {
    // `sudo` clears the environment.
    let state = env::var_os("WEIR_STATE_DIR").map(|it| format!("env WEIR_STATE_DIR={}", quote(it)));
    state.into_iter().chain(env::args_os().map(quote)).collect::<Vec<_>>().join(" ")
}

/// The daemon's folder in `/proc`. It is not there if the daemon is in another PID namespace.
pub struct Daemon(PathBuf);

/// What tells files apart, and namespaces too.
fn identity(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

impl Daemon {
    /// Fails if its network is not ours, since we would examine the wrong one.
    pub async fn find(state: &StateDir) -> Result<Option<Self>> {
        let Ok(stream) = UnixStream::connect(state.socket()).await else { return Ok(None) };
        let folder = PathBuf::from(format!("/proc/{}", stream.peer_cred()?.pid().unwrap_or(0)));
        let network = folder.join("ns/net");
        ensure!(
            identity(&network).is_none_or(|it| Some(it) == identity("/proc/self/ns/net".as_ref())),
            Failure::usage(format!(
                "the daemon is in another network namespace; run: nsenter --net={} {}",
                network.display(),
                this_command()
            ))
        );
        Ok(Some(Self(folder)))
    }

    pub fn check_pins(&self, state: &StateDir, report: &mut Report) {
        let pins = std::path::absolute(&state.pins).unwrap_or_default();
        let seen_by = |process: &Path| {
            identity(&process.join("root").join(pins.strip_prefix("/").unwrap_or(&pins)))
        };
        let Some(real) = seen_by(&self.0) else {
            return report.skip(Check::Pins, "the daemon's mounts cannot be seen from here");
        };
        if ["/proc/self", "/proc/1"].iter().all(|other| seen_by(other.as_ref()) != Some(real)) {
            let bpffs = quote(&state.bpffs);
            let problem = format!(
                "only the daemon sees its pins in {}, so forwarding will stop when it ends",
                pins.display()
            );
            report.warnings.push(
                Finding::new(Check::Pins, problem)
                    .by_hand("After the command, start the daemon anew, and not by `ip netns exec`")
                    .run(Host::Balancer, format!("mkdir -p {bpffs} && mount -t bpf bpf {bpffs}")),
            );
        }
    }
}
