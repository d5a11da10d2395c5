//! The control socket, as docs/api.md tells of it, with curl.

use std::{fs, os::unix::fs::PermissionsExt, process::Command, thread};

use weir_lab::{
    Family, Lab, Mode, Setup, Value, client::assert_alive, eventually, json, process::output,
};

const MANUAL: &str = include_str!("../../../docs/api.md");

fn socket(lab: &Lab) -> String {
    lab.weir.state_dir().join("control.sock").display().to_string()
}

/// The manual's example that has these words in it.
fn example(lab: &Lab, words: &str) -> Command {
    let mut scripts = MANUAL.split("```").filter_map(|block| block.strip_prefix("sh\n"));
    let script = scripts.find(|script| script.contains(words)).expect("the manual has it");
    let mut shell = lab.balancer().command("timeout");
    shell.args(["60", "sh", "-c", &script.replace("/run/weir/control.sock", &socket(lab))]);
    shell
}

/// The answer's code and body.
fn curl(lab: &Lab, path: &str, options: &[&str]) -> (u16, String) {
    let mut curl = lab.balancer().command("curl");
    curl.args(["-sS", "-m", "60", "-w", "%{http_code}", "--unix-socket", &socket(lab)]);
    let mut body = output(curl.arg(format!("http://weir/v1/{path}")).args(options));
    (body.split_off(body.len() - 3).parse().unwrap(), body)
}

#[test]
fn the_manuals_deploy_script_drains_waits_and_enables() {
    let lab = Setup::new(Mode::Dsr, Family::V4).start();
    let a = || lab.weir.backend("web", lab.backend("A").address);
    let held = [lab.client.connect_to_backend(lab.vip(), "A")];
    let mut script = example(&lab, "ask drain");

    thread::scope(|scope| {
        let script = scope.spawn(move || output(&mut script));
        eventually("A is draining", || a()["admin"] == "draining");
        assert_eq!(lab.answering(60), "BC");
        assert_alive(&held);

        lab.set_health("A", "down");
        drop(held);
        eventually("A is drained", || a()["active"] == 0);
        assert!(!script.is_finished());
        lab.set_health("A", "up");
        assert_eq!(script.join().unwrap(), "10.0.0.11 is drained\n");
    });
    assert_eq!(lab.answering(60), "ABC");

    output(&mut example(&lab, "v1/weight"));
    let status: Value = serde_json::from_str(&output(&mut example(&lab, "v1/status"))).unwrap();
    assert_eq!(status["services"][0]["backends"][1]["weight"], 3);
}

#[test]
fn a_bad_request_is_told_what_is_wrong_and_changes_nothing() {
    let lab = Setup::new(Mode::Nat, Family::V4).start();
    assert_eq!(fs::metadata(socket(&lab)).unwrap().permissions().mode() & 0o777, 0o600);
    lab.weir.write("services: 7\n");
    for (path, body, complaint) in [
        ("drain", "service=web", "not as expected"),
        ("drain", r#"{"service": "web"}"#, "missing field `backend`"),
        ("drain", r#"{"service": "wbe", "backend": "10.0.0.11"}"#, "no service \"wbe\""),
        ("disable", r#"{"service": "web", "backend": "10.0.0.99"}"#, "no backend 10.0.0.99"),
        ("disable", r#"{"service": "web", "backend": "app-1"}"#, "app-1"),
        ("weight", r#"{"service": "web", "backend": "10.0.0.11", "weight": 65536}"#, "65536"),
        ("reload", "", "weir.yaml"),
    ] {
        let (code, answer) = curl(&lab, path, &["-d", body]);
        let error = serde_json::from_str::<Value>(&answer).unwrap()["error"].clone();
        assert!(code == 400 && error.as_str().unwrap().contains(complaint), "{code} {answer}");
    }
    let huge = format!("@{}", lab.file("huge", &" ".repeat((2 << 20) + 1)).display());
    assert_eq!(curl(&lab, "drain", &["-d", &huge]).0, 413);
    assert_eq!(curl(&lab, "detach", &[]), (405, String::new()));
    assert_eq!(curl(&lab, "nothing", &[]), (404, String::new()));
    assert_eq!(lab.answering(60), "ABC");

    let target = json!({"service": "web", "backend": "10.0.0.11:80"}).to_string();
    for _ in 0..2 {
        assert_eq!(curl(&lab, "disable", &["-d", &target]), (200, String::new()));
    }
    assert_eq!(lab.answering(60), "BC");
}
