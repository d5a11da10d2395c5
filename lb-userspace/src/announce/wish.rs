//! What should be announced, as a pure function of the daemon's state.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use lb_common::link::Link;

use crate::{
    daemon::{Presence, Snapshot},
    network::{Claim, Topology, Venue},
    plan::Wiring,
};

#[derive(Debug, Default, PartialEq)]
pub struct Wish {
    pub venues: BTreeSet<Venue>,
    pub claims: BTreeSet<Claim>,
    /// While it waits for its peers' flows, a balancer asks for no more traffic than it has.
    pub may_add: bool,
    /// The device of each segment, with its name, by its index.
    pub links: BTreeMap<u32, (String, Link)>,
    /// The VIPs that `arp` cannot announce and nothing else does.
    pub stranded: BTreeSet<IpAddr>,
}

impl Wish {
    pub fn new(snapshot: &Snapshot) -> Self {
        let Snapshot { config, topology, presence, .. } = snapshot;
        let mut wish = Self { may_add: *presence == Presence::Joined, ..Self::default() };
        let serving: BTreeSet<_> = (0..config.services.len())
            .filter(|_| *presence != Presence::Left)
            .flat_map(|index| snapshot.serving_vips(index))
            .collect();

        if let Some(table) = config.announce.route_table {
            let venue = Venue::Table(table);
            wish.venues.insert(venue);
            wish.claims.extend(serving.iter().map(|&vip| Claim { venue, vip }));
        }
        if config.announce.arp {
            wish.links = Wiring::new(&config.interfaces, topology).links;
            wish.venues.extend(wish.links.keys().copied().map(Venue::Segment));
            // The host answers for its own addresses, and they are not ours to take away.
            for &vip in serving.difference(&topology.own_addresses) {
                if let Some(venue) = wish.segment_of(vip, topology) {
                    wish.claims.insert(Claim { venue, vip });
                } else if config.announce.route_table.is_none() {
                    wish.stranded.insert(vip);
                }
            }
        }
        wish
    }

    /// The one with the narrowest subnet that holds the VIP.
    fn segment_of(&self, vip: IpAddr, topology: &Topology) -> Option<Venue> {
        // Of the subnets that hold one address, the narrower sorts later.
        let holders = topology.subnets.iter().rev().filter(|(subnet, _)| subnet.contains(&vip));
        let mut venues = holders.map(|&(_, ifindex)| Venue::Segment(ifindex));
        venues.find(|venue| self.venues.contains(venue))
    }

    /// Such as "198.51.100.1 and 2 more via eth0", for each venue of these claims, which are sorted.
    pub fn describe(&self, claims: &[Claim]) -> String {
        let phrases = claims.chunk_by(|a, b| a.venue == b.venue).map(|claims| {
            let Claim { venue, vip } = claims[0];
            let more = (claims.len() > 1).then(|| format!(" and {} more", claims.len() - 1));
            let venue = match venue {
                Venue::Table(table) => format!("routing table {table}"),
                Venue::Segment(ifindex) => match self.links.get(&ifindex) {
                    Some((name, _)) => name.escape_debug().to_string(),
                    None => format!("interface {ifindex}"),
                },
            };
            format!("{vip}{} via {venue}", more.unwrap_or_default())
        });
        phrases.collect::<Vec<_>>().join(", ")
    }
}
