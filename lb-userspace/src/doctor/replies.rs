//! Whether the replies of `nat` and `full-nat` backends come back through this host.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use lb_common::backend::Mode;

use super::{
    probe::Envelope,
    report::{Check, Finding, Host, Report, group, list},
    shell::{each, foremost},
    site::Site,
    subject::Service,
    vips::{Fate, Fates},
    visit::{Lapse, Visit},
    wire::{Knock, Wire},
};

/// Stand-ins for a client. They are kept for documentation, so a reply that strays troubles nobody.
const STRANGERS: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(192, 0, 2, 253)),
    IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0xffff, 0xffff, 0, 0, 0, 2)),
];
/// Any table that a router is unlikely to use.
const TABLE: u32 = 7474;

/// The addresses that a backend replies to, other than this host's own.
pub fn sources(site: &Site, service: &Service, backend: IpAddr) -> impl Iterator<Item = IpAddr> {
    let sources = if service.mode == Mode::Nat { &STRANGERS[..] } else { &service.snat };
    sources.iter().copied().filter(move |source| {
        source.is_ipv4() == backend.is_ipv4() && !site.topology.own_addresses.contains(source)
    })
}

pub async fn try_source(site: &Site, wire: &Wire, control: Knock, from: IpAddr) -> Option<Lapse> {
    let answer = wire.knock(Knock { envelope: Envelope { from, ..control.envelope }, ..control });
    answer.await.is_none_or(|it| !site.feeds(it.door.ifindex)).then_some(Lapse::Bypasses(from))
}

#[derive(Eq, Ord, PartialEq, PartialOrd)]
struct Detour {
    /// `None` for clients in general.
    snat: Option<Vec<IpAddr>>,
    /// `None` for a backend on the segment.
    gateway: Option<IpAddr>,
    own: IpAddr,
}

pub fn judge(visits: &[Visit], fates: &Fates, report: &mut Report) {
    let (mut detours, mut excused) = (Vec::new(), Vec::new());
    for visit in visits {
        let missed = visit.lapses.iter().filter_map(|lapse| match lapse {
            Lapse::Bypasses(source) => Some((STRANGERS.contains(source), *source)),
            _ => None,
        });
        let Some(own) = visit.own else { continue };
        let gateway = (!visit.way.is_on_segment).then_some(visit.way.route.next_hop.address);
        // A standby's backends rightly reply through the active balancer.
        let is_standby = visit.nat_vips.iter().all(|vip| fates.get(vip) == Some(&Fate::Elsewhere));
        for (are_clients, sources) in group(missed) {
            if is_standby {
                excused.push(visit.backend);
            } else {
                let snat = (!are_clients).then_some(sources);
                detours.push((Detour { snat, gateway, own }, visit.backend));
            }
        }
    }
    report.findings.extend(group(detours).map(|(detour, backends)| detour.finding(backends)));
    if !excused.is_empty() {
        let why = "do not come here, but another balancer may have their VIPs";
        report.skip(Check::NatReplies, format!("replies from {} {why}", list(&excused)));
    }
}

impl Detour {
    fn finding(self, backends: Vec<IpAddr>) -> Finding {
        let Self { snat, gateway, own } = self;
        let ip = if own.is_ipv4() { "ip" } else { "ip -6" };
        let whom = snat.as_ref().map_or_else(|| "clients".to_owned(), list);
        let problem = format!("replies from {} to {whom} bypass this balancer", list(&backends));
        let finding = Finding::new(Check::NatReplies, problem);
        let forwarding = "Their other traffic will then come here too, and needs IP forwarding";
        let (finding, command) = match (snat, gateway) {
            (Some(snat), _) => {
                (finding, each(&snat, |to| format!("ip route replace {to} via {own}")))
            }
            (None, None) => (
                finding.by_hand(forwarding),
                format!("{ip} route replace default via {own}{}", foremost(own)),
            ),
            (None, Some(_)) => {
                let rules =
                    each(&backends, |from| format!("{ip} rule add from {from} table {TABLE}"));
                let route = format!("{ip} route replace default via {own} table {TABLE}");
                (finding.by_hand(forwarding), format!("{route}; {rules}"))
            }
        };
        finding.run(gateway.map_or(Host::Backends(backends), |it| Host::Router([it])), command)
    }
}
