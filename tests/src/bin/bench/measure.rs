//! Timing a load of packets, through Weir and its peers in turn.

use std::thread;

use anyhow::{Result, ensure};
use aya::programs::Xdp;
use lb_common::driver::Step;
use weir_lab::{
    Family, Mode,
    driver::{Driver, Template},
    process::pin,
    rig::Fate,
    wait::pause,
};

use super::{
    Options, median, strings,
    traffic::{Flows, Peer, Subject},
};

/// Weir's figure, and each peer's.
pub struct Figures(pub f64, pub Vec<f64>);

impl Figures {
    pub fn median(rounds: &[Self]) -> Self {
        let of = |time: &dyn Fn(&Self) -> f64| median(rounds.iter().map(time).collect());
        Self(of(&|it| it.0), (0..rounds[0].1.len()).map(|peer| of(&|it| it.1[peer])).collect())
    }
}

/// What is sent in a round.
pub struct Load<'a> {
    pub template: Template,
    pub script: &'a [Step],
    /// See [`Driver::stride`].
    pub stride: u32,
    pub forwarded: bool,
}

impl<'a> Load<'a> {
    pub fn of(template: Template, script: &'a [Step]) -> Self {
        Self { template, script, stride: 0, forwarded: true }
    }
}

/// Runs `work` in the subject's namespace, on one CPU.
pub fn inside<T: Send>(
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

fn turn(driver: &mut Driver, program: &Xdp, load: &Load, packets: u32) -> Result<f64> {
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

/// A turn for Weir, and then one for each peer. The driver must have the load's script.
pub fn round(subject: &mut Subject, peers: &[Peer], load: &Load, packets: u32) -> Result<Figures> {
    let mut time = |program| turn(&mut subject.driver, program, load, packets);
    let ours = time(subject.rig.program())?;
    Ok(Figures(ours, peers.iter().map(|peer| time(&peer.program)).collect::<Result<_>>()?))
}

pub fn measure(
    subject: &mut Subject,
    peers: &[Peer],
    load: &Load,
    options: &Options,
) -> Result<Figures> {
    let before = subject.rig.weir.total("packets");
    subject.driver.set_script(load.script);
    subject.driver.stride = load.stride;
    let rounds = (0..options.rounds).map(|_| round(subject, peers, load, options.packets));
    let rounds = rounds.collect::<Result<Vec<_>>>()?;
    ensure!(rounds.iter().all(|round| !round.0.is_nan()), "Weir gave the wrong verdict");
    let is_request = load.forwarded
        && load.template.to == subject.requests(Flows::tcp(Family::of(load.template.to))).to;
    let expected = if is_request { u64::from(options.rounds * options.packets) } else { 0 };
    ensure!(
        subject.rig.weir.total("packets") - before == expected,
        "Weir did not count every packet as forwarded"
    );
    Ok(Figures::median(&rounds))
}

/// Packets of `count` flows, drawn by `draw`. The script is too long for a branch predictor to learn.
pub fn shuffled(
    count: u32,
    step: impl Fn(u32) -> Step,
    draw: fn(&mut fastrand::Rng, u32) -> u32,
) -> Vec<Step> {
    let mut random = fastrand::Rng::with_seed(count.into());
    (0..(2 * count).max(8192)).map(|_| step(draw(&mut random, count))).collect()
}

pub fn uniform(random: &mut fastrand::Rng, count: u32) -> u32 {
    random.u32(..count)
}

/// Each flow is drawn in inverse proportion to its number.
#[expect(clippy::cast_sign_loss, reason = "a power is positive")]
pub fn zipf(random: &mut fastrand::Rng, count: u32) -> u32 {
    f64::from(count + 1).powf(random.f64()) as u32 - 1
}

pub fn row(labels: &[&str], Figures(ours, theirs): &Figures) -> Vec<String> {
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

pub fn header<const N: usize>(labels: [&str; N], peers: &[Peer]) -> Vec<String> {
    let peers = peers.iter().flat_map(|peer| [peer.name.clone(), "Ratio".to_owned()]);
    strings(labels).into_iter().chain(["Weir".to_owned()]).chain(peers).collect()
}

pub fn chosen(options: &Options) -> impl Iterator<Item = Mode> {
    Mode::ALL.into_iter().filter(|mode| options.mode.is_empty() || options.mode.contains(mode))
}

/// Gives everyone the flows up to `count`, and checks that Weir tracks them.
pub fn open(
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
