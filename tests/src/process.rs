//! The programs that the lab runs.

use std::{
    env,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

/// One of this workspace's binaries, from the same build as the running one.
pub fn built(name: &str) -> PathBuf {
    let this = env::current_exe().expect("this program has a path");
    let found = this
        .ancestors()
        .skip(1)
        .take(2)
        .map(|folder| folder.join(name))
        .find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not built; `cargo xtask test` builds it first"))
}

/// Runs a command that must succeed, and returns what it printed.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let program = command.get_program().display().to_string();
    let output = command.output().unwrap_or_else(|error| {
        panic!("cannot run {program}, which `cargo xtask test` installs: {error}")
    });
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?} failed:\n{stdout}{stderr}");
    stdout.into_owned()
}

/// A process that is killed when this is dropped.
pub struct Process(pub Child);

impl Process {
    /// It gets a process group of its own, so that Ctrl-C leaves the cleaning up to us.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let child = command.stdin(Stdio::null()).process_group(0).spawn();
        Self(child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")))
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id().cast_signed()), signal).expect("our child can be signalled");
    }

    pub fn has_exited(&mut self) -> bool {
        self.0.try_wait().is_ok_and(|status| status.is_some())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Keeps this thread on the nth last CPU of those that the process may use.
pub fn pin(nth: usize) {
    use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
    static ALLOWED: std::sync::OnceLock<CpuSet> = std::sync::OnceLock::new();
    let allowed =
        ALLOWED.get_or_init(|| sched_getaffinity(Pid::this()).expect("a process has CPUs"));
    let mut only = CpuSet::new();
    let cpu = (0..CpuSet::count())
        .rev()
        .filter(|&cpu| allowed.is_set(cpu) == Ok(true))
        .nth(nth)
        .expect("this needs two CPUs");
    only.set(cpu)
        .and_then(|()| sched_setaffinity(Pid::from_raw(0), &only))
        .expect("a thread can be pinned");
}

/// Runs `work` on two CPUs at once, giving it 0 on one and 1 on the other.
pub fn on_both_cpus<T: Send>(work: impl Fn(usize) -> T + Sync) -> [T; 2] {
    let pinned = |nth| {
        pin(nth);
        work(nth)
    };
    std::thread::scope(|scope| {
        [0, 1]
            .map(|nth| scope.spawn(move || pinned(nth)))
            .map(|thread| thread.join().expect("the thread does not panic"))
    })
}

/// Takes as many descriptors as this process may have.
pub fn raise_descriptor_limit() {
    use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
    getrlimit(RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(RLIMIT_NOFILE, most, most))
        .expect("a soft limit can be raised");
}
