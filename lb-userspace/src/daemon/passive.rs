//! Passive checks. A backend that leaves its new connections unanswered is probed at once.
//!
//! Only the probe decides, so no client can take a healthy backend out.

use lb_common::{flow::Kind, net::Protocol};

use super::balancer::{Balancer, InForce};
use crate::{config::Service, health::Probe};

#[derive(Default)]
pub struct Suspicions(Vec<Tally>);

/// A backend's counters at the last tick.
#[derive(Clone, Copy, Default)]
struct Tally {
    connections: u64,
    answered: u64,
    /// Whether it had then been given more new connections than it had answered.
    owing: bool,
}

impl Tally {
    /// Returns whether it has gone a whole tick without answering.
    fn update(&mut self, connections: u64, answered: u64) -> bool {
        let (silent, owed) = (answered == self.answered, self.owing);
        *self = Self {
            connections,
            answered,
            owing: connections.saturating_sub(self.connections)
                > answered.saturating_sub(self.answered),
        };
        owed && silent
    }
}

/// Whether the data plane can tell that a backend has answered.
fn sees_answers(service: &Service) -> bool {
    service.tracked && (service.protocol == Protocol::Tcp || service.mode.kind() == Kind::Nat)
}

impl Suspicions {
    pub fn tick(&mut self, balancer: &Balancer) {
        let Some(InForce { config, plan }) = &balancer.in_force else { return };
        self.0.resize(plan.backends.len(), Tally::default());
        let passive = |service: &Service| {
            service.health.as_ref().is_some_and(|health| health.passive) && sees_answers(service)
        };
        for (service, standings) in
            config.services.iter().zip(&plan.standings).filter(|(service, _)| passive(service))
        {
            for (backend, standing) in service.backends.iter().zip(standings) {
                let sent = balancer.kernel.store.sent(standing.id);
                if self.0[standing.id.0 as usize].update(sent.connections, sent.answered)
                    && standing.is_healthy()
                    && let Some(probe) = Probe::of(service, backend.endpoint)
                {
                    balancer.monitor.hurry(&probe);
                }
            }
        }
    }
}
