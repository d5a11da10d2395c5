//! The oldest supported kernel, booted under QEMU with this machine's files.
//!
//! It also has the tunnel, VLAN and bonding devices that other kernels may lack.

use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use crate::{
    Family, Mode, Setup, Weir,
    client::assert_alive,
    json,
    lab::Uplink,
    process::{built, output},
    rig::Rig,
};

const MODULES: [&str; 15] = [
    "virtio_pci",
    "9pnet_virtio",
    "9p",
    "veth",
    "bridge",
    "8021q",
    "bonding",
    "ipip",
    "sit",
    "ip6_tunnel",
    "fou",
    "fou6",
    "tun",
    "sch_ingress",
    "cls_bpf",
];
pub const SUCCESS: &str = "The guest's checks have passed.";

/// Runs [`checks`] in a virtual machine with no network, and returns what its console showed.
pub fn boot() -> String {
    let kernel = PathBuf::from(
        env::var_os("WEIR_TEST_KERNEL")
            .expect("WEIR_TEST_KERNEL names an unpacked kernel; `cargo xtask test` sets it"),
    );
    let modules = fs::read_dir(kernel.join("lib/modules"))
        .expect("the kernel has modules")
        .flatten()
        .next()
        .expect("one version")
        .path();
    let image =
        kernel.join(format!("boot/vmlinuz-{}", modules.file_name().expect("a version").display()));
    let folder = tempfile::tempdir().expect("there is a temporary folder");
    let initramfs = initramfs(folder.path(), &modules);

    let mut qemu = Command::new("timeout");
    qemu.args([
        "600",
        "qemu-system-x86_64",
        "-accel",
        "tcg",
        "-cpu",
        "max",
        "-m",
        "2048",
        "-nic",
        "none",
        "-nographic",
        "-no-reboot",
    ]);
    qemu.arg("-kernel")
        .arg(image)
        .arg("-initrd")
        .arg(initramfs)
        .args(["-append", "console=ttyS0 quiet panic=-1 mitigations=off"]);
    qemu.args([
        "-virtfs",
        "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
    ]);
    output(qemu.stdin(Stdio::null()))
}

