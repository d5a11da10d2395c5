//! Keeping the schedulers' picture of each backend true, and steering adaptive weights by it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use lb_common::{backend::Watch, flow::Kind, ids::BackendId};

use super::balancer::{Balancer, InForce};
use crate::{
    adaptive::{Controller, Reading},
    clock::Moment,
    config::Service,
    health::{Advisor, Probe},
    kernel::Census,
    plan::Standing,
};

const PERIOD: Duration = Duration::from_secs(1);
/// A recount takes at most this share of the time.
const RECOUNT_SHARE: u32 = 100;

#[derive(Default)]
pub struct Loads {
    timed: Moment,
    next_recount: Moment,
    /// How far each gauge was from the last recount.
    errors: HashMap<BackendId, i64>,
    adapting: HashMap<Arc<str>, Adapting>,
}

#[derive(Default)]
struct Adapting {
    controller: Controller<BackendId>,
    ticked: Moment,
    connections: HashMap<BackendId, u64>,
}

impl Loads {
    pub fn tick(&mut self, balancer: &mut Balancer, now: Moment) {
        let Some(in_force) = balancer.in_force.clone() else { return };
        let services = || in_force.config.services.iter().zip(&in_force.plan.standings);
        if now.since(self.timed) >= PERIOD {
            self.timed = now;
            services()
                .filter(|(service, _)| service.scheduler.times())
                .for_each(|(service, standings)| time(service, standings, balancer));
        }
        if now >= self.next_recount {
            self.recount(&in_force, balancer);
            self.next_recount = now + (Moment::now().since(now) * RECOUNT_SHARE).max(PERIOD);
        }

        let mut before = std::mem::take(&mut self.adapting);
        let mut changed = false;
        for (service, standings) in services().filter(|(service, _)| service.adaptive) {
            let adapting = self
                .adapting
                .entry(service.name.clone())
                .or_insert(before.remove(&service.name).unwrap_or_default());
            changed |= adapting.tick(service, standings, balancer, now);
        }
        if changed {
            balancer.reconcile();
        }
    }

    /// A gauge misses the flows that time out. Connections also come and go during a count, so
    /// only an error that two counts agree on is corrected.
    fn recount(&mut self, InForce { plan, .. }: &InForce, balancer: &Balancer) {
        let store = &balancer.kernel.store;
        let watched: Vec<_> = (0..)
            .map(BackendId)
            .zip(&plan.backends)
            .filter(|(_, backend)| backend.watch != Watch::Nothing)
            .map(|(id, _)| id)
            .collect();
        let before = std::mem::take(&mut self.errors);
        if watched.is_empty() {
            return;
        }
        let Ok(tick) = balancer.kernel.now() else { return };
        let census = Census::take(store, plan, tick);
        for id in watched {
            let gauge = &store.gauge(id).active;
            let error = census.active[id.0 as usize].cast_signed() - gauge.get().cast_signed();
            let agreed =
                before.get(&id).map_or(0, |&earlier| error.clamp(earlier.min(0), earlier.max(0)));
            gauge.add(agreed.cast_unsigned());
            self.errors.insert(id, error - agreed);
        }
    }
}

fn time(service: &Service, standings: &[Standing], balancer: &Balancer) {
    let gauge = |standing: &Standing| &balancer.kernel.store.gauge(standing.id).time;
    if service.mode.kind() == Kind::Direct {
        for (backend, standing) in service.backends.iter().zip(standings) {
            let time = Probe::of(service, backend.endpoint)
                .and_then(|probe| balancer.monitor.time(&probe));
            gauge(standing).set(time.unwrap_or_default().as_micros() as u64);
        }
    } else {
        // A backend that was slow gets no more requests to show that it has recovered, so its time fades.
        let best = standings
            .iter()
            .filter(|it| it.serving)
            .map(|it| gauge(it).get())
            .filter(|&time| time > 0)
            .min()
            .unwrap_or(0);
        for word in standings.iter().map(gauge) {
            word.set(word.get() - word.get().saturating_sub(best) / 16);
        }
    }
}

impl Adapting {
    /// Returns whether a weight has changed.
    fn tick(
        &mut self,
        service: &Service,
        standings: &[Standing],
        balancer: &mut Balancer,
        now: Moment,
    ) -> bool {
        let elapsed = now.since(self.ticked);
        if service.agent.is_none_or(|agent| elapsed < agent.interval) {
            return false;
        }
        self.ticked = now;
        let store = &balancer.kernel.store;
        let before = std::mem::take(&mut self.connections);
        let serving =
            service.backends.iter().zip(standings).filter(|(_, standing)| standing.serving);
        let reading = |(backend, standing): (&crate::config::Backend, &Standing)| {
            let heard = Advisor::of(service, backend.endpoint)
                .and_then(|advisor| balancer.monitor.advice.get(&advisor));
            let connections = store.sent(standing.id).connections;
            self.connections.insert(standing.id, connections);
            Reading {
                key: standing.id,
                weight: standing.nominal_weight.into(),
                load: heard
                    .filter(|heard| now < heard.fresh_until && standing.warmer_at.is_none())
                    .and_then(|heard| heard.advice.load)
                    .map(f64::from),
                active: store.gauge(standing.id).active.get().cast_signed().max(0) as f64,
                new_per_second: before
                    .get(&standing.id)
                    .map_or(0, |&before| connections.saturating_sub(before))
                    as f64
                    / elapsed.as_secs_f64(),
            }
        };
        let changed = self.controller.tick(&serving.map(reading).collect::<Vec<_>>(), elapsed);
        balancer.factors.extend(
            standings.iter().map(|standing| (standing.id, self.controller.factor(standing.id))),
        );
        changed
    }
}
