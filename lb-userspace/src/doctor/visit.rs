//! The experiments on each backend, which is visited once however many services it is in.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use futures_util::future::join_all;
use lb_common::{backend::Mode, net::Family};

use super::{
    next_hops::{Way, Ways},
    probe::{CLIENT_MTU, Envelope, Sign, Tunnel},
    replies,
    report::Check,
    site::Site,
    wire::{Call, Knock, Wire},
};
use crate::network::NextHop;

/// A bound on the time. It is shared out among the backends, though each gets two.
const MOST_DUTIES: usize = 16_384;

/// Something that a backend must do.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Duty {
    /// Take packets for a VIP.
    Hold(IpAddr, Option<Tunnel>),
    /// Send its replies to this address through the balancer.
    Reply(IpAddr),
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Lapse {
    LacksVip(IpAddr),
    ClaimsVip(IpAddr),
    NoTunnel(IpAddr, Tunnel),
    DropsFramesOf(usize),
    /// Its replies to this address do not come here.
    Bypasses(IpAddr),
    /// The control failed, or there is no address to ask from.
    Inscrutable(Check),
}

pub struct Visit {
    pub backend: IpAddr,
    pub way: Way,
    /// This host's address on the way there.
    pub own: Option<IpAddr>,
    /// Each with a TCP port to try.
    pub duties: BTreeMap<Duty, Option<u16>>,
    pub has_more_duties: bool,
    /// The first VIP of each `nat` or `full-nat` service that it is in.
    pub nat_vips: Vec<IpAddr>,
    pub lapses: BTreeSet<Lapse>,
}

pub async fn all(site: &Site, wire: &Wire, ways: &Ways) -> Vec<Visit> {
    let visits = plan(site, ways).into_values().filter(|visit| !visit.duties.is_empty());
    join_all(visits.map(async |visit| Visit { lapses: visit.make(site, wire).await, ..visit }))
        .await
}

fn plan(site: &Site, ways: &Ways) -> BTreeMap<IpAddr, Visit> {
    let share = (MOST_DUTIES / ways.backends.len().max(1)).max(2);
    let mut visits = BTreeMap::new();
    for (service, endpoint) in site.subject.backends() {
        let backend = endpoint.address;
        let Some(&way) = ways.backends.get(&backend) else { continue };
        let visit = visits.entry(backend).or_insert_with(|| Visit::new(site, backend, way));
        let duties: Vec<_> = if matches!(service.mode, Mode::Nat | Mode::FullNat) {
            visit.nat_vips.extend(service.vips.iter().find(|it| it.is_ipv4() == backend.is_ipv4()));
            replies::sources(site, service, backend).map(Duty::Reply).take(share + 1).collect()
        } else {
            service
                .vips
                .iter()
                .map(|&vip| Duty::Hold(vip, service.tunnel))
                .take(share + 1)
                .collect()
        };
        for duty in duties {
            if visit.duties.len() < share || visit.duties.contains_key(&duty) {
                let port = visit.duties.entry(duty).or_default();
                *port = port.or(endpoint.port);
            } else {
                visit.has_more_duties = true;
            }
        }
    }
    visits
}

impl Duty {
    pub fn check(self) -> Check {
        if matches!(self, Self::Hold(..)) { Check::BackendVip } else { Check::NatReplies }
    }
}

impl Visit {
    fn new(site: &Site, backend: IpAddr, way: Way) -> Self {
        Self {
            backend,
            way,
            own: site.routable_address(way.door.ifindex, Family::of(backend)).or(way.route.source),
            duties: BTreeMap::new(),
            has_more_duties: false,
            nat_vips: Vec::new(),
            lapses: BTreeSet::new(),
        }
    }

    async fn make(&self, site: &Site, wire: &Wire) -> BTreeSet<Lapse> {
        let port = self.duties.values().find_map(|&port| port);
        let control =
            self.own.map(|own| Knock { port, ..Knock::new(self.way.door, own, self.backend) });
        // It goes first also so that the backend never has to ask for us in a VIP's name.
        let answer = async { Some((control?, wire.knock(control?).await?.sign)) }.await;
        let duties = self.duties.iter().map(async |(&duty, &port)| match (answer, duty) {
            (Some((_, Sign::Segment)), _) if port.is_none() => {
                Some(Lapse::Inscrutable(duty.check()))
            }
            (None, _) => Some(Lapse::Inscrutable(duty.check())),
            (Some((control, _)), Duty::Hold(vip, tunnel)) => {
                self.try_vip(site, wire, Knock { port, ..control }, vip, tunnel).await
            }
            (Some((control, _)), Duty::Reply(to)) => {
                replies::try_source(site, wire, Knock { port, ..control }, to).await
            }
        });
        let claims = self.duties.keys().map(|&duty| self.try_arp(site, wire, duty));
        let room = async { self.try_size(wire, answer?.0).await };
        let (duties, claims, room) = tokio::join!(join_all(duties), join_all(claims), room);
        duties.into_iter().chain(claims).chain([room]).flatten().collect()
    }

    async fn try_vip(
        &self,
        site: &Site,
        wire: &Wire,
        control: Knock,
        vip: IpAddr,
        tunnel: Option<Tunnel>,
    ) -> Option<Lapse> {
        let is_same_family = vip.is_ipv4() == self.backend.is_ipv4();
        let from = site.routable_address(self.way.door.ifindex, Family::of(vip));
        let Some(from) = self.own.filter(|_| is_same_family).or(from) else {
            return Some(Lapse::Inscrutable(Check::BackendVip));
        };
        let answers = async |to, tunnel: Option<Tunnel>| {
            // With more TTL, a backend that forwards would pass it on to a balancer, which answers.
            let envelope = Envelope { from, to, ttl: 1 };
            let tunnel = tunnel.map(|tunnel| (tunnel, control.envelope));
            wire.knock(Knock { envelope, tunnel, ..control }).await.is_some()
        };
        if answers(vip, tunnel).await {
            return None;
        }
        let Some(kind) = tunnel else { return Some(Lapse::LacksVip(vip)) };
        let only_lacks_vip = if is_same_family {
            answers(self.backend, tunnel).await
        } else {
            self.way.is_on_segment && !answers(vip, None).await
        };
        Some(if only_lacks_vip { Lapse::LacksVip(vip) } else { Lapse::NoTunnel(vip, kind) })
    }

    async fn try_arp(&self, site: &Site, wire: &Wire, duty: Duty) -> Option<Lapse> {
        let Duty::Hold(vip, _) = duty else { return None };
        let hop = NextHop { ifindex: self.way.door.ifindex, address: vip };
        let call = Call::on(site, hop).filter(|_| self.way.is_on_segment)?;
        wire.claims(call, self.way.door).await.then_some(Lapse::ClaimsVip(vip))
    }

    /// A router tells Weir of a narrow link, but within a segment a large frame just vanishes.
    async fn try_size(&self, wire: &Wire, control: Knock) -> Option<Lapse> {
        let tunnels = self.duties.keys().filter_map(|duty| match duty {
            Duty::Hold(_, tunnel) => tunnel.filter(|_| self.way.is_on_segment),
            Duty::Reply(_) => None,
        });
        let wanted = CLIENT_MTU + tunnels.max()?.overhead(Family::of(self.backend));
        let mtu = wanted.min(self.way.mtu.into());
        let answer = wire.knock(Knock { size: mtu, ..control }).await;
        answer.is_none().then_some(Lapse::DropsFramesOf(mtu))
    }
}
