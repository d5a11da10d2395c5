//! The document that `weir status --json` prints. Scripts depend on its names.

mod words;

use std::{collections::BTreeMap, net::IpAddr};

use lb_common::{
    backend::Mode,
    counters::{Pressure, Reason},
    flow::Kind,
    net::Protocol,
};
use serde::{Deserialize, Serialize};
pub use words::printable;

use crate::{
    agent::State,
    clock::Moment,
    config,
    daemon::{Presence, Reloads, Snapshot},
    etcd,
    health::Probe,
    kernel::{Census, Hook},
    ledger::{Admin, Tenure},
    plan::{Standing, WEIGHT_UNIT},
    sync,
};

#[derive(Debug, Deserialize, Serialize)]
pub struct Status {
    pub presence: Presence,
    /// Whether `announce` has it ask for its VIPs' traffic.
    pub announces: bool,
    pub reloads: Reloads,
    pub etcd: Option<etcd::Status>,
    pub sync: Option<sync::Status>,
    pub interfaces: Vec<Interface>,
    pub services: Vec<Service>,
    /// Backends that have left the config, and still have connections.
    pub retiring: Vec<Retiring>,
    pub tables: Vec<FlowTable>,
    pub pressure: BTreeMap<String, u64>,
    pub drops: BTreeMap<String, u64>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Interface {
    pub name: String,
    /// `None` while the interface is missing.
    pub xdp: Option<Hook>,
    pub reason: Option<String>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Service {
    pub name: String,
    pub vips: Vec<IpAddr>,
    /// Those that have a backend for new connections.
    pub serving_vips: Vec<IpAddr>,
    pub port: String,
    pub protocol: Protocol,
    pub mode: Mode,
    pub snat: Vec<IpAddr>,
    pub gue_port: u16,
    pub scheduler: String,
    pub backends: Vec<Backend>,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Health {
    Up,
    Down,
    Unknown,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Backend {
    pub address: IpAddr,
    /// `None` if it gets whichever of several ports the client asked for.
    pub port: Option<u16>,
    /// The weight in force, after commands, agents, `adaptive` and `slow_start`.
    pub weight: serde_json::Number,
    pub max_connections: Option<u32>,
    pub backup: bool,
    pub health: Health,
    pub admin: Admin,
    /// Whether it takes new connections.
    pub serving: bool,
    pub reason: String,
    /// How long it has been in this state.
    pub state_seconds: u64,
    /// Smoothed, if the scheduler uses it.
    pub response_microseconds: Option<u64>,
    /// How long its check takes to pass, smoothed.
    pub probe_microseconds: Option<u64>,
    /// As its agent last reported.
    pub load: Option<u8>,
    pub packets: u64,
    pub bytes: u64,
    pub connections: u64,
    pub active: u64,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Retiring {
    pub service: String,
    pub address: IpAddr,
    pub port: Option<u16>,
    pub active: u64,
    pub seconds_left: u64,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct FlowTable {
    pub name: String,
    pub limit: u32,
    pub flows: u64,
    pub confirmed: u64,
}

impl Status {
    pub fn new(snapshot: &Snapshot) -> Self {
        let Snapshot { config, plan, ledger, topology, store, attachment, clock, .. } = snapshot;
        let mut census = Census::take(store, plan, clock.now());
        for (id, successor) in
            ledger.backends.iter().filter_map(|(id, record)| Some((id, record.successor?)))
        {
            census.active[successor.0 as usize] += census.active[id.0 as usize];
        }
        let interface = |name: &String| match topology.device_named(name) {
            Some(_) => Interface {
                name: name.clone(),
                xdp: Some(attachment.hook),
                reason: attachment.why.clone(),
            },
            None => Interface {
                name: name.clone(),
                xdp: None,
                reason: Some("the interface is missing".to_owned()),
            },
        };
        let service = |(index, service): (usize, &config::Service)| Service {
            name: service.name.to_string(),
            vips: service.vips.clone(),
            serving_vips: snapshot.serving_vips(index).collect(),
            port: service.ports.to_string(),
            protocol: service.protocol,
            mode: service.mode,
            snat: service.snat.clone(),
            gue_port: service.gue_port,
            scheduler: service.scheduler.name().to_owned(),
            backends: service
                .backends
                .iter()
                .zip(&plan.standings[index])
                .map(|(it, standing)| Backend::new(service, it, standing, snapshot, &census))
                .collect(),
        };
        let retiring = ledger.backends.iter().filter_map(|(id, record)| {
            let (Tenure::Retiring { until }, active @ 1..) =
                (record.tenure, census.active[id.0 as usize])
            else {
                return None;
            };
            let (address, port) = (record.identity.endpoint.address, record.port);
            Some(Retiring {
                service: record.identity.service.to_string(),
                address,
                port,
                active,
                seconds_left: until.since(Moment::now()).as_secs(),
            })
        });
        let tables =
            store.tables().into_iter().zip(census.tables).zip(store.layout.flows.needs).map(
                |((table, occupancy), needs)| {
                    let kind = if table.kind == Kind::Direct { "direct" } else { "nat" };
                    FlowTable {
                        name: format!("{kind}-{}", table.protocol.name()),
                        limit: needs.flows,
                        flows: occupancy.flows,
                        confirmed: occupancy.active,
                    }
                },
            );
        Self {
            presence: snapshot.presence,
            announces: config.announce.is_on(),
            reloads: snapshot.reloads.clone(),
            etcd: snapshot.etcd.status(),
            sync: config.sync.as_ref().map(|_| snapshot.peers.status()),
            interfaces: config.interfaces.iter().map(interface).collect(),
            services: config.services.iter().enumerate().map(service).collect(),
            retiring: retiring.collect(),
            tables: tables.filter(|table| table.limit > 0).collect(),
            pressure: Pressure::ALL
                .iter()
                .map(|&sign| (sign.name().to_owned(), store.pressure(sign)))
                .collect(),
            drops: Reason::ALL
                .iter()
                .map(|&reason| (reason.name().to_owned(), store.drops(reason)))
                .collect(),
        }
    }
}

impl Service {
    /// Whether each of its VIPs has a backend for new connections.
    pub fn is_serving(&self) -> bool {
        self.serving_vips.len() == self.vips.len()
    }
}

impl Backend {
    pub fn endpoint(&self) -> config::Endpoint {
        config::Endpoint { address: self.address, port: self.port }
    }

    fn new(
        service: &config::Service,
        backend: &config::Backend,
        standing: &Standing,
        snapshot: &Snapshot,
        census: &Census,
    ) -> Self {
        let sent = snapshot.store.sent(standing.id);
        let weight =
            serde_json::Number::from_f64(f64::from(standing.weight) / f64::from(WEIGHT_UNIT));
        let health = match &standing.verdict {
            _ if standing.advice.down => Health::Down,
            Some(verdict) if !verdict.up => Health::Down,
            None if standing.checked => Health::Unknown,
            _ => Health::Up,
        };
        let reason = standing.complaint().unwrap_or_else(|| {
            match standing {
                Standing { admin: Admin::Draining, .. }
                    if standing.advice.state != State::Ready =>
                {
                    "its agent asks for it"
                }
                Standing { admin: Admin::Draining | Admin::Disabled, .. } => "by command",
                Standing { weight: 0, .. } => "its weight is 0",
                Standing { serving: false, .. } => "a backup, and not needed",
                Standing { warmer_at: Some(_), .. } => "in slow start",
                Standing { checked: true, .. } => "its check passes",
                _ => "it is not checked",
            }
            .to_owned()
        });
        Self {
            address: backend.endpoint.address,
            port: backend.endpoint.port.or(service.ports.single()),
            weight: weight
                .filter(|_| !standing.weight.is_multiple_of(WEIGHT_UNIT))
                .unwrap_or((standing.weight / WEIGHT_UNIT).into()),
            max_connections: standing.max_connections,
            state_seconds: Moment::now().since(standing.since).as_secs(),
            response_microseconds: service
                .scheduler
                .times()
                .then(|| snapshot.store.gauge(standing.id).time.get()),
            probe_microseconds: Probe::of(service, backend.endpoint)
                .and_then(|probe| snapshot.timings.time(&probe))
                .filter(|time| health == Health::Up && !time.is_zero())
                .map(|time| time.as_micros() as u64),
            load: standing.advice.load,
            backup: backend.backup,
            health,
            admin: standing.admin,
            serving: standing.serving,
            reason,

            packets: sent.packets,
            bytes: sent.bytes,
            connections: sent.connections,
            active: census.active[standing.id.0 as usize],
        }
    }
}
