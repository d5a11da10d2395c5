//! What the daemon must remember to give flows their meaning: ids, drains, and what is on its way out.
//!
//! It is saved beside the pinned maps before any of its ids is used.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use lb_common::{
    backend::Mode,
    flow::Geometry,
    ids::{AddressId, BackendId, LinkId},
    net::Protocol,
};
use serde::{Deserialize, Serialize};

use crate::{
    clock::Moment,
    config::{Config, Endpoint, PortRange, Service},
};

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Ledger {
    pub backends: BTreeMap<BackendId, BackendRecord>,
    pub addresses: BTreeMap<IpAddr, AddressRecord>,
    /// By device name, since an index does not survive the device being made again.
    pub links: BTreeMap<String, LinkId>,
    /// What each service listens on, by which it is known if its name changes.
    services: BTreeMap<Arc<str>, Listens>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
struct Listens {
    vips: Vec<IpAddr>,
    ports: PortRange,
    protocol: Protocol,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Admin {
    #[default]
    Enabled,
    Draining,
    Disabled,
}

impl Admin {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Enabled => "enabled",
            Self::Draining => "draining",
            Self::Disabled => "disabled",
        }
    }
}

/// What must stay the same for a backend's flows to go on being its flows.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Identity {
    pub service: Arc<str>,
    pub endpoint: Endpoint,
    pub mode: Mode,
    pub protocol: Protocol,
}

