//! The host's interfaces, routes and neighbours, as the kernel knows them.

mod claims;
pub mod inspect;
mod netlink;
mod watch;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
};

pub use claims::{Claim, Claims, Venue};
use ipnet::IpNet;
use lb_common::link::Mac;
pub use watch::{Wanted, watch};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Topology {
    /// The [`Wanted::edition`] that it answers.
    pub edition: u64,
    pub devices: BTreeMap<u32, Device>,
    /// Without the VIPs that are there only to be announced.
    pub own_addresses: BTreeSet<IpAddr>,
    /// The subnets of those addresses, each with the index of its device.
    pub subnets: BTreeSet<(IpNet, u32)>,
    /// The route to each backend, or why there is none.
    pub routes: HashMap<IpAddr, Result<Route, String>>,
    /// The next hops of those routes, and the default gateways.
    pub neighbours: HashMap<NextHop, Neighbour>,
    pub default_gateways: Vec<NextHop>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Device {
    pub name: String,
    /// `None` if it is not Ethernet.
    pub mac: Option<Mac>,
    pub mtu: u32,
    /// For a VLAN device, its parent and its id.
    pub vlan: Option<(u32, u16)>,
    /// The bond, bridge or VRF that it is part of.
    pub controller: Option<u32>,
    pub is_vrf: bool,
}

#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct NextHop {
    pub ifindex: u32,
    pub address: IpAddr,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Route {
    pub next_hop: NextHop,
    pub source: Option<IpAddr>,
    pub mtu: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Neighbour {
    /// The last that it was known to have.
    pub mac: Option<Mac>,
    /// Whether it has stopped answering ARP or neighbour solicitations.
    pub silent: bool,
}

impl Topology {
    pub fn device_named(&self, name: &str) -> Option<(u32, &Device)> {
        self.devices
            .iter()
            .find(|(_, device)| device.name == name)
            .map(|(&index, device)| (index, device))
    }

    /// Whether the way to `destination` is known, or known not to exist.
    pub fn has_settled(&self, destination: IpAddr) -> bool {
        self.routes.get(&destination).is_some_and(|route| {
            route.as_ref().ok().is_none_or(|route| {
                self.neighbours.get(&route.next_hop).is_some_and(|it| it.mac.is_some() || it.silent)
            })
        })
    }
}
