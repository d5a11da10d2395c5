//! `weir explain`: the data plane's own lookups and rules, run over its maps without writing to them.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
};

use ipnet::IpNet;
use lb_common::{
    backend::{Mode, Takes},
    counters::Reason,
    flow::{Flow, Key, Kind, Peers},
    ids::{BackendId, ServiceId},
    net::{Protocol, Tuple},
    schedule::{self, Field, Load, Scheduler},
    service::{Vip, slot_of},
};
use serde::{Deserialize, Serialize};

use crate::{
    config::{Endpoint, Service},
    control::{Failure, status::printable},
    daemon::Snapshot,
    plan::Pool,
};

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Query {
    pub client: SocketAddr,
    pub vip: SocketAddr,
    /// By default TCP, unless only UDP is served there.
    pub protocol: Option<Protocol>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Forward,
    /// To the host.
    #[default]
    Pass,
    Drop,
}

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Explanation {
    pub verdict: Verdict,
    /// The counter that a drop goes under.
    pub reason: Option<String>,
    pub protocol: Protocol,
    pub service: Option<String>,
    pub mode: Option<Mode>,
    pub backend: Option<IpAddr>,
    pub backend_port: Option<u16>,
    /// False if the scheduler goes by chance, turn or load, and so may choose another.
    pub certain: bool,
    pub why: String,
    pub next_hop: Option<NextHop>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct NextHop {
    pub interface: String,
    pub address: IpAddr,
    pub mac: String,
}

pub fn explain(snapshot: &Snapshot, query: Query) -> Result<Explanation, Failure> {
    let [client, destination] =
        [query.client, query.vip].map(|it| SocketAddr::new(it.ip().to_canonical(), it.port()));
    if client.is_ipv4() != destination.is_ipv4() {
        return Err(Failure::usage(format!(
            "{client} and {destination} are of different families"
        )));
    }
    let blueprint = &snapshot.plan.blueprint;
    let mut tuple = Tuple::between(client, destination, query.protocol.unwrap_or_default());
    let mut vips = blueprint.vips.iter();
    let Some(entry) = vips.find(|it| it.is(tuple.destination, tuple.family)) else {
        let why = format!("{} is not a VIP", destination.ip());
        return Ok(Explanation {
            protocol: tuple.protocol,
            certain: true,
            why,
            ..Default::default()
        });
    };
    let listening = |protocol| {
        let listener = |index| blueprint.listeners.get(index as usize);
        entry.value.service(protocol, tuple.ports.destination(), listener)
    };
    let served = Protocol::ALL.into_iter().find(|&protocol| listening(protocol).is_some());
    let protocol = query.protocol.or(served).unwrap_or_default();
    let id = listening(protocol).unwrap_or_default();
    tuple.protocol = protocol;
    let key = Key::new(&tuple, entry.value.id);
    let service = snapshot.service(id);
    Ok(Inquiry { snapshot, vip: &entry.value, id, service, tuple, key }.answer())
}

struct Inquiry<'a> {
    snapshot: &'a Snapshot,
    vip: &'a Vip,
    id: ServiceId,
    service: Option<&'a Service>,
    tuple: Tuple,
    key: Key,
}

