//! Whether the network brings each VIP's packets here.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    net::IpAddr,
};

use anyhow::Result;
use futures_util::future::join_all;
use lb_common::{counters::Reason, link::Mac, net::Family};

use super::{
    next_hops::Ways,
    probe::Sign,
    report::{Check, Finding, Host, Report, group, list},
    shell::{each, quote},
    site::Site,
    wire::{Call, Door, Knock, Wire},
};
use crate::{
    control::{
        Client,
        status::{Service, Status},
    },
    daemon::Presence,
    network::NextHop,
};

pub type Fates = BTreeMap<IpAddr, Fate>;

/// What became of a packet for a VIP.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Fate {
    Here,
    /// A balancer's answer came by the gateway, and such an answer does not say whose it is.
    Answered,
    Elsewhere,
    /// Weir counted it, and yet its answer never came.
    Muffled,
    /// It came in on this device, which Weir does not serve.
    Unserved(u32),
    /// Nothing took it, or a backend did. The VIP is in the subnet of this link, if of any.
    Lost {
        segment: Option<u32>,
        family: Family,
    },
    Unknown(&'static str),
}

struct Tracer<'a> {
    site: &'a Site,
    wire: &'a Wire,
    /// For each family, a knock that the gateway is known to send back here.
    gateways: HashMap<Family, Knock>,
    backends: HashSet<Mac>,
}

pub async fn trace(site: &Site, wire: &Wire, ways: &Ways, client: &Client) -> Result<Fates> {
    let vips = site.subject.vips();
    let families: BTreeSet<_> = vips.iter().map(|&vip| Family::of(vip)).collect();
    let gateways = families.into_iter().map(async |family| {
        let door = *ways.doors.get(&site.gateway(family)?)?;
        let own = site.routable_address(door.ifindex, family)?;
        let control = Knock::new(door, own, own);
        wire.knock(control).await.map(|_| (family, control))
    });
    let gateways: HashMap<_, _> = join_all(gateways).await.into_iter().flatten().collect();
    let backends = ways.backends.values().filter(|way| way.is_on_segment).map(|way| way.door.mac);
    let backends = backends.filter(|&mac| gateways.values().all(|it| it.door.mac != mac)).collect();
    let tracer = Tracer { site, wire, gateways, backends };

    let fates = vips.into_iter().map(async |vip| (vip, tracer.trace(vip).await));
    let mut fates: Fates = join_all(fates).await.into_iter().collect();
    match &site.subject.status {
        Some(before) if fates.values().any(|&fate| fate != Fate::Here) => {
            consult(before, &super::status(client).await?, &mut fates);
        }
        Some(_) => {}
        None => {
            replace(&mut fates, |_, fate| fate == Fate::Answered, Fate::Elsewhere);
            let unannounced = |_, fate: Fate| fate.is_lost() && site.subject.announces;
            replace(&mut fates, unannounced, Fate::Unknown("only a daemon announces it"));
        }
    }
    Ok(fates)
}

impl Fate {
    fn is_lost(self) -> bool {
        matches!(self, Self::Lost { .. })
    }
}

impl Tracer<'_> {
    async fn trace(&self, vip: IpAddr) -> Fate {
        let (site, family) = (self.site, Family::of(vip));
        let (gateway, is_own) =
            (self.gateways.get(&family), site.topology.own_addresses.contains(&vip));
        // A subnet in which this host has nothing but VIPs may be unknown to its neighbours.
        let segment = site.segment(vip).and_then(|(ifindex, subnet)| {
            subnet.contains(&site.routable_address(ifindex, family)?).then_some(ifindex)
        });
        let lost = Fate::Lost { segment, family };
        if segment.is_some_and(|ifindex| site.networks(ifindex).any(|it| it.addr() == vip)) {
            return Fate::Here;
        }
        // We ask before the gateway does, which would remember a wrong answer. We would not hear
        // the answer of `announce.arp`.
        let call = segment.and_then(|ifindex| Call::on(site, NextHop { ifindex, address: vip }));
        if let Some(call) =
            call.filter(|_| !is_own && (!site.subject.announces || gateway.is_none()))
        {
            match self.wire.resolve(call, None).await {
                Some(mac) if self.backends.contains(&mac) => return lost,
                Some(mac) if gateway.is_none_or(|it| it.door.mac != mac) => return Fate::Elsewhere,
                None if site.gateway(family).is_none() && !site.subject.announces => return lost,
                _ => {}
            }
        }
        let Some(&control) = gateway else {
            return Fate::Unknown("no default gateway sends this host's pings back to it");
        };
        let knock = Knock::new(control.door, control.envelope.from, vip);
        if site.subject.status.is_some() && !is_own {
            self.wire.tell(knock.door, &knock.envelope.stray()).await;
        }
        match self.wire.knock(knock).await.map(|answer| (answer.sign, answer.door)) {
            Some((Sign::Ping, Door { ifindex, .. })) if site.feeds(ifindex) => Fate::Here,
            Some((Sign::Ping, Door { ifindex, .. })) => Fate::Unserved(ifindex),
            Some((_, Door { mac, .. })) if self.backends.contains(&mac) => lost,
            Some(_) => Fate::Answered,
            None if site.serves(knock.door.ifindex) => lost,
            None => Fate::Unknown("the default gateway is not on one of `interfaces`"),
        }
    }
}

