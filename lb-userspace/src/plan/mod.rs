//! What the kernel should hold, as a pure function of all that the daemon knows.
//!
//! A start, a reload, a verdict and a command all make a new plan, and the kernel gets the difference.

mod blueprint;
mod pool;
mod standing;
mod wiring;

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
};

pub use blueprint::Blueprint;
use lb_common::{
    backend::{Backend, Guess, Mode, Shortcut, Takes, Watch},
    flow::{Kind, Peers},
    ids::{AddressId, BackendId, ServiceId},
    net::{Address, Family, Port, Protocol},
};
pub use pool::{Pool, Recipe};
pub use standing::{Standing, WEIGHT_UNIT};
pub use wiring::{Obstacle, Wire, Wiring};

use crate::{
    clock::Moment,
    config::{Config, Endpoint},
    health::{Counsel, Verdicts},
    kernel::Tapping,
    ledger::{Admin, BackendRecord, Ledger, Tenure, Unused},
    network::Topology,
};

pub struct Facts<'a> {
    pub config: &'a Config,
    pub ledger: &'a Ledger,
    pub topology: &'a Topology,
    pub wiring: &'a Wiring,
    pub verdicts: &'a Verdicts,
    pub advice: &'a Counsel,
    /// What `adaptive` has made of each backend's weight.
    pub factors: &'a HashMap<BackendId, f64>,
    pub tapping: Option<Tapping>,
    pub now: Moment,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// What takes a new program to change.
    pub blueprint: Blueprint,
    pub extras: Extras,
    /// By id.
    pub addresses: Vec<Address>,
    /// By id.
    pub backends: Vec<Backend>,
    /// By [`ServiceId::index`].
    pub pools: Vec<Pool>,
    /// By [`Guess::place`].
    pub guesses: Vec<Guess>,
    /// For each service and backend of the config, in its order.
    pub standings: Vec<Vec<Standing>>,
    /// When time alone will next call for a new plan.
    pub deadline: Option<Moment>,
    pub unused: Unused,
}

/// What a program does besides forwarding. It too takes a new program to change.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Extras {
    pub journal: bool,
    pub tapping: Option<Tapping>,
}

impl Peers for Plan {
    #[inline]
    fn backend(&self, id: BackendId) -> Option<&Backend> {
        self.backends.get(id.0 as usize)
    }

    fn address(&self, id: AddressId) -> Option<Address> {
        self.addresses.get(usize::from(id.0)).copied()
    }
}

/// The id of the config's service at `index`.
pub fn service_id(index: usize) -> ServiceId {
    ServiceId(index as u32 + 1)
}

/// The source addresses that routes give `full-nat` services with no `snat`.
pub fn default_sources(config: &Config, topology: &Topology) -> BTreeSet<IpAddr> {
    let services = config
        .services
        .iter()
        .filter(|service| service.mode == Mode::FullNat && service.snat.is_empty());
    let backends = services.flat_map(|service| &service.backends);
    backends
        .filter_map(|backend| topology.routes.get(&backend.endpoint.address)?.as_ref().ok()?.source)
        .collect()
}

