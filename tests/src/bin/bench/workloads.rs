//! Nanoseconds per packet on the workloads that a balancer is judged by.

use std::{fs, sync::Barrier};

use anyhow::{Result, ensure};
use lb_common::{driver::Step, flow::Kind};
use weir_lab::{
    Family, Mode,
    driver::{Driver, Template},
    frames::{ACK, FIN, SYN},
    json,
    process::on_both_cpus,
    wait::pause,
};

use super::{
    Options, chart,
    measure::{
        Figures, Load, chosen, header, inside, measure, open, round, row, shuffled, uniform, zipf,
    },
    median, print,
    traffic::{Flows, Peer, Subject, VIPS},
};

const ONE: Flows = Flows::tcp(Family::V4);
const MANY: Flows = Flows { vips: VIPS, ..ONE };

#[derive(Clone, Copy)]
enum Workload {
    /// Packets of this many open flows, drawn so, in frames of at least this length.
    Steady {
        flows: Flows,
        count: u32,
        draw: fn(&mut fastrand::Rng, u32) -> u32,
        length: usize,
    },
    Flood,
    Connections,
    NotForAVip,
}

const fn steady(flows: Flows, count: u32) -> Workload {
    Workload::Steady { flows, count, draw: uniform, length: 0 }
}

/// The mean is taken over these.
const HEADLINE: [(&str, Workload); 6] = [
    ("1,000 flows", steady(ONE, 1000)),
    ("1,000 flows, UDP", steady(Flows { udp: true, ..ONE }, 1000)),
    ("1,000 flows, IPv6", steady(Flows::tcp(Family::V6), 1000)),
    ("100,000 flows over 100 VIPs", steady(MANY, 100_000)),
    ("1,000,000 flows", steady(ONE, 1_000_000)),
    ("SYN flood", Workload::Flood),
];

const OTHERS: [(&str, Workload); 5] = [
    (
        "100,000 flows, Zipf-skewed",
        Workload::Steady { flows: MANY, count: 100_000, draw: zipf, length: 0 },
    ),
    (
        "100,000 flows, 1,400 bytes",
        Workload::Steady { flows: MANY, count: 100_000, draw: uniform, length: 1400 },
    ),
    ("20,000 flows over 7 VIPs", steady(Flows { vips: 7, ..ONE }, 20_000)),
    ("Whole connections", Workload::Connections),
    ("Not for a VIP", Workload::NotForAVip),
];

impl Workload {
    /// Each gets a balancer of its own, so that none meets another's flows.
    fn measure(self, mode: Mode, peers: &[Peer], options: &Options) -> Result<Figures> {
        let family = if let Self::Steady { flows, .. } = self { flows.family } else { Family::V4 };
        inside(&mut Subject::new(mode, Subject::config(mode, family))?, |subject| match self {
            Self::Steady { flows, count, draw, length } => {
                open(subject, peers, flows, 0..count)?;
                let script = shuffled(count, |number| flows.step(number, ACK), draw);
                let template = Template { length, ..subject.requests(flows) };
                measure(subject, peers, &Load::of(template, &script), options)
            }
            Self::Flood => {
                open(subject, peers, MANY, 0..100_000)?;
                let script: Vec<_> =
                    (0..8192).map(|number| ONE.step(1 << 28 | number, SYN)).collect();
                let load = Load { stride: 0x9e37_79b9, ..Load::of(subject.requests(ONE), &script) };
                measure(subject, peers, &load, options)
            }
            Self::Connections => connections(subject, peers, options),
            Self::NotForAVip => {
                let script: Vec<_> = (0..8192)
                    .map(|number| Step { destination: number, ..ONE.step(number, ACK) })
                    .collect();
                let load = Load { forwarded: false, ..Load::of(subject.requests(ONE), &script) };
                measure(subject, peers, &load, options)
            }
        })
    }
}

fn geometric_mean(figures: &[(&str, Figures)]) -> Figures {
    let mean = |time: &dyn Fn(&Figures) -> f64| {
        (figures.iter().map(|(_, it)| time(it).ln()).sum::<f64>() / figures.len() as f64).exp()
    };
    Figures(
        mean(&|it| it.0),
        (0..figures[0].1.1.len()).map(|peer| mean(&|it| it.1[peer])).collect(),
    )
}

