//! Faults of the balancer's own host.

use std::sync::Arc;

use nix::sys::signal::Signal;
use weir_lab::{Family, Lab, Mode, Setup, Weir, eventually, json, namespace::Namespace};

use super::{Diagnosis, assert_well, mend, obey, reveal};

fn lab(mode: Mode) -> Lab {
    Lab::build(Setup { backends: 1, ..Setup::new(mode, Family::V4) })
}

fn lone_host(links: &str, interface: &str) -> Weir {
    let weir =
        Weir::new(Arc::new(Namespace::new()), json!({"interfaces": [interface], "services": []}));
    weir.namespace.ip(links);
    weir.write_config();
    weir
}

#[test]
fn an_old_kernel_and_missing_privileges_are_named() {
    let weir = lone_host("link add br0 up type bridge", "br0");
    let under = |wrapper: &str, options: &[&str]| {
        let mut command = weir.namespace.command(wrapper);
        command.args(options).arg(&weir.binary).env("WEIR_STATE_DIR", weir.state_dir());
        Diagnosis::by(command.args(["doctor", "--json", "-c"]).arg(weir.config_path()))
    };
    let old = under("setarch", &["--uname-2.6"]);
    assert!(
        old.finds(&["kernel"]).0["findings"][0]["problem"].as_str().unwrap().contains("is 2.6")
    );

    let powerless = under("setpriv", &["--bounding-set=-all", "--inh-caps=-all"]);
    let command = powerless.finds(&["privileges"]).0["findings"][0]["command"].as_str().unwrap();
    // The test is root already.
    let as_root = command.strip_prefix("sudo ").unwrap();
    Diagnosis::by(weir.namespace.command("sh").args(["-c", as_root])).finds(&[]);
}

#[test]
fn a_veths_offloads_are_logged_at_start_and_mended_in_the_peers_namespace() {
    let mut lab = lab(Mode::FullNat);
    lab.switch.run("ethtool -K lb0-0 gro off tx on");
    lab.weir.write_config();
    Diagnosis::of(&lab.weir).finds(&[]).has("unchecked", &["pins", "xdp-mode", "veth"]);

    let _switch = reveal(&lab.switch);
    lab.weir.start();
    eventually("it is logged", || lab.weir.log().contains("ethtool -K lb0-0 gro on tx off"));
    // XDP's own answers vanish too, which must not be blamed on the router.
    Diagnosis::of(&lab.weir).finds(&["veth"]).mend(&lab);
    assert_well(&lab, "A");
}

#[test]
fn a_veths_peer_that_is_out_of_sight_is_found_out_by_experiment() {
    let mut lab = lab(Mode::Dsr);
    lab.switch.run("ethtool -K lb0-0 gro off");
    lab.weir.start();
    Diagnosis::of(&lab.weir).finds(&["veth"]).mend(&lab);
    assert_well(&lab, "A");
}

#[test]
fn an_odd_name_stays_one_word_in_a_command() {
    let weir = lone_host("link add eth0 type veth", "$(a);'b");
    weir.namespace.run("ip link set eth0 name $(a);'b");
    weir.namespace.run("ip link set veth0 name `c`\u{1b}[0m");
    let diagnosis = Diagnosis::of(&weir);
    let text = weir.command("doctor -c").arg(weir.config_path()).output().unwrap().stdout;
    assert!(!text.contains(&0x1b));
    for finding in diagnosis.finds(&["interfaces", "veth"]).list("findings") {
        obey(&weir, &weir.namespace, finding);
    }
    Diagnosis::of(&weir).finds(&[]);
}

#[test]
fn a_fallback_to_generic_xdp_is_explained_and_undone() {
    let mut lab = lab(Mode::Dsr);
    lab.balancer().ip("link add br0 up type bridge");
    lab.weir.config["interfaces"] = json!(["eth0", "br0"]);
    lab.weir.start();
    let diagnosis = Diagnosis::of(&lab.weir);
    let problem = diagnosis.finds(&["xdp-mode"]).0["findings"][0]["problem"].as_str().unwrap();
    assert!(problem.contains("br0: its driver does not support"), "{problem}");

    lab.weir.config["interfaces"] = json!(["eth0"]);
    lab.weir.config["xdp"] = json!("native");
    lab.weir.write_config();
    diagnosis.mend(&lab);
    assert_eq!(lab.weir.status()["interfaces"][0]["xdp"], "native");
    assert_well(&lab, "A");
}

#[test]
fn a_tunnel_gets_room_first_here_and_then_on_the_backend() {
    let setup = Setup { backends: 1, inner_mtu: 1600, ..Setup::new(Mode::Gue, Family::V4) };
    let lab = setup.start_with(|lab| {
        lab.balancer().ip("link set eth0 mtu 1500");
        lab.backends[0].namespace.ip("link set eth0 mtu 1500");
    });
    eventually("it is logged", || lab.weir.log().contains("ip link set dev eth0 mtu 1532"));
    mend(&lab, &Diagnosis::of(&lab.weir).finds(&[]).has("warnings", &["mtu"]).0["warnings"][0]);
    Diagnosis::of(&lab.weir).finds(&["mtu"]).has("warnings", &[]).mend(&lab);
    assert_well(&lab, "A");
    assert_eq!(lab.weir.drops("too_big"), 0);
}

#[test]
fn pins_that_would_end_with_the_daemon_get_a_mount_that_lasts() {
    let mut lab = lab(Mode::Dsr);
    lab.weir.write_config();
    let start_sandboxed = |weir: &mut Weir| {
        let mut command = weir.namespace.command("unshare");
        command.arg("--mount").arg(&weir.binary).env("WEIR_STATE_DIR", weir.state_dir());
        weir.spawn(command.args(["run", "-c"]).arg(weir.config_path()));
        weir.wait_until_ready();
    };
    start_sandboxed(&mut lab.weir);
    mend(&lab, &Diagnosis::of(&lab.weir).has("warnings", &["pins"]).0["warnings"][0]);
    let pins = lab.weir.state_dir().join("bpf");
    let _mount = Mount(&pins);

    lab.weir.stop(Signal::SIGTERM);
    eventually("its program has gone", || lab.balancer().link("eth0")["xdp"].is_null());
    start_sandboxed(&mut lab.weir);
    Diagnosis::of(&lab.weir).finds(&[]).has("warnings", &[]);
    lab.weir.stop(Signal::SIGTERM);
    assert_eq!(lab.answering(3), "A");
}

/// `detach` leaves a mount that is not Weir's.
struct Mount<'a>(&'a std::path::Path);

impl Drop for Mount<'_> {
    fn drop(&mut self) {
        _ = nix::mount::umount2(self.0, nix::mount::MntFlags::MNT_DETACH);
    }
}
