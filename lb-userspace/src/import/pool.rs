//! From real servers to backends. IPVS sets the mode and the check for each real server and Weir for a
//! whole service, so the most common choice wins.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    hash::Hash,
};

use super::{
    convert::Service,
    lvs::{Check, Method, Probe, RealServer, VirtualServer},
    notes::Notes,
};
use crate::config::{Backend, Endpoint, PortRange};

/// Of those that are equally common, the first.
pub fn commonest<T: Eq + Hash>(items: impl Iterator<Item = T>) -> Option<T> {
    let mut counts = HashMap::new();
    for (position, item) in items.enumerate() {
        counts.entry(item).or_insert((0, Reverse(position))).0 += 1;
    }
    counts.into_iter().max_by_key(|(_, rank)| *rank).map(|(item, _)| item)
}

/// The real servers that can be this service's backends, each with the port that it is sent.
pub fn members<'a>(
    server: &'a VirtualServer,
    service: &Service,
    notes: &mut Notes,
) -> Vec<(&'a RealServer, Endpoint)> {
    let vips: HashSet<_> = service.vips.iter().collect();
    let families: HashSet<_> = vips.iter().map(|vip| vip.is_ipv4()).collect();
    let (mut members, mut seen) = (Vec::new(), HashSet::new());
    for real in &server.reals {
        let Endpoint { address, port } = real.endpoint;
        let other_port = port.filter(|&port| Some(port) != service.ports.single());
        let translates = service.method == Method::Nat && service.ports.single().is_some();
        let endpoint = Endpoint { address, port: other_port.filter(|_| translates) };
        let why = if real.method != service.method {
            "it is reached in another way than the others, and a service has one `mode`"
        } else if vips.contains(&address) {
            "it is the VIP itself, and the balancer cannot be its own backend"
        } else if service.method == Method::Nat && !families.contains(&address.is_ipv4()) {
            "NAT cannot reach it from a VIP of the other IP version"
        } else if !seen.insert(endpoint) {
            "it is listed twice"
        } else {
            if endpoint.port != other_port {
                let why = "IPVS too changes only a service's single port, and only by NAT";
                notes.left_out(&real.spot, "this backend's port", why);
            }
            members.push((real, endpoint));
            continue;
        };
        notes.left_out(&real.spot, "this backend", why);
    }
    members
}

pub fn backends(
    server: &VirtualServer,
    members: &[(&RealServer, Endpoint)],
    notes: &mut Notes,
) -> Vec<Backend> {
    let regular = || members.iter().map(|(real, _)| *real).filter(|real| !real.is_sorry);
    let heaviest = regular().min_by_key(|real| Reverse(real.weight));
    let top = heaviest.map_or(1, |real| real.weight);
    let ignores_weights = matches!(&*server.scheduler, "rr" | "lc" | "fo" | "dh");
    let divisor = top.div_ceil(u16::MAX.into()).max(1);
    if ignores_weights
        && server.scheduler != "fo"
        && regular().any(|it| ![0, top].contains(&it.weight))
    {
        notes.left_out(&server.spot, "the weights", format!("`{}` ignores them", server.scheduler));
    } else if !ignores_weights && divisor > 1 {
        notes.add(
            &server.spot,
            format!("the weights are divided by {divisor}, to fit within 65535"),
        );
    }
    let backend = |&(real, endpoint): &(&RealServer, Endpoint)| {
        if real.weight == 0 {
            notes.add(&real.spot, "this backend keeps its weight of 0, so it takes no connections");
        }
        let stands_by =
            server.scheduler == "fo" && heaviest.is_some_and(|it| !std::ptr::eq(it, real));
        Backend {
            endpoint,
            weight: if ignores_weights { real.weight.min(1) } else { real.weight.div_ceil(divisor) }
                as u16,
            backup: real.is_sorry || stands_by,
            max_connections: Some(real.most_connections).filter(|&most| most != 0),
        }
    };
    members.iter().map(backend).collect()
}

pub fn check(
    members: &[(&RealServer, Endpoint)],
    ports: PortRange,
    notes: &mut Notes,
) -> Option<Check> {
    // With no port, a check goes to the one that each backend serves on.
    let spelt_out = |check: &Check, endpoint: &Endpoint| Check {
        port: check
            .port
            .or(endpoint.port)
            .or(ports.single())
            .filter(|_| check.probe != Probe::Ping),
        ..check.clone()
    };
    let wanted = |(real, endpoint): &(&RealServer, Endpoint)| {
        real.check.as_ref().map(|check| spelt_out(check, endpoint))
    };
    let suits = |check: &Check, member: &(&RealServer, Endpoint)| {
        wanted(member) == Some(spelt_out(check, &member.1))
    };
    let fixed = commonest(members.iter().filter_map(wanted))?;
    let check = [fixed.clone(), Check { port: None, ..fixed }]
        .into_iter()
        .max_by_key(|check| members.iter().filter(|member| suits(check, member)).count())?;

    let first = &members.iter().find(|member| suits(&check, member))?.0.spot;
    if check.port.or(ports.single()).is_none() && check.probe != Probe::Ping {
        notes.left_out(first, "this service's check", "it has no port");
        return None;
    }
    for (real, _) in members.iter().filter(|member| !suits(&check, member)) {
        let had = if real.check.is_some() { "a check of its own" } else { "no check" };
        notes.add(
            &real.spot,
            format!("this backend had {had}, and gets its service's one `health`"),
        );
    }
    Some(check)
}
