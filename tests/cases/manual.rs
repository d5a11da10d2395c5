//! The manual's commands, run as they are written.
//!
//! Each page gets a lab of its own, where a client keeps connecting to `web`. Its `sh` blocks run in
//! order on the balancer, in a temporary root with copies of `config/` and `docs/`, and every command
//! must succeed. Unless the page has a `weir run` of its own, a daemon runs with the default paths,
//! on a copy of `config/dsr.yaml`. Each `yaml` block with `interfaces` and `services` must pass
//! `weir check`.
//!
//! The line before a block may be `<!-- test: NOTE; NOTE -->`, with these notes:
//!
//! | Note | Meaning |
//! |---|---|
//! | `on HOST` | Run it on the `client`, the `router` or each of the `backends` |
//! | `given COMMAND` | Run this first, to make what the reader is assumed to have |
//! | `until COMMAND` | After starting the block, wait until this succeeds |
//! | `background` | Leave it running for the rest of the page |
//! | `interrupt` | Run it in a terminal, and press Ctrl-C once it has printed something |
//! | `save as PATH` | Write the block, of any language, to this file |
//! | `covered by NAME` | Do not run it, since the test of this name does, or `CI` |

mod page;

use std::{
    collections::HashMap,
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use page::{Block, Host, Manner};
use weir_lab::{
    Family, Lab, Mode, Setup, eventually,
    namespace::Namespace,
    process::{Process, built, output},
    wait::End,
};

use crate::install::system::{System, to_log};

/// Carries variables and functions from one block to the next, as the reader's shell would.
const PROLOGUE: &str = "touch /run/shell; . /run/shell; set -a
trap '{ export -p; declare -f; } > /run/shell' EXIT";

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Someone who follows a page, with a terminal on each host.
struct Reader<'a> {
    lab: &'a Lab,
    home: PathBuf,
    systems: HashMap<Host, Vec<System>>,
    background: Vec<(Process, PathBuf)>,
}