fn initramfs(folder: &Path, modules: &Path) -> PathBuf {
    let root = folder.join("root");
    fs::create_dir_all(root.join("host")).expect("the temporary folder has room");
    let busybox = output(Command::new("sh").args(["-c", "command -v busybox"]));
    fs::copy(busybox.trim(), root.join("busybox")).expect("busybox can be copied");

    let dependencies = fs::read_to_string(modules.join("modules.dep")).expect("depmod has run");
    let mut order: Vec<&str> = Vec::new();
    for name in MODULES {
        let line = dependencies
            .lines()
            .find(|line| line.contains(&format!("/{name}.ko:")))
            .unwrap_or_else(|| panic!("the kernel has no module {name}"));
        order.extend(line.split([':', ' ']).filter(|path| !path.is_empty()));
    }
    order.sort_unstable();
    order.dedup();
    for (number, path) in order.iter().enumerate() {
        fs::copy(modules.join(path), root.join(format!("{number}.ko")))
            .expect("a module can be copied");
    }

    let init = format!(
        "#!/busybox sh
# A module loads in a later round than those that it needs.
for round in 1 2 3 4; do for module in /*.ko; do /busybox insmod $module 2>/host/errors && /busybox rm $module; done; done
/busybox mount -t 9p -o trans=virtio,version=9p2000.L,ro,msize=512000,cache=loose host /host
for system in proc:proc sysfs:sys devtmpfs:dev tmpfs:run; do /busybox mount -t ${{system%:*}} none /host/${{system#*:}}; done
PATH=/usr/sbin:/usr/bin:/sbin:/bin TMPDIR=/run /busybox chroot /host '{}' guest
/busybox poweroff -f
",
        built("weir-lab").display()
    );
    fs::write(root.join("init"), init).expect("the temporary folder has room");
    fs::set_permissions(root.join("init"), fs::Permissions::from_mode(0o755))
        .expect("it is our file");
    output(
        Command::new("sh")
            .args(["-c", "find . | busybox cpio -o -H newc > ../initramfs"])
            .current_dir(root),
    );
    folder.join("initramfs")
}

/// One setting of the systemd unit.
pub fn unit_setting(key: &str) -> &'static str {
    let mut lines = include_str!("../../config/weir.service").lines();
    let value = lines.find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
    value.unwrap_or_else(|| panic!("the unit does not set {key}"))
}

/// The daemon, with the capabilities that the unit gives it. As under systemd, a bpffs must be there.
pub fn confined(weir: &Weir) -> Command {
    let kept = unit_setting("CapabilityBoundingSet").replace("CAP_", ",+").replace(' ', "");
    let daemon = weir.run_command();
    let mut command = weir.namespace.command("setpriv");
    command.args(["--no-new-privs", &format!("--bounding-set=-all{}", kept.to_lowercase())]);
    command.arg(daemon.get_program()).args(daemon.get_args());
    command.env("WEIR_STATE_DIR", weir.state_dir()).env_remove("RUST_LOG");
    command
}

/// What the guest does.
pub fn checks() {
    println!("Linux {}", nix::sys::utsname::uname().expect("uname").release().display());
    every_feature_loads();
    let tunnels = Setup::each([Mode::Ipip, Mode::Gue]).flat_map(|setup| {
        Family::ALL.map(|backend_family| Setup { backend_family, kernel_tunnels: true, ..setup })
    });
    let trunks = [
        Setup::new(Mode::Dsr, Family::V4),
        Setup::new(Mode::Nat, Family::V6),
        Setup::new(Mode::FullNat, Family::V4),
    ];
    let trunks = trunks
        .into_iter()
        .chain([Setup { kernel_tunnels: true, ..Setup::new(Mode::Gue, Family::V6) }])
        .map(|setup| setup.with(Uplink::Trunk));
    let bonds = [Setup::new(Mode::Dsr, Family::V6), Setup::new(Mode::FullNat, Family::V4)]
        .map(|setup| setup.with(Uplink::Bond));
    for setup in tunnels.chain(trunks).chain(bonds) {
        let mut lab = Setup { backends: 1, ..setup }.start_with(|lab| {
            lab.weir.config["limits"] = json!({"flows": 1000});
            lab.weir.config["services"][0]["health"] = json!({"interval": "1s", "timeout": "30s"});
            lab.weir.config["services"][1]["health"] = json!("none");
        });
        assert_eq!(lab.weir.status()["interfaces"][0]["xdp"], "native");
        let held = lab.client.hold(lab.vip(), 1);
        held[0].transfer(50_000).expect("the echo arrives whole");
        assert_eq!(lab.client.udp(None, lab.vip()).ask(), "A");
        if setup.uplink == Uplink::Bond {
            lab.balancer().ip("link set bond0 type bond active_slave eth1");
        }
        assert_alive(&held);
        // Here the filters that divert probes outlive a daemon that is killed.
        lab.weir.stop(nix::sys::signal::SIGKILL);
        lab.weir.run("detach");
        assert!(
            !lab.balancer()
                .run(&format!("tc filter show dev {} egress", setup.uplink.interfaces()[0]))
                .contains("weir")
        );
    }
    println!("{SUCCESS}");
}

/// The verifier skips what is not configured, so this configures everything, and moves the flows too.
fn every_feature_loads() {
    let service = |(host, mode): (u8, Mode)| {
        let [vips, backends] = [crate::lab::Subnet::VIPS, crate::lab::Subnet::BACKENDS]
            .map(|subnet| Family::ALL.map(|family| subnet.host(family, host)));
        json!({"name": mode.name(), "vip": vips, "port": 80, "mode": mode, "health": "none", "deny": ["192.0.2.0/24"], "rate_limit": 100, "scheduler": "idle-first", "affinity": "1m", "backends": backends})
    };
    let config = json!({"interfaces": ["eth0"], "limits": {"flows": 1000}, "services": (11..).zip(Mode::ALL).map(service).collect::<Vec<_>>()});
    let mut rig = Rig::prepared(config, "link add link eth0 name eth0.10 type vlan id 10");
    rig.weir.stop(nix::sys::signal::SIGTERM);
    rig.weir.config["limits"]["flows"] = json!(2000);
    rig.weir.write_config();
    rig.weir.spawn(confined(&rig.weir).env("RUST_LOG", "weir::xdp=debug"));
    rig.weir.wait_until_ready();
    assert_eq!(rig.weir.status()["tables"][0]["limit"], 2000);

    rig.weir.share_flows(
        ([10, 0, 0, 2], 7400).into(),
        &[([10, 0, 0, 2], 7400).into()],
        &"k".repeat(32),
    );
    rig.weir.reload();
    rig.weir.run("capture --duration 1ms -w /dev/null");

    let strips_tags = || rig.weir.namespace.run("ethtool -k eth0").contains("rx-vlan-offload: on");
    assert!(!strips_tags());
    rig.weir.run("detach");
    assert!(strips_tags());
}
