//! A config that is known to make sense, with every default filled in.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    str::FromStr,
    sync::Arc,
    time::Duration,
};

use ipnet::IpNet;
use lb_common::{
    backend::{Mode, Watch},
    flow::Kind,
    net::{Family, Protocol},
    schedule::Scheduler,
    service::HashKey,
};
use serde::{Deserialize, Serialize};

use super::{Announce, Dns, Health, Sync, values::Parse};

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub interfaces: Vec<String>,
    pub xdp: XdpMode,
    pub hash_seed: u64,
    pub limits: Limits,
    pub metrics: Option<SocketAddr>,
    pub services: Vec<Service>,
    pub announce: Announce,
    pub sync: Option<Sync>,
    pub dns: Option<Dns>,
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum XdpMode {
    #[default]
    Auto,
    Native,
    Generic,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Limits {
    pub services: u32,
    pub backends: u32,
    pub flows: u32,
}

impl Limits {
    pub const DEFAULT: Self = Self { services: 1024, backends: 16_384, flows: 2_000_000 };
    /// Half of the backends' ids are kept for those that were removed and still have flows.
    pub const MOST: Self = Self { services: 65_536, backends: 262_000, flows: 64_000_000 };
    /// Beyond this, a backend's share of the lookup table is only a few slots.
    pub const BACKENDS_IN_SERVICE: usize = 16_384;
    /// VIPs and `snat` addresses together: half of their ids.
    pub const ADDRESSES: usize = 32_000;
}

#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub name: Arc<str>,
    pub vips: Vec<IpAddr>,
    pub ports: PortRange,
    pub protocol: Protocol,
    pub mode: Mode,
    pub snat: Vec<IpAddr>,
    pub gue_port: u16,
    pub scheduler: Scheduler,
    pub hash: HashKey,
    pub affinity: Option<Duration>,
    pub slow_start: Duration,
    pub agent: Option<Agent>,
    pub adaptive: bool,
    pub tracked: bool,
    /// How long a flow of its protocol may be silent.
    pub idle: Duration,
    /// How long TCP connections go on after their backend is removed.
    pub drain: Duration,
    pub when_all_down: WhenAllDown,
    /// `None` allows everyone.
    pub allow: Option<Vec<IpNet>>,
    pub deny: Vec<IpNet>,
    pub rate_limit: Option<u32>,
    pub health: Option<Health>,
    /// With `subset`, only those in the subset.
    pub backends: Vec<Backend>,
}

impl Service {
    pub fn has_family(&self, family: Family) -> bool {
        self.vips.iter().any(|&vip| Family::of(vip) == family)
    }

    /// Whether a backend can take packets that come to a VIP of this family.
    pub fn reaches(&self, backend: &Backend, family: Family) -> bool {
        self.mode.kind() == Kind::Direct || Family::of(backend.endpoint.address) == family
    }

    /// Whether a backend may be full.
    fn has_limits(&self) -> bool {
        self.tracked
            && (self.agent.is_some()
                || self.backends.iter().any(|backend| backend.max_connections.is_some()))
    }

    /// Whether its lookup table alone chooses, with no scheduler or limit to ask.
    pub fn is_by_table(&self) -> bool {
        self.scheduler.is_hashed() && !self.has_limits()
    }

    /// What the data plane must measure of its backends.
    pub fn watch(&self) -> Watch {
        if self.scheduler.times() && self.mode.kind() == Kind::Nat {
            Watch::ResponseTime
        } else if self.scheduler.counts() || self.has_limits() {
            Watch::Connections
        } else {
            Watch::Nothing
        }
    }

    pub fn is_filtered(&self) -> bool {
        self.allow.is_some() || !self.deny.is_empty()
    }

    /// Whether an operator who writes `name` may mean this backend.
    pub fn is_named(&self, backend: Endpoint, name: Endpoint) -> bool {
        let serves = |port| backend.port.map_or(self.ports.contains(port), |own| own == port);
        backend.address == name.address && name.port.is_none_or(serves)
    }

    /// The port that a backend serves on, or the first of them. `any` has none.
    pub fn port_of(&self, endpoint: Endpoint) -> Option<u16> {
        endpoint.port.or((self.ports != PortRange::ANY).then_some(self.ports.first))
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct PortRange {
    pub first: u16,
    pub last: u16,
}

impl PortRange {
    pub const ANY: Self = Self { first: 0, last: u16::MAX };

    pub fn single(self) -> Option<u16> {
        (self.first == self.last).then_some(self.first)
    }

    pub fn contains(self, port: u16) -> bool {
        (self.first..=self.last).contains(&port)
    }
}

impl fmt::Display for PortRange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.single() {
            Some(port) => port.fmt(f),
            None if *self == Self::ANY => f.write_str("any"),
            None => write!(f, "{}-{}", self.first, self.last),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum WhenAllDown {
    #[default]
    Reject,
    UseAll,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Agent {
    pub port: u16,
    pub interval: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Backend {
    pub endpoint: Endpoint,
    pub weight: u16,
    pub backup: bool,
    pub max_connections: Option<u32>,
}

/// What tells a service's backends apart.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Endpoint {
    pub address: IpAddr,
    /// `None` is whichever port the client asked for.
    pub port: Option<u16>,
}

impl Endpoint {
    /// The address and the port as they are written, without brackets.
    pub(crate) fn split(text: &str) -> (&str, Option<&str>) {
        let with_port =
            |(address, _): &(&str, &str)| !address.contains(':') || address.ends_with(']');
        let (address, port) =
            text.rsplit_once(':').filter(with_port).map_or((text, None), |(a, p)| (a, Some(p)));
        (address.trim_matches(['[', ']']), port)
    }

    /// Whether an operator who writes this may mean a backend at that address and, if it has one, port.
    pub fn names(self, address: IpAddr, port: Option<u16>) -> bool {
        self.address == address && self.port.zip(port).is_none_or(|(named, own)| named == own)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.port {
            Some(port) => SocketAddr::new(self.address, port).fmt(f),
            None => self.address.fmt(f),
        }
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Parse::parse(text).map_err(|flaw| flaw.cause)
    }
}