impl Plan {
    /// The ledger must have [enrolled](Ledger::enrol) the config.
    pub fn new(facts: &Facts) -> Self {
        let Facts { config, ledger, .. } = facts;
        let mut plan = Self {
            blueprint: Blueprint::new(facts),
            extras: Extras { journal: config.sync.is_some(), tapping: facts.tapping.clone() },
            pools: vec![Pool::default(); 2],
            deadline: ledger.next_deadline(),
            unused: ledger.unused(),
            guesses: guesses(config, ledger),
            ..Self::default()
        };

        let last = ledger.addresses.values().map(|record| usize::from(record.id.0)).max();
        plan.addresses.resize(last.unwrap_or(0) + 1, Address::default());
        for (&address, record) in &ledger.addresses {
            plan.addresses[usize::from(record.id.0)] = address.into();
        }
        plan.backends.resize(
            ledger.backends.keys().last().map_or(0, |id| id.0 as usize) + 1,
            Backend::default(),
        );
        for (id, record) in &ledger.backends {
            plan.backends[id.0 as usize] = backend(record, facts);
        }

        let ids = ledger.backend_ids();
        for (index, service) in config.services.iter().enumerate() {
            let mut standings: Vec<_> = service
                .backends
                .iter()
                .map(|backend| Standing::new(service, backend, &ids, facts))
                .collect();
            plan.pools.extend(Family::ALL.map(|family| Pool::new(service, family, &mut standings)));
            let watch = service.watch();
            let shortcut = match (service.is_filtered(), watch, service.affinity) {
                (true, ..) => Shortcut::Never,
                (false, Watch::Nothing, None) => Shortcut::Always,
                _ => Shortcut::Unchanging,
            };
            for standing in &standings {
                let backend = &mut plan.backends[standing.id.0 as usize];
                (backend.service, backend.shortcut, backend.watch) =
                    (service_id(index), shortcut, watch);
                backend.affinity = service.affinity.unwrap_or_default().into();
                plan.deadline = plan.deadline.into_iter().chain(standing.warmer_at).min();
                if standing.serving {
                    backend.takes = Takes::New;
                } else if service.protocol == Protocol::Udp && !standing.is_healthy() {
                    // Nothing is gained by sending a datagram where it will not be answered.
                    backend.takes = Takes::Nothing;
                }
                if backend.takes == Takes::Nothing {
                    backend.shortcut = Shortcut::Never;
                }
            }
            plan.standings.push(standings);
        }

        // Handshakes that began before a backend was removed still belong to its service.
        let services: HashMap<_, _> = config
            .services
            .iter()
            .enumerate()
            .map(|(index, s)| (&s.name, service_id(index)))
            .collect();
        for (id, record) in ledger
            .backends
            .iter()
            .filter(|(_, record)| !record.tenure.is_configured() || record.successor.is_some())
        {
            plan.backends[id.0 as usize].service =
                services.get(&record.identity.service).copied().unwrap_or_default();
        }
        plan
    }
}

/// Of several services on one backend, the first in the file gets the guess.
fn guesses(config: &Config, ledger: &Ledger) -> Vec<Guess> {
    let mut guesses = Vec::new();
    for service in config.services.iter().rev().filter(|service| service.mode == Mode::Nat) {
        guesses.resize(Guess::COUNT as usize, Guess::default());
        for Endpoint { address, port } in service.backends.iter().map(|backend| backend.endpoint) {
            if let Some(vip) = service.vips.iter().find(|vip| vip.is_ipv4() == address.is_ipv4()) {
                let port = port.map_or(Port::SAME, |_| Port::new(service.ports.first));
                guesses[Guess::place(address.into()) as usize] =
                    Guess { vip: ledger.addresses[vip].id, port, padding: 0 };
            }
        }
    }
    guesses
}

/// A backend that keeps its flows and takes no new ones.
fn backend(record: &BackendRecord, facts: &Facts) -> Backend {
    let (endpoint, mode) = (record.identity.endpoint, record.identity.mode);
    let path = facts.wiring.path(endpoint.address, mode, facts);
    let source = path.source.and_then(|source| facts.ledger.addresses.get(&source));
    let cut = record.admin == Admin::Disabled || record.tenure == Tenure::Over;
    Backend {
        address: endpoint.address.into(),
        source: path.source.map(Address::from).unwrap_or_default(),
        hop: path.hop,
        idle: record.idle.into(),
        service: ServiceId::NONE,
        port: match mode.kind() {
            Kind::Nat => endpoint.port.map_or(Port::SAME, Port::new),
            Kind::Direct => Port::new(record.gue_port),
        },
        source_id: source.map(|record| record.id).unwrap_or_default(),
        mode,
        family: Family::of(endpoint.address),
        takes: if cut { Takes::Nothing } else { Takes::Existing },
        mtu: path.mtu,
        ..Backend::default()
    }
}
