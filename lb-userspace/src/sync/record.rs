//! A flow as it travels. Ids are each balancer's own, so hashes of names stand in for them.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use bytemuck::{Pod, Zeroable};
use lb_common::{
    backend::Takes,
    flow::{Flow, Geometry, Key, Kind, Meta, Peers, State, Translation},
    hash::digest,
    ids::{AddressId, BackendId, LinkId},
    link::Hop,
    net::{Address, Family, Port, Ports},
    time::{Tick, Ticks},
};

use crate::{
    daemon::Snapshot,
    ledger::{AddressRecord, Identity, Tenure},
    plan::{Plan, Wiring},
};

/// The first byte of a message. Records follow.
pub const MORE: u8 = 0;
/// With this message, the subscriber has all the flows that there were when it came.
pub const CAUGHT_UP: u8 = 1;

/// Zero names nothing.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd, Pod, Zeroable)]
#[repr(transparent)]
pub struct Name(u64);

impl Name {
    fn of_address(address: IpAddr) -> Self {
        Self(digest(address.to_string().bytes()) | 1)
    }

    fn of_backend(Identity { service, endpoint, mode, protocol }: &Identity) -> Self {
        Self(
            digest(format!("{} {} {endpoint} {service}", protocol.name(), mode.name()).bytes()) | 1,
        )
    }

    fn of_link(name: &str) -> LinkId {
        LinkId(digest(name.bytes()) as u16)
    }
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Record {
    client: Address,
    /// None for a client's affinity.
    vip: Name,
    pub backend: Name,
    /// With `source_port`, what a NAT backend sees.
    source: Name,
    /// Where a NAT flow's replies go, with a name for its link. None is the default gateway.
    hop: Hop,
    ports: Ports,
    age: Ticks,
    source_port: Port,
    state: u8,
    is_ipv6: u8,
    /// Not zero if it has only just changed, and so is no copy of a copy.
    pub is_news: u8,
    padding: [u8; 3],
}

impl Record {
    pub fn into_news(self) -> Self {
        Self { is_news: 1, ..self }
    }
}

/// Translates between a snapshot's ids and their names.
#[derive(Default)]
pub struct Names {
    plan: Arc<Plan>,
    /// By id.
    backends: Vec<Name>,
    addresses: Vec<Name>,
    links: Vec<LinkId>,
    backend_ids: HashMap<Name, (BackendId, Identity)>,
    address_records: HashMap<Name, AddressRecord>,
    /// The links in use, by their names.
    link_ids: Vec<(LinkId, LinkId)>,
    /// By family.
    gateways: [Option<Hop>; 2],
    /// It changes whenever a record that made no sense may have come to.
    pub fingerprint: u64,
}

impl Names {
    pub fn refresh(&mut self, Snapshot { config, plan, ledger, topology, reloads, .. }: &Snapshot) {
        if Arc::ptr_eq(&self.plan, plan) {
            return;
        }
        *self = Self {
            plan: plan.clone(),
            backends: vec![Name::default(); plan.backends.len()],
            addresses: vec![Name::default(); plan.addresses.len()],
            links: vec![LinkId::NONE; ledger.links.len() + 1],
            fingerprint: reloads.succeeded,
            ..Self::default()
        };
        for (&id, record) in &ledger.backends {
            let name = Name::of_backend(&record.identity);
            self.backends[id.0 as usize] = name;
            if plan.backends[id.0 as usize].takes != Takes::Nothing {
                self.backend_ids.insert(name, (id, record.identity.clone()));
                self.fingerprint ^= name.0;
            }
        }
        for (&address, record) in &ledger.addresses {
            let name = Name::of_address(address);
            self.addresses[usize::from(record.id.0)] = name;
            self.address_records.insert(name, record.clone());
            self.fingerprint ^= name.0;
        }
        let wiring = Wiring::new(&config.interfaces, topology);
        for (name, &id) in &ledger.links {
            self.links[usize::from(id.0)] = Name::of_link(name);
            self.link_ids
                .extend(wiring.names().any(|it| it == name).then(|| (Name::of_link(name), id)));
        }
        for &gateway in &topology.default_gateways {
            self.gateways[Family::of(gateway.address) as usize] =
                wiring.hop(gateway, ledger, topology);
        }
    }

    pub fn of_backend(&self, id: BackendId) -> Option<Name> {
        self.backends.get(id.0 as usize).copied().filter(|&name| name != Name::default())
    }

