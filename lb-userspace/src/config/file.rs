//! The file as it is written. Every key is optional here, so that one flaw does not hide the next.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use ipnet::IpNet;
use lb_common::{backend::Mode, net::Protocol, schedule::Scheduler, service::HashKey};
use serde::{Deserialize, Deserializer};

use super::{
    Endpoint, Limits, PortRange, WhenAllDown, XdpMode,
    values::{Brief, List, Number, Off, Optional, PortNumber, Scalar, Statuses},
};

type Key<T> = Option<Scalar<T>>;
type Keys<T> = Option<List<Scalar<T>>>;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "keys such as `interfaces` and `services`")]
pub struct File {
    pub interfaces: Keys<String>,
    pub xdp: Key<XdpMode>,
    pub hash_seed: Key<Number<0, { u64::MAX }>>,
    pub limits: Option<FileLimits>,
    pub metrics: Key<Optional<SocketAddr>>,
    pub services: Option<List<Service>>,
    pub announce: Option<Brief<Off, Announce>>,
    pub sync: Option<Brief<Off, Sync>>,
    pub dns: Option<Brief<Off, Dns>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Announce {
    pub route_table: Key<Number<1, { u32::MAX as u64 }>>,
    pub arp: Key<bool>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sync {
    pub listen: Key<SocketAddr>,
    pub peers: Keys<SocketAddr>,
    pub key_file: Key<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dns {
    pub listen: Key<SocketAddr>,
    pub ttl: Key<Duration>,
    pub names: Option<BTreeMap<String, List<Scalar<String>>>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "the keys `services`, `backends` or `flows`")]
pub struct FileLimits {
    pub services: Key<Number<1, { Limits::MOST.services as u64 }>>,
    pub backends: Key<Number<1, { Limits::MOST.backends as u64 }>>,
    pub flows: Key<Number<1, { Limits::MOST.flows as u64 }>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a service, with keys such as `name` and `vip`")]
pub struct Service {
    pub name: Key<String>,
    pub vip: Keys<IpAddr>,
    pub port: Key<PortRange>,
    pub protocol: Key<Protocol>,
    pub mode: Key<Mode>,
    pub snat: Keys<IpAddr>,
    pub gue_port: Key<PortNumber>,
    pub scheduler: Key<Scheduler>,
    pub compare: Key<Compare>,
    pub hash: Key<HashKey>,
    pub affinity: Key<Optional<Duration>>,
    pub slow_start: Key<Duration>,
    pub agent: Option<Brief<Off, Agent>>,
    pub adaptive: Key<bool>,
    pub subset: Option<Brief<Off, Subset>>,
    pub tracking: Key<Tracking>,
    pub timeouts: Option<Timeouts>,
    pub when_all_down: Key<WhenAllDown>,
    #[serde(default, deserialize_with = "never_absent")]
    pub allow: Keys<IpNet>,
    pub deny: Keys<IpNet>,
    pub rate_limit: Key<Optional<Number<1, 10_000_000>>>,
    pub health: Option<Brief<Off, Health>>,
    pub backends: Option<List<Brief<Endpoint, Backend>>>,
}

/// A key with nothing after it must not mean "everyone", as it would if it counted as absent.
fn never_absent<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Keys<IpNet>, D::Error> {
    Ok(Some(Option::deserialize(deserializer)?.unwrap_or(List(Vec::new()))))
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Tracking {
    #[default]
    Always,
    Never,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "the keys `tcp`, `udp` or `drain`")]
pub struct Timeouts {
    pub tcp: Key<Duration>,
    pub udp: Key<Duration>,
    pub drain: Key<Duration>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Health {
    #[serde(rename = "type")]
    pub kind: Key<CheckType>,
    pub port: Key<PortNumber>,
    pub via: Key<Via>,
    pub passive: Key<bool>,
    pub path: Key<String>,
    pub host: Key<String>,
    pub status: Keys<Statuses>,
    pub body: Key<String>,
    pub tls: Key<bool>,
    pub verify: Key<bool>,
    pub ca_file: Key<String>,
    pub service: Key<String>,
    pub name: Key<String>,
    pub send: Option<String>,
    pub expect: Key<String>,
    pub interval: Key<Duration>,
    pub timeout: Key<Duration>,
    pub rise: Key<Number<1, 1000>>,
    pub fall: Key<Number<1, 1000>>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum CheckType {
    Tcp,
    Http,
    Https,
    Grpc,
    Udp,
    Dns,
    Ping,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Via {
    Vip,
    Address,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Compare {
    Connections,
    Time,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Agent {
    pub port: Key<PortNumber>,
    pub interval: Key<Duration>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subset {
    pub algorithm: Key<crate::subset::Algorithm>,
    pub size: Key<Number<1, { Limits::BACKENDS_IN_SERVICE as u64 }>>,
    pub index: Key<Number<0, 1_000_000>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Backend {
    pub address: Key<Endpoint>,
    pub port: Key<PortNumber>,
    pub weight: Key<Number<0, 65_535>>,
    pub backup: Key<bool>,
    pub max_connections: Key<Number<1, 1_000_000_000>>,
    pub index: Key<Number<0, 1_000_000>>,
}