impl Reader<'_> {
    fn systems(&mut self, host: Host) -> &[System] {
        let namespaces: Vec<&Namespace> = match host {
            Host::Balancer => vec![self.lab.balancer()],
            Host::Client => vec![&self.lab.client.namespace],
            Host::Router => vec![&self.lab.router],
            Host::Backends => self.lab.backends.iter().map(|it| &it.namespace).collect(),
        };
        let boot = |namespace| {
            let system = System::boot(namespace, &self.home);
            system.add_weir(&built("weir"));
            system
        };
        self.systems.entry(host).or_insert_with(|| namespaces.into_iter().map(boot).collect())
    }

    fn follow(&mut self, block: &Block) {
        let folder = self.lab.weir.folder();
        let mut left_running = Vec::new();
        for (number, system) in self.systems(block.host).iter().enumerate() {
            block.given.iter().for_each(|command| _ = system.run(command));
            if let Some(path) = &block.path {
                let save = r#"install -Dm644 /dev/stdin "$1" <<< "$2""#;
                output(system.shell(save).args(["sh", path, &block.text]));
            }
            if block.is_config() {
                output(system.shell(r#"weir check -c <(echo "$1")"#).args(["sh", &block.text]));
            }
            if block.is_run() {
                let log = folder.join(format!("{}-{number}.log", block.line));
                left_running.extend(run(system, block, &log).map(|process| (process, log)));
            }
        }
        self.background.extend(left_running);
        for (process, log) in &mut self.background {
            assert_has_not_failed(process, log);
        }
    }
}

#[track_caller]
fn assert_has_not_failed(process: &mut Process, log: &Path) {
    let failed = process.0.try_wait().unwrap().is_some_and(|status| !status.success());
    assert!(!failed, "a command failed:\n{}", String::from_utf8_lossy(&fs::read(log).unwrap()));
}

/// Returns the block's process, if it is left running.
fn run(system: &System, block: &Block, log: &Path) -> Option<Process> {
    let script = format!("{PROLOGUE}\n{}", block.text);
    let mut process = if block.manner == Manner::Interrupt {
        let terminal =
            r#"TEXT=$1 script -qec 'stty rows 24 cols 80 -echo; eval "$TEXT"' /dev/null"#;
        let mut command = system.shell(terminal);
        command.args(["sh", &format!("set -eo pipefail\n{script}")]).stdin(Stdio::piped());
        Process(to_log(&mut command, log).spawn().unwrap())
    } else {
        Process::spawn(to_log(&mut system.shell(&script), log))
    };
    eventually("the block has done its work", || {
        let exited = process.has_exited();
        assert_has_not_failed(&mut process, log);
        let has_begun = match block.manner {
            Manner::Finish => exited,
            Manner::Background => true,
            Manner::Interrupt => block.until.is_some() || fs::metadata(log).unwrap().len() > 0,
        };
        has_begun && block.until.as_ref().is_none_or(|condition| system.holds(condition))
    });
    if block.manner == Manner::Interrupt {
        assert!(!process.has_exited(), "it ended without being interrupted");
        process.0.stdin.as_mut().unwrap().write_all(b"\x03").unwrap();
        eventually("Ctrl-C has ended it", || process.has_exited());
        // A shell gives this status to a command that SIGINT has ended.
        if process.0.wait().unwrap().code() != Some(130) {
            assert_has_not_failed(&mut process, log);
        }
    }
    (block.manner == Manner::Background).then_some(process)
}

fn follow(name: &str, text: &str) {
    let blocks = page::blocks(text);
    if !blocks.iter().any(|block| block.is_run() || block.is_config()) {
        return;
    }
    // Backends that hold the VIP serve full-nat too.
    let lab = Lab::build(Setup::new(Mode::Dsr, Family::V4));
    let home = lab.weir.folder().join("home");
    fs::create_dir(&home).unwrap();
    output(Command::new("cp").args(["-r", "config", "docs"]).arg(&home).current_dir(repository()));
    let mut reader = Reader { lab: &lab, home, systems: HashMap::new(), background: Vec::new() };

    let mut scripts = blocks.iter().filter(|block| block.is_run()).peekable();
    if scripts.peek().is_some() && !scripts.any(|block| block.text.contains("weir run")) {
        reader.systems(Host::Balancer)[0].start_weir(&repository().join("config/dsr.yaml"));
    }
    let (client, vip, done) = (&lab.client, lab.vip(), AtomicBool::new(false));
    thread::scope(|scope| {
        let _end = End(&done);
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                _ = client.dial(None, vip, Duration::from_millis(200));
                thread::sleep(Duration::from_millis(20));
            }
        });
        for block in &blocks {
            eprintln!("{name}:{}", block.line);
            reader.follow(block);
        }
    });
}

/// It takes a thread, so that one page's failure hides no other's.
fn works(name: &str, text: &str) -> bool {
    thread::scope(|scope| scope.spawn(|| follow(name, text)).join().is_ok())
}

#[test]
fn every_page_works_as_written() {
    let docs = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.filter(|path| path.extension().is_some_and(|it| it == "md"));
    let failed: Vec<_> = pages
        .chain([repository().join("README.md")])
        .filter(|path| !works(&path.to_string_lossy(), &fs::read_to_string(path).unwrap()))
        .collect();
    assert!(failed.is_empty(), "these pages do not work: {failed:?}");
}

#[test]
fn a_block_that_runs_until_ctrl_c_gets_a_terminal_and_the_pages_variables() {
    let page = "```sh
port=9777
```
<!-- test: interrupt; until ss -ltn | grep :9777 -->
```sh
test -t 1
weir agent --listen 10.0.0.2:$port
```";
    follow("a page", page);
}

#[test]
fn a_page_that_does_not_work_is_caught() {
    for page in [
        "```sh\nweir run --no-such-flag | cat\ntrue\n```",
        "```yaml\ninterfaces: [eth0]\nservices: [{name: web}]\n```",
        "<!-- test: covered by no_such_test -->\n```sh\ntrue\n```",
        "<!-- test: skip -->\n```sh\ntrue\n```",
        "```bash\ntrue\n```",
    ] {
        assert!(!works("a bad page", page), "{page}");
    }
}
