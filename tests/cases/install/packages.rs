//! The .deb, the tarball and a lone binary, each installed in a temporary root.

use std::{env, path::PathBuf, process::Command};

use weir_lab::{
    Family, Lab, Mode, Setup,
    client::assert_alive,
    process::{built, output},
};

use super::system::System;

/// A lab whose balancer has no Weir yet.
fn bare() -> (Lab, System) {
    let lab = Lab::build(Setup::new(Mode::FullNat, Family::V4));
    lab.weir.write_config();
    let system = System::boot(lab.balancer(), lab.weir.folder());
    (lab, system)
}

/// The same, with both packages in root's home.
fn with_packages() -> (Lab, System) {
    let (lab, system) = bare();
    let mut package = Command::new(built("xtask"));
    package.args(["package", "--binary"]).arg(built("weir"));
    output(package.arg("--output").arg(lab.weir.folder()));
    (lab, system)
}

fn assert_complete(system: &System, prefix: &str) {
    assert_eq!(system.run("command -v weir").trim(), format!("{prefix}/bin/weir"));
    assert!(!system.run("readelf --sections $(command -v weir)").contains(".symtab"));
    assert_eq!(system.run("systemd-analyze verify weir.service 2>&1"), "");
    assert!(system.run("man weir").contains("drain"));
    system.run(&format!(
        "cd {prefix}/share
        grep -q drain bash-completion/completions/weir
        grep -q drain fish/vendor_completions.d/weir.fish
        grep -q drain zsh/*/_weir
        grep -q services weir/weir.schema.json
        grep -q '^aya-ebpf v.*MIT' doc/weir/NOTICES
        grep -q '^=====.* tokio v' doc/weir/NOTICES
        weir check -c doc/weir/examples/dsr.yaml
        ls doc/weir/{{README.md,docs/install.md,LICENSE-MIT,LICENSE-APACHE}}"
    ));
}

#[test]
fn the_deb_starts_nothing_unasked_upgrades_without_loss_and_leaves_nothing_forwarding() {
    // Minimal images tell dpkg to leave out the documentation.
    const INSTALL: &str = "dpkg --path-include='*' --install weir_*.deb";
    let (lab, system) = with_packages();
    // No systemd runs here, so this stand-in notes what the package asks of it.
    system.add_program("systemctl", r#"[ "$1" = daemon-reload ] || echo "$*" >> /run/asked"#);
    system.run("mkdir -p /run/systemd/system");
    let asked = || system.run("cat /run/asked; rm /run/asked");
    // Other packages' triggers, such as the index of man pages, would take long.
    system.run("echo no-triggers > /etc/dpkg/dpkg.cfg.d/weir");

    assert!(system.run(INSTALL).contains("write /etc/weir/weir.yaml"));
    assert_eq!(asked(), "try-restart weir.service\n");
    assert_eq!(system.run("ls /etc/weir; find /etc/systemd -name 'weir*'"), "");
    assert!(system.run("dpkg --status weir").contains("Depends: libc6 (>= 2."));
    assert_complete(&system, "/usr");

    system.start_weir(&lab.weir.config_path());
    assert_eq!(lab.answering(60), "ABC");
    let held = lab.client.hold(lab.vip(), 20);
    system.run(INSTALL);
    assert_eq!(asked(), "try-restart weir.service\n");
    assert_alive(&held);

    assert!(system.run("dpkg --purge weir").contains("Forwarding has stopped."));
    assert_eq!(asked(), "disable --now weir.service\n");
    assert!(lab.balancer().link("eth0")["xdp"].is_null());
    assert_eq!(system.run("ls /sys/fs/bpf | grep weir || ls /etc/weir"), "weir.yaml\n");
}

#[test]
fn the_tarball_unpacks_into_usr_local_and_balances() {
    let (lab, system) = with_packages();
    system.run("tar -xf weir-*.tar.gz -C /usr/local --strip-components=1 --no-overwrite-dir");
    assert_complete(&system, "/usr/local");
    system.start_weir(&lab.weir.config_path());
    assert_eq!(lab.answering(60), "ABC");
}

/// `cargo xtask test-install` runs this on what `cargo install --git` has made.
#[test]
fn the_binary_alone_balances() {
    let binary = env::var_os("WEIR_TEST_BINARY").map_or_else(|| built("weir"), PathBuf::from);
    let (lab, system) = bare();
    system.add_weir(&binary);
    system.start_weir(&lab.weir.config_path());
    assert_eq!(lab.answering(60), "ABC");
    lab.client.download(lab.vip(), 1_000_000).unwrap();
}
