//! The daemon as the systemd unit runs it, with the test in systemd's place.

use std::{
    fs,
    os::unix::net::UnixDatagram,
    path::PathBuf,
    process::Command,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use nix::sys::signal::{SIGKILL, SIGTERM};
use weir_lab::{
    Family, Lab, Mode, Setup, Weir, client::assert_alive, eventually, guest::confined, json,
    lab::Uplink, process::output, wait::PATIENCE,
};

/// What the daemon tells systemd.
struct Manager(mpsc::Receiver<String>);

impl Manager {
    /// Returns as soon as the daemon says that it is ready.
    fn start(weir: &mut Weir) -> Self {
        let path = weir.folder().join("notify");
        _ = fs::remove_file(&path);
        let manager = Self::listen(UnixDatagram::bind(&path).unwrap());
        weir.write_config();
        let daemon = confined(weir);
        // As systemd does, the shell names the process that the watchdog is for.
        let mut command = weir.namespace.command("sh");
        command.args(["-c", r#"WATCHDOG_PID=$$ exec "$@""#, "sh"]);
        command.arg(daemon.get_program()).args(daemon.get_args());
        command.env("WEIR_STATE_DIR", weir.state_dir()).env("NOTIFY_SOCKET", path);
        weir.spawn(command.env("WATCHDOG_USEC", "1000000"));
        manager.wait_for("READY=1");
        manager
    }

    /// A thread reads, since a full socket would hold the daemon up.
    fn listen(socket: UnixDatagram) -> Self {
        let (sender, messages) = mpsc::channel();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        thread::spawn(move || {
            let mut buffer = [0; 100];
            while let Ok(length) = socket.recv(&mut buffer) {
                _ = sender.send(String::from_utf8_lossy(&buffer[..length]).trim().to_owned());
            }
        });
        Self(messages)
    }

    #[track_caller]
    fn wait_for(&self, wanted: &str) {
        eventually(wanted, || self.0.try_iter().any(|said| said == wanted));
    }
}

/// systemd mounts a bpffs at boot.
fn mount_bpffs(weir: &Weir) {
    let bpffs = weir.state_dir().join("bpf");
    fs::create_dir_all(&bpffs).unwrap();
    // With this name, `weir detach` unmounts it at the end of the test.
    output(Command::new("mount").args(["-t", "bpf", "weir"]).arg(bpffs));
}

fn pinned_programs(weir: &Weir) -> Vec<PathBuf> {
    let pins = fs::read_dir(weir.state_dir().join("bpf")).unwrap().map(|pin| pin.unwrap().path());
    pins.filter(|path| path.to_string_lossy().contains("/weir-program-")).collect()
}

#[test]
fn with_the_units_capabilities_it_notifies_reloads_and_restarts_without_loss() {
    for mode in [Mode::Dsr, Mode::FullNat] {
        let mut lab = Lab::build(Setup::new(mode, Family::V4));
        lab.weir.config["services"][1]["health"] = json!({"type": "ping", "timeout": "5s"});
        // So that full-nat has to reserve its ports.
        lab.balancer().sysctl("ipv4/ip_local_port_range", "10000 60000");
        mount_bpffs(&lab.weir);
        let mut manager = Manager::start(&mut lab.weir);
        let held = lab.client.hold(lab.vip(), 20);
        assert_eq!(lab.weir.backend("echo", lab.backend("A").address)["health"], "up");
        let daemon = lab.weir.daemon.as_ref().unwrap().0.id();
        let status = fs::read_to_string(format!("/proc/{daemon}/status")).unwrap();
        assert!(status.contains("CapEff:\t000000c000003400"), "{status}");

        manager.wait_for("WATCHDOG=1");
        lab.weir.edit(|config| config["limits"]["flows"] = json!(7000));
        for signal in [SIGTERM, SIGKILL] {
            lab.weir.stop(signal);
            if signal == SIGTERM {
                manager.wait_for("STOPPING=1");
            }
            assert_alive(&held);
            manager = Manager::start(&mut lab.weir);
            assert_alive(&held);
        }
        assert_eq!(lab.answering(60), "ABC");
        assert_eq!(pinned_programs(&lab.weir).len(), 2);
        lab.weir.run("detach");
        assert!(!lab.weir.state_dir().exists());
    }
}

#[test]
fn wherever_a_start_is_killed_the_next_needs_no_more_capabilities() {
    let mut lab = Setup::new(Mode::FullNat, Family::V4).with(Uplink::Two).start();
    let held = lab.client.hold(lab.vip(), 10);
    for microseconds in [0, 50, 100, 200, 400, 800] {
        lab.weir.stop(SIGKILL);
        let before = pinned_programs(&lab.weir);
        lab.weir.spawn(&mut confined(&lab.weir));
        // The first new pin starts the switch, which is over within a millisecond or so.
        let began = Instant::now();
        while pinned_programs(&lab.weir).iter().all(|pin| before.contains(pin)) {
            assert!(!lab.weir.daemon.as_mut().unwrap().has_exited() && began.elapsed() < PATIENCE);
            thread::sleep(Duration::from_micros(50));
        }
        thread::sleep(Duration::from_micros(microseconds));
        lab.weir.stop(SIGKILL);
        assert_alive(&held);
    }
    Manager::start(&mut lab.weir);
    assert_alive(&held);
    assert_eq!(pinned_programs(&lab.weir).len(), 2);
}

#[test]
fn state_from_before_programs_were_pinned_takes_root_once() {
    let mut lab = Setup::new(Mode::FullNat, Family::V4).start();
    let held = lab.client.hold(lab.vip(), 10);
    lab.weir.stop(SIGTERM);
    for pin in pinned_programs(&lab.weir) {
        fs::remove_file(pin).unwrap();
    }
    assert!(Weir::refusal(&mut confined(&lab.weir), 1).contains("run `sudo weir run` by hand"));
    assert_alive(&held);

    lab.weir.start();
    lab.weir.stop(SIGTERM);
    Manager::start(&mut lab.weir);
    assert_alive(&held);
}
