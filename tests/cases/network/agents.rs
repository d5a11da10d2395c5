//! Agents, and the weights that follow their load.

use std::{
    fs,
    io::Write,
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
};

use nix::sys::signal::SIGTERM;
use weir_lab::{Family, Lab, Mode, Setup, eventually, json, process::Process};

#[test]
fn an_agents_words_apply_and_its_silence_changes_nothing() {
    let line = Arc::new(Mutex::new(Some("75%")));
    let mut lab = Setup::new(Mode::Dsr, Family::V4).start_with(|lab| {
        lab.weir.set("agent", json!({"interval": "50ms"}));
        let (listener, line) = (
            lab.backends[0].namespace.enter(|| TcpListener::bind("0.0.0.0:9777")).unwrap(),
            line.clone(),
        );
        thread::spawn(move || {
            listener.incoming().flatten().try_for_each(|mut stream| {
                line.lock().unwrap().map(|line| _ = writeln!(stream, "{line}"))
            })
        });
    });
    let say = |lab: &Lab, words, key: &str, value| {
        *line.lock().unwrap() = Some(words);
        eventually(words, || lab.weir.backend("web", lab.backends[0].address)[key] == value);
    };
    say(&lab, "75%", "weight", json!(0.75));
    say(&lab, "DRAIN, frobnicate # for a deploy", "admin", json!("draining"));
    assert_eq!(
        (lab.answering(60).as_str(), lab.reason("A").as_str()),
        ("BC", "its agent asks for it")
    );
    say(&lab, "ready down", "health", json!("down"));
    say(&lab, "up weight:4 maxconn:9", "weight", json!(4));
    assert_eq!(lab.weir.log().matches("frobnicate").count(), 1);

    say(&lab, "maint", "admin", json!("draining"));
    *line.lock().unwrap() = None;
    lab.weir.stop(SIGTERM);
    lab.weir.start();
    let backend = lab.weir.backend("web", lab.backends[0].address);
    assert_eq!(
        [&backend["admin"], &backend["weight"], &backend["max_connections"]],
        [&json!("draining"), &json!(4), &json!(9)]
    );
}

#[test]
fn the_real_agent_levels_unequal_machines_and_drains_on_request() {
    const SPEEDS: [f64; 3] = [1.0, 2.0, 2.0];
    let mut agents = Vec::new();
    let lab = Setup::new(Mode::Nat, Family::V4).start_with(|lab| {
        lab.weir.config["services"][0]["agent"] = json!({"interval": "200ms"});
        lab.weir.config["services"][0]["adaptive"] = json!(true);
        lab.weir.config["services"][0]["scheduler"] = json!("round-robin");
        agents.extend(lab.backends.iter().map(|backend| {
            let [load, drain] =
                ["load", "drain"].map(|kind| backend.sick_note.with_extension(kind));
            fs::write(&load, "50").unwrap();
            Process::spawn(
                backend
                    .namespace
                    .command(&lab.weir.binary)
                    .arg("agent")
                    .arg("--load-file")
                    .arg(load)
                    .arg("--drain-file")
                    .arg(drain)
                    .env("RUST_LOG", "warn"),
            )
        }));
    });

    // Each machine's load is its share of real connections, over its speed.
    let gap = || {
        let spread = lab.client.spread(lab.vip(), 200);
        let load = |(backend, speed): (&weir_lab::backend::Server, f64)| {
            let load = spread.get(&backend.name).copied().unwrap_or(0) as f64 * 1.25 / speed;
            let draft = lab.file("draft", &format!("{load:.0}"));
            fs::rename(draft, backend.sick_note.with_extension("load")).unwrap();
            load
        };
        let loads: Vec<_> = lab.backends.iter().zip(SPEEDS).map(load).collect();
        loads.iter().copied().fold(0.0, f64::max) - loads.iter().copied().fold(100.0, f64::min)
    };
    assert!(gap() > 35.0);
    eventually("the loads are within 15 points", || gap() < 15.0);

    fs::write(lab.backends[1].sick_note.with_extension("drain"), "").unwrap();
    eventually("B drains", || lab.answering(30) == "AC");
}
