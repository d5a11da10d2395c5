//! Keeping a [`Topology`] current, and its neighbours resolved.
//!
//! Packets that XDP forwards never touch the kernel's neighbour table, so nothing else would
//! notice that a next hop has a new MAC address.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use futures_util::{FutureExt, Stream, StreamExt, stream};
use tokio::{
    sync::watch,
    time::{Instant, MissedTickBehavior, interval, sleep_until},
};

use super::{
    Neighbour, NextHop, Topology,
    netlink::{Entry, Netlink, Notice},
};

/// Each next hop is asked this often. The kernel gives up after three more seconds, and then we
/// have it ask everyone.
const PROBE_PERIOD: Duration = Duration::from_secs(5);
const PROBE_TICK: Duration = Duration::from_millis(250);
/// A bound on the ARP traffic. Beyond 5,000 next hops the period grows.
const MOST_PROBES_A_TICK: usize = 250;

/// Addresses kept for documentation, which only a default route covers.
const FAR_AWAY: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(192, 0, 2, 254)),
    IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0xffff, 0xffff, 0, 0, 0, 1)),
];

#[derive(Clone, Debug, Default)]
pub struct Wanted {
    pub edition: u64,
    pub destinations: BTreeSet<IpAddr>,
    /// Only neighbours on these, and on their VLANs, are probed.
    pub interfaces: BTreeSet<String>,
}

pub fn watch(wanted: watch::Receiver<Wanted>) -> Result<watch::Receiver<Arc<Topology>>> {
    let (netlink, notices) = Netlink::open()?;
    let (publisher, topology) = watch::channel(Arc::default());
    let watcher = Watcher {
        netlink,
        wanted,
        publisher,
        topology: Topology::default(),
        hops: HashMap::new(),
        round: VecDeque::new(),
        round_began: Instant::now(),
    };
    tokio::spawn(watcher.run(notices));
    Ok(topology)
}

struct Watcher {
    netlink: Netlink,
    wanted: watch::Receiver<Wanted>,
    publisher: watch::Sender<Arc<Topology>>,
    topology: Topology,
    /// The kernel's entry for each next hop, and how often in a row it has failed.
    hops: HashMap<NextHop, (Entry, u32)>,
    /// Those that are yet to be probed in this period.
    round: VecDeque<NextHop>,
    round_began: Instant,
}

impl Watcher {
    async fn run(mut self, mut notices: impl Stream<Item = Notice> + Unpin) {
        let mut ticks = interval(PROBE_TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut stale, mut rested) = (false, Instant::now());
        loop {
            let mut changed = false;
            tokio::select! {
                wish = self.wanted.changed() => {
                    if wish.is_err() {
                        return;
                    }
                    (stale, rested) = (true, Instant::now());
                }
                Some(first) = notices.next() => {
                    let mut next = Some(first);
                    while let Some(notice) = next {
                        match notice {
                            Notice::Neighbour(hop, entry) => changed |= self.note(hop, entry).await,
                            Notice::Other => stale = true,
                        }
                        next = notices.next().now_or_never().flatten();
                    }
                }
                () = sleep_until(rested), if stale => {
                    let began = Instant::now();
                    stale = self.survey().await.inspect_err(|error| log::warn!("{error:#}")).is_err();
                    // On a host with a full routing table, routes change all the time.
                    rested = Instant::now() + (began.elapsed() * 20).max(Duration::from_millis(if stale { 1000 } else { 20 }));
                    changed = true;
                }
                _ = ticks.tick() => self.probe_some().await,
            }
            if changed && **self.publisher.borrow() != self.topology {
                self.publisher.send_replace(Arc::new(self.topology.clone()));
            }
        }
    }

