//! What the daemon must remember to give flows their meaning: ids, drains, and what is on its way out.
//!
//! It is saved beside the pinned maps before any of its ids is used.

mod enrol;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use lb_common::{
    backend::Mode,
    ids::{AddressId, BackendId, LinkId},
    net::Protocol,
};
use serde::{Deserialize, Serialize};

use crate::{
    clock::Moment,
    config::{Endpoint, PortRange, Service},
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
    token: u32,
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
    /// The port that it was probed and known by.
    pub port: Option<u16>,
    pub tenure: Tenure,
    /// The same server in the config, under another mode or range of ports. This record then lasts
    /// as long as its connections do.
    pub successor: Option<BackendId>,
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

impl Ledger {
    /// The backends of the config, and those on their way out.
    pub fn backend_ids(&self) -> HashMap<Identity, BackendId> {
        self.backends.iter().map(|(&id, record)| (record.identity.clone(), id)).collect()
    }

    /// A number that stands for a service under any name.
    pub fn token(&self, service: &str) -> u32 {
        self.services[service].token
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
                .filter(|(_, record)| record.tenure == Tenure::Over || record.successor.is_some())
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
