//! Which devices carry the traffic, and the way from them to each backend.

use std::{collections::BTreeMap, fmt, net::IpAddr};

use lb_common::{
    backend::Mode,
    link::{Hop, LARGEST_MTU, Link},
};

use super::Facts;
use crate::{
    ledger::Ledger,
    network::{NextHop, Route, Topology},
};

/// A device that the program is attached to.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Wire {
    pub ifindex: u32,
    pub name: String,
}

/// The configured interfaces that exist, and their VLANs.
#[derive(Clone, Debug, Default)]
pub struct Wiring {
    /// Each with its name, by the index that routes know it by.
    pub links: BTreeMap<u32, (String, Link)>,
}

/// Why a backend cannot be sent to.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Obstacle {
    NoRoute(String),
    OtherInterface(String),
    BehindGateway(IpAddr),
    Unresolved(IpAddr),
    NoSource,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NoRoute(why) => f.write_str(why),
            Self::OtherInterface(name) => write!(
                f,
                "its route leaves by {}, which is not in `interfaces`",
                name.escape_debug()
            ),
            Self::BehindGateway(gateway) => {
                write!(f, "it is behind {gateway}, and `dsr` needs it on the segment")
            }
            Self::Unresolved(IpAddr::V4(next_hop)) => write!(f, "{next_hop} does not answer ARP"),
            Self::Unresolved(next_hop) => {
                write!(f, "{next_hop} does not answer neighbour solicitations")
            }
            Self::NoSource => f.write_str("this host has no address to send to it from"),
        }
    }
}

#[derive(Debug, Default)]
pub struct Path {
    /// It stays while the neighbour is silent, for the sake of flows that it may yet answer.
    pub hop: Hop,
    pub source: Option<IpAddr>,
    pub mtu: u16,
    pub obstacle: Option<Obstacle>,
}

impl Wiring {
    pub fn new(interfaces: &[String], topology: &Topology) -> Self {
        let listed = |index| {
            topology.devices.get(&index).is_some_and(|device| interfaces.contains(&device.name))
        };
        let links = topology.devices.iter().filter_map(|(&index, device)| {
            // XDP runs below VLAN devices, so a VLAN's frames are its parent's, with a tag.
            let (ifindex, vlan) = device.vlan.unwrap_or((index, 0));
            let link = Link {
                mac: device.mac?,
                ifindex,
                vlan,
                mtu: device.mtu.min(LARGEST_MTU.into()) as u16,
            };
            (listed(index) || listed(ifindex)).then(|| (index, (device.name.clone(), link)))
        });
        Self { links: links.collect() }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.links.values().map(|(name, _)| name.as_str())
    }

    /// A neighbour as flows name it, if it is on one of our links and its address is known.
    pub fn hop(&self, next_hop: NextHop, ledger: &Ledger, topology: &Topology) -> Option<Hop> {
        let (name, _) = self.links.get(&next_hop.ifindex)?;
        Some(Hop::new(*ledger.links.get(name)?, topology.neighbours.get(&next_hop)?.mac?))
    }

    /// The route to a backend and the MTU along it, if `mode` can use that route.
    pub fn route(
        &self,
        backend: IpAddr,
        mode: Mode,
        topology: &Topology,
    ) -> Result<(Route, u16), Obstacle> {
        let route = topology.routes.get(&backend).ok_or(Obstacle::Unresolved(backend))?;
        let route = route.clone().map_err(Obstacle::NoRoute)?;
        let next_hop = route.next_hop;
        let Some((_, link)) = self.links.get(&next_hop.ifindex) else {
            let name = topology.devices.get(&next_hop.ifindex).map(|device| device.name.clone());
            return Err(Obstacle::OtherInterface(name.unwrap_or_default()));
        };
        if mode == Mode::Dsr && next_hop.address != backend {
            return Err(Obstacle::BehindGateway(next_hop.address));
        }
        let mtu = route.mtu.filter(|&mtu| mtu > 0).unwrap_or(u32::MAX).min(link.mtu.into());
        Ok((route, mtu as u16))
    }

    pub(super) fn path(
        &self,
        backend: IpAddr,
        mode: Mode,
        Facts { topology, ledger, .. }: &Facts,
    ) -> Path {
        let (Route { next_hop, source, .. }, mtu) = match self.route(backend, mode, topology) {
            Ok(way) => way,
            Err(obstacle) => return Path { obstacle: Some(obstacle), ..Path::default() },
        };
        let hop = self.hop(next_hop, ledger, topology);
        let silent = topology.neighbours.get(&next_hop).is_some_and(|neighbour| neighbour.silent);
        Path {
            hop: hop.unwrap_or_default(),
            source,
            mtu,
            obstacle: (hop.is_none() || silent).then_some(Obstacle::Unresolved(next_hop.address)),
        }
    }
}
