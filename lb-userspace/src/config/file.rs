//! The file as it is written. Every key is optional here, so that one flaw does not hide the next.
//! The comments on the keys are what editors show, through the schema.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use ipnet::IpNet;
use lb_common::{backend::Mode, net::Protocol, schedule::Scheduler, service::HashKey};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use super::{
    Endpoint, Limits, PortRange, WhenAllDown, XdpMode,
    values::{Brief, List, Number, Off, Optional, PortNumber, Scalar, Statuses},
};

type Key<T> = Option<Scalar<T>>;
type Keys<T> = Option<List<Scalar<T>>>;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "keys such as `interfaces` and `services`")]
#[schemars(title = "Weir config", extend("patternProperties" = {"^x-": {"description": "Free to hold anchors."}}))]
pub struct File {
    /// Where VIP traffic arrives, and where backends are reached. Name a bond, not its ports.
    pub interfaces: Keys<String>,
    /// How to attach. `auto`, the default, is native if every interface can, and otherwise generic.
    pub xdp: Key<XdpMode>,
    /// Balancers that share a VIP must share this. Default: 0.
    pub hash_seed: Key<Number<0, { u64::MAX }>>,
    /// The most services, backends and flows.
    pub limits: Option<FileLimits>,
    /// The address and port at which Prometheus can scrape. Default: `none`.
    pub metrics: Key<Optional<SocketAddr>>,
    /// What to balance. The list may be empty.
    pub services: Option<List<Service>>,
    /// How to draw traffic for the VIPs to this balancer. Default: `none`.
    pub announce: Option<Brief<Off, Announce>>,
    /// Shares flows with other balancers. Default: `none`.
    pub sync: Option<Brief<Off, Sync>>,
    /// Answers DNS queries with the VIPs of services that are up. Default: `none`.
    pub dns: Option<Brief<Off, Dns>>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Announce {
    /// The kernel table that holds a route to each VIP that is served, for a BGP daemon to export.
    pub route_table: Key<Number<1, { u32::MAX as u64 }>>,
    /// Whether to answer ARP and neighbour solicitations for the VIPs. Default: `false`.
    pub arp: Key<bool>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("required" = ["listen", "peers", "key_file"]))]
pub struct Sync {
    /// The address and port at which peers reach this balancer.
    pub listen: Key<SocketAddr>,
    /// The addresses and ports of at most 64 balancers. This one may be among them.
    pub peers: Keys<SocketAddr>,
    /// The file with the secret that all peers share.
    pub key_file: Key<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("required" = ["listen", "names"]))]
pub struct Dns {
    /// The address and port at which to answer.
    pub listen: Key<SocketAddr>,
    /// How long resolvers may keep an answer. Default: `10s`.
    pub ttl: Key<Duration>,
    /// Each host name, with the services that are behind it.
    pub names: Option<BTreeMap<String, List<Scalar<String>>>>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "the keys `services`, `backends` or `flows`")]