impl Inquiry<'_> {
    /// The steps are those of `decide` in the XDP program.
    fn answer(&self) -> Explanation {
        let client = self.tuple.ends().0.ip();
        if self.service.is_some_and(|service| !permits(service, client)) {
            return self.drop(Reason::Denied);
        }
        let mut tracking =
            Kind::ALL.into_iter().filter(|&it| self.vip.tracks(it, self.key.protocol));
        if let Some(flow) = tracking.find_map(|kind| self.find(kind, &self.key)) {
            let state = flow.meta.state().name();
            return self.forward(flow.meta.backend(), format!("it has a flow, which is {state}"));
        }
        let Some(service) = self.service else {
            return if self.vip.passes {
                self.outcome(
                    Verdict::Pass,
                    "no service listens there, and the address is the host's own",
                )
            } else {
                self.drop(Reason::Unserved)
            };
        };
        match self.affinity() {
            Some(backend) => self.forward(backend, "the client's affinity is with this backend"),
            None => self.schedule(service).unwrap_or_else(|| self.drop(Reason::NoBackend)),
        }
    }

    fn find(&self, kind: Kind, key: &Key) -> Option<Flow> {
        let Snapshot { store, plan, clock, .. } = self.snapshot;
        let table = store.table(kind, key.protocol);
        let flow = table.find(key, table.place(key));
        flow.filter(|flow| !table.has_expired(flow.meta, clock.now(), &**plan))
    }

    fn affinity(&self) -> Option<BackendId> {
        let plan = &self.snapshot.plan;
        let token = plan.blueprint.services[self.id.index(self.key.family) as usize].affinity;
        let id = self.find(Kind::Direct, &self.key.affinity(token))?.meta.backend();
        plan.backend(id).filter(|it| it.takes == Takes::New && it.service == self.id).map(|_| id)
    }

    fn schedule(&self, service: &Service) -> Option<Explanation> {
        let (snapshot, index) = (self.snapshot, self.id.index(self.key.family));
        let pool =
            Some(&snapshot.plan.pools[index as usize]).filter(|it| !it.members.is_empty())?;
        let slots =
            pool.recipe.as_ref().map(|recipe| recipe.rendering.render(&recipe.members).slots);
        let field = Planned { snapshot, index, pool, slots: slots.unwrap_or_default() };
        let hash = service.hash.hash(snapshot.plan.blueprint.seed, &self.tuple);
        let position = schedule::choose(service.scheduler, &field, hash, fastrand::u64(..))?;

        let (name, slot) = (service.scheduler.name(), slot_of(hash));
        let certain = service.scheduler.is_hashed() && field.owner(slot) == Some(position);
        let why = match service.scheduler {
            _ if certain => {
                format!("it has no flow, and {name} gives it slot {slot}, which is this backend's")
            }
            Scheduler::Maglev | Scheduler::Ring => {
                format!("it has no flow, and the backend of its slot {slot} is full")
            }
            Scheduler::RoundRobin => {
                "it has no flow, and this backend has the next turn".to_owned()
            }
            _ => {
                format!("it has no flow, and {name} could choose this one of {} now", field.size())
            }
        };
        Some(Explanation { certain, ..self.forward(pool.members[position as usize].backend, why) })
    }

    fn outcome(&self, verdict: Verdict, why: impl Into<String>) -> Explanation {
        Explanation {
            verdict,
            protocol: self.key.protocol,
            service: self.service.map(|service| service.name.to_string()),
            mode: self.service.map(|service| service.mode),
            certain: true,
            why: why.into(),
            ..Explanation::default()
        }
    }

    fn drop(&self, reason: Reason) -> Explanation {
        let mut why = reason.meaning().to_owned();
        why[..1].make_ascii_lowercase();
        Explanation { reason: Some(reason.name().to_owned()), ..self.outcome(Verdict::Drop, why) }
    }

    fn forward(&self, id: BackendId, why: impl Into<String>) -> Explanation {
        let identity = &self.snapshot.ledger.backends[&id].identity;
        let next_hop = self.next_hop(id, identity.endpoint.address);
        Explanation {
            service: Some(identity.service.to_string()),
            mode: Some(identity.mode),
            backend: Some(identity.endpoint.address),
            backend_port: identity.endpoint.port.or(Some(self.key.ports.destination().number())),
            ..match next_hop {
                Some(_) => Explanation { next_hop, ..self.outcome(Verdict::Forward, why) },
                None => self.drop(Reason::NoNextHop),
            }
        }
    }

    fn next_hop(&self, id: BackendId, address: IpAddr) -> Option<NextHop> {
        let Snapshot { plan, ledger, topology, .. } = self.snapshot;
        let hop = plan.backend(id)?.hop;
        let (interface, _) = ledger.links.iter().find(|(_, link)| **link == hop.link())?;
        let address = topology.routes.get(&address)?.as_ref().ok()?.next_hop.address;
        Some(NextHop { interface: interface.clone(), address, mac: hop.mac().to_string() })
    }
}

/// What the trie of rules comes to.
fn permits(service: &Service, client: IpAddr) -> bool {
    let covers = |networks: &[IpNet]| networks.iter().any(|network| network.contains(&client));
    !covers(&service.deny) && service.allow.as_deref().is_none_or(covers)
}

/// A pool, as the plan has it.
struct Planned<'a> {
    snapshot: &'a Snapshot,
    index: u32,
    pool: &'a Pool,
    slots: Vec<u16>,
}

impl Field for Planned<'_> {
    fn size(&self) -> u32 {
        self.pool.members.len() as u32
    }

    fn owner(&self, slot: usize) -> Option<u32> {
        self.slots.get(slot).map(|&position| position.into())
    }

    fn next_turn(&self) -> Option<usize> {
        (self.snapshot.shared.turns(self.index) as usize).checked_rem(self.slots.len())
    }

    fn weight_through(&self, position: u32) -> Option<u64> {
        Some(self.pool.weights.get(..=position as usize)?.iter().copied().map(u64::from).sum())
    }

    fn load(&self, position: u32) -> Option<Load> {
        let (member, weight) =
            (self.pool.members.get(position as usize)?, self.pool.weights[position as usize]);
        let gauge = self.snapshot.store.gauge(member.backend);
        Some(gauge.load(weight, member.max_connections, self.snapshot.clock.now()))
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let (Some(service), Some(mode)) = (&self.service, self.mode) {
            writeln!(
                f,
                "Service:   {} ({}, {})",
                printable(service),
                self.protocol.name(),
                mode.name()
            )?;
        }
        if let Some(address) = self.backend {
            writeln!(f, "Backend:   {}", Endpoint { address, port: self.backend_port })?;
        }
        if let Some(NextHop { interface, address, mac }) = &self.next_hop {
            writeln!(f, "Next hop:  {address} at {mac}, on {}", printable(interface))?;
        }
        match (self.verdict, &self.reason) {
            (Verdict::Forward, _) => {}
            (_, Some(reason)) => writeln!(f, "Verdict:   dropped, as {reason}")?,
            (_, None) => writeln!(f, "Verdict:   passed to the host")?,
        }
        write!(f, "Why:       {}", self.why)
    }
}
