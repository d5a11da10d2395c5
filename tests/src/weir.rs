//! The real `weir` binary, run as an operator would run it.

use std::{
    fs::{self, File},
    net::{IpAddr, SocketAddr},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Output},
    sync::Arc,
};

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    eventually,
    namespace::Namespace,
    process::{Process, built, output},
};

/// It is detached when this is dropped.
pub struct Weir {
    pub namespace: Arc<Namespace>,
    pub binary: PathBuf,
    /// What [`Self::start`] and [`Self::reload`] write to the config file. JSON is YAML too.
    pub config: Value,
    pub daemon: Option<Process>,
    folder: TempDir,
}

impl Weir {
    /// It is not started yet.
    pub fn new(namespace: Arc<Namespace>, config: Value) -> Self {
        let folder = TempDir::with_prefix("weir-").expect("there is a temporary folder");
        Self { namespace, binary: built("weir"), config, daemon: None, folder }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn state_dir(&self) -> PathBuf {
        self.folder().join("state")
    }

    pub fn config_path(&self) -> PathBuf {
        self.folder().join("weir.yaml")
    }

    pub fn write(&self, text: &str) {
        fs::write(self.config_path(), text).expect("the temporary folder has room");
    }

    pub fn write_config(&self) {
        self.write(&format!("{:#}\n", self.config));
    }

    /// `weir` with these words as its arguments.
    pub fn command(&self, words: &str) -> Command {
        let mut command = self.namespace.command(&self.binary);
        command
            .env("WEIR_STATE_DIR", self.state_dir())
            .env_remove("RUST_LOG")
            .args(words.split_whitespace());
        command
    }

    pub fn run_command(&self) -> Command {
        let mut command = self.command("run -c");
        command.arg(self.config_path());
        command
    }

    /// Runs a command that must succeed.
    #[track_caller]
    pub fn run(&self, words: &str) -> String {
        output(&mut self.command(words))
    }

    /// Runs a command that must fail with this status, and returns its message.
    #[track_caller]
    pub fn refusal(command: &mut Command, code: i32) -> String {
        let Output { status, stderr, .. } = command.output().expect("weir runs");
        let message = String::from_utf8_lossy(&stderr).into_owned();
        assert_eq!(status.code(), Some(code), "{message}");
        message
    }

    /// Starts a daemon, with its output going to [`Self::log`], and does not wait for it.
    pub fn spawn(&mut self, command: &mut Command) {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.folder().join("weir.log"))
            .expect("the log opens");
        self.daemon = Some(Process::spawn(
            command.stdout(log.try_clone().expect("the log opens")).stderr(log),
        ));
    }

    #[track_caller]
    pub fn start(&mut self) {
        self.write_config();
        self.spawn(&mut self.run_command());
        self.wait_until_ready();
    }

    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        eventually("weir is ready", || {
            let exited = self.daemon.as_mut().is_none_or(Process::has_exited);
            assert!(!exited, "weir has exited:\n{}", self.log());
            self.command("status").output().is_ok_and(|output| output.status.success())
        });
    }

    /// Ends the daemon with this signal.
    pub fn stop(&mut self, signal: Signal) {
        if let Some(mut daemon) = self.daemon.take() {
            daemon.signal(signal);
            eventually("weir has exited", || daemon.has_exited());
        }
    }

    #[track_caller]
    pub fn reload(&self) {
        self.write_config();
        self.run("reload");
    }

    /// Changes the config, and reloads.
    #[track_caller]
    pub fn edit(&mut self, change: impl FnOnce(&mut Value)) {
        change(&mut self.config);
        self.reload();
    }

    /// Sets a key of every service, without reloading.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        let value = value.into();
        self.config["services"]
            .as_array_mut()
            .into_iter()
            .flatten()
            .for_each(|service| service[key] = value.clone());
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder().join("weir.log")).unwrap_or_default()
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.json("status")
    }

    /// Runs a command with `--json`.
    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{words} --json"))).expect("it prints JSON")
    }

    /// What `weir flows` lists with these filters.
    #[track_caller]
    pub fn flows(&self, filters: &str) -> Vec<Value> {
        serde_json::from_value(self.json(&format!("flows {filters}"))).expect("flows is a list")
    }

    /// Turns `metrics` on by a reload, and returns the page.
    #[track_caller]
    pub fn scrape(&mut self) -> String {
        self.edit(|config| config["metrics"] = json!("127.0.0.1:9180"));
        self.namespace.run("curl -sS --noproxy * http://127.0.0.1:9180/metrics")
    }

    /// Sets `sync`, without reloading.
    pub fn share_flows(&mut self, listen: SocketAddr, peers: &[SocketAddr], key: &str) {
        let key_file = self.folder().join("sync.key");
        fs::write(&key_file, key)
            .and_then(|()| fs::set_permissions(&key_file, fs::Permissions::from_mode(0o600)))
            .expect("the temporary folder has room");
        self.config["sync"] = json!({"listen": listen, "peers": peers, "key_file": key_file});
    }

    /// A backend's part of the status, or null.
    #[track_caller]
    pub fn backend(&self, service: &str, address: IpAddr) -> Value {
        let status = self.status();
        let services =
            status["services"].as_array().into_iter().flatten().filter(|it| it["name"] == service);
        let mut backends =
            services.flat_map(|service| service["backends"].as_array().into_iter().flatten());
        backends
            .find(|backend| backend["address"] == address.to_string())
            .cloned()
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for_health(&self, service: &str, address: IpAddr, health: &str) {
        eventually(&format!("{address} is {health}"), || {
            self.backend(service, address)["health"] == health
        });
    }

    #[track_caller]
    pub fn drops(&self, reason: &str) -> u64 {
        self.status()["drops"][reason]
            .as_u64()
            .unwrap_or_else(|| panic!("status has no drop reason {reason}"))
    }

    /// A counter, summed over all backends.
    pub fn total(&self, counter: &str) -> u64 {
        let status = self.status();
        let services = status["services"].as_array().into_iter().flatten();
        services
            .flat_map(|it| it["backends"].as_array().into_iter().flatten())
            .filter_map(|it| it[counter].as_u64())
            .sum()
    }
}

impl Drop for Weir {
    fn drop(&mut self) {
        self.daemon = None;
        if std::thread::panicking()
            && !crate::wait::INTERRUPTED.load(std::sync::atomic::Ordering::Relaxed)
        {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "The end of weir's log:\n{}",
                lines[lines.len().saturating_sub(30)..].join("\n")
            );
        }
        _ = self.command("detach").output();
    }
}
