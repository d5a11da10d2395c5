use super::*;

const TICK: Duration = Duration::from_secs(1);
/// Mean lifetimes of a connection, in ticks.
const LIFETIMES: [f64; 2] = [30.0, 0.01];
const UNEQUAL: [f64; 10] = [1.0, 1.0, 1.0, 1.0, 1.0, 2.0, 2.0, 2.0, 2.0, 2.0];
/// Reports are off by up to this many points.
const NOISE: f64 = 4.0;

struct Machine {
    speed: f64,
    /// Its share of the connections that are open.
    share: f64,
    /// Load that is not from connections.
    spike: f64,
    out: bool,
}

/// Machines of equal weight, 60% busy on the whole.
struct Pool {
    machines: Vec<Machine>,
    lifetime: f64,
    demand: f64,
    controller: Controller<usize>,
    random: fastrand::Rng,
    changes: u32,
}

impl Pool {
    fn new(speeds: &[f64], lifetime: f64, seed: u64) -> Self {
        let share = 1.0 / speeds.len() as f64;
        let machine = |&speed| Machine { speed, share, spike: 0.0, out: false };
        Self {
            machines: speeds.iter().map(machine).collect(),
            lifetime,
            demand: 60.0 * speeds.iter().sum::<f64>(),
            controller: Controller::default(),
            random: fastrand::Rng::with_seed(seed),
            changes: 0,
        }
    }

    fn run(&mut self, ticks: u32) {
        for _ in 0..ticks {
            let weights: Vec<_> = (self.machines.iter().enumerate())
                .map(|(key, machine)| if machine.out { 0.0 } else { self.controller.factor(key) })
                .collect();
            let total: f64 = weights.iter().sum();
            let mut readings = Vec::new();
            for (key, machine) in self.machines.iter_mut().enumerate() {
                let offered = weights[key] / total;
                machine.share += (offered - machine.share) * (1.0 - (-1.0 / self.lifetime).exp());
                let noise = NOISE * (2.0 * self.random.f64() - 1.0);
                let load = self.demand * machine.share / machine.speed + machine.spike + noise;
                readings.extend((!machine.out).then_some(Reading {
                    key,
                    weight: 1.0,
                    load: Some(load.clamp(0.0, 100.0)),
                    active: (1000.0 * self.lifetime * machine.share).round(),
                    new_per_second: 1000.0 * offered,
                }));
            }
            self.changes += u32::from(self.controller.tick(&readings, TICK));
        }
    }

    fn loads(&self) -> Vec<f64> {
        self.machines.iter().map(|machine| self.demand * machine.share / machine.speed).collect()
    }
}

fn spread(loads: &[f64]) -> f64 {
    loads.iter().copied().fold(0.0, f64::max) - loads.iter().copied().fold(f64::MAX, f64::min)
}

fn pools(speeds: &[f64]) -> impl Iterator<Item = Pool> {
    LIFETIMES
        .into_iter()
        .flat_map(move |life| (0..20).map(move |seed| Pool::new(speeds, life, seed)))
}

fn reading(key: u8, load: Option<f64>) -> Reading<u8> {
    Reading { key, weight: 1.0, load, active: 0.0, new_per_second: 100.0 }
}

#[test]
fn unequal_machines_end_within_15_points_and_overshoot_by_6_at_most() {
    for mut pool in pools(&UNEQUAL) {
        let mut overshoot = 0.0_f64;
        for _ in 0..600 {
            pool.run(1);
            // The slow ones come down to 60, and the fast ones up.
            for (load, speed) in pool.loads().into_iter().zip(UNEQUAL) {
                overshoot = overshoot.max(if speed < 2.0 { 60.0 - load } else { load - 60.0 });
            }
        }
        let (gap, changes) = (spread(&pool.loads()), pool.changes);
        assert!(gap <= 15.0 && overshoot <= 6.0 && changes <= 10, "{gap} {overshoot} {changes}");
    }
}

#[test]
fn a_short_spike_is_ignored_and_a_lasting_one_is_not() {
    for (points, ticks) in [(25.0, 7), (60.0, 1)] {
        for mut pool in pools(&[1.0; 10]) {
            pool.demand /= 2.0;
            for _ in 0..5 {
                pool.machines[3].spike = points;
                pool.run(ticks);
                pool.machines[3].spike = 0.0;
                pool.run(20);
            }
            assert_eq!(pool.changes, 0);
            pool.machines[3].spike = points;
            pool.run(50);
            assert!(pool.controller.factor(3) < 0.9);
        }
    }
}

#[test]
fn a_removed_backends_load_is_shared_by_all_and_it_returns_without_a_rush() {
    for mut pool in pools(&UNEQUAL) {
        pool.run(300);
        let before: Vec<_> = pool.machines.iter().map(|machine| machine.share).collect();
        pool.machines[9].out = true;
        pool.run(300);
        let taken = (pool.machines.iter().zip(&before))
            .map(|(machine, share)| (machine.share - share) / before[9])
            .fold(0.0, f64::max);
        assert!(taken < 0.25 && spread(&pool.loads()[..9]) <= 15.0, "{taken}");

        pool.machines[9].out = false;
        let mut peak = 0.0_f64;
        for _ in 0..300 {
            pool.run(1);
            peak = peak.max(pool.loads()[9]);
        }
        assert!(peak < 70.0, "{peak}");
    }
}

#[test]
fn factors_stay_in_bounds_and_a_stale_backend_is_frozen() {
    let mut controller = Controller::default();
    let mut readings: Vec<_> = (0..8).map(|key| reading(key, Some(100.0))).collect();
    (readings[0].load, readings[1].load) = (Some(0.0), None);
    for _ in 0..100 {
        controller.tick(&readings, TICK);
    }
    let percent = |key| (controller.factor(key) * 100.0).round().to_string();
    assert_eq!([0, 1, 7, 99].map(percent), ["400", "100", "10", "100"]);
    assert!(!controller.tick(&readings, TICK));
}

#[test]
fn a_backend_at_its_floor_does_not_keep_the_next_hottest_from_relief() {
    let mut controller = Controller::default();
    for _ in 0..20 {
        let loads = [(0, 100.0), (1, 90.0), (2, 10.0)];
        controller.tick(&loads.map(|(key, load)| reading(key, Some(load))), TICK);
    }
    assert!(controller.factor(1) < 0.5);
}
