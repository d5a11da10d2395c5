//! How soon a published change is in force on three balancers.

use std::time::Instant;

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use weir_lab::{
    Family, Lab, Mode, Setup, Weir,
    etcd::{Etcd, wait_for_revision},
    json,
};

use super::{median, print, strings};

const ROUNDS: usize = 15;

pub fn run() -> Result<()> {
    let mut rows = Vec::new();
    for (fate, signal) in [("killed", Signal::SIGKILL), ("frozen", Signal::SIGSTOP)] {
        let lab = Lab::build(Setup::new(Mode::Dsr, Family::V4));
        let etcd = Etcd::start(&lab.backends);
        let fleet = etcd.fleet(&lab);
        let mut publisher = Weir::new(lab.weir.namespace.clone(), lab.weir.config.clone());

        // Each change removes a backend or adds it, and then its first probe counts too.
        let mut count = lab.backends.len();
        let mut measure = |when: String, rounds| {
            let mut times = Vec::new();
            for _ in 0..rounds {
                count = if count == 3 { 2 } else { 3 };
                let backends: Vec<_> = lab.backends[..count].iter().map(|it| it.address).collect();
                publisher.set("backends", json!(backends));
                let began = Instant::now();
                let revision = etcd.publish(&publisher);
                for weir in &fleet {
                    wait_for_revision(weir, revision);
                }
                times.push(began.elapsed().as_secs_f64() * 1e3);
                let has_it = |weir: &Weir| {
                    weir.status()["services"][0]["backends"].as_array().map(Vec::len) == Some(count)
                };
                ensure!(
                    fleet.iter().all(has_it),
                    "a balancer shows the revision without its change"
                );
            }
            let worst = times.iter().copied().fold(0.0, f64::max);
            let [median, worst] = [median(times), worst].map(|time| format!("{time:.0}"));
            rows.push(vec![when, rounds.to_string(), median, worst]);
            Ok(())
        };
        measure(format!("Before the leader is {fate}"), ROUNDS)?;
        etcd.signal(etcd.leader(), signal);
        measure(format!("Just as it is {fate}, with etcd's election"), 1)?;
        measure(format!("After it is {fate}"), ROUNDS)?;
    }
    print(
        "Milliseconds from the start of `weir publish` until `status` shows the change on three \
         balancers. etcd has three members, and its default timeouts.",
        &strings(["When", "Changes", "Median", "Worst"]),
        1,
        rows,
    );
    Ok(())
}
