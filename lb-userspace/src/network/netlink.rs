//! Questions to the kernel's routing socket, and their answers in our own types.

use std::{collections::BTreeMap, net::IpAddr};

use anyhow::{Context, Result};
use futures_util::{Stream, StreamExt, TryStreamExt};
use ipnet::IpNet;
use lb_common::link::Mac;
use rtnetlink::{
    Handle, MulticastGroup, RouteMessageBuilder,
    packet_core::NetlinkPayload,
    packet_route::{
        RouteNetlinkMessage as Message,
        address::{AddressAttribute, AddressMessage},
        link::{InfoData, InfoKind, InfoVlan, LinkAttribute, LinkInfo, LinkLayerType, LinkMessage},
        neighbour::{
            NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
        },
        route::{RouteAddress, RouteAttribute, RouteMessage, RouteMetric, RouteType, RouteVia},
    },
};

use super::{Device, NextHop, Route, claims::PROTOCOL};

/// An entry of the kernel's neighbour table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Entry {
    Absent,
    Resolving,
    Failed,
    Learned(Mac),
    /// An operator set it, so it is not ours to probe.
    Fixed(Mac),
}

/// An address of one of the host's devices.
pub struct Assigned {
    pub ifindex: u32,
    pub prefix: IpNet,
    /// Whether Weir put it there.
    pub is_claim: bool,
}

pub enum Notice {
    Neighbour(NextHop, Entry),
    /// Something else changed, or notices were lost.
    Other,
}

pub struct Netlink(pub(super) Handle);

impl Netlink {
    /// For questions alone.
    pub fn connect() -> Result<Self> {
        let (connection, handle, _) = rtnetlink::new_connection().context("cannot open netlink")?;
        tokio::spawn(connection);
        Ok(Self(handle))
    }

    pub fn open() -> Result<(Self, impl Stream<Item = Notice> + Unpin + use<>)> {
        use MulticastGroup::{Ipv4Ifaddr, Ipv4Route, Ipv4Rule, Ipv6Ifaddr, Ipv6Route, Link, Neigh};
        // Notices have a socket of their own, so that a burst of them cannot push out an answer.
        let groups = [Link, Neigh, Ipv4Ifaddr, Ipv6Ifaddr, Ipv4Route, Ipv6Route, Ipv4Rule];
        let (listener, _, notices) =
            rtnetlink::new_multicast_connection(&groups).context("cannot watch netlink")?;
        tokio::spawn(listener);
        let notices = notices.filter_map(|(message, _)| {
            std::future::ready(match message.payload {
                NetlinkPayload::InnerMessage(Message::NewNeighbour(message)) => {
                    neighbour(&message).map(|(hop, entry)| Notice::Neighbour(hop, entry))
                }
                NetlinkPayload::InnerMessage(Message::DelNeighbour(message)) => {
                    neighbour(&message).map(|(hop, _)| Notice::Neighbour(hop, Entry::Absent))
                }
                NetlinkPayload::InnerMessage(Message::NewRoute(it) | Message::DelRoute(it))
                    if it.header.protocol == PROTOCOL.into() =>
                {
                    None
                }
                _ => Some(Notice::Other),
            })
        });
        Ok((Self::connect()?, notices))
    }

    pub async fn devices(&self) -> Result<BTreeMap<u32, Device>> {
        let devices =
            self.0.link().get().execute().map_ok(|message| (message.header.index, device(message)));
        devices.try_collect().await.context("cannot list the interfaces")
    }

    pub async fn addresses(&self) -> Result<Vec<Assigned>> {
        let addresses =
            self.0.address().get().execute().try_filter_map(async |message| Ok(assigned(&message)));
        addresses.try_collect().await.context("cannot list the addresses")
    }

    pub async fn neighbours(&self) -> Result<Vec<(NextHop, Entry)>> {
        let entries = self
            .0
            .neighbours()
            .get()
            .execute()
            .try_filter_map(async |message| Ok(neighbour(&message)));
        entries.try_collect().await.context("cannot list the neighbours")
    }

    /// Asks as `ip route get` does, so that rules and other tables count. Nothing is sent.
    pub async fn route(&self, destination: IpAddr) -> Result<Route, String> {
        let bits = if destination.is_ipv4() { 32 } else { 128 };
        let question = RouteMessageBuilder::<IpAddr>::new().destination_prefix(destination, bits);
        let mut question = question.map_err(|error| error.to_string())?.build();
        question.header = rtnetlink::packet_route::route::RouteHeader {
            address_family: question.header.address_family,
            destination_prefix_length: bits,
            ..Default::default()
        };
        match self.0.route().get(question).execute().try_next().await {
            Ok(Some(answer)) if answer.header.kind == RouteType::Unicast => {
                Ok(route(destination, answer))
            }
            Ok(Some(answer)) if answer.header.kind == RouteType::Local => {
                Err("it is this host's own address".to_owned())
            }
            _ => Err("there is no route to it".to_owned()),
        }
    }

