//! Which of a service's backends take new flows.

use std::{collections::HashMap, sync::Arc};

use lb_common::{backend::Mode, ids::BackendId, net::Family};

use super::{Facts, Obstacle};
use crate::{
    config::{Backend, Service, WhenAllDown},
    health::{Probe, Verdict},
    ledger::{Admin, Identity},
    table::{self, Member},
};

/// How a configured backend stands.
#[derive(Clone, Debug)]
pub struct Standing {
    pub id: BackendId,
    pub admin: Admin,
    /// The weight in force.
    pub weight: u16,
    pub checked: bool,
    pub verdict: Option<Verdict>,
    pub obstacle: Option<Obstacle>,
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
        let path = facts.wiring.path(backend.endpoint.address, service.mode, facts);
        let needs_source = match service.mode {
            Mode::Ipip | Mode::Gue => true,
            Mode::FullNat => service.snat.is_empty(),
            Mode::Dsr | Mode::Nat => false,
        };
        Self {
            id,
            admin: record.admin,
            weight: record.weight_override.unwrap_or(backend.weight),
            checked: probe.is_some(),
            verdict: probe.and_then(|probe| facts.verdicts.get(&probe).cloned()),
            obstacle: path
                .obstacle
                .or((needs_source && path.source.is_none()).then_some(Obstacle::NoSource)),
            serving: false,
        }
    }

    pub fn is_healthy(&self) -> bool {
        self.obstacle.is_none()
            && (!self.checked || self.verdict.as_ref().is_some_and(|verdict| verdict.up))
    }

    /// Why it is not healthy.
    pub fn complaint(&self) -> Option<String> {
        let failure = || {
            self.verdict.as_ref().map_or(Some("it has not been probed yet".to_owned()), |verdict| {
                verdict.failure.clone()
            })
        };
        self.obstacle
            .as_ref()
            .map(ToString::to_string)
            .or_else(|| self.checked.then(failure).flatten())
    }
}

/// The backends among which one family of a service chooses. It is empty if none is live.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pool {
    /// All that its lookup table depends on.
    pub members: Arc<[Member]>,
    pub ids: Vec<BackendId>,
    /// How many members it could come to have.
    pub candidates: usize,
}

impl Pool {
    /// Also marks the standings of those that it puts to work.
    pub(super) fn new(service: &Service, family: Family, standings: &mut [Standing]) -> Self {
        if !service.has_family(family) {
            return Self::default();
        }
        let candidates = service.backends.len();
        let last_resort = service.when_all_down == WhenAllDown::UseAll;
        // Healthy backends, then healthy backups, then the same again whatever their health.
        let choices = [(false, false), (true, false), (false, true), (true, true)];
        for (backup, desperate) in
            choices.into_iter().filter(|&(_, desperate)| last_resort || !desperate)
        {
            let mut entrants: Vec<_> = (service.backends.iter().zip(&mut *standings))
                .filter(|(backend, standing)| {
                    backend.backup == backup
                        && standing.weight > 0
                        && service.reaches(backend, family)
                })
                .map(|(backend, standing)| {
                    let fit =
                        if desperate { standing.obstacle.is_none() } else { standing.is_healthy() };
                    let live = fit && standing.admin == Admin::Enabled;
                    standing.serving |= live;
                    let member = Member {
                        identity: table::identity(backend.endpoint),
                        weight: standing.weight.into(),
                        live,
                    };
                    (member, standing.id)
                })
                .collect();
            if entrants.iter().any(|(member, _)| member.live) {
                entrants.sort_unstable();
                let (members, ids): (Vec<_>, _) = entrants.into_iter().unzip();
                return Self { members: members.into(), ids, candidates };
            }
        }
        Self { candidates, ..Self::default() }
    }
}
