//! Bringing the ledger in line with a config, so that flows keep their meaning across the change.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    net::IpAddr,
};

use anyhow::{Context, Result};
use lb_common::{
    flow::Geometry,
    hash::digest,
    ids::{AddressId, BackendId, LinkId},
    net::Protocol,
};

use super::{AddressRecord, Admin, BackendRecord, Identity, Ledger, Listens, Tenure};
use crate::{
    clock::Moment,
    config::{Backend, Config, Service},
};

type ByName<'a> = HashMap<&'a str, &'a Service>;

/// The numbers from 1 to `last` that are not `taken`.
fn vacancies(taken: HashSet<u32>, last: u32) -> impl Iterator<Item = u32> {
    (1..=last).filter(move |number| !taken.contains(number))
}

impl Listens {
    fn overlaps(&self, service: &Service) -> bool {
        self.protocol == service.protocol
            && self.ports.first <= service.ports.last
            && service.ports.first <= self.ports.last
            && service.vips.iter().any(|vip| self.vips.contains(vip))
    }
}

impl BackendRecord {
    /// It keeps what commands have done to the backend that it `continues`.
    fn new(service: &Service, backend: &Backend, continues: Option<&Self>, now: Moment) -> Self {
        Self {
            identity: Identity::of(service, backend.endpoint),
            admin: continues.map_or(Admin::Enabled, |old| old.admin),
            joined: continues.map_or(now, |old| old.joined),
            weight: backend.weight,
            weight_override: continues
                .filter(|old| old.weight == backend.weight)
                .and_then(|old| old.weight_override),
            idle: service.idle,
            gue_port: service.gue_port,
            port: service.port_of(backend.endpoint),
            tenure: Tenure::of(service),
            successor: None,
        }
    }

    /// Whether an operator would take this and a backend of the same service and address for one.
    fn resembles(&self, other: &Self) -> bool {
        self.identity.protocol == other.identity.protocol
            && (self.identity.endpoint == other.identity.endpoint || self.port == other.port)
    }
}

