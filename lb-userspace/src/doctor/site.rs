//! The config, and this host's place in the network.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use anyhow::Result;
use ipnet::IpNet;
use lb_common::net::Family;

use super::subject::Subject;
use crate::{
    network::{
        NextHop, Topology,
        inspect::{self, Details},
    },
    plan::Wiring,
};

pub struct Site {
    pub subject: Subject,
    pub topology: Arc<Topology>,
    pub wiring: Wiring,
    pub details: BTreeMap<u32, Details>,
}

fn is_link_local(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}

impl Site {
    pub async fn new(subject: Subject, topology: Arc<Topology>) -> Result<Self> {
        let wiring = Wiring::new(&subject.interfaces, &topology);
        let mut details = inspect::details().await?;
        // Other balancers may hold a VIP too, so a probe comes from one only for want of better.
        let vips = subject.vips();
        for device in details.values_mut() {
            device
                .addresses
                .sort_by_key(|it| (is_link_local(it.addr()), vips.contains(&it.addr())));
        }
        Ok(Self { subject, topology, wiring, details })
    }

    pub fn name(&self, ifindex: u32) -> &str {
        self.topology.devices.get(&ifindex).map_or("", |device| &device.name)
    }

    pub fn serves(&self, ifindex: u32) -> bool {
        self.wiring.links.contains_key(&ifindex)
    }

    /// Whether a frame that comes in on this device may go on up to one that Weir serves.
    pub fn feeds(&self, ifindex: u32) -> bool {
        let devices = &self.topology.devices;
        let is_below = |&served: &u32| {
            devices.get(&served).and_then(|it| it.vlan).is_some_and(|(parent, _)| parent == ifindex)
        };
        self.serves(ifindex)
            || self.wiring.links.keys().any(is_below)
            || devices.get(&ifindex).and_then(|it| it.controller).is_some_and(|it| self.feeds(it))
    }

    pub fn networks(&self, ifindex: u32) -> impl Iterator<Item = IpNet> {
        self.details.get(&ifindex).into_iter().flat_map(|device| device.addresses.iter().copied())
    }

    /// The served link whose subnet holds `address`, and that subnet.
    pub fn segment(&self, address: IpAddr) -> Option<(u32, IpNet)> {
        self.wiring.links.keys().find_map(|&ifindex| {
            let mut subnets =
                self.networks(ifindex).filter(|it| it.prefix_len() < it.max_prefix_len());
            Some((ifindex, subnets.find(|it| it.contains(&address))?.trunc()))
        })
    }

    /// The subnet that holds a neighbour's address, or else that address alone.
    pub fn subnet(&self, address: IpAddr) -> IpNet {
        self.segment(address).map_or(address.into(), |(_, subnet)| subnet)
    }

    /// This host's address on a link, by which to speak to `other` as a neighbour.
    pub fn neighbourly_address(&self, ifindex: u32, other: IpAddr) -> Option<IpAddr> {
        let same_family =
            || self.networks(ifindex).filter(|it| it.addr().is_ipv4() == other.is_ipv4());
        let shared = same_family().find(|it| it.contains(&other));
        shared.or_else(|| same_family().next()).map(|it| it.addr())
    }

    /// This host's address on a link, to which an answer can come from afar.
    pub fn routable_address(&self, ifindex: u32, family: Family) -> Option<IpAddr> {
        let mut addresses = self.networks(ifindex).map(|it| it.addr());
        addresses.find(|&it| Family::of(it) == family && !is_link_local(it))
    }

    pub fn gateway(&self, family: Family) -> Option<NextHop> {
        self.topology.default_gateways.iter().copied().find(|it| Family::of(it.address) == family)
    }
}
