//! How one backend stands, from all that bears on it.

use std::{collections::HashMap, time::Duration};

use lb_common::{backend::Mode, ids::BackendId, service::Weight};

use super::{Facts, Obstacle};
use crate::{
    agent::{self, Advice, State},
    clock::Moment,
    config::{Backend, Service},
    health::{Advisor, Probe, Verdict},
    ledger::{Admin, Identity},
};

/// Weights in force are in hundredths, so that 75% of 1 is not 0.
pub const WEIGHT_UNIT: u32 = 100;
/// A slow start raises the weight this many times.
const STEPS: u32 = 20;

#[derive(Clone, Debug)]
pub struct Standing {
    pub id: BackendId,
    /// By command, or else by its agent's wish.
    pub admin: Admin,
    /// In [`WEIGHT_UNIT`]s, before `adaptive` and `slow_start`.
    pub nominal_weight: u32,
    /// In [`WEIGHT_UNIT`]s.
    pub weight: u32,
    pub max_connections: Option<u32>,
    pub checked: bool,
    pub verdict: Option<Verdict>,
    pub advice: Advice,
    pub obstacle: Option<Obstacle>,
    /// When its health or its administrative state last changed.
    pub since: Moment,
    /// When its slow start takes the next step.
    pub warmer_at: Option<Moment>,
    /// Whether it takes new flows.
    pub serving: bool,
}

impl Standing {
    pub(super) fn new(
        service: &Service,
        backend: &Backend,
        ids: &HashMap<Identity, BackendId>,
        facts: &Facts,
    ) -> Self {
        let id = ids[&Identity::of(service, backend.endpoint)];
        let record = &facts.ledger.backends[&id];
        let probe = Probe::of(service, backend.endpoint);
        let verdict = probe.as_ref().and_then(|probe| facts.verdicts.get(probe).cloned());
        let heard = Advisor::of(service, backend.endpoint)
            .and_then(|agent| facts.advice.get(&agent).cloned())
            .unwrap_or_default();
        let since = verdict
            .iter()
            .map(|verdict| verdict.since)
            .fold(record.joined.max(heard.since), Moment::max);

        let nominal_weight =
            nominal_weight(record.weight_override.unwrap_or(backend.weight), heard.advice.weight);
        let factor = facts.factors.get(&id).filter(|_| service.adaptive).copied().unwrap_or(1.0);
        let (warmth, warmer_at) = warmth(service.slow_start, since, facts.now);
        #[expect(clippy::cast_sign_loss, reason = "all three are positive")]
        let weight =
            ((f64::from(nominal_weight) * factor * warmth).ceil() as u32).min(Weight::HEAVIEST);

        let path = facts.wiring.path(backend.endpoint.address, service.mode, facts);
        let needs_source = match service.mode {
            Mode::Ipip | Mode::Gue => true,
            Mode::FullNat => service.snat.is_empty(),
            Mode::Dsr | Mode::Nat => false,
        };
        Self {
            id,
            admin: if record.admin == Admin::Enabled && heard.advice.state != State::Ready {
                Admin::Draining
            } else {
                record.admin
            },
            nominal_weight,
            weight,
            max_connections: heard.advice.max_connections.or(backend.max_connections),
            checked: probe.is_some() && heard.advice.state != State::Maint,
            verdict,
            advice: heard.advice,
            obstacle: path
                .obstacle
                .or((needs_source && path.source.is_none()).then_some(Obstacle::NoSource)),
            since,
            warmer_at,
            serving: false,
        }
    }

    pub fn is_healthy(&self) -> bool {
        self.obstacle.is_none()
            && !self.advice.down
            && (!self.checked || self.verdict.as_ref().is_some_and(|verdict| verdict.up))
    }

    /// Why it is not healthy.
    pub fn complaint(&self) -> Option<String> {
        match (&self.obstacle, &self.verdict) {
            (Some(obstacle), _) => Some(obstacle.to_string()),
            _ if self.advice.down => Some("its agent reports it down".to_owned()),
            _ if !self.checked => None,
            (None, Some(verdict)) => verdict.failure.clone(),
            (None, None) => Some("it has not been probed yet".to_owned()),
        }
    }
}

fn nominal_weight(configured: u16, advised: Option<agent::Weight>) -> u32 {
    match advised {
        None => u32::from(configured) * WEIGHT_UNIT,
        Some(agent::Weight::Absolute(weight)) => u32::from(weight) * WEIGHT_UNIT,
        Some(agent::Weight::Percent(percent)) => {
            u32::from(configured).saturating_mul(percent).min(u32::from(u16::MAX) * WEIGHT_UNIT)
        }
    }
}

/// The share of its weight that a backend has so far, and when that next grows.
fn warmth(slow_start: Duration, since: Moment, now: Moment) -> (f64, Option<Moment>) {
    let step =
        (1..STEPS).find(|&step| !slow_start.is_zero() && now < since + slow_start * step / STEPS);
    step.map_or((1.0, None), |step| {
        (f64::from(step) / f64::from(STEPS), Some(since + slow_start * step / STEPS))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_start_climbs_evenly_to_the_full_weight() {
        let at = |seconds| Moment::default() + Duration::from_secs(seconds);
        let shares =
            [0, 19, 38, 39].map(|seconds| warmth(Duration::from_secs(40), at(0), at(seconds)));
        assert_eq!(shares, [(0.05, Some(at(2))), (0.5, Some(at(20))), (1.0, None), (1.0, None)]);
    }
}