impl Ledger {
    /// `sources` are the addresses that routes give `full-nat`, and `links` the names of the devices
    /// that carry traffic.
    pub fn enrol<'a>(
        &mut self,
        config: &Config,
        sources: &BTreeSet<IpAddr>,
        links: impl Iterator<Item = &'a str>,
        now: Moment,
    ) -> Result<()> {
        self.enrol_services(config);
        let services = config.services.iter().map(|service| (&*service.name, service)).collect();
        self.enrol_backends(config, &services, now)?;
        self.enrol_addresses(config, &services, sources, now)?;
        for name in links {
            let id = u16::try_from(self.links.len() + 1)
                .context("too many interfaces have come and gone")?;
            self.links.entry(name.to_owned()).or_insert(LinkId(id));
        }
        Ok(())
    }

    /// A new name on the VIP and ports of one that has gone is the same service.
    fn enrol_services(&mut self, config: &Config) {
        let mut gone = std::mem::take(&mut self.services);
        let tokens: Vec<_> = config
            .services
            .iter()
            .map(|service| gone.remove(&service.name).map(|old| old.token))
            .collect();
        let mut renamed = HashMap::new();
        // A name that old records still bear is not free to be taken over.
        let borne: HashSet<_> = self
            .backends
            .values()
            .filter(|_| !gone.is_empty())
            .map(|record| record.identity.service.clone())
            .collect();
        for (service, mut token) in config.services.iter().zip(tokens) {
            if token.is_none()
                && !borne.contains(&service.name)
                && let Some((name, old)) =
                    gone.extract_if(.., |_, old| old.overlaps(service)).next()
            {
                renamed.insert(name, &service.name);
                token = Some(old.token);
            }
            let token = token.unwrap_or_else(|| digest(service.name.bytes()) as u32 | 1);
            let listens = Listens {
                vips: service.vips.clone(),
                ports: service.ports,
                protocol: service.protocol,
                token,
            };
            self.services.insert(service.name.clone(), listens);
        }
        for record in self.backends.values_mut() {
            if let Some(&name) = renamed.get(&record.identity.service) {
                record.identity.service = name.clone();
            }
        }
    }

    fn enrol_backends(&mut self, config: &Config, services: &ByName, now: Moment) -> Result<()> {
        let mut absent = self.backend_ids();
        let mut vacant =
            vacancies(self.backends.keys().map(|id| id.0).collect(), (1 << BackendId::BITS) - 1);
        let mut arrivals = Vec::new();
        for service in &config.services {
            for backend in &service.backends {
                let id = absent
                    .remove(&Identity::of(service, backend.endpoint))
                    .or_else(|| vacant.next().map(BackendId));
                let id = id.context(
                    "too many removed backends still have flows; try again after `timeouts.drain`",
                )?;
                let kept = self.backends.get(&id).filter(|record| record.tenure.is_configured());
                if kept.is_none() {
                    arrivals.push((id, service, backend));
                }
                self.backends.insert(id, BackendRecord::new(service, backend, kept, now));
            }
        }
        if !absent.is_empty() {
            self.retire(&absent.into_values().collect(), &arrivals, services, now);
        }
        Ok(())
    }

    fn retire(
        &mut self,
        absent: &BTreeSet<BackendId>,
        arrivals: &[(BackendId, &Service, &Backend)],
        services: &ByName,
        now: Moment,
    ) {
        let arrivals: HashMap<_, _> =
            arrivals.iter().map(|&(id, service, backend)| (id, (service, backend))).collect();
        let server = |record: &BackendRecord| {
            (record.identity.service.clone(), record.identity.endpoint.address)
        };
        let mut present = HashMap::<_, Vec<_>>::new();
        for (&id, record) in self.backends.iter().filter(|(id, _)| !absent.contains(id)) {
            present.entry(server(record)).or_default().push(id);
        }

        for id in absent {
            let mut old = self.backends[id].clone();
            let alike = present
                .get(&server(&old))
                .into_iter()
                .flatten()
                .copied()
                .find(|id| old.resembles(&self.backends[id]));
            old.successor = alike.filter(|_| old.tenure.is_configured());
            if let Some(successor) = old.successor {
                if let Some((service, backend)) = arrivals.get(&successor) {
                    self.backends
                        .insert(successor, BackendRecord::new(service, backend, Some(&old), now));
                }
                let new = &self.backends[&successor];
                (old.admin, old.weight, old.weight_override) =
                    (new.admin, new.weight, new.weight_override);
            }
            // An edit that removes a backend may also say how long it gets.
            if let Some(service) = services
                .get(&*old.identity.service)
                .filter(|it| old.tenure.is_configured() && it.protocol == old.identity.protocol)
            {
                old.tenure = Tenure::of(service);
            }
            // UDP flows simply move.
            old.successor = old.successor.filter(|_| old.identity.protocol == Protocol::Tcp);
            if old.successor.is_none() {
                old.tenure = old.tenure.lapsed(now);
            }
            self.backends.insert(*id, old);
        }
    }

    fn enrol_addresses(
        &mut self,
        config: &Config,
        services: &ByName,
        sources: &BTreeSet<IpAddr>,
        now: Moment,
    ) -> Result<()> {
        let mut vacant = vacancies(
            self.addresses.values().map(|record| record.id.into()).collect(),
            u16::MAX.into(),
        );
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
        for Identity { service, mode, protocol, .. } in
            self.backends.values().filter(|it| it.successor.is_some()).map(|it| &it.identity)
        {
            for vip in &services[&**service].vips {
                let table = Geometry::index(mode.kind(), *protocol);
                self.addresses
                    .entry(*vip)
                    .and_modify(|record| record.tables[table] = Tenure::of(services[&**service]));
            }
        }
        Ok(())
    }
}