impl Identity {
    pub fn of(service: &Service, endpoint: Endpoint) -> Self {
        Self {
            service: service.name.clone(),
            endpoint,
            mode: service.mode,
            protocol: service.protocol,
        }
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct BackendRecord {
    pub identity: Identity,
    pub admin: Admin,
    /// When it was added, or last changed by `drain`, `disable` or `enable`.
    pub joined: Moment,
    /// The file's weight, and what the `weight` command has put in its place.
    pub weight: u16,
    pub weight_override: Option<u16>,
    // Its flows need these after its service has gone.
    pub idle: Duration,
    pub gue_port: u16,
    pub tenure: Tenure,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct AddressRecord {
    pub id: AddressId,
    /// Whether it is a source address of `full-nat`.
    pub is_source: bool,
    /// For each flow table, how long it may hold flows to this address as a VIP.
    pub tables: [Tenure; 4],
    /// Whether it is a VIP in the config, with or without tracking.
    pub is_vip: bool,
}

/// How long something has left.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Tenure {
    /// It is in the config, and its flows will get this long once it is not.
    Configured {
        grace: Duration,
    },
    Retiring {
        until: Moment,
    },
    #[default]
    Over,
}

impl Tenure {
    fn of(service: &Service) -> Self {
        Self::Configured {
            grace: if service.protocol == Protocol::Tcp { service.drain } else { Duration::ZERO },
        }
    }

    /// What it becomes when the config no longer has it.
    fn lapsed(self, now: Moment) -> Self {
        let until = match self {
            Self::Configured { grace } => now + grace,
            Self::Retiring { until } => until,
            Self::Over => now,
        };
        if until > now { Self::Retiring { until } } else { Self::Over }
    }

    pub fn is_configured(self) -> bool {
        matches!(self, Self::Configured { .. })
    }
}

impl AddressRecord {
    pub fn has_flows_as_vip(&self) -> bool {
        self.tables.iter().any(|&tenure| tenure != Tenure::Over)
    }

    fn is_unused(&self) -> bool {
        !(self.is_vip || self.is_source || self.has_flows_as_vip())
    }
}

/// Ids that nothing needs but flows, if there are any left.
#[derive(Clone, Debug, Default)]
pub struct Unused {
    pub backends: HashSet<BackendId>,
    pub addresses: HashSet<AddressId>,
}

/// The numbers from 1 to `last` that are not `taken`.
fn vacancies(taken: impl Iterator<Item = u32>, last: u32) -> impl Iterator<Item = u32> {
    let taken: HashSet<_> = taken.collect();
    (1..=last).filter(move |number| !taken.contains(number))
}

impl Ledger {
    /// Brings the records in line with `config`. `sources` are the addresses that routes give
    /// `full-nat`, and `links` the names of the devices that carry traffic.
    pub fn enrol<'a>(
        &mut self,
        config: &Config,
        sources: &BTreeSet<IpAddr>,
        links: impl Iterator<Item = &'a str>,
        now: Moment,
    ) -> Result<()> {
        self.follow_renames(config);
        self.enrol_backends(config, now)?;
        self.enrol_addresses(config, sources, now)?;
        for name in links {
            let id = u16::try_from(self.links.len() + 1)
                .context("too many interfaces have come and gone")?;
            self.links.entry(name.to_owned()).or_insert(LinkId(id));
        }
        Ok(())
    }

    fn follow_renames(&mut self, config: &Config) {
        let listens = |s: &Service| {
            (s.name.clone(), Listens { vips: s.vips.clone(), ports: s.ports, protocol: s.protocol })
        };
        let before =
            std::mem::replace(&mut self.services, config.services.iter().map(listens).collect());
        let mut arrivals = HashMap::new();
        for (name, new) in self.services.iter().filter(|(name, _)| !before.contains_key(*name)) {
            arrivals
                .extend(new.vips.iter().map(|vip| ((vip, new.ports.first, new.protocol), name)));
        }
        // A name that old records still bear is not free to be taken over.
        let borne: HashSet<_> =
            self.backends.values().map(|record| record.identity.service.clone()).collect();
        let mut renamed = HashMap::new();
        for (name, old) in before.iter().filter(|(name, _)| !self.services.contains_key(*name)) {
            let successor =
                old.vips.iter().find_map(|vip| arrivals.get(&(vip, old.ports.first, old.protocol)));
            if let Some(&successor) = successor.filter(|new| {
                !borne.contains(**new) && !renamed.values().any(|taken| taken == *new)
            }) {
                renamed.insert(name, successor);
            }
        }
        for record in self.backends.values_mut() {
            if let Some(&name) = renamed.get(&record.identity.service) {
                record.identity.service = name.clone();
            }
        }
    }

    pub fn backend_ids(&self) -> HashMap<Identity, BackendId> {
        self.backends.iter().map(|(&id, record)| (record.identity.clone(), id)).collect()
    }

    fn enrol_backends(&mut self, config: &Config, now: Moment) -> Result<()> {
        let mut absent = self.backend_ids();
        let mut vacant = vacancies(
            absent.values().map(|id| id.0).collect::<Vec<_>>().into_iter(),
            (1 << BackendId::BITS) - 1,
        );
        for service in &config.services {
            for backend in &service.backends {
                let identity = Identity::of(service, backend.endpoint);
                let id = absent.remove(&identity).or_else(|| vacant.next().map(BackendId));
                let id = id.context(
                    "too many removed backends still have flows; try again after `timeouts.drain`",
                )?;
                let kept = self.backends.get(&id).filter(|record| record.tenure.is_configured());
                let record = BackendRecord {
                    identity,
                    admin: kept.map_or(Admin::Enabled, |kept| kept.admin),
                    joined: kept.map_or(now, |kept| kept.joined),
                    weight: backend.weight,
                    weight_override: kept
                        .filter(|kept| kept.weight == backend.weight)
                        .and_then(|kept| kept.weight_override),
                    idle: service.idle,
                    gue_port: service.gue_port,
                    tenure: Tenure::of(service),
                };
                self.backends.insert(id, record);
            }
        }
        for id in absent.into_values() {
            self.backends.entry(id).and_modify(|record| record.tenure = record.tenure.lapsed(now));
        }
        Ok(())
    }

    fn enrol_addresses(
        &mut self,
        config: &Config,
        sources: &BTreeSet<IpAddr>,
        now: Moment,
    ) -> Result<()> {
        let taken: Vec<_> = self.addresses.values().map(|record| record.id.into()).collect();
        let mut vacant = vacancies(taken.into_iter(), u16::MAX.into());
        let named =
            config.services.iter().flat_map(|service| service.vips.iter().chain(&service.snat));
        for address in named.chain(sources) {
            if !self.addresses.contains_key(address) {
                let id = vacant
                    .next()
                    .context("too many removed addresses still have flows; try again later")?;
                let record = AddressRecord {
                    id: AddressId(id as u16),
                    is_source: false,
                    is_vip: false,
                    tables: Default::default(),
                };
                self.addresses.insert(*address, record);
            }
        }

        for (address, record) in &mut self.addresses {
            (record.is_source, record.is_vip) = (sources.contains(address), false);
            record.tables = record.tables.map(|tenure| tenure.lapsed(now));
        }
        for service in &config.services {
            for source in &service.snat {
                self.addresses.entry(*source).and_modify(|record| record.is_source = true);
            }
            for vip in &service.vips {
                self.addresses.entry(*vip).and_modify(|record| {
                    record.is_vip = true;
                    if service.tracked {
                        record.tables[Geometry::index(service.mode.kind(), service.protocol)] =
                            Tenure::of(service);
                    }
                });
            }
        }
        Ok(())
    }

    /// When the next thing that is retiring will be over.
    pub fn next_deadline(&self) -> Option<Moment> {
        let backends = self.backends.values().map(|record| record.tenure);
        let tenures = backends.chain(self.addresses.values().flat_map(|record| record.tables));
        tenures
            .filter_map(
                |tenure| if let Tenure::Retiring { until } = tenure { Some(until) } else { None },
            )
            .min()
    }

    pub fn unused(&self) -> Unused {
        Unused {
            backends: self
                .backends
                .iter()
                .filter(|(_, record)| record.tenure == Tenure::Over)
                .map(|(&id, _)| id)
                .collect(),
            addresses: self
                .addresses
                .values()
                .filter(|record| record.is_unused())
                .map(|record| record.id)
                .collect(),
        }
    }

    /// Frees ids that no flow names.
    pub fn forget(&mut self, unused: &Unused) {
        self.backends.retain(|id, _| !unused.backends.contains(id));
        self.addresses.retain(|_, record| !unused.addresses.contains(&record.id));
    }
}

impl Unused {
    pub fn is_empty(&self) -> bool {
        self.backends.is_empty() && self.addresses.is_empty()
    }

    /// Keeps those that are in `other` too.
    pub fn narrow(&mut self, other: &Self) {
        self.backends.retain(|id| other.backends.contains(id));
        self.addresses.retain(|id| other.addresses.contains(id));
    }
}
