//! Installing what is missing, and saying so.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};
use xshell::{Cmd, Shell, cmd};

/// A program, and its package on Debian, Fedora and Arch.
pub type Need = (&'static str, [&'static str; 3]);

/// The system services that Debian starts on installing these programs. The lab runs its own.
const SERVICES: [(&str, &str); 6] = [
    ("bird", "bird.service"),
    ("etcd", "etcd.service"),
    ("haproxy", "haproxy.service"),
    ("keepalived", "keepalived.service"),
    ("man", "man-db.timer"),
    ("prometheus", "prometheus.service"),
];

pub const LAB: &[Need] = &[
    ("ip", ["iproute2", "iproute", "iproute2"]),
    ("ethtool", ["ethtool"; 3]),
    ("curl", ["curl"; 3]),
];

pub const FLEET: &[Need] = &[("bird", ["bird2", "bird", "bird"])];

pub const BENCH: &[Need] = &[
    ("haproxy", ["haproxy"; 3]),
    ("nft", ["nftables"; 3]),
    ("etcd", ["etcd-server", "etcd", "etcd"]),
];

pub const PACKAGE: &[Need] = &[("dpkg-deb", ["dpkg"; 3]), ("strip", ["binutils"; 3])];

/// What the tests need beside all of the above.
pub const TESTS: &[Need] = &[
    ("ping", ["iputils-ping", "iputils", "iputils"]),
    ("sysctl", ["procps", "procps-ng", "procps-ng"]),
    ("unshare", ["util-linux"; 3]),
    ("setpriv", ["util-linux"; 3]),
    ("script", ["bsdutils", "util-linux-script", "util-linux"]),
    ("openssl", ["openssl"; 3]),
    ("keepalived", ["keepalived"; 3]),
    ("etcdctl", ["etcd-client", "etcd", "etcd"]),
    ("dig", ["bind9-dnsutils", "bind-utils", "bind"]),
    ("prometheus", ["prometheus"; 3]),
    ("promtool", ["prometheus"; 3]),
    ("tshark", ["tshark", "wireshark-cli", "wireshark-cli"]),
    ("jq", ["jq"; 3]),
    ("tmux", ["tmux"; 3]),
    ("systemd-analyze", ["systemd"; 3]),
    ("man", ["man-db"; 3]),
    ("dnsmasq", ["dnsmasq-base", "dnsmasq", "dnsmasq"]),
    ("qemu-system-x86_64", ["qemu-system-x86"; 3]),
    ("busybox", ["busybox-static", "busybox", "busybox"]),
];

/// The words that run a command as root, unless we are root.
pub fn sudo() -> Option<[&'static str; 2]> {
    (!nix::unistd::geteuid().is_root()).then_some([
        "sudo",
        "--preserve-env=RUST_LOG,RUST_BACKTRACE,WEIR_STATE_DIR,WEIR_TEST_KERNEL,WEIR_TEST_BINARY",
    ])
}

pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    let Some([sudo, keep]) = sudo() else { return Command::new(program) };
    let mut command = Command::new(sudo);
    command.arg(keep).arg(program);
    command
}

fn is_installed(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    // Root's programs need not be on a user's path.
    env::split_paths(&path)
        .chain(["/usr/sbin".into(), "/sbin".into()])
        .any(|folder| folder.join(program).is_file())
}

/// A command as root. Its words may start with variables.
fn root<'a>(shell: &'a Shell, words: &str) -> Cmd<'a> {
    shell.cmd(sudo().map_or("env", |[sudo, _]| sudo)).args(words.split(' '))
}

pub fn programs(shell: &Shell, needs: &[&[Need]]) -> Result<()> {
    let missing: Vec<_> =
        needs.iter().copied().flatten().filter(|(program, _)| !is_installed(program)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let [debian, fedora, arch] = [0, 1, 2]
        .map(|column| missing.iter().map(|(_, names)| names[column]).collect::<BTreeSet<_>>());
    let programs: Vec<_> = missing.iter().map(|(program, _)| *program).collect();
    eprintln!("Installing the system packages for {}", programs.join(", "));
    if is_installed("apt-get") {
        root(shell, "apt-get update -qq").run()?;
        // Offline, systemctl starts nothing that the packages ask it to. It still enables them.
        let quietly = "DEBIAN_FRONTEND=noninteractive SYSTEMD_OFFLINE=1";
        let install = format!("{quietly} apt-get install -qqy --no-install-recommends");
        let installed = root(shell, &install).args(debian).run();
        for (program, service) in SERVICES {
            if programs.contains(&program) && is_installed(program) && is_installed("systemctl") {
                root(shell, "systemctl disable --quiet").arg(service).run()?;
            }
        }
        Ok(installed?)
    } else if is_installed("dnf") {
        Ok(root(shell, "dnf install -y").args(fedora).run()?)
    } else if is_installed("pacman") {
        Ok(root(shell, "pacman -S --needed --noconfirm").args(arch).run()?)
    } else {
        bail!("there is no apt-get, dnf or pacman; install them by hand")
    }
}

pub fn components(shell: &Shell, names: &[&str]) -> Result<()> {
    let installed = cmd!(shell, "rustup component list --installed").read()?;
    for name in names.iter().filter(|name| !installed.lines().any(|line| line.starts_with(**name)))
    {
        eprintln!("Installing the Rust component {name}");
        cmd!(shell, "rustup component add {name}").run()?;
    }
    Ok(())
}

/// A folder with Debian's 6.1 kernel package unpacked in it. The kernel is not installed.
pub fn old_kernel(shell: &Shell, target: &Path) -> Result<PathBuf> {
    let folder =
        env::var_os("WEIR_TEST_KERNEL").map_or_else(|| target.join("linux-6.1"), PathBuf::from);
    if folder.join("boot").exists() {
        return Ok(folder);
    }
    let advice = "unpack Debian 12's linux-image-6.1.0-*-amd64 package somewhere, run depmod on it, and set WEIR_TEST_KERNEL to that folder";
    ensure!(is_installed("apt-get"), "{advice}");
    root(shell, "apt-get update -qq").run()?;
    let found = cmd!(shell, "apt-cache search --names-only '^linux-image-6[.]1[.]0-[0-9]+-amd64$'")
        .read()?;
    let package = found
        .lines()
        .filter_map(|line| line.split(' ').next())
        .max_by_key(|name| (name.len(), *name))
        .context(advice)?;

    eprintln!("Unpacking {package} in {}", folder.display());
    let download = shell.create_temp_dir()?;
    let _inside = shell.push_dir(download.path());
    cmd!(shell, "apt-get download -qq {package}").run()?;
    let (archives, partial) = (shell.read_dir(".")?, folder.with_added_extension("partial"));
    cmd!(shell, "dpkg-deb --extract {archives...} {partial}").run()?;
    let version = package.trim_start_matches("linux-image-");
    cmd!(shell, "busybox depmod -b {partial} {version}").run()?;
    std::fs::rename(partial, &folder)?;
    Ok(folder)
}
