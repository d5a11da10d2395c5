//! A temporary root for a host of the lab, to install things in and to use the default paths.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;
use weir_lab::{
    eventually,
    namespace::Namespace,
    process::{Process, output},
};

/// It has this machine's programs, under overlays that take the writes. Of the kernel's settings,
/// only those of its own network can change.
const BOOT: &str = r#"
mount -t tmpfs -o mode=755 root "$1"; cd "$1"
mkdir -p dev proc root run sys tmp
for folder in /bin /etc /lib* /sbin /usr /var; do
    if [ -L $folder ]; then cp -P $folder .; continue; fi
    mkdir -p .$folder .upper$folder .work$folder
    mount -t overlay -o lowerdir=$folder,upperdir=.upper$folder,workdir=.work$folder overlay .$folder
done
mount --rbind /dev dev
mount --bind "$2" root
mount -t proc proc proc
mount --bind proc/sys/net proc/sys/net
mount --rbind -o ro proc/sys proc/sys
test ! -w proc/sys/kernel/hostname
mount -t sysfs -o ro sysfs sys
mount -t bpf -o mode=700 bpf sys/fs/bpf
# This machine may have Weir installed.
rm -rf etc/weir var/lib/weir etc/default/weir usr/bin/weir usr/local/bin/weir
echo booted; exec sleep infinity
"#;

/// Its files, pins and processes end when this is dropped.
pub struct System {
    /// Holds the namespaces for mounts and processes.
    holder: Process,
    folder: TempDir,
}

impl System {
    /// Commands run in `home`, which the system knows as `/root`.
    pub fn boot(host: &Namespace, home: &Path) -> Self {
        let folder = TempDir::with_prefix("weir-system-").unwrap();
        let [root, log] = ["root", "log"].map(|name| folder.path().join(name));
        fs::create_dir(&root).unwrap();
        let mut unshare = host.command("unshare");
        unshare.args(["--mount", "--pid", "--kill-child", "sh", "-ec", BOOT, "boot"]);
        let mut holder = Process::spawn(to_log(unshare.arg(root).arg(home), &log));
        eventually("the system has booted", || {
            let (exited, log) = (holder.has_exited(), fs::read_to_string(&log).unwrap());
            assert!(!exited, "cannot make a temporary root: {log}");
            log.contains("booted")
        });
        let system = Self { holder, folder };
        system.add_program("sudo", r#"exec env "$@""#);
        system
    }

    /// Where the test finds a file of the system.
    pub fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{}/root{path}", self.holder.0.id(), self.folder.path().display())
            .into()
    }

    pub fn add_weir(&self, binary: &Path) {
        output(
            self.shell("install /dev/stdin /usr/local/bin/weir").stdin(File::open(binary).unwrap()),
        );
    }

    pub fn add_program(&self, name: &str, script: &str) {
        // A file that this process wrote might still be open in a child of another test's thread.
        let write = r#"printf '#!/bin/sh\n%s\n' "$2" > "$1"; chmod +x "$1""#;
        output(self.shell(write).args(["sh", &format!("/usr/local/sbin/{name}"), script]));
    }

    /// A shell that stops at the first failure.
    pub fn shell(&self, script: &str) -> Command {
        let namespaces = format!("/proc/{}/ns", self.holder.0.id());
        let mut command = Command::new("nsenter");
        command.args(
            ["--net", "--mount", "--pid"]
                .iter()
                .zip(["net", "mnt", "pid_for_children"])
                .map(|(option, name)| format!("{option}={namespaces}/{name}")),
        );
        command.arg("chroot").arg(self.folder.path().join("root"));
        command.args(["env", "--ignore-environment", "--chdir=/root", "HOME=/root", "TERM=xterm"]);
        command.arg("PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
        command.args(["SHELL=/bin/bash", "bash", "-eo", "pipefail", "-c", script]);
        command
    }

    /// Runs a script that must succeed, and returns what it printed.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        output(&mut self.shell(script))
    }

    pub fn holds(&self, condition: &str) -> bool {
        self.shell(condition).output().unwrap().status.success()
    }

    /// Starts `weir run` with the default paths, and waits until it is ready.
    #[track_caller]
    pub fn start_weir(&self, config: &Path) {
        fs::create_dir_all(self.path("/etc/weir")).unwrap();
        fs::copy(config, self.path("/etc/weir/weir.yaml")).unwrap();
        self.run("(weir run || touch /run/failed) &> /var/log/weir &");
        eventually("weir is ready", || {
            assert!(!self.path("/run/failed").exists(), "{}", self.run("cat /var/log/weir"));
            self.holds("weir status")
        });
    }
}

/// Sends all that a command prints to a new file.
pub fn to_log<'a>(command: &'a mut Command, log: &Path) -> &'a mut Command {
    let log = File::create(log).unwrap();
    command.stdout(log.try_clone().unwrap()).stderr(log)
}