    /// Reads everything again.
    async fn survey(&mut self) -> Result<()> {
        let wanted = self.wanted.borrow().clone();
        let netlink = &self.netlink;
        let topology = &mut self.topology;
        topology.devices = netlink.devices().await?;
        let mut own = netlink.addresses().await?;
        own.retain(|address| !address.is_claim);
        topology.own_addresses = own.iter().map(|it| it.prefix.addr()).collect();
        topology.subnets = own.iter().map(|it| (it.prefix.trunc(), it.ifindex)).collect();
        let routes = stream::iter(wanted.destinations)
            .map(|to| netlink.route(to).map(move |route| (to, route)));
        topology.routes = routes.buffer_unordered(32).collect().await;
        topology.default_gateways.clear();
        for far in FAR_AWAY {
            let gateway = netlink.route(far).await.ok().map(|route| route.next_hop);
            topology.default_gateways.extend(gateway.filter(|hop| hop.address != far));
        }

        let listed = |index: &u32| {
            topology
                .devices
                .get(index)
                .is_some_and(|device| wanted.interfaces.contains(&device.name))
        };
        let ours = |hop: &NextHop| {
            let parent = topology.devices.get(&hop.ifindex).and_then(|device| device.vlan);
            listed(&hop.ifindex) || parent.is_some_and(|(parent, _)| listed(&parent))
        };
        let next_hops = topology.routes.values().flatten().map(|route| route.next_hop);
        let hops: BTreeSet<_> =
            next_hops.chain(topology.default_gateways.iter().copied()).collect();
        let (ours, foreign): (BTreeSet<_>, BTreeSet<_>) = hops.into_iter().partition(ours);
        topology.neighbours.retain(|hop, _| ours.contains(hop));
        topology
            .neighbours
            .extend(foreign.into_iter().map(|hop| (hop, Neighbour { mac: None, silent: true })));
        self.hops.retain(|hop, _| ours.contains(hop));

        let entries: HashMap<_, _> = netlink.neighbours().await?.into_iter().collect();
        for hop in ours {
            self.hops.entry(hop).or_insert((Entry::Resolving, 0));
            self.note(hop, entries.get(&hop).copied().unwrap_or(Entry::Absent)).await;
        }
        self.topology.edition = wanted.edition;
        Ok(())
    }

    /// Takes in the kernel's news of a neighbour. Returns whether the topology changed.
    async fn note(&mut self, hop: NextHop, entry: Entry) -> bool {
        let Some((known, failures)) = self.hops.get_mut(&hop) else { return false };
        let neighbour = self.topology.neighbours.entry(hop).or_default();
        let before = *neighbour;
        match entry {
            Entry::Learned(mac) | Entry::Fixed(mac) => {
                (*neighbour, *failures) = (Neighbour { mac: Some(mac), silent: false }, 0);
            }
            // A first failure may only mean that its old MAC address is wrong.
            Entry::Failed => {
                *failures += 1;
                neighbour.silent = *failures > 1 || neighbour.mac.is_none();
            }
            Entry::Absent | Entry::Resolving => {}
        }
        *known = entry;
        let changed = *neighbour != before;
        if entry == Entry::Absent || (entry == Entry::Failed && *failures <= 1) {
            self.probe(hop).await;
        }
        changed
    }

    async fn probe_some(&mut self) {
        if self.round.is_empty() && self.round_began.elapsed() >= PROBE_PERIOD {
            (self.round, self.round_began) = (self.hops.keys().copied().collect(), Instant::now());
        }
        for _ in 0..MOST_PROBES_A_TICK {
            if let Some(hop) = self.round.pop_front() {
                self.probe(hop).await;
            }
        }
    }

    async fn probe(&mut self, hop: NextHop) {
        let known = match self.hops.get(&hop) {
            Some((Entry::Learned(_), _)) => true,
            Some((Entry::Absent | Entry::Failed | Entry::Resolving, _)) => false,
            _ => return,
        };
        if let Err(error) = self.netlink.probe(hop, known).await {
            log::debug!("cannot probe the neighbour {}: {error}", hop.address);
        }
    }
}