pub struct FileLimits {
    /// The most services. Default: 1024.
    pub services: Key<Number<1, { Limits::MOST.services as u64 }>>,
    /// The most backends, over all services. Default: 16384.
    pub backends: Key<Number<1, { Limits::MOST.backends as u64 }>>,
    /// The most flows in each flow table. Only this limit takes memory. Default: 2000000.
    pub flows: Key<Number<1, { Limits::MOST.flows as u64 }>>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a service, with keys such as `name` and `vip`")]
#[schemars(extend("required" = ["name", "vip", "port", "mode", "backends"]))]
pub struct Service {
    /// What commands, logs and metrics call it: printable text of up to 200 bytes.
    pub name: Key<String>,
    /// The address that clients use, or a list of them, IPv4 or IPv6.
    pub vip: Keys<IpAddr>,
    /// A port, a range such as `8000-8099`, or `any`.
    pub port: Key<PortRange>,
    /// The transport protocol. Default: `tcp`.
    pub protocol: Key<Protocol>,
    /// How packets reach the backends. Only `full-nat` needs nothing of them.
    pub mode: Key<Mode>,
    /// For `full-nat`: the source addresses. Default: the route's source address.
    pub snat: Keys<IpAddr>,
    /// For `gue`: the port on which the backends listen. Default: 6080.
    pub gue_port: Key<PortNumber>,
    /// How a new flow gets its backend. Default: `maglev`.
    pub scheduler: Key<Scheduler>,
    /// For `two-choices`: what makes a backend the less loaded. Default: `connections`.
    pub compare: Key<Compare>,
    /// The key for `maglev`, `ring`, `two-choices` and `idle-first`. Default: `flow`.
    pub hash: Key<HashKey>,
    /// A client stays with its backend until it has been idle this long. Default: `none`.
    pub affinity: Key<Optional<Duration>>,
    /// How long a new or returning backend takes to reach its weight. Default: `0s`.
    pub slow_start: Key<Duration>,
    /// Asks an agent on each backend for its weight and state. Default: `none`.
    pub agent: Option<Brief<Off, Agent>>,
    /// Whether to steer weights by the load that agents report. Default: `false`.
    pub adaptive: Key<bool>,
    /// Has this balancer use only some of the backends. Default: `none`.
    pub subset: Option<Brief<Off, Subset>>,
    /// `never` keeps no flows, so connections move when backends change. Default: `always`.
    pub tracking: Key<Tracking>,
    /// How long flows are kept.
    pub timeouts: Option<Timeouts>,
    /// `reject`, the default, answers with a RST or an ICMP error. `use-all` ignores health.
    pub when_all_down: Key<WhenAllDown>,
    /// The networks that may use the service. Default: everyone.
    #[serde(default, deserialize_with = "never_absent")]
    pub allow: Keys<IpNet>,
    /// The networks that may not use the service. It wins over `allow`.
    pub deny: Keys<IpNet>,
    /// The most new connections a second from one address. Default: `none`.
    pub rate_limit: Key<Optional<Number<1, 10_000_000>>>,
    /// How backends are checked. Default: `tcp` for a TCP service, and `none` for UDP.
    pub health: Option<Brief<Off, Health>>,
    /// Each is an address, an address with a port, or a set of keys. The list may be empty.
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

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "the keys `tcp`, `udp` or `drain`")]
pub struct Timeouts {
    /// How long a TCP connection may be silent. Default: `2h4m`.
    pub tcp: Key<Duration>,
    /// How long a UDP flow may be silent. Default: `2m`.
    pub udp: Key<Duration>,
    /// How long TCP connections go on after their backend is removed. Default: `5m`.
    pub drain: Key<Duration>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Health {
    /// The kind of probe. Default: `tcp`.
    #[serde(rename = "type")]
    pub kind: Key<CheckType>,
    /// The port to probe. Default: the backend's.
    pub port: Key<PortNumber>,
    /// Whether the direct modes probe the VIP on the backend, or its own address. Default: `vip`.
    pub via: Key<Via>,
    /// Whether failing traffic sets off a probe at once. Default: `true`.
    pub passive: Key<bool>,
    /// For `http` and `https`: the path to get. Default: `/`.
    pub path: Key<String>,
    /// The Host header, the SNI, and the name that the certificate must have.
    pub host: Key<String>,
    /// For `http` and `https`: statuses that pass, such as `204` or `2xx`. Default: `200-399`.
    pub status: Keys<Statuses>,
    /// For `http` and `https`: text that the first 64 KiB of the body must contain.
    pub body: Key<String>,
    /// For `grpc`: whether to use TLS. Default: `false`.
    pub tls: Key<bool>,
    /// Whether to verify the backend's certificate. Default: `true`.
    pub verify: Key<bool>,
    /// A PEM file with the certificates to trust. Default: the system's roots.
    pub ca_file: Key<String>,
    /// For `grpc`: the service to ask about. Default: the whole server.
    pub service: Key<String>,
    /// For `dns`: the name to resolve. Without one, any answer but SERVFAIL passes.
    pub name: Key<String>,
    /// For `udp`: the text to send.
    pub send: Option<String>,
    /// For `udp`: text that the answer must contain. Without it, only a refusal fails.
    pub expect: Key<String>,
    /// The time between probes. Default: `1s`.
    pub interval: Key<Duration>,
    /// How long a probe may take. Default: `1s`.
    pub timeout: Key<Duration>,
    /// How many passes in a row bring a backend up. Default: 2.
    pub rise: Key<Number<1, 1000>>,
    /// How many failures in a row take a backend down. Default: 3.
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

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Agent {
    /// The agent's port. Default: 9777.
    pub port: Key<PortNumber>,
    /// The time between questions. Default: `2s`.
    pub interval: Key<Duration>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("required" = ["size", "index"]))]
pub struct Subset {
    /// How the subset is chosen. Default: `rocksteadier`.
    pub algorithm: Key<crate::subset::Algorithm>,
    /// How many backends this balancer uses.
    pub size: Key<Number<1, { Limits::BACKENDS_IN_SERVICE as u64 }>>,
    /// This balancer's number in its fleet, from 0.
    pub index: Key<Number<0, 1_000_000>>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("required" = ["address"]))]
pub struct Backend {
    /// The backend's own IPv4 or IPv6 address.
    pub address: Key<Endpoint>,
    /// Default: the port that the client used. Another needs `nat` or `full-nat`.
    pub port: Key<PortNumber>,
    /// Its relative share. Zero takes no new connections. Default: 1.
    pub weight: Key<Number<0, 65_535>>,
    /// Whether it serves only while no other backend can. Default: `false`.
    pub backup: Key<bool>,
    /// With this many connections it is passed over. Default: no limit.
    pub max_connections: Key<Number<1, 1_000_000_000>>,
    /// Its number for `subset`, from 0 with no gaps.
    pub index: Key<Number<0, 1_000_000>>,
}
