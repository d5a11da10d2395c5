//! Installing what is missing, and saying so.

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};
use xshell::{Shell, cmd};

/// A program, and its package on Debian, Fedora and Arch.
type Need = (&'static str, [&'static str; 3]);

pub const LAB: &[Need] = &[
    ("ip", ["iproute2", "iproute", "iproute2"]),
    ("ethtool", ["ethtool"; 3]),
    ("curl", ["curl"; 3]),
];

pub const TESTS: &[Need] = &[
    ("ping", ["iputils-ping", "iputils", "iputils"]),
    ("unshare", ["util-linux"; 3]),
    ("openssl", ["openssl"; 3]),
    ("dnsmasq", ["dnsmasq-base", "dnsmasq", "dnsmasq"]),
    ("qemu-system-x86_64", ["qemu-system-x86"; 3]),
    ("busybox", ["busybox-static", "busybox", "busybox"]),
];

/// The words that run a command as root, unless we are root.
pub fn sudo() -> Option<[&'static str; 2]> {
    (!nix::unistd::geteuid().is_root()).then_some([
        "sudo",
        "--preserve-env=RUST_LOG,RUST_BACKTRACE,WEIR_STATE_DIR,WEIR_TEST_KERNEL",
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

pub fn programs(shell: &Shell, needs: &[Need]) -> Result<()> {
    let missing = |column: usize| -> Vec<_> {
        needs
            .iter()
            .filter(|(program, _)| !is_installed(program))
            .map(|(_, names)| names[column])
            .collect()
    };
    let [debian, fedora, arch] = [0, 1, 2].map(missing);
    if debian.is_empty() {
        return Ok(());
    }
    eprintln!("Installing system packages: {}", debian.join(", "));
    let root = |words: &[&str]| -> Result<()> {
        Ok(shell.cmd(sudo().map_or("env", |[sudo, _]| sudo)).args(words).run()?)
    };
    if is_installed("apt-get") {
        root(&["apt-get", "update", "-qq"])?;
        root(
            &[
                &[
                    "DEBIAN_FRONTEND=noninteractive",
                    "apt-get",
                    "install",
                    "-qqy",
                    "--no-install-recommends",
                ],
                &debian[..],
            ]
            .concat(),
        )
    } else if is_installed("dnf") {
        root(&[&["dnf", "install", "-y"], &fedora[..]].concat())
    } else if is_installed("pacman") {
        root(&[&["pacman", "-S", "--needed", "--noconfirm"], &arch[..]].concat())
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
    shell.cmd(sudo().map_or("env", |[sudo, _]| sudo)).args(["apt-get", "update", "-qq"]).run()?;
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
