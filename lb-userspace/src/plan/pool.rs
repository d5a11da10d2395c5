//! Which of a service's backends take new flows.

use std::sync::Arc;

use lb_common::{net::Family, service};

use super::Standing;
use crate::{
    config::{Service, WhenAllDown},
    ledger::Admin,
    table::{self, Member, Rendering},
};

/// All that a lookup table depends on.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Recipe {
    pub rendering: Rendering,
    pub members: Arc<[Member]>,
}

/// The backends among which one family of a service chooses.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pool {
    /// The live ones.
    pub members: Vec<service::Member>,
    pub weights: Vec<u32>,
    pub recipe: Option<Recipe>,
    /// Whether the hash alone chooses among them.
    pub hashed: bool,
    /// How many members it could come to have.
    pub candidates: usize,
}

impl Pool {
    /// Also marks the standings of those that it puts to work.
    pub(super) fn new(service: &Service, family: Family, standings: &mut [Standing]) -> Self {
        if !service.has_family(family) {
            return Self::default();
        }
        let mut pool = Self {
            candidates: service.backends.len(),
            hashed: service.is_by_table(),
            ..Self::default()
        };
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
                    // One that is out keeps its place in the table as it would be at full weight.
                    let weight = if live { standing.weight } else { standing.nominal_weight };
                    let member = service::Member {
                        backend: standing.id,
                        max_connections: standing.max_connections.unwrap_or(u32::MAX),
                    };
                    (Member { identity: table::identity(backend.endpoint), weight, live }, member)
                })
                .collect();
            if entrants.iter().any(|(entrant, _)| entrant.live) {
                entrants.sort_unstable_by_key(|(entrant, _)| *entrant);
                (pool.weights, pool.members) = entrants
                    .iter()
                    .filter(|(it, _)| it.live)
                    .map(|(it, member)| (it.weight, *member))
                    .unzip();
                let members = || entrants.iter().map(|(entrant, _)| *entrant).collect();
                pool.recipe = Rendering::of(service.scheduler)
                    .map(|rendering| Recipe { rendering, members: members() });
                break;
            }
        }
        pool
    }
}