pub fn run(options: &Options, peers: &[Peer]) -> Result<()> {
    let mut rows = Vec::new();
    let is_wanted =
        |mode: &Mode| !options.mode.is_empty() || matches!(mode, Mode::Ipip | Mode::Dsr);
    for mode in chosen(options).filter(is_wanted) {
        let mut add = |(name, workload): (&'static str, Workload)| {
            let figures = workload.measure(mode, peers, options)?;
            rows.push(row(&[mode.name(), name], &figures));
            Ok((name, figures))
        };
        let headline = HEADLINE.into_iter().map(&mut add).collect::<Result<Vec<_>>>()?;
        // The driver plays no backend, which a NAT handshake needs.
        let applies = |(_, workload): &(_, Workload)| {
            mode.kind() == Kind::Direct || !matches!(workload, Workload::Connections)
        };
        OTHERS.into_iter().filter(applies).try_for_each(|other| add(other).map(drop))?;
        rows.push(row(
            &[mode.name(), "Geometric mean of the first six"],
            &geometric_mean(&headline),
        ));
        if let (Mode::Ipip, Some(path), Some(peer)) = (mode, &options.chart, peers.first()) {
            fs::write(path, chart::bars(&headline, &peer.name)?)?;
        }
    }

    let mut config = Subject::config(Mode::Gue, Family::V4);
    for service in config["services"].as_array_mut().into_iter().flatten() {
        service["tracking"] = json!("never");
    }
    inside(&mut Subject::new(Mode::Gue, config)?, |subject| {
        for (name, flows, count) in
            [("Untracked", ONE, 1000), ("Untracked, 100 VIPs", MANY, 100_000)]
        {
            peers.iter().try_for_each(|peer| subject.open_for(peer, flows, count))?;
            let script = shuffled(count, |number| flows.step(number, ACK), uniform);
            let load = Load::of(subject.requests(flows), &script);
            rows.push(row(&["gue", name], &measure(subject, peers, &load, options)?));
        }
        Ok(())
    })?;
    print(
        "Nanoseconds per packet, IPv4 TCP unless it says otherwise.",
        &header(["Mode", "Workload"], peers),
        2,
        rows,
    );
    two_cpus(options)
}

/// SYN, ACK, data and FIN, in bursts too short for a peer to stop tracking them.
fn connections(subject: &mut Subject, peers: &[Peer], options: &Options) -> Result<Figures> {
    const BURST: u32 = 50_000;
    let flows = Flows::tcp(Family::V4);
    let template = subject.requests(flows);
    let mut rounds = Vec::new();
    for burst in 0..options.rounds {
        // A hundred connections are open at a time.
        let groups = ((1 << 29) | (burst * BURST)..).step_by(100).take(BURST as usize / 100);
        let steps = |first| {
            [SYN, ACK, ACK, FIN | ACK]
                .into_iter()
                .flat_map(move |flags| (first..first + 100).map(move |n| flows.step(n, flags)))
        };
        let script: Vec<_> = groups.flat_map(steps).collect();
        subject.driver.set_script(&script);
        rounds.push(round(subject, peers, &Load::of(template.clone(), &script), 4 * BURST)?);
        pause(std::time::Duration::from_millis(if peers.is_empty() { 0 } else { 1100 }));
    }
    ensure!(
        subject.rig.weir.status()["tables"][0]["flows"] == options.rounds * BURST,
        "Weir did not track every connection"
    );
    Ok(Figures::median(&rounds))
}

fn two_cpus(options: &Options) -> Result<()> {
    const EACH: u32 = 1000;
    let flows = Flows::tcp(Family::V4);
    let mut subject = Subject::new(Mode::Ipip, Subject::config(Mode::Ipip, Family::V4))?;
    inside(&mut subject, |subject| subject.open(flows, 0..2 * EACH))?;
    let (template, rig) = (subject.requests(flows), &subject.rig);

    let rate = |cpus: usize| -> Result<f64> {
        let start = Barrier::new(2);
        let send = |cpu: usize| -> Result<f64> {
            let mut driver = Driver::load()?;
            driver.set_script(&shuffled(
                EACH,
                |number| flows.step(cpu as u32 * EACH + number, ACK),
                uniform,
            ));
            start.wait();
            let send = || driver.send(rig.program(), &template, 4 * options.packets);
            Ok(if cpu < cpus { 1e3 / rig.weir.namespace.enter(send)?.nanoseconds } else { 0.0 })
        };
        on_both_cpus(send).into_iter().sum()
    };
    let rounds: Vec<_> =
        (0..options.rounds).map(|_| Ok([rate(1)?, rate(2)?])).collect::<Result<_>>()?;
    let [one, two] = [0, 1].map(|cpus| median(rounds.iter().map(|round| round[cpus]).collect()));
    println!(
        "\nipip with the driver's own cost: {one:.1} million packets a second on one CPU, and {two:.1} on two ({:.2}x).",
        two / one
    );
    subject.check_clean()
}
