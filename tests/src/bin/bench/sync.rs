//! How many new flows a second `sync` carries, and how soon a newcomer has them all.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use weir_lab::{Family, Mode, Weir, eventually, rig::Rig, wait::pause};

use super::{
    control::cpu_time,
    print, strings,
    traffic::{Flows, Subject},
};

const FLOWS: u32 = 1_000_000;
/// Each run of the driver takes the kernel some 20 ms to set up.
const BURST: u32 = 25_000;
const KEY: &str = "a key for this benchmark, and no other use";

pub fn run() -> Result<()> {
    let mut rows = Vec::new();
    for mode in [Mode::Dsr, Mode::Nat] {
        for rate in [Some(200_000), None] {
            rows.push(carry(mode, rate)?);
        }
    }
    print(
        &format!(
            "{FLOWS} new flows, from one balancer to another. The driver shares their two CPUs."
        ),
        &strings([
            "Mode",
            "Offered a second",
            "Carried",
            "Behind at the end, ms",
            "Sender's CPU",
            "Receiver's",
            "Joining, ms",
        ]),
        2,
        rows,
    );
    Ok(())
}

fn carry(mode: Mode, rate: Option<u32>) -> Result<Vec<String>> {
    let (flows, config) = (Flows::tcp(Family::V4), Subject::config(mode, Family::V4));
    let (mut sender, mut receiver) = (Subject::new(mode, config.clone())?, Rig::with(config).weir);
    let peers = [1, 2].map(|host| SocketAddr::from(([10, 9, 0, host], 7400)));
    let far = receiver.namespace.path();
    sender.rig.weir.namespace.ip(&format!("link add sync type veth peer name sync netns {far}"));
    for (weir, address) in [&mut sender.rig.weir, &mut receiver].into_iter().zip(peers) {
        weir.namespace.ip(&format!("address add {}/24 dev sync\nlink set sync up", address.ip()));
        weir.share_flows(address, &peers, KEY);
        weir.reload();
    }
    sender.rig.reopen();
    let peer = |weir: &Weir| weir.status()["sync"]["peers"][0].take();
    eventually("the stream is live", || peer(&receiver)["state"] == "live");

    let daemons =
        [&sender.rig.weir, &receiver].map(|weir| weir.daemon.as_ref().map(|it| it.0.id()));
    let spent =
        || daemons.iter().map(|pid| cpu_time(pid.context("a daemon")?)).collect::<Result<Vec<_>>>();
    let (namespace, before, began) = (sender.rig.weir.namespace.clone(), spent()?, Instant::now());
    for first in (0..FLOWS).step_by(BURST as usize) {
        let due = rate.map_or(Duration::ZERO, |rate| Duration::from_secs(1) * first / rate);
        pause(due.saturating_sub(began.elapsed()));
        namespace.enter(|| sender.open(flows, first..first + BURST))?;
    }
    let (offered, after) = (began.elapsed(), spent()?);
    let has_all = |weir: &Weir| weir.status()["tables"][0]["confirmed"] == FLOWS;
    eventually("the receiver has every flow", || has_all(&receiver));
    let carried = began.elapsed();

    receiver.run("detach");
    receiver.start();
    let started = Instant::now();
    eventually("it has joined", || receiver.status()["presence"] == "joined");
    let joining = started.elapsed();
    ensure!(has_all(&receiver), "it joined without every flow");

    let share = |nth: usize| {
        format!("{:.0}%", after[nth].saturating_sub(before[nth]).div_duration_f64(offered) * 100.0)
    };
    let per_second = |time: Duration| format!("{:.0}", f64::from(FLOWS) / time.as_secs_f64());
    Ok(vec![
        mode.name().to_owned(),
        per_second(offered),
        per_second(carried),
        carried.saturating_sub(offered).as_millis().to_string(),
        share(0),
        share(1),
        joining.as_millis().to_string(),
    ])
}