fn replace(fates: &mut Fates, is_meant: impl Fn(IpAddr, Fate) -> bool, with: Fate) {
    fates.iter_mut().filter(|(vip, fate)| is_meant(**vip, **fate)).for_each(|(_, it)| *it = with);
}

/// Settles what the daemon knows better, from its status before and after the experiment.
fn consult(before: &Status, after: &Status, fates: &mut Fates) {
    let unserved =
        |status: &Status| status.drops.get(Reason::Unserved.name()).copied().unwrap_or(0);
    let strays = unserved(after).saturating_sub(unserved(before)) as usize;
    match fates.values().filter(|&&fate| fate == Fate::Answered).count() {
        0 if strays > 0 => replace(fates, |_, fate| fate.is_lost(), Fate::Muffled),
        answered => {
            let settled = if strays >= answered { Fate::Here } else { Fate::Elsewhere };
            replace(fates, |_, fate| fate == Fate::Answered, settled);
        }
    }

    let packets = |service: &Service| service.backends.iter().map(|it| it.packets).sum::<u64>();
    let busy = before.services.iter().zip(&after.services).filter(|(old, new)| {
        packets(new) > packets(old)
            && new.vips.iter().all(|vip| fates.get(vip) != Some(&Fate::Here))
    });
    let busy: HashSet<_> = busy.flat_map(|(_, service)| &service.vips).collect();
    let why = "the gateway does not send it here, but its service gets traffic";
    replace(fates, |vip, fate| fate.is_lost() && busy.contains(&vip), Fate::Unknown(why));

    let announced = after.services.iter().filter(|_| after.presence == Presence::Joined);
    let announced: HashSet<_> = announced.flat_map(|service| &service.serving_vips).collect();
    let is_withdrawn = |vip| after.announces && !announced.contains(&vip);
    let withdrawn = Fate::Unknown("its announcement is withdrawn");
    replace(fates, |vip, fate| fate.is_lost() && is_withdrawn(vip), withdrawn);
}

pub fn judge(site: &Site, fates: &Fates, report: &mut Report) {
    for (fate, vips) in group(fates.iter().map(|(&vip, &fate)| (fate, vip))) {
        let which = list(&vips);
        match fate {
            Fate::Here | Fate::Answered => {}
            Fate::Elsewhere => report.skip(
                Check::VipRoute,
                format!("{which}: it is answered, but perhaps by another balancer, as with ECMP or on a standby"),
            ),
            Fate::Muffled => report.skip(Check::VipRoute, format!("{which}: packets come here, but Weir's answers vanish")),
            Fate::Unknown(why) => report.skip(Check::VipRoute, format!("{which}: {why}")),
            Fate::Unserved(ifindex) => {
                let name = site.name(ifindex);
                let problem = format!("packets for {which} come in on {name}, where Weir does not run");
                report.findings.push(
                    Finding::new(Check::VipRoute, problem)
                        .by_hand(format!("Add {name} to `interfaces`"))
                        .run(Host::Balancer, site.subject.reload.clone()),
                );
            }
            Fate::Lost { segment, family } => report.findings.push(lost(site, &vips, segment, family)),
        }
    }
}

fn lost(site: &Site, vips: &[IpAddr], segment: Option<u32>, family: Family) -> Finding {
    let finding = Finding::new(Check::VipRoute, format!("nothing routes {} here", list(vips)));
    if let Some(ifindex) = segment.filter(|_| !site.subject.announces) {
        let device = quote(site.name(ifindex));
        // Without these it would be unusable at first, and then the source of the host's own packets.
        let flags = if family == Family::V6 { " nodad preferred_lft 0" } else { "" };
        let command = each(vips, |vip| format!("ip address add {vip} dev {device}{flags}"));
        return finding.run(Host::Balancer, command);
    }
    let gateway = site.gateway(family);
    match gateway.and_then(|it| Some((it.address, site.routable_address(it.ifindex, family)?))) {
        Some((gateway, own)) => finding.run(
            Host::Router([gateway]),
            each(vips, |vip| format!("ip route replace {vip} via {own}")),
        ),
        None => finding,
    }
}
