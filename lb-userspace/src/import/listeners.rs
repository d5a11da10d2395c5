//! From IPVS's addresses to services, each of which has one range of ports and shares it with no other.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    net::{IpAddr, SocketAddr},
};

use lb_common::net::Protocol;

use super::{lvs::VirtualServer, notes::Notes};
use crate::config::PortRange;

pub struct Listeners {
    /// The single ports that are served on each VIP.
    ports: HashMap<(Protocol, IpAddr), BTreeSet<u16>>,
    taken: HashSet<(Protocol, SocketAddr)>,
}

impl Listeners {
    pub fn of(servers: &[VirtualServer]) -> Self {
        let mut ports = HashMap::<_, BTreeSet<_>>::new();
        for server in servers {
            for listener in server.listeners.iter().filter(|listener| listener.port() != 0) {
                ports.entry((server.protocol, listener.ip())).or_default().insert(listener.port());
            }
        }
        Self { ports, taken: HashSet::new() }
    }

    /// The ports and VIPs of each service that this virtual server becomes.
    pub fn take(
        &mut self,
        server: &VirtualServer,
        notes: &mut Notes,
    ) -> Vec<(PortRange, Vec<IpAddr>)> {
        let mut services = BTreeMap::<_, Vec<_>>::new();
        for &listener in server.listeners.iter() {
            if !self.taken.insert((server.protocol, listener)) {
                notes.left_out(&server.spot, listener, "it is a virtual server further up too");
                continue;
            }
            let ranges = match (listener.port(), self.ports.get(&(server.protocol, listener.ip())))
            {
                (0, None) => vec![(PortRange::ANY.first, PortRange::ANY.last)],
                (0, Some(others)) => {
                    let note = "port 0 becomes a service for each range between the ports of other \
                        services, and each has an `affinity` of its own";
                    notes.add(&server.spot, note);
                    gaps(others)
                }
                (port, _) => vec![(port, port)],
            };
            for range in ranges {
                services.entry(range).or_default().push(listener.ip());
            }
        }
        services
            .into_iter()
            .map(|((first, last), vips)| (PortRange { first, last }, vips))
            .collect()
    }
}

fn gaps(ports: &BTreeSet<u16>) -> Vec<(u16, u16)> {
    let after = [0].into_iter().chain(ports.iter().copied());
    let lasts = ports.iter().map(|port| port - 1).chain([u16::MAX]);
    after
        .zip(lasts)
        .filter(|(after, last)| after < last)
        .map(|(after, last)| (after + 1, last))
        .collect()
}