    /// It is `None` for a flow that is unconfirmed, or newer than the snapshot's ids.
    pub fn record(&self, key: &Key, flow: &Flow, now: Tick) -> Option<Record> {
        let state = Some(flow.meta.state()).filter(|state| state.was_confirmed())?;
        let address = |id: AddressId| self.addresses.get(usize::from(id.0)).copied();
        let hop = if Some(flow.hop) == self.gateways[key.family as usize] {
            Hop::NONE
        } else {
            Hop::new(*self.links.get(usize::from(flow.hop.link().0))?, flow.hop.mac())
        };
        Some(Record {
            client: key.client,
            vip: address(key.vip)?,
            backend: self.of_backend(flow.meta.backend())?,
            source: address(flow.translation.source())?,
            hop,
            ports: key.ports,
            age: now.since(flow.meta.used()),
            source_port: flow.translation.port(),
            state: state.bits(),
            is_ipv6: key.family as u8,
            ..Record::default()
        })
    }

    /// The record in this balancer's terms, with its table, unless it names something unknown.
    pub fn flow(&self, record: &Record, now: Tick) -> Option<(Kind, Key, Flow)> {
        let (id, identity) = self.backend_ids.get(&record.backend)?;
        let family = *Family::ALL.get(usize::from(record.is_ipv6))?;
        let (client, ports, protocol) = (record.client, record.ports, identity.protocol);
        let mut key = Key { client, ports, vip: AddressId::NONE, protocol, family };
        let mut kind = identity.mode.kind();
        if record.vip == Name::default() {
            let service = self.plan.backend(*id)?.service.index(family);
            let token = self.plan.blueprint.services.get(service as usize)?.affinity;
            (kind, key) = (Kind::Direct, key.affinity(Some(token).filter(|&token| token != 0)?));
        } else {
            let tracks =
                |vip: &&AddressRecord| vip.tables[Geometry::index(kind, protocol)] != Tenure::Over;
            key.vip = self.address_records.get(&record.vip).filter(tracks)?.id;
        }

        let used = now.before(Some(record.age).filter(|&age| age <= Ticks::LONGEST)?);
        let state = State::of_flow(record.state).filter(|state| state.was_confirmed())?;
        let mut flow = Flow { meta: Meta::new(&key, *id, state, used), ..Flow::default() };
        if kind == Kind::Nat {
            let source = match record.source {
                Name(0) => AddressId::NONE,
                name => self.address_records.get(&name)?.id,
            };
            flow.translation = Translation::new(source, record.source_port);
            flow.hop = self.hop(record.hop, family).unwrap_or_default();
        }
        Some((kind, key, flow))
    }

    /// A good guess. The client's next packet puts it right.
    fn hop(&self, hop: Hop, family: Family) -> Option<Hop> {
        if hop == Hop::NONE {
            return self.gateways[family as usize];
        }
        let namesake = self.link_ids.iter().find(|(name, _)| *name == hop.link());
        namesake.or(self.link_ids.first()).map(|&(_, id)| Hop::new(id, hop.mac()))
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use lb_common::{backend::Mode, net::Protocol};

    use super::*;

    /// If this fails, raise the channel's version.
    #[test]
    fn balancers_of_one_version_agree_on_a_record() {
        let offsets = [
            offset_of!(Record, vip),
            offset_of!(Record, backend),
            offset_of!(Record, source),
            offset_of!(Record, hop),
            offset_of!(Record, ports),
            offset_of!(Record, age),
            offset_of!(Record, source_port),
            offset_of!(Record, state),
            offset_of!(Record, is_ipv6),
            offset_of!(Record, is_news),
            size_of::<Record>(),
        ];
        assert_eq!(offsets, [16, 24, 32, 40, 48, 52, 56, 58, 59, 60, 64]);
        let endpoint = "[2001:db8::11]:8080".parse().unwrap();
        let identity = Identity {
            service: "web".into(),
            endpoint,
            mode: Mode::FullNat,
            protocol: Protocol::Tcp,
        };
        let names = (
            Name::of_backend(&identity).0,
            Name::of_address(endpoint.address).0,
            Name::of_link("eth0").0,
        );
        assert_eq!(names, (6_345_191_068_322_458_099, 17_052_863_744_553_592_475, 35_380));
    }
}
