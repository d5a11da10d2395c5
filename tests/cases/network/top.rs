//! `weir top`, in a real terminal.

use std::{fs, path::PathBuf, process::Command};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use weir_lab::{
    Family, Mode, Setup, Weir, eventually, json,
    process::{Process, output},
};

/// A tmux of its own, with a shell in an 80x24 window.
struct Terminal {
    socket: PathBuf,
    _server: Process,
}

impl Terminal {
    fn open(weir: &Weir) -> Self {
        let socket = weir.folder().join("tmux.sock");
        let mut server = weir.namespace.command("tmux");
        server.args(["-D", "-u", "-f", "/dev/null", "-S"]).arg(&socket).env_remove("NO_COLOR");
        server.env("WEIR", &weir.binary).env("WEIR_STATE_DIR", weir.state_dir());
        let terminal = Self { _server: Process::spawn(server.env("LC_ALL", "C.UTF-8")), socket };
        eventually("tmux listens", || {
            terminal.command("list-sessions").output().unwrap().status.success()
        });
        terminal.tmux("new-session -d -x 80 -y 24 sh");
        terminal
    }

    fn command(&self, words: &str) -> Command {
        let mut tmux = Command::new("tmux");
        tmux.args(["-N", "-u", "-S"]).arg(&self.socket).args(words.split_whitespace());
        tmux
    }

    fn tmux(&self, words: &str) -> String {
        output(&mut self.command(words))
    }

    fn enter(&self, line: &str) {
        output(self.command("send-keys").args([line, "Enter"]));
    }

    /// Waits for a line that has all these texts, and does `meanwhile` between looks.
    #[track_caller]
    fn see_while(&self, texts: &[&str], mut meanwhile: impl FnMut()) {
        eventually(&format!("a line has {texts:?}"), || {
            meanwhile();
            self.tmux("capture-pane -p")
                .lines()
                .any(|line| texts.iter().all(|it| line.contains(it)))
        });
    }

    #[track_caller]
    fn see(&self, texts: &[&str]) {
        self.see_while(texts, || {});
    }

    /// Starts `top`, and returns its process. The shell says when it has left all as it found it.
    fn top(&self, weir: &Weir, environment: &str) -> Pid {
        let pid = weir.folder().join("top.pid");
        let top = format!("sh -c 'echo $$ >{}; exec \"$WEIR\" top -n 100ms'", pid.display());
        self.enter(&format!(
            "clear; was=$(stty -g); {environment} {top} && [ $(stty -g) = $was ] && echo re''stored"
        ));
        self.see(&["q quit"]);
        Pid::from_raw(fs::read_to_string(pid).unwrap().trim().parse().unwrap())
    }

    #[track_caller]
    fn see_restored(&self) {
        self.see(&["restored"]);
        assert_eq!(self.tmux("display -p #{alternate_on}#{cursor_flag}"), "01\n");
    }

    fn has_colour(&self) -> bool {
        self.tmux("capture-pane -p -e").contains("\x1b[38;")
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking()
            && let Ok(screen) = self.command("capture-pane -p").output()
        {
            eprintln!("The terminal:\n{}", String::from_utf8_lossy(&screen.stdout));
        }
    }
}

#[test]
fn top_shows_traffic_and_health_outlasts_a_restart_and_restores_the_terminal() {
    let mut lab = Setup::new(Mode::Dsr, Family::V4).start_with(|lab| {
        lab.weir.config["services"][1]["name"] = json!("名前\u{202e}x");
        lab.use_backends("AB");
    });
    let refusal = Weir::refusal(&mut lab.weir.command("top"), 2);
    assert!(refusal.contains("needs a terminal"), "{refusal}");

    let terminal = Terminal::open(&lab.weir);
    terminal.top(&lab.weir, "");
    terminal.see(&["名前\\u{202e}x", "2/2 up"]);
    assert!(terminal.has_colour());
    lab.set_health("A", "down");
    terminal.see_while(&["10.0.0.12:80", "up", "100%"], || _ = lab.answering(1));
    terminal.tmux("send-keys Down");
    terminal.see(&["10.0.0.11:80 down for", "503"]);
    terminal.tmux("send-keys s");
    terminal.see(&["↓CONN/S"]);
    let stray = lab.client.udp(None, (lab.vip().ip(), 81).into());
    terminal.see_while(&["Drops unserved", "/s"], || _ = stray.0.send(b"?"));
    terminal.tmux("resize-window -x 140 -y 40");
    terminal.see(&["WEIGHT", "PROBE"]);

    lab.weir.stop(Signal::SIGKILL);
    terminal.see(&["Waiting for the daemon"]);
    lab.backend("A").set_sick(false);
    lab.weir.start();
    terminal.see(&["weir", "4/4 up"]);
    assert!(!terminal.tmux("capture-pane -p").contains("Waiting"));
    terminal.tmux("send-keys q");
    terminal.see_restored();

    let top = terminal.top(&lab.weir, "NO_COLOR=1");
    assert!(!terminal.has_colour());
    kill(top, Signal::SIGTERM).unwrap();
    terminal.see_restored();
}
