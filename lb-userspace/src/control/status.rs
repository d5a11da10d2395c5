//! The document that `weir status --json` prints. Scripts depend on its names.

use std::{collections::BTreeMap, net::IpAddr};

use lb_common::{
    backend::Mode,
    counters::{Pressure, Reason},
    flow::Kind,
    net::Protocol,
};
use serde::{Deserialize, Serialize};

use crate::{
    clock::Moment,
    config,
    daemon::Snapshot,
    kernel::{Census, Hook},
    ledger::{Admin, Tenure},
    plan::Standing,
};

#[derive(Debug, Deserialize, Serialize)]
pub struct Status {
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
    pub port: String,
    pub protocol: Protocol,
    pub mode: Mode,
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
    pub weight: u16,
    pub backup: bool,
    pub health: Health,
    pub admin: Admin,
    /// Whether it takes new connections.
    pub serving: bool,
    pub reason: String,
    /// How long its health has been as it is.
    pub health_seconds: Option<u64>,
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
        let Snapshot { config, plan, ledger, topology, store, attachment, now } = snapshot;
        let census = Census::take(store, plan, *now);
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
        let service = |(service, standings): (&config::Service, &Vec<Standing>)| Service {
            name: service.name.to_string(),
            vips: service.vips.clone(),
            port: service.ports.to_string(),
            protocol: service.protocol,
            mode: service.mode,
            backends: service
                .backends
                .iter()
                .zip(standings)
                .map(|(it, standing)| Backend::new(service, it, standing, snapshot, &census))
                .collect(),
        };
        let retiring = ledger.backends.iter().filter_map(|(id, record)| {
            let (Tenure::Retiring { until }, active @ 1..) =
                (record.tenure, census.active[id.0 as usize])
            else {
                return None;
            };
            let config::Endpoint { address, port } = record.identity.endpoint;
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
            interfaces: config.interfaces.iter().map(interface).collect(),
            services: config.services.iter().zip(&plan.standings).map(service).collect(),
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

impl Backend {
    fn new(
        service: &config::Service,
        backend: &config::Backend,
        standing: &Standing,
        snapshot: &Snapshot,
        census: &Census,
    ) -> Self {
        let sent = snapshot.store.sent(standing.id);
        let health = match &standing.verdict {
            Some(verdict) if !verdict.up => Health::Down,
            None if standing.checked => Health::Unknown,
            _ => Health::Up,
        };
        let reason = standing.complaint().unwrap_or_else(|| {
            match standing {
                Standing { admin: Admin::Draining | Admin::Disabled, .. } => "by command",
                Standing { weight: 0, .. } => "its weight is 0",
                Standing { serving: false, .. } => "a backup, and not needed",
                Standing { checked: true, .. } => "its check passes",
                _ => "it is not checked",
            }
            .to_owned()
        });
        Self {
            address: backend.endpoint.address,
            port: backend.endpoint.port.or(service.ports.single()),
            weight: standing.weight,
            backup: backend.backup,
            health,
            admin: standing.admin,
            serving: standing.serving,
            reason,
            health_seconds: standing
                .verdict
                .as_ref()
                .map(|verdict| Moment::now().since(verdict.since).as_secs()),
            packets: sent.packets,
            bytes: sent.bytes,
            connections: sent.connections,
            active: census.active[standing.id.0 as usize],
        }
    }
}
