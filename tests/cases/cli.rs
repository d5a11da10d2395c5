//! The command line: what it refuses, and what it leaves behind.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::Path,
    process::{Command, Stdio},
    sync::Arc,
};

use nix::sys::signal::{SIGINT, SIGKILL};
use weir_lab::{
    Family, Mode, Weir, eventually, json,
    namespace::Namespace,
    process::{Process, built, output},
    rig::Rig,
};

fn unstarted(config: &str) -> Weir {
    let weir = Weir::new(Arc::new(Namespace::new()), json!(null));
    weir.write(config);
    weir
}

/// A copy of `weir` that a user without privileges can run, wherever the checkout is.
fn as_nobody(weir: &Weir, words: &str) -> Command {
    let copy = weir.folder().join("weir");
    fs::set_permissions(weir.folder(), fs::Permissions::from_mode(0o755)).unwrap();
    output(Command::new("install").arg(&weir.binary).arg(&copy));
    let mut command = Command::new(copy);
    command.uid(65_534).env("WEIR_STATE_DIR", weir.state_dir()).args(words.split(' '));
    command
}

#[test]
fn every_example_is_valid() {
    let examples = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../config"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let examples: Vec<_> =
        examples.filter(|path| path.extension().is_some_and(|it| it == "yaml")).collect();
    assert!(
        Mode::ALL.iter().all(|mode| examples
            .iter()
            .any(|path| path.ends_with(format!("{}.yaml", mode.name()))))
    );
    for example in examples {
        assert!(
            output(Command::new(built("weir")).args(["check", "-c"]).arg(example))
                .contains("is valid")
        );
    }
}

#[test]
fn a_bad_config_or_a_missing_interface_is_refused_before_anything_changes() {
    for (config, message) in [
        (
            "interfaces: [lo]\nservice: []\n",
            "weir.yaml:2: unknown key \"service\"\n  mend: write `services`",
        ),
        (
            "services: []\ninterfaces:\n  - eht0\n",
            "weir.yaml:3: this host has no interface \"eht0\"",
        ),
        ("services: []\ninterfaces: [lo]\n", "weir.yaml:2: lo is not Ethernet"),
    ] {
        let weir = unstarted(config);
        assert!(Weir::refusal(&mut weir.run_command(), 2).contains(message));
        assert!(!weir.state_dir().exists());
    }
}

#[test]
fn only_check_works_without_root() {
    let rig = Rig::new(Mode::Dsr, Family::V4);
    let (weir, path) = (&rig.weir, rig.weir.config_path());
    assert!(
        output(&mut as_nobody(weir, &format!("check -c {}", path.display())))
            .contains("2 services, 6 backends")
    );
    assert!(
        Weir::refusal(&mut as_nobody(weir, &format!("run -c {}", path.display())), 1)
            .contains("needs root")
    );
    assert!(Weir::refusal(&mut as_nobody(weir, "detach"), 1).contains("needs root"));
    assert!(Weir::refusal(&mut as_nobody(weir, "status"), 1).contains("only root may use"));
}

#[test]
fn a_second_daemon_and_a_second_program_are_refused() {
    let rig = Rig::new(Mode::Dsr, Family::V4);
    assert!(Weir::refusal(&mut rig.weir.run_command(), 1).contains("another weir is running"));
    let rival = Weir::new(rig.weir.namespace.clone(), rig.weir.config.clone());
    rival.write_config();
    assert!(Weir::refusal(&mut rival.run_command(), 1).contains("another XDP program is attached"));
    assert_eq!(rig.weir.status()["interfaces"][0]["xdp"], "native");
}

#[test]
fn auto_says_why_it_fell_back_to_generic_xdp() {
    let mut weir = unstarted("");
    weir.namespace.ip("link add eth0 type veth\nlink add br0 type bridge");
    weir.config = json!({"interfaces": ["eth0", "br0"], "services": []});
    weir.start();
    let interface = &weir.status()["interfaces"][0];
    assert!(
        interface["xdp"] == "generic"
            && interface["reason"].as_str().unwrap().contains("br0: its driver does not support"),
        "{interface}"
    );
}

#[test]
fn commands_name_what_they_cannot_find() {
    let mut config = Rig::config(Mode::Nat, Family::V4, Family::V4);
    config["services"][0]["backends"] = json!(["10.0.0.11:8080", "10.0.0.11:8081"]);
    let rig = Rig::with(config);
    for (words, message) in [
        ("drain www 10.0.0.11", "there is no service \"www\""),
        ("drain web 10.0.0.12", "web has no backend 10.0.0.12"),
        ("drain web 10.0.0.11", "several backends"),
        ("enable web eleven", "\"eleven\" is not an IP address"),
        ("weight web 10.0.0.11:8080 70000", "70000"),
    ] {
        assert!(Weir::refusal(&mut rig.weir.command(words), 2).contains(message), "{words}");
    }
    rig.weir.run("drain web 10.0.0.11:8081");
    assert_eq!(rig.weir.status()["services"][0]["backends"][1]["admin"], "draining");
}

#[test]
fn detach_removes_everything_with_or_without_a_daemon() {
    let mut weir = Rig::new(Mode::FullNat, Family::V4).weir;
    for killed in [false, true] {
        if killed {
            weir.start();
            weir.stop(SIGKILL);
            assert!(Weir::refusal(&mut weir.command("status"), 1).contains("no daemon listens"));
        }
        assert_eq!(weir.run("detach"), "Forwarding has stopped.\n");
        assert!(weir.namespace.link("eth0")["xdp"].is_null() && !weir.state_dir().exists());
        eventually("the daemon has exited", || {
            weir.daemon.as_mut().is_none_or(Process::has_exited)
        });
    }
    assert_eq!(weir.run("detach"), "Nothing was attached.\n");
}

#[test]
fn the_demonstration_balances_and_cleans_up_even_when_interrupted() {
    let folder = tempfile::tempdir().unwrap();
    let demo = || {
        let mut command = Command::new(built("weir-lab"));
        command.args(["run", "--mode", "full-nat"]).env("TMPDIR", folder.path());
        command
    };
    let leftovers = || fs::read_dir(folder.path()).unwrap().flatten().collect::<Vec<_>>();
    assert!(output(&mut demo()).contains("Weir balanced real traffic by full-nat, in native XDP."));
    assert!(leftovers().is_empty());

    let mut interrupted = Process::spawn(demo().stdout(Stdio::null()).stderr(Stdio::null()));
    eventually("Weir has started", || {
        leftovers().iter().any(|lab| lab.path().join("state/bpf").exists())
    });
    interrupted.signal(SIGINT);
    eventually("it has exited", || interrupted.has_exited());
    assert!(leftovers().is_empty());
}
