//! How each scheduler fares in one scenario.

use lb_common::schedule::Scheduler;
use serde::Serialize;

use super::{
    queues,
    scenario::{Clients, Scenario},
    sheet::{Figure, Row, Sheet},
};

/// How many flows are replayed to see where they go without a backend.
const REPLAYED: usize = 100_000;
/// With fewer requests for each backend, the queues have not filled when measuring starts.
const ENOUGH_EACH: usize = 2000;

#[derive(Serialize)]
pub struct Report {
    scenario: Scenario,
    schedulers: Vec<Outcome>,
}

#[derive(Serialize)]
struct Outcome {
    scheduler: &'static str,
    #[serde(flatten)]
    service: Quality,
    moved: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Quality {
    pub mean: f64,
    pub p99: f64,
    /// The busiest backend's utilisation over the pool's.
    pub imbalance: f64,
    /// A backend was given more than it can do, so the times grow with the length of the run.
    pub overloaded: bool,
}

pub fn compare(scenario: Scenario) -> Report {
    let outcome = |scheduler: Scheduler| Outcome {
        scheduler: scheduler.name(),
        service: measure(&scenario, scheduler),
        moved: moved(&scenario, scheduler),
    };
    Report { schedulers: Scheduler::ALL.map(outcome).into(), scenario }
}

/// The first tenth of the requests only fill the queues.
pub fn measure(scenario: &Scenario, scheduler: Scheduler) -> Quality {
    let mut warming = scenario.requests / 10;
    let mut times = Vec::with_capacity(scenario.requests - warming);
    let mut work = vec![0.0; scenario.backends.len()];
    let mut variance = work.clone();
    let (mut start, mut end) = (0.0, 0.0);
    queues::play(scenario, scheduler, |request| {
        if warming > 0 {
            (warming, start) = (warming - 1, request.arrival);
        } else {
            times.push(request.time as f32);
            work[request.backend] += request.work;
            variance[request.backend] += request.work.powi(2);
            end = request.arrival;
        }
    });
    let busiest = work.iter().copied().fold(0.0, f64::max);
    let total: f64 = work.iter().zip(&scenario.backends).map(|(work, it)| work * it.speed).sum();
    let rank = times.len() * 99 / 100;
    Quality {
        mean: times.iter().copied().map(f64::from).sum::<f64>() / times.len() as f64,
        p99: (*times.select_nth_unstable_by(rank, f32::total_cmp).1).into(),
        imbalance: busiest / (total / scenario.capacity()),
        // By more than chance explains, or a short run on a large pool would always find one.
        overloaded: work
            .iter()
            .zip(variance)
            .any(|(work, it)| work - 4.0 * it.sqrt() > end - start),
    }
}

/// The share of the other backends' flows that go elsewhere, if they are scheduled anew after one
/// backend is removed from the config.
pub fn moved(scenario: &Scenario, scheduler: Scheduler) -> Option<f64> {
    let leaver = scenario.backends.len().checked_sub(1).filter(|&others| others > 0)?;
    let mut replay = Scenario { requests: scenario.requests.min(REPLAYED), ..scenario.clone() };
    let mut before = Vec::new();
    queues::play(&replay, scheduler, |request| before.push(request.backend));
    replay.backends.truncate(leaver);
    let (mut before, mut others, mut moved) = (before.into_iter(), 0_u32, 0_u32);
    queues::play(&replay, scheduler, |request| {
        if let Some(backend) = before.next().filter(|&backend| backend != leaver) {
            others += 1;
            moved += u32::from(backend != request.backend);
        }
    });
    (others > 0).then(|| f64::from(moved) / f64::from(others))
}

impl Report {
    pub fn sheet(&self) -> Sheet {
        let row = |Outcome { scheduler, service, moved }: &Outcome| {
            let time = |time| Figure { unbounded: service.overloaded, ..Figure::number(time) };
            let moved = moved.map_or_else(Figure::none, Figure::percent);
            let imbalance = Figure::number(service.imbalance);
            Row {
                name: scheduler,
                figures: vec![time(service.mean), time(service.p99), imbalance, moved],
            }
        };
        let mut notes = vec![
            "Times are in mean service times of a backend of speed 1. Lower is better throughout.",
            "Imbalance is the busiest backend's utilisation over the pool's.",
            "Moved is the share of the others' flows that go elsewhere if scheduled anew after a backend leaves.",
        ];
        if self.schedulers.iter().any(|outcome| outcome.service.overloaded) {
            notes.push("* A backend gets more than it can do, so this time grows as long as the run lasts.");
        }
        if self.scenario.requests < ENOUGH_EACH * self.scenario.backends.len() {
            notes.push("These are few requests for so many backends. Raise --requests for figures to rely on.");
        }
        Sheet {
            title: title(&self.scenario),
            subject: "Scheduler",
            columns: &["Mean time", "99th percentile", "Imbalance", "Moved"],
            rows: self.schedulers.iter().map(row).collect(),
            notes,
        }
    }
}

fn title(scenario: &Scenario) -> String {
    let count = scenario.backends.len();
    let name = scenario.service.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
    let mut parts = vec![format!(
        "{name}{} at {:.0}% load",
        crate::cli::counted(count, "backend"),
        scenario.load * 100.0
    )];
    let speeds = || scenario.backends.iter().map(|backend| backend.speed);
    let (slowest, fastest) = (speeds().fold(f64::MAX, f64::min), speeds().fold(0.0, f64::max));
    if slowest < fastest {
        let slow = speeds().filter(|&speed| speed <= slowest).count();
        parts.push(format!("{slow} of them at {:.0}% of the top speed", slowest / fastest * 100.0));
    }
    if let Some(Clients { count, zipf }) = scenario.clients {
        parts.push(format!("{count} clients (Zipf {zipf})"));
    }
    if scenario.balancers > 1 {
        parts.push(format!("{} balancers", scenario.balancers));
    }
    if scenario.stale > 0.0 {
        parts.push(format!("counts refreshed every {}", scenario.stale));
    }
    parts.join(", ")
}
