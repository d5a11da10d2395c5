//! Nanoseconds per packet, for Weir and its peers in turn.

use std::{sync::Barrier, thread};

use anyhow::{Result, ensure};
use aya::programs::Xdp;
use lb_common::{driver::Step, flow::Kind};
use weir_lab::{
    Family, Mode,
    driver::{Driver, Template},
    frames::{ACK, FIN, SYN},
    json,
    process::{on_both_cpus, pin},
    rig::Fate,
    wait::pause,
};

use super::{
    Options, median, print, strings,
    traffic::{Flows, Peer, Subject, VIPS},
};

/// Weir's figure, and each peer's.
struct Figures(f64, Vec<f64>);

/// What is sent in a round.
struct Load<'a> {
    template: Template,
    script: &'a [Step],
    /// See [`Driver::stride`].
    stride: u32,
    forwarded: bool,
}

impl<'a> Load<'a> {
    fn of(template: Template, script: &'a [Step]) -> Self {
        Self { template, script, stride: 0, forwarded: true }
    }
}

/// Runs `work` in the subject's namespace, on one CPU.
fn inside<T: Send>(
    subject: &mut Subject,
    work: impl FnOnce(&mut Subject) -> Result<T> + Send,
) -> Result<T> {
    let namespace = subject.rig.weir.namespace.clone();
    let pinned = || {
        pin(0);
        namespace.enter(|| work(subject))
    };
    let outcome = thread::scope(|scope| scope.spawn(pinned).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    subject.check_clean()?;
    outcome
}

fn round(driver: &mut Driver, program: &Xdp, load: &Load, packets: u32) -> Result<f64> {
    let own = driver.idle(program, &load.template, packets)?.nanoseconds;
    let outcome = driver.send(program, &load.template, packets)?;
    let as_expected = if load.forwarded {
        matches!(outcome.last, Fate::Sent(_))
    } else {
        matches!(outcome.last, Fate::Passed(_))
    };
    pause(std::time::Duration::ZERO);
    Ok(if as_expected { outcome.nanoseconds - own } else { f64::NAN })
}

fn measure(
    subject: &mut Subject,
    peers: &[Peer],
    load: &Load,
    options: &Options,
) -> Result<Figures> {
    let before = subject.rig.weir.total("packets");
    subject.driver.set_script(load.script);
    subject.driver.stride = load.stride;
    let mut times = vec![Vec::new(); 1 + peers.len()];
    for _ in 0..options.rounds {
        let programs =
            [subject.rig.program()].into_iter().chain(peers.iter().map(|peer| &peer.program));
        for (program, times) in programs.zip(&mut times) {
            times.push(round(&mut subject.driver, program, load, options.packets)?);
        }
    }
    ensure!(times[0].iter().all(|time| !time.is_nan()), "Weir gave the wrong verdict");
    let is_request = load.forwarded
        && load.template.to == subject.requests(Flows::tcp(Family::of(load.template.to))).to;
    let expected = if is_request { u64::from(options.rounds * options.packets) } else { 0 };
    ensure!(
        subject.rig.weir.total("packets") - before == expected,
        "Weir did not count every packet as forwarded"
    );
    let mut medians = times.into_iter().map(median);
    Ok(Figures(medians.next().unwrap_or_default(), medians.collect()))
}

/// Packets of `count` flows, drawn by `draw`. The script is too long for a branch predictor to learn.
fn shuffled(
    count: u32,
    step: impl Fn(u32) -> Step,
    draw: fn(&mut fastrand::Rng, u32) -> u32,
) -> Vec<Step> {
    let mut random = fastrand::Rng::with_seed(count.into());
    (0..(2 * count).max(8192)).map(|_| step(draw(&mut random, count))).collect()
}

fn uniform(random: &mut fastrand::Rng, count: u32) -> u32 {
    random.u32(..count)
}

/// Each flow is drawn in inverse proportion to its number.
#[expect(clippy::cast_sign_loss, reason = "a power is positive")]
fn zipf(random: &mut fastrand::Rng, count: u32) -> u32 {
    f64::from(count + 1).powf(random.f64()) as u32 - 1
}

fn row(labels: &[&str], Figures(ours, theirs): &Figures) -> Vec<String> {
    let peer = |time: &f64| {
        if time.is_nan() {
            ["-".to_owned(), "-".to_owned()]
        } else {
            [format!("{time:.1}"), format!("{:.1}x", time / ours)]
        }
    };
    let row: Vec<_> = labels
        .iter()
        .map(|&label| label.to_owned())
        .chain([format!("{ours:.1}")])
        .chain(theirs.iter().flat_map(peer))
        .collect();
    eprintln!("  {}", row.join("  "));
    row
}

fn header<const N: usize>(labels: [&str; N], peers: &[Peer]) -> Vec<String> {
    let peers = peers.iter().flat_map(|peer| [peer.name.clone(), "Ratio".to_owned()]);
    strings(labels).into_iter().chain(["Weir".to_owned()]).chain(peers).collect()
}

fn chosen(options: &Options) -> impl Iterator<Item = Mode> {
    Mode::ALL.into_iter().filter(|mode| options.mode.is_empty() || options.mode.contains(mode))
}

/// Gives everyone the flows up to `count`, and checks that Weir tracks them.
fn open(
    subject: &mut Subject,
    peers: &[Peer],
    flows: Flows,
    numbers: std::ops::Range<u32>,
) -> Result<Vec<Step>> {
    peers.iter().try_for_each(|peer| subject.open_for(peer, flows, numbers.end))?;
    let replies = subject.open(flows, numbers.clone())?;
    ensure!(
        subject.tracked(flows) == u64::from(numbers.end),
        "Weir tracks {} of {} flows",
        subject.tracked(flows),
        numbers.end
    );
    Ok(replies)
}

pub fn modes(options: &Options, peers: &[Peer]) -> Result<()> {
    let kinds = [
        ("IPv4 TCP", Flows::tcp(Family::V4)),
        ("IPv4 UDP", Flows { udp: true, ..Flows::tcp(Family::V4) }),
        ("IPv6 TCP", Flows::tcp(Family::V6)),
    ];
    let mut counts = options.flows.clone();
    counts.sort_unstable();
    let mut rows = Vec::new();
    for (mode, (name, flows)) in chosen(options).flat_map(|mode| kinds.map(|kind| (mode, kind))) {
        inside(&mut Subject::new(mode, Subject::config(mode, flows.family))?, |subject| {
            let (mut opened, mut replies) = (0, Vec::new());
            for &count in &counts {
                replies.extend(open(
                    subject,
                    peers,
                    flows,
                    std::mem::replace(&mut opened, count)..count,
                )?);
                let script = shuffled(count, |number| flows.step(number, ACK), uniform);
                let figures =
                    measure(subject, peers, &Load::of(subject.requests(flows), &script), options)?;
                rows.push(row(&[mode.name(), name, &count.to_string(), "request"], &figures));
                if mode.kind() == Kind::Nat {
                    let script = shuffled(count, |number| replies[number as usize], uniform);
                    let Figures(ours, _) =
                        measure(subject, &[], &Load::of(subject.replies(flows), &script), options)?;
                    rows.push(row(
                        &[mode.name(), name, &count.to_string(), "reply"],
                        &Figures(ours, figures.1),
                    ));
                }
                ensure!(subject.tracked(flows) == u64::from(count), "Weir has lost flows");
            }
            Ok(())
        })?;
    }
    print(
        "Nanoseconds per packet. A reply stands beside the peers' requests.",
        &header(["Mode", "Traffic", "Flows", "Packet"], peers),
        4,
        rows,
    );
    Ok(())
}

pub fn workloads(options: &Options, peers: &[Peer]) -> Result<()> {
    let (one, many) = (Flows::tcp(Family::V4), Flows { vips: VIPS, ..Flows::tcp(Family::V4) });
    let mut rows = Vec::new();
    for mode in chosen(options).filter(|mode| {
        !options.mode.is_empty() || matches!(mode, Mode::Ipip | Mode::Dsr | Mode::Nat)
    }) {
        let mut add = |name, figures| rows.push(row(&[mode.name(), name], &figures));
        inside(&mut Subject::new(mode, Subject::config(mode, Family::V4))?, |subject| {
            open(subject, peers, many, 0..100_000)?;
            let requests = subject.requests(many);
            let script = shuffled(100_000, |number| many.step(number, ACK), uniform);
            add(
                "100,000 flows over 100 VIPs",
                measure(subject, peers, &Load::of(requests.clone(), &script), options)?,
            );
            let script = shuffled(100_000, |number| many.step(number, ACK), zipf);
            add(
                "The same, Zipf-skewed",
                measure(subject, peers, &Load::of(requests.clone(), &script), options)?,
            );
            let large = Template { length: 1400, ..requests.clone() };
            add(
                "The same, 1,400 bytes",
                measure(subject, peers, &Load::of(large, &script), options)?,
            );

            let script: Vec<_> = (0..8192)
                .map(|number| Step { destination: number, ..one.step(number, ACK) })
                .collect();
            add(
                "Not for a VIP",
                measure(
                    subject,
                    peers,
                    &Load { forwarded: false, ..Load::of(requests.clone(), &script) },
                    options,
                )?,
            );
            let script: Vec<_> = (0..8192).map(|number| one.step(1 << 28 | number, SYN)).collect();
            add(
                "SYN flood",
                measure(
                    subject,
                    peers,
                    &Load { stride: 0x9e37_79b9, ..Load::of(requests, &script) },
                    options,
                )?,
            );
            Ok(())
        })?;
        if mode.kind() == Kind::Direct {
            add(
                "Whole connections",
                inside(&mut Subject::new(mode, Subject::config(mode, Family::V4))?, |it| {
                    connections(it, peers, options)
                })?,
            );
        }
    }

    let mut config = Subject::config(Mode::Gue, Family::V4);
    config["services"]
        .as_array_mut()
        .into_iter()
        .flatten()
        .for_each(|service| service["tracking"] = json!("never"));
    inside(&mut Subject::new(Mode::Gue, config)?, |subject| {
        for (name, flows) in [("Untracked", one), ("Untracked, 100 VIPs", many)] {
            peers.iter().try_for_each(|peer| subject.open_for(peer, flows, 1000))?;
            let script = shuffled(1000, |number| flows.step(number, ACK), uniform);
            rows.push(row(
                &["gue", name],
                &measure(subject, peers, &Load::of(subject.requests(flows), &script), options)?,
            ));
        }
        Ok(())
    })?;
    print("Nanoseconds per packet, IPv4 TCP.", &header(["Mode", "Workload"], peers), 2, rows);
    two_cpus(options)
}

/// SYN, ACK, data and FIN, in bursts too short for a peer to stop tracking them.
fn connections(subject: &mut Subject, peers: &[Peer], options: &Options) -> Result<Figures> {
    const BURST: u32 = 50_000;
    let flows = Flows::tcp(Family::V4);
    let template = subject.requests(flows);
    let mut times = vec![Vec::new(); 1 + peers.len()];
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
        let programs =
            [subject.rig.program()].into_iter().chain(peers.iter().map(|peer| &peer.program));
        for (program, times) in programs.zip(&mut times) {
            times.push(round(
                &mut subject.driver,
                program,
                &Load::of(template.clone(), &script),
                4 * BURST,
            )?);
        }
        pause(std::time::Duration::from_millis(if peers.is_empty() { 0 } else { 1100 }));
    }
    ensure!(
        subject.rig.weir.status()["tables"][0]["flows"] == options.rounds * BURST,
        "Weir did not track every connection"
    );
    let mut medians = times.into_iter().map(median);
    Ok(Figures(medians.next().unwrap_or_default(), medians.collect()))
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

/// What a SYN costs under each scheduler, in a small pool and a large one.
pub fn choices(options: &Options) -> Result<()> {
    let flows = Flows::tcp(Family::V4);
    let script: Vec<_> = (0..8192).map(|number| flows.step(number, SYN)).collect();
    let mut rows = Vec::new();
    for scheduler in [
        "maglev",
        "ring",
        "round-robin",
        "random",
        "least-connections",
        "two-choices",
        "idle-first",
    ] {
        let cost = |backends: u32| {
            let backends: Vec<_> =
                (0..backends).map(|n| std::net::Ipv4Addr::from(0x0a40_0001 + n)).collect();
            let service = json!({"name": "web", "vip": "198.51.100.1", "port": 80, "mode": "ipip", "scheduler": scheduler, "health": "none", "backends": backends});
            inside(
                &mut Subject::new(
                    Mode::Ipip,
                    json!({"interfaces": ["eth0"], "services": [service]}),
                )?,
                |subject| {
                    let load =
                        Load { stride: 0x9e37_79b9, ..Load::of(subject.requests(flows), &script) };
                    Ok(format!(
                        "{:.0}",
                        measure(
                            subject,
                            &[],
                            &load,
                            &Options { packets: options.packets / 10, ..options.clone() }
                        )?
                        .0
                    ))
                },
            )
        };
        rows.push(vec![scheduler.to_owned(), cost(64)?, cost(4000)?]);
    }
    print(
        "Nanoseconds for a SYN in ipip, with the choice of its backend.",
        &strings(["Scheduler", "64 backends", "4,000"]),
        1,
        rows,
    );
    Ok(())
}
