//! The daemon comes and goes, and forwarding does not.

use std::{
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use lb_userspace::kernel::Mapped;
use nix::sys::signal::{SIGKILL, SIGTERM};
use weir_lab::{
    Family, Mode, Setup, Weir, client::assert_alive, eventually, json, lab::Uplink, wait::End,
};

#[test]
fn transfers_and_connects_go_on_through_a_stop_a_kill_and_an_upgrade() {
    for setup in Mode::ALL
        .into_iter()
        .zip(Family::ALL.into_iter().cycle())
        .map(|(mode, family)| Setup::new(mode, family))
    {
        let mut lab = Setup { inner_mtu: 1600, ..setup.with(Uplink::Two) }.start();
        let (vip, client, done) = (lab.vip(), &lab.client, AtomicBool::new(false));
        let held = client.hold(vip, 100);
        let repeat = |work: &(dyn Fn() + Sync)| {
            while !done.load(Ordering::Relaxed) {
                work();
                thread::sleep(Duration::from_millis(2));
            }
        };
        thread::scope(|scope| {
            let _end = End(&done);
            scope.spawn(|| {
                repeat(&|| held.iter().for_each(|connection| connection.transfer(10_000).unwrap()));
            });
            scope.spawn(|| repeat(&|| client.connect(vip).finish().unwrap()));
            for signal in [SIGTERM, SIGKILL, SIGTERM] {
                let program = lab.weir.namespace.link("eth1")["xdp"]["prog"]["id"].clone();
                lab.weir.stop(signal);
                client.hold(vip, 20);
                lab.weir.config["hash_seed"] = program.clone();
                lab.weir.start();
                assert_ne!(lab.weir.namespace.link("eth1")["xdp"]["prog"]["id"], program);
            }
        });
        assert_alive(&held);
        assert!(lab.weir.log().contains("Forwarding goes on"));
    }
}

#[test]
fn a_restart_keeps_drains_overrides_health_and_counters() {
    let mut lab = Setup::new(Mode::Nat, Family::V4).start();
    lab.answering(60);
    lab.weir.run("drain web 10.0.0.11");
    lab.weir.run("weight web 10.0.0.12 9");
    lab.set_health("C", "down");
    lab.weir.reload();
    let state = |weir: &Weir| {
        lab.backends
            .iter()
            .map(|it| {
                ["admin", "weight", "connections"]
                    .map(|key| weir.backend("web", it.address)[key].clone())
            })
            .collect::<Vec<_>>()
    };
    let before = state(&lab.weir);

    lab.weir.stop(SIGKILL);
    lab.backends[2].set_sick(false);
    lab.weir.start();
    assert_eq!(state(&lab.weir), before);
    lab.weir.wait_for_health("web", lab.backends[2].address, "up");
    assert_eq!(lab.answering(200), "BC");
}

#[test]
fn an_inherited_verdict_needs_the_full_rise() {
    let mut lab = Setup::new(Mode::Dsr, Family::V4)
        .start_with(|lab| lab.weir.config["services"][0]["health"]["rise"] = json!(1000));
    lab.set_health("A", "down");
    lab.weir.stop(SIGTERM);
    lab.backends[0].set_sick(false);
    lab.weir.start();
    assert_eq!(lab.answering(60), "BC");
}

#[test]
fn a_removed_backends_flow_never_reaches_a_backend_added_after_a_restart() {
    for mode in [Mode::Dsr, Mode::FullNat] {
        let mut lab = Setup::new(mode, Family::V4).start_with(|lab| lab.use_backends("AB"));
        let connection = lab.client.connect_to_backend(lab.vip(), "A");
        let udp = std::iter::repeat_with(|| lab.client.udp(None, lab.vip()))
            .find(|socket| socket.ask() == "A")
            .unwrap();
        lab.use_backends("B");
        lab.weir.reload();
        lab.weir.stop(SIGKILL);
        lab.weir.start();

        let other = json!({"name": "other", "vip": lab.other_vip().ip(), "port": 80, "mode": mode, "backends": [lab.backend("C").address]});
        lab.weir.edit(|config| config["services"].as_array_mut().unwrap().push(other));
        connection.ping().unwrap();
        assert_eq!(udp.ask(), "B");
        assert_eq!(lab.weir.backend("other", lab.backend("C").address)["packets"], 0);
    }
}

#[test]
fn a_change_that_cannot_attach_leaves_the_old_program_running() {
    let mut lab = Setup::new(Mode::FullNat, Family::V4).start();
    let held = lab.client.hold(lab.vip(), 10);
    let (program, pins) =
        (lab.balancer().link("eth0")["xdp"].clone(), lab.weir.state_dir().join("bpf"));
    let pinned = || std::fs::read_dir(&pins).unwrap().count();
    let before = pinned();
    // A bridge has no native XDP.
    lab.balancer().ip("link add br0 type bridge");
    (lab.weir.config["interfaces"], lab.weir.config["limits"]["flows"]) =
        (json!(["eth0", "br0"]), json!(7000));
    lab.weir.write_config();

    assert!(
        Weir::refusal(&mut lab.weir.command("reload"), 1)
            .contains("cannot attach native XDP to br0")
    );
    lab.weir.stop(SIGTERM);
    assert!(
        Weir::refusal(&mut lab.weir.run_command(), 1).contains("cannot attach native XDP to br0")
    );
    assert_eq!((&lab.balancer().link("eth0")["xdp"], pinned()), (&program, before));
    assert_alive(&held);

    lab.weir.config["interfaces"] = json!(["eth0"]);
    lab.weir.start();
    assert_alive(&held);
}

#[test]
fn state_from_a_newer_weir_is_left_running_and_untouched() {
    let mut lab = Setup::new(Mode::Nat, Family::V4).start();
    let held = lab.client.hold(lab.vip(), 10);
    lab.weir.stop(SIGTERM);
    let (layout, record) =
        (lab.weir.state_dir().join("bpf/weir-layout"), Mapped::create::<u64>(2).unwrap());
    record.write_bytes(0, br#"{"version": 999}"#);
    std::fs::remove_file(&layout).unwrap();
    record.pin(&layout).unwrap();

    assert!(Weir::refusal(&mut lab.weir.run_command(), 1).contains("from a newer Weir"));
    assert_alive(&held);
    assert_eq!(lab.answering(60), "ABC");
}

#[test]
fn in_a_private_mount_namespace_pins_made_outside_are_adopted_and_others_draw_a_warning() {
    let mut lab = Setup::new(Mode::FullNat, Family::V4).start();
    let start_privately = |weir: &mut Weir| {
        let inner = weir.run_command();
        let mut command: Command = weir.namespace.command("unshare");
        command
            .arg("--mount")
            .arg(inner.get_program())
            .args(inner.get_args())
            .env("WEIR_STATE_DIR", weir.state_dir());
        weir.spawn(&mut command);
        weir.wait_until_ready();
    };
    let held = lab.client.hold(lab.vip(), 10);
    lab.weir.stop(SIGTERM);
    start_privately(&mut lab.weir);
    lab.weir.stop(SIGKILL);
    assert_alive(&held);
    assert!(!lab.weir.log().contains("mount namespace"));

    lab.weir.run("detach");
    start_privately(&mut lab.weir);
    assert!(lab.weir.log().contains("mounted only in this process's mount namespace"));
    assert_eq!(lab.answering(60), "ABC");
    lab.weir.run("detach");
    eventually("forwarding has stopped", || lab.balancer().link("eth0")["xdp"].is_null());
}
