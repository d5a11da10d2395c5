//! How evenly each subsetting rule spreads frontends, and how much it churns.

use serde::Serialize;

use super::sheet::{Figure, Row, Sheet};
use crate::subset::{Algorithm, choose};

const PAIRS: usize = 300;
/// The most frontends, and the most backends.
const LARGEST: usize = 256;

#[derive(Serialize)]
pub struct Report {
    subset_size: usize,
    seed: u64,
    pub rules: [Outcome; Algorithm::ALL.len()],
}

#[derive(Debug, Serialize)]
pub struct Outcome {
    pub rule: &'static str,
    pub utilisation: f64,
    pub replaced: f64,
}

pub fn compare(size: usize, seed: u64) -> Report {
    let mut random = fastrand::Rng::with_seed(seed);
    let pairs: Vec<_> =
        std::iter::repeat_with(|| (random.usize(1..=LARGEST), random.usize(size + 1..=LARGEST)))
            // Too few frontends to cover the pool say nothing about a rule.
            .filter(|(frontends, backends)| frontends * size >= *backends)
            .take(PAIRS)
            .collect();
    let outcome = |algorithm: Algorithm| {
        let mut outcome = Outcome { rule: algorithm.name(), utilisation: 0.0, replaced: 0.0 };
        for &(frontends, backends) in &pairs {
            let (mut users, mut replaced) = (vec![0_u32; backends], 0);
            for frontend in 0..frontends as u32 {
                let grown = choose(algorithm, frontend, size, backends + 1);
                for backend in choose(algorithm, frontend, size, backends) {
                    users[backend] += 1;
                    replaced += u32::from(!grown.contains(&backend));
                }
            }
            let ideal = (frontends * size).div_ceil(backends) as f64;
            let most = f64::from(users.into_iter().fold(1, u32::max));
            outcome.utilisation += ideal / most / PAIRS as f64;
            outcome.replaced += f64::from(replaced) / (frontends * PAIRS) as f64;
        }
        outcome
    };
    Report { subset_size: size, seed, rules: Algorithm::ALL.map(outcome) }
}

impl Report {
    pub fn sheet(&self) -> Sheet {
        let row = |outcome: &Outcome| Row {
            name: outcome.rule,
            figures: vec![Figure::number(outcome.utilisation), Figure::number(outcome.replaced)],
        };
        Sheet {
            title: format!(
                "Subsets of {}, over {PAIRS} pools of up to {LARGEST} frontends and {LARGEST} backends",
                self.subset_size
            ),
            subject: "Rule",
            columns: &["Utilisation", "Replaced"],
            rows: self.rules.iter().map(row).collect(),
            notes: vec![
                "Utilisation is the ideal number of frontends on a backend over the largest. Higher is better.",
                "Replaced is how many of a frontend's backends change when the pool grows by one. Lower is better.",
            ],
        }
    }
}
