//! The part of a plan that is built into a program: VIPs, services, rules and interfaces.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use lb_common::{
    backend::Watch,
    directory::Entry,
    flow::{Geometry, Kind, Needs},
    hash::Seed,
    ids::{AddressId, ServiceId},
    link::{Arrival, Link},
    net::{Family, Protocol},
    service::{Listener, Service, Span, Subject, Vip},
    settings::Features,
};

use super::{Facts, Wire, service_id};
use crate::{
    config::{self, XdpMode},
    ledger::Tenure,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Blueprint {
    pub features: Features,
    pub seed: Seed,
    /// By [`Geometry::index`].
    pub flows: [Needs; 4],
    pub vips: Vec<Entry<Vip>>,
    pub listeners: Vec<Listener>,
    /// By [`ServiceId::index`].
    pub services: Vec<Service>,
    pub sources: Vec<AddressId>,
    /// Prefix length, prefix, and whether it is allowed.
    pub access: Vec<(u32, Subject, bool)>,
    pub arrivals: Vec<Entry<Arrival>>,
    /// By id.
    pub links: Vec<Link>,
    pub wires: BTreeSet<Wire>,
    pub xdp: XdpMode,
}

impl Blueprint {
    pub(super) fn new(facts: &Facts) -> Self {
        let Facts { config, ledger, .. } = facts;
        let mut blueprint =
            Self { seed: Seed::new(config.hash_seed), xdp: config.xdp, ..Self::default() };
        blueprint.services.resize(Family::ALL.len(), Service::default());
        for (index, service) in config.services.iter().enumerate() {
            blueprint.add_service(service_id(index), service, facts);
        }
        for record in ledger.backends.values().filter(|record| record.tenure != Tenure::Over) {
            blueprint.turn_on(Features::mode(record.identity.mode));
        }
        blueprint.add_vips(facts);
        blueprint.add_links(facts);
        blueprint
    }

    fn turn_on(&mut self, features: Features) {
        self.features = self.features.with(features);
    }

    fn needs(&mut self, kind: Kind, protocol: Protocol, ipv6: bool, config: &config::Config) {
        let needs = &mut self.flows[Geometry::index(kind, protocol)];
        *needs = Needs { flows: config.limits.flows, ipv6: needs.ipv6 || ipv6 };
    }

    fn add_service(&mut self, id: ServiceId, service: &config::Service, facts: &Facts) {
        self.turn_on(Features::mode(service.mode));
        if service.rate_limit.is_some() {
            self.turn_on(Features::RATE_LIMITS);
        }
        if service.is_filtered() {
            self.turn_on(Features::FILTERS);
            self.add_rules(id, service);
        }
        let by_table = service.is_by_table();
        if !by_table {
            self.turn_on(Features::SCHEDULERS);
        }
        if service.watch() != Watch::Nothing {
            self.turn_on(Features::GAUGES);
        }
        let affinity = service.affinity.map_or(0, |_| facts.ledger.token(&service.name));
        if affinity != 0 {
            self.turn_on(Features::AFFINITY);
            self.needs(
                Kind::Direct,
                service.protocol,
                service.has_family(Family::V6),
                facts.config,
            );
        }
        let has_rules = service.is_filtered() || service.rate_limit.is_some() || affinity != 0;
        for family in Family::ALL {
            let first = self.sources.len() as u32;
            let sources = service.snat.iter().filter(|&&source| Family::of(source) == family);
            self.sources.extend(sources.map(|source| facts.ledger.addresses[source].id));
            self.services.push(Service {
                sources: Span { first, count: self.sources.len() as u32 - first },
                rate_limit: service.rate_limit.unwrap_or(0),
                mode: service.mode,
                hash: service.hash,
                tracked: service.tracked,
                filtered: service.is_filtered(),
                affinity,
                scheduler: service.scheduler,
                by_table,
                plain: by_table && !has_rules && service.mode.kind() == Kind::Direct,
                padding: 0,
            });
        }
    }

    /// The trie finds the longest match, and `deny` must win, so what it covers is left out of `allow`.
    fn add_rules(&mut self, id: ServiceId, service: &config::Service) {
        let everyone = [IpNet::V4(ipnet::Ipv4Net::default()), IpNet::V6(ipnet::Ipv6Net::default())];
        let denied: BTreeSet<_> = service.deny.iter().copied().collect();
        let is_denied = |network: &IpNet| {
            std::iter::successors(Some(*network), IpNet::supernet)
                .any(|wider| denied.contains(&wider))
        };
        let allowed = service
            .allow
            .as_deref()
            .unwrap_or(&everyone)
            .iter()
            .filter(|network| !is_denied(network));
        for (network, allowed) in allowed
            .map(|network| (network, true))
            .chain(denied.iter().map(|network| (network, false)))
        {
            let subject = Subject::new(id.index(Family::of(network.addr())), network.addr().into());
            self.access.push((Subject::prefix(network.prefix_len()), subject, allowed));
        }
    }

    fn add_vips(&mut self, Facts { config, ledger, topology, .. }: &Facts) {
        let mut listeners = BTreeMap::<_, BTreeSet<_>>::new();
        for (index, service) in config.services.iter().enumerate() {
            let [first, last] = [service.ports.first, service.ports.last]
                .map(|port| Listener::point(service.protocol, port));
            for vip in &service.vips {
                listeners.entry(vip).or_default().insert(Listener {
                    first,
                    last,
                    service: service_id(index),
                    padding: 0,
                });
            }
        }

        for (address, record) in
            ledger.addresses.iter().filter(|(_, record)| record.is_vip || record.has_flows_as_vip())
        {
            let first = self.listeners.len() as u32;
            self.listeners.extend(listeners.remove(address).unwrap_or_default());
            let first_of = |protocol| {
                let ports = Listener::point(protocol, 0)..=Listener::point(protocol, u16::MAX);
                self.listeners[first as usize..]
                    .iter()
                    .find(|it| ports.contains(&it.first))
                    .copied()
            };
            let mut vip = Vip {
                firsts: Protocol::ALL.map(|protocol| first_of(protocol).unwrap_or_default()),
                id: record.id,
                families: Family::of(*address).bit(),
                passes: !record.is_vip || topology.own_addresses.contains(address),
                tables: 0,
                listeners: Span { first, count: self.listeners.len() as u32 - first },
            };
            for (kind, protocol) in Kind::ALL
                .into_iter()
                .flat_map(|kind| Protocol::ALL.map(|protocol| (kind, protocol)))
            {
                if record.tables[Geometry::index(kind, protocol)] != Tenure::Over {
                    vip.tables |= Vip::table(kind, protocol);
                    self.needs(kind, protocol, address.is_ipv6(), config);
                }
            }
            self.vips.push(Entry { key: (*address).into(), value: vip });
        }
    }

    fn add_links(&mut self, Facts { ledger, topology, wiring, .. }: &Facts) {
        self.links.resize(ledger.links.len() + 1, Link::default());
        for (name, link) in wiring.links.values() {
            let id = ledger.links[name];
            self.links[usize::from(id.0)] = *link;
            if link.vlan != 0 {
                self.turn_on(Features::VLANS);
            }
            // In native XDP a bond's frames arrive on its ports.
            let carriers = topology.devices.iter().filter(|(index, device)| {
                **index == link.ifindex || device.controller == Some(link.ifindex)
            });
            for (&ifindex, device) in carriers {
                let key = Arrival::key(ifindex, link.vlan, link.mac);
                self.arrivals.push(Entry { key, value: Arrival { link: id, padding: [0; 3] } });
                if ifindex == link.ifindex {
                    self.wires.insert(Wire { ifindex, name: device.name.clone() });
                }
            }
        }
    }
}
