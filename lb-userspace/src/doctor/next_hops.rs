//! The way to each backend and gateway, and what blocks it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::{IpAddr, Ipv4Addr},
};

use anyhow::Result;
use futures_util::future::join_all;
use lb_common::{backend::Mode, net::Family};

use super::{
    report::{Check, Finding, Host, Report, group, list},
    shell::{each, foremost, quote, set_link},
    site::Site,
    subject::Service,
    wire::{Call, Door, Wire},
};
use crate::{
    network::{
        NextHop, Route,
        inspect::{self, Entry},
    },
    plan::Obstacle,
};

/// The backends and the gateways that can be sent to.
#[derive(Default)]
pub struct Ways {
    pub backends: BTreeMap<IpAddr, Way>,
    pub doors: HashMap<NextHop, Door>,
}

#[derive(Clone, Copy)]
pub struct Way {
    pub route: Route,
    pub mtu: u16,
    pub door: Door,
    pub is_on_segment: bool,
}

impl Call {
    /// `None` where this host cannot ask: off Ethernet, or for IPv6 with no address of its own.
    pub fn on(site: &Site, NextHop { ifindex, address: target }: NextHop) -> Option<Self> {
        let own = Door { ifindex, mac: site.topology.devices.get(&ifindex)?.mac? };
        let nobody = target.is_ipv4().then_some(Ipv4Addr::UNSPECIFIED.into());
        Some(Self { own, from: site.neighbourly_address(ifindex, target).or(nobody)?, target })
    }
}

pub async fn check(site: &Site, wire: &Wire, report: &mut Report) -> Result<Ways> {
    let (mut routes, mut blocked) = (BTreeMap::new(), BTreeMap::new());
    for (service, backend) in site.subject.backends() {
        match route(site, service, backend.address) {
            Ok(route) => _ = routes.insert(backend.address, route),
            Err(obstacle) => _ = blocked.insert(backend.address, (obstacle, service.mode)),
        }
    }
    routes.retain(|backend, _| !blocked.contains_key(backend));
    let gateways = site.topology.default_gateways.iter().copied();
    let hops = routes.values().map(|(route, _)| route.next_hop).chain(gateways).collect();
    let mut ways = Ways { doors: resolve(site, wire, hops).await?, ..Ways::default() };

    let mut silent = Vec::new();
    for (backend, (route, mtu)) in routes {
        let is_on_segment = route.next_hop.address == backend;
        match ways.doors.get(&route.next_hop) {
            Some(&door) => {
                _ = ways.backends.insert(backend, Way { route, mtu, door, is_on_segment });
            }
            None => silent.push(((!is_on_segment).then_some(route.next_hop.address), backend)),
        }
    }
    let unreached = blocked.len() + silent.len();
    report.findings.extend(misrouted(site, blocked));
    report.findings.extend(unresolved(site, silent));
    if unreached > 0 {
        let why = format!("{unreached} of the backends cannot be reached");
        report.skip_all(&[Check::BackendVip, Check::BackendArp, Check::NatReplies], &why);
    }
    Ok(ways)
}

fn route(site: &Site, service: &Service, backend: IpAddr) -> Result<(Route, u16), Obstacle> {
    let (route, mtu) = site.wiring.route(backend, service.mode, &site.topology)?;
    let needs_source =
        service.tunnel.is_some() || (service.mode == Mode::FullNat && service.snat.is_empty());
    if needs_source && route.source.is_none() { Err(Obstacle::NoSource) } else { Ok((route, mtu)) }
}

/// Asks afresh, and not through the kernel, whose table may be stale or too small for them all.
async fn resolve(
    site: &Site,
    wire: &Wire,
    hops: BTreeSet<NextHop>,
) -> Result<HashMap<NextHop, Door>> {
    let entries = inspect::neighbours().await?;
    let doors = hops.into_iter().map(async |hop| {
        let mac = match entries.get(&hop) {
            Some(&Entry::Fixed(mac)) => mac,
            Some(&Entry::Learned(mac)) => wire.resolve(Call::on(site, hop)?, Some(mac)).await?,
            _ => wire.resolve(Call::on(site, hop)?, None).await?,
        };
        Some((hop, Door { ifindex: hop.ifindex, mac }))
    });
    Ok(join_all(doors).await.into_iter().flatten().collect())
}

#[derive(Eq, Ord, PartialEq, PartialOrd)]
enum Mend {
    Route { ifindex: u32, via: Option<IpAddr> },
    ByHand(String),
}

fn mend(site: &Site, backend: IpAddr, obstacle: &Obstacle, mode: Mode) -> Mend {
    let by_hand = |step: &str| Mend::ByHand(step.to_owned());
    let gateway = site.gateway(Family::of(backend));
    let gateway = gateway.filter(|it| site.serves(it.ifindex) && mode != Mode::Dsr);
    match (obstacle, site.segment(backend), gateway) {
        _ if site.topology.own_addresses.contains(&backend) => by_hand("Take it out of `backends`"),
        (Obstacle::NoSource, ..) => by_hand("Give this host an address of that family"),
        (_, Some((ifindex, _)), _) => Mend::Route { ifindex, via: None },
        (Obstacle::OtherInterface(name), ..) => by_hand(&format!("Add {name} to `interfaces`")),
        (.., Some(NextHop { ifindex, address })) => Mend::Route { ifindex, via: Some(address) },
        (Obstacle::BehindGateway(_), ..) => by_hand("Use `ipip`, `gue` or `full-nat`"),
        _ => by_hand("Correct it in `backends`, or add a route to it by one of `interfaces`"),
    }
}

fn misrouted(
    site: &Site,
    blocked: BTreeMap<IpAddr, (Obstacle, Mode)>,
) -> impl Iterator<Item = Finding> {
    let cases = blocked.into_iter().map(|(backend, (obstacle, mode))| {
        ((obstacle.to_string(), mend(site, backend, &obstacle, mode)), backend)
    });
    group(cases).map(|((why, mend), backends)| {
        let finding =
            Finding::new(Check::NextHops, format!("cannot send to {}: {why}", list(&backends)));
        match mend {
            Mend::Route { ifindex, via } => {
                let via = via.map(|gateway| format!(" via {gateway}")).unwrap_or_default();
                let device = quote(site.name(ifindex));
                let metric = foremost(backends[0]);
                let add = |to: &str| format!("ip route replace {to}{via} dev {device}{metric}");
                finding.run(Host::Balancer, each(&backends, add))
            }
            Mend::ByHand(step) => {
                finding.by_hand(step).run(Host::Balancer, site.subject.reload.clone())
            }
        }
    })
}

/// Each backend comes with its gateway, if it is that which is silent.
fn unresolved(site: &Site, silent: Vec<(Option<IpAddr>, IpAddr)>) -> impl Iterator<Item = Finding> {
    let cases = silent
        .into_iter()
        .map(|(gateway, backend)| ((gateway, site.subnet(gateway.unwrap_or(backend))), backend));
    group(cases).map(|((gateway, subnet), backends)| {
        let question = if subnet.addr().is_ipv4() { "ARP" } else { "neighbour solicitations" };
        let (who, host) = match gateway {
            Some(it) => (format!("{it}, the gateway to {}", list(&backends)), Host::Router([it])),
            None => (list(&backends), Host::Backends(backends)),
        };
        Finding::new(Check::NextHops, format!("no answer to {question} comes from {who}"))
            .by_hand("See that the address is right, and that its host is on and plugged in")
            .run(host, set_link(subnet, "up arp on"))
    })
}
