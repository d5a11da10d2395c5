//! Questions about the host that only `doctor` asks.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    fs::{self, File},
    net::IpAddr,
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt};
use ipnet::IpNet;
use rtnetlink::{
    Handle,
    packet_core::{NLM_F_REQUEST, NetlinkMessage, NetlinkPayload},
    packet_route::{
        RouteNetlinkMessage as Message,
        link::{InfoKind, LinkAttribute, LinkFlags, LinkInfo, LinkMessage, LinkXdp},
        nsid::{NsidAttribute, NsidMessage},
    },
};
use tokio::sync::watch;

pub use super::netlink::Entry;
use super::{NextHop, Topology, Wanted, netlink::Netlink};

/// What a [`Topology`] leaves out of a device.
#[derive(Debug, Default)]
pub struct Details {
    pub is_up: bool,
    pub is_bond: bool,
    pub addresses: Vec<IpNet>,
    /// For a veth, its other end.
    pub peer: Option<PeerId>,
}

#[derive(Clone, Copy, Debug)]
pub struct PeerId {
    ifindex: u32,
    /// The number by which this network namespace knows the peer's, if that is another.
    namespace: Option<i32>,
}

/// The other end of a veth.
#[derive(Debug, Default)]
pub struct Peer {
    pub name: String,
    pub runs_xdp: bool,
    pub home: Home,
}

/// A device's network namespace.
#[derive(Debug, Default)]
pub enum Home {
    #[default]
    Here,
    At(PathBuf),
    /// It has no name and no process that we can see, as a container's host has none.
    OutOfSight,
}

/// One look at the routes to `destinations`. It names no interface, so no neighbour is probed.
pub async fn topology(destinations: BTreeSet<IpAddr>) -> Result<Arc<Topology>> {
    let (wanted, wishes) = watch::channel(Wanted::default());
    let mut topology = super::watch(wishes)?;
    wanted.send_replace(Wanted { edition: 1, destinations, interfaces: BTreeSet::new() });
    Ok(topology.wait_for(|topology| topology.edition > 0).await?.clone())
}

pub async fn neighbours() -> Result<HashMap<NextHop, Entry>> {
    Ok(Netlink::connect()?.neighbours().await?.into_iter().collect())
}

pub async fn details() -> Result<BTreeMap<u32, Details>> {
    let netlink = Netlink::connect()?;
    let links =
        netlink.0.link().get().execute().map_ok(|link| (link.header.index, describe(&link)));
    let mut devices: BTreeMap<_, _> =
        links.try_collect().await.context("cannot list the interfaces")?;
    for address in netlink.addresses().await? {
        devices.entry(address.ifindex).or_default().addresses.push(address.prefix);
    }
    Ok(devices)
}

fn describe(link: &LinkMessage) -> Details {
    let (mut kinds, mut other_end, mut namespace) = (&[][..], None, None);
    for attribute in &link.attributes {
        match attribute {
            LinkAttribute::LinkInfo(infos) => kinds = infos,
            LinkAttribute::Link(ifindex) => other_end = Some(*ifindex),
            LinkAttribute::LinkNetNsId(id) => namespace = Some(*id),
            _ => {}
        }
    }
    let is = |kind| kinds.contains(&LinkInfo::Kind(kind));
    Details {
        is_up: link.header.flags.contains(LinkFlags::Up),
        is_bond: is(InfoKind::Bond),
        addresses: Vec::new(),
        peer: other_end.filter(|_| is(InfoKind::Veth)).map(|ifindex| PeerId { ifindex, namespace }),
    }
}

pub async fn peer(id: PeerId) -> Result<Peer> {
    let Netlink(handle) = Netlink::connect()?;
    let mut request = handle.link().get().match_index(id.ifindex);
    request.message_mut().attributes.extend(id.namespace.map(LinkAttribute::IfNetnsId));
    let link = request.execute().try_next().await?.context("it is gone")?;
    let mut peer = Peer::default();
    for attribute in link.attributes {
        match attribute {
            LinkAttribute::IfName(name) => peer.name = name,
            LinkAttribute::Xdp(xdp) => {
                peer.runs_xdp = xdp.iter().any(|it| matches!(it, LinkXdp::DrvProgId(_)));
            }
            _ => {}
        }
    }
    if let Some(namespace) = id.namespace {
        peer.home = find_namespace(handle, namespace).await.map_or(Home::OutOfSight, Home::At);
    }
    Ok(peer)
}

/// The kernel turns a namespace's file into its number but not back, so this tries each file.
async fn find_namespace(mut handle: Handle, id: i32) -> Option<PathBuf> {
    let entries = |folder| fs::read_dir(folder).into_iter().flatten().flatten();
    let named = entries("/run/netns").map(|entry| entry.path());
    let processes = entries("/proc")
        .filter(|entry| entry.file_name().to_string_lossy().parse::<u32>().is_ok())
        .map(|entry| entry.path().join("ns/net"));
    let mut tried = HashSet::new();
    for path in named.chain(processes) {
        if fs::metadata(&path).is_ok_and(|namespace| tried.insert(namespace.ino()))
            && let Ok(file) = File::open(&path)
            && has_id(&mut handle, &file, id).await
        {
            return Some(path);
        }
    }
    None
}

async fn has_id(handle: &mut Handle, namespace: &File, id: i32) -> bool {
    let mut question = NsidMessage::default();
    question.attributes.push(NsidAttribute::Fd(namespace.as_raw_fd().cast_unsigned()));
    let mut request = NetlinkMessage::from(Message::GetNsId(question));
    request.header.flags = NLM_F_REQUEST;
    let Ok(mut answers) = handle.request(request) else { return false };
    matches!(
        answers.next().await.map(|answer| answer.payload),
        Some(NetlinkPayload::InnerMessage(Message::NewNsId(answer)))
            if answer.attributes.contains(&NsidAttribute::Id(id))
    )
}