    /// Has the kernel find a neighbour, or ask it at once whether it still has its MAC address.
    pub async fn probe(&self, hop: NextHop, known: bool) -> Result<(), rtnetlink::Error> {
        let request = self.0.neighbours().add(hop.ifindex, hop.address).replace();
        let request = if known {
            request.state(NeighbourState::Probe)
        } else {
            request.state(NeighbourState::None).flags(NeighbourFlags::Use)
        };
        request.execute().await
    }
}

fn mac(octets: &[u8]) -> Option<Mac> {
    <[u8; 6]>::try_from(octets).ok().map(Mac::from)
}

fn device(message: LinkMessage) -> Device {
    let mut device = Device::default();
    let (mut parent, mut vlan, mut elsewhere) = (None, None, false);
    for attribute in message.attributes {
        match attribute {
            LinkAttribute::IfName(name) => device.name = name,
            LinkAttribute::Mtu(mtu) => device.mtu = mtu,
            LinkAttribute::Address(octets)
                if message.header.link_layer_type == LinkLayerType::Ether =>
            {
                device.mac = mac(&octets);
            }
            LinkAttribute::Controller(index) => device.controller = Some(index),
            LinkAttribute::Link(index) => parent = Some(index),
            LinkAttribute::LinkNetNsId(_) => elsewhere = true,
            LinkAttribute::LinkInfo(infos) => {
                device.is_vrf = infos.contains(&LinkInfo::Kind(InfoKind::Vrf));
                let settings = infos.into_iter().flat_map(|info| match info {
                    LinkInfo::Data(InfoData::Vlan(settings)) => settings,
                    _ => Vec::new(),
                });
                vlan = settings
                    .filter_map(
                        |setting| if let InfoVlan::Id(id) = setting { Some(id) } else { None },
                    )
                    .next_back();
            }
            _ => {}
        }
    }
    // A VLAN whose parent is in another namespace is just an interface to us.
    device.vlan = parent.zip(vlan).filter(|_| !elsewhere);
    device
}

fn assigned(AddressMessage { header, attributes, .. }: &AddressMessage) -> Option<Assigned> {
    // On a point-to-point link `Address` is the peer's, and `Local` follows it.
    let address = attributes.iter().fold(None, |found, attribute| match attribute {
        AddressAttribute::Local(address) => Some(*address),
        AddressAttribute::Address(address) => found.or(Some(*address)),
        _ => found,
    });
    Some(Assigned {
        ifindex: header.index,
        prefix: IpNet::new(address?, header.prefix_len).ok()?,
        is_claim: attributes.contains(&AddressAttribute::Protocol(PROTOCOL.into())),
    })
}

pub(super) fn ip(address: &RouteAddress) -> Option<IpAddr> {
    match *address {
        RouteAddress::Inet(address) => Some(address.into()),
        RouteAddress::Inet6(address) => Some(address.into()),
        _ => None,
    }
}

fn route(destination: IpAddr, message: RouteMessage) -> Route {
    let mut route =
        Route { next_hop: NextHop { ifindex: 0, address: destination }, source: None, mtu: None };
    for attribute in message.attributes {
        match attribute {
            RouteAttribute::Oif(ifindex) => route.next_hop.ifindex = ifindex,
            RouteAttribute::Gateway(gateway) => {
                route.next_hop.address = ip(&gateway).unwrap_or(destination);
            }
            RouteAttribute::Via(RouteVia::Inet6(gateway)) => {
                route.next_hop.address = gateway.into();
            }
            RouteAttribute::PrefSource(source) => route.source = ip(&source),
            RouteAttribute::Metrics(metrics) => {
                route.mtu = metrics.iter().find_map(|metric| {
                    if let RouteMetric::Mtu(mtu) = metric { Some(*mtu) } else { None }
                });
            }
            _ => {}
        }
    }
    route
}

fn neighbour(message: &NeighbourMessage) -> Option<(NextHop, Entry)> {
    let (mut address, mut known) = (None, None);
    for attribute in &message.attributes {
        match attribute {
            NeighbourAttribute::Destination(NeighbourAddress::Inet(ip)) => {
                address = Some(IpAddr::from(*ip));
            }
            NeighbourAttribute::Destination(NeighbourAddress::Inet6(ip)) => {
                address = Some(IpAddr::from(*ip));
            }
            NeighbourAttribute::LinkLayerAddress(octets) => known = mac(octets),
            _ => {}
        }
    }
    let entry = match (message.header.state, known) {
        (NeighbourState::Failed, _) => Entry::Failed,
        (NeighbourState::Incomplete, _) => Entry::Resolving,
        (_, None) => Entry::Absent,
        (_, Some(mac)) if message.header.flags.contains(NeighbourFlags::ExtLearned) => {
            Entry::Fixed(mac)
        }
        (NeighbourState::Permanent | NeighbourState::Noarp, Some(mac)) => Entry::Fixed(mac),
        (_, Some(mac)) => Entry::Learned(mac),
    };
    Some((NextHop { ifindex: message.header.ifindex, address: address? }, entry))
}
