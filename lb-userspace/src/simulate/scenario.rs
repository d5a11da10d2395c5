//! The pool and the traffic that every scheduler is given.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, bail, ensure};
use lb_common::service::HashKey;
use serde::Serialize;

use super::Options;
use crate::{
    config::{Config, Endpoint, Service, Source},
    plan::WEIGHT_UNIT,
    table::{self, Member},
};

#[derive(Clone, Debug, Serialize)]
pub struct Scenario {
    pub service: Option<String>,
    /// Sorted by identity, as tables want them.
    pub backends: Vec<Backend>,
    pub load: f64,
    pub hash: HashKey,
    pub hash_seed: u64,
    /// `None` where the hash does not tell clients apart from their connections.
    pub clients: Option<Clients>,
    pub balancers: usize,
    pub stale: f64,
    pub independent: bool,
    pub requests: usize,
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Backend {
    #[serde(flatten)]
    pub endpoint: Endpoint,
    pub weight: u16,
    /// How many requests it can serve in the unit of time.
    pub speed: f64,
}

impl Backend {
    pub fn member(&self) -> Member {
        let weight = u32::from(self.weight) * WEIGHT_UNIT;
        Member { identity: table::identity(self.endpoint), weight, live: true }
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Clients {
    pub count: u32,
    pub zipf: f64,
}

impl Scenario {
    pub fn new(options: &Options) -> Result<Self> {
        let config = match &options.config {
            Some(path) => Some(Source::read(path)?.parse()?),
            None => None,
        };
        let service =
            config.as_ref().map(|config| find(config, options.service.as_deref())).transpose()?;
        let pool = service.map_or_else(|| Ok(built_in(options.backends)), serving)?;
        let hash = options.hash.or(service.map(|service| service.hash)).unwrap_or_default();
        ensure!(
            hash == HashKey::SourceIp || options.clients.is_none() && options.zipf.is_none(),
            "--clients and --zipf make no difference without --hash source-ip"
        );
        Ok(Self {
            service: service.map(|service| service.name.to_string()),
            backends: with_speeds(&pool, &options.speeds)?,
            load: options.load,
            hash,
            hash_seed: config.as_ref().map_or(0, |config| config.hash_seed),
            clients: (hash == HashKey::SourceIp).then(|| Clients {
                count: options.clients.unwrap_or(10_000),
                zipf: options.zipf.unwrap_or(1.0),
            }),
            balancers: options.balancers.into(),
            stale: options.stale,
            independent: options.independent,
            requests: options.requests as usize,
            seed: options.seed,
        })
    }

    pub fn capacity(&self) -> f64 {
        self.backends.iter().map(|backend| backend.speed).sum()
    }
}

fn find<'a>(config: &'a Config, name: Option<&str>) -> Result<&'a Service> {
    let names: Vec<_> = config.services.iter().map(|service| &*service.name).collect();
    match (name, &config.services[..]) {
        (_, []) => bail!("the config has no services"),
        (None, [only]) => Ok(only),
        (None, _) => bail!("choose a service with --service: {}", names.join(", ")),
        (Some(name), services) => (services.iter().find(|service| &*service.name == name))
            .with_context(|| format!("there is no service {name}, only {}", names.join(", "))),
    }
}

fn serving(service: &Service) -> Result<Vec<(Endpoint, u16)>> {
    let pool: Vec<_> = (service.backends.iter())
        .filter(|backend| !backend.backup && backend.weight > 0)
        .map(|backend| (backend.endpoint, backend.weight))
        .collect();
    ensure!(!pool.is_empty(), "{} has no backend that has weight and is no backup", service.name);
    Ok(pool)
}

fn built_in(count: u16) -> Vec<(Endpoint, u16)> {
    let address = |host: u16| Ipv4Addr::from_bits(10 << 24 | u32::from(host)).into();
    (1..=count).map(|host| (Endpoint { address: address(host), port: None }, 1)).collect()
}

fn with_speeds(pool: &[(Endpoint, u16)], speeds: &[f64]) -> Result<Vec<Backend>> {
    let (given, size) = (speeds.len(), pool.len());
    ensure!(given <= size, "--speeds has {given} speeds, and the pool only {size} backends");
    let mean = pool.iter().map(|&(_, weight)| f64::from(weight)).sum::<f64>() / size as f64;
    let mut speeds = speeds.iter().copied().cycle();
    let mut backends: Vec<_> = (pool.iter())
        .map(|&(endpoint, weight)| Backend {
            endpoint,
            weight,
            speed: speeds.next().unwrap_or(f64::from(weight) / mean),
        })
        .collect();
    backends.sort_by_key(Backend::member);
    Ok(backends)
}
