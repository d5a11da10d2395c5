//! Telling the log what a new plan has changed.

use std::{collections::HashMap, sync::Arc};

use super::balancer::InForce;
use crate::{config::Config, control::status::printable, kernel::Attachment, network::Topology};

pub fn interfaces(
    old: Option<&InForce>,
    new: &InForce,
    before: Option<&Attachment>,
    after: Option<&Attachment>,
) {
    let Some(Attachment { hook, why }) = after else { return };
    let wires = &new.plan.blueprint.wires;
    let old_wires = old.map(|old| &old.plan.blueprint.wires);
    for wire in wires {
        if before.map(|it| it.hook) != Some(*hook)
            || old_wires.is_none_or(|old| !old.contains(wire))
        {
            match why {
                Some(why) => log::warn!(
                    "{} runs generic XDP, which is much slower than native: {why}",
                    wire.name
                ),
                None => log::info!("{} runs {} XDP", wire.name, hook.name()),
            }
        }
    }
    for wire in old_wires.into_iter().flat_map(|old| old.difference(wires)) {
        log::info!("{} is no longer served", wire.name);
    }
}

pub fn backends(old: Option<&InForce>, new: &InForce) {
    let same_config = old.is_some_and(|old| Arc::ptr_eq(&old.config, &new.config));
    let before: HashMap<_, _> = old
        .iter()
        .flat_map(|old| old.plan.standings.iter().flatten())
        .map(|it| (it.id, it))
        .collect();
    for (service, standings) in new.config.services.iter().zip(&new.plan.standings) {
        let mut was_serving = standings.is_empty() && !same_config;
        for (backend, standing) in service.backends.iter().zip(standings) {
            let before = before.get(&standing.id);
            was_serving |= before.is_none_or(|before| before.serving);
            if before.is_none_or(|before| before.is_healthy()) == standing.is_healthy() {
                continue;
            }
            match standing.complaint() {
                Some(why) => {
                    log::warn!("{}: {} is down: {why}", printable(&service.name), backend.endpoint);
                }
                None => log::info!("{}: {} is up", printable(&service.name), backend.endpoint),
            }
        }
        if was_serving && !standings.iter().any(|standing| standing.serving) {
            log::warn!(
                "{}: no backend takes new connections, so they are rejected",
                printable(&service.name)
            );
        }
    }
}

/// Nothing else would tell of replies that never come, since probes leave from another address.
pub fn foreign_sources(config: &Config, topology: &Topology) {
    for service in &config.services {
        if let Some(source) =
            service.snat.iter().find(|source| !topology.own_addresses.contains(source))
        {
            log::warn!(
                "{}: this host does not have the `snat` address {source}, so the backends' network must route it here",
                printable(&service.name)
            );
        }
    }
}
