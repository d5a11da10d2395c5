//! Gratuitous ARP and unsolicited neighbour advertisements, which correct the neighbours' caches.

use std::{
    collections::{BTreeMap, HashMap},
    net::{IpAddr, Ipv6Addr},
    os::fd::AsRawFd,
};

use anyhow::{Context, Result};
use etherparse::{
    ArpEthIpv4Packet, ArpOperation, Icmpv6Type, PacketBuilder, icmpv6::NeighborAdvertisementHeader,
};
use lb_common::link::Mac;
use nix::{
    errno::Errno,
    ifaddrs::getifaddrs,
    sys::socket::{MsgFlags, sendto},
};
use socket2::{Domain, Socket, Type};

/// A frame may be lost, so RFC 5227 has a host send two.
const REPEATS: u8 = 2;

/// That a VIP is at a device's MAC address.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct News {
    pub ifindex: u32,
    pub mac: Mac,
    pub vip: IpAddr,
}

/// Knows how often each piece of news has gone out.
#[derive(Default)]
pub struct Herald(BTreeMap<News, u8>);

impl Herald {
    /// Takes note of all that is true now, and of whether each has only just become so.
    pub fn learn(&mut self, facts: impl Iterator<Item = (News, bool)>) {
        let sent = |news, is_fresh: bool| self.0.get(&news).copied().filter(|_| !is_fresh);
        self.0 = facts.map(|(news, is_fresh)| (news, sent(news, is_fresh).unwrap_or(0))).collect();
    }

    /// Sends what has not gone out yet, and with `repeat` what has not gone out often enough.
    pub fn proclaim(&mut self, repeat: bool) -> Result<()> {
        let enough = if repeat { REPEATS } else { 1 };
        let mut due = self.0.iter_mut().filter(|(_, sent)| **sent < enough).peekable();
        if due.peek().is_none() {
            return Ok(());
        }
        let socket = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), None)
            .context("cannot open a packet socket for gratuitous ARP, which needs CAP_NET_RAW")?;
        let links = getifaddrs()?.filter_map(|it| it.address?.as_link_addr().copied());
        let links: HashMap<_, _> = links.map(|link| (link.ifindex() as u32, link)).collect();
        for (news, sent) in due {
            let Some(link) = links.get(&news.ifindex) else { continue };
            match sendto(socket.as_raw_fd(), &news.frame()?, link, MsgFlags::empty()) {
                Ok(_) => *sent += 1,
                // It stays due until the device can take it.
                Err(Errno::EAGAIN | Errno::ENOBUFS | Errno::ENETDOWN | Errno::ENXIO) => {}
                Err(error) => {
                    return Err(error).context(format!("cannot tell neighbours of {}", news.vip));
                }
            }
        }
        Ok(())
    }
}

impl News {
    fn frame(self) -> Result<Vec<u8>> {
        let mac = self.mac.octets();
        let mut frame = Vec::new();
        match self.vip {
            // RFC 5227, section 2.3.
            IpAddr::V4(vip) => {
                let announcement = ArpEthIpv4Packet {
                    operation: ArpOperation::REQUEST,
                    sender_mac: mac,
                    sender_ipv4: vip.octets(),
                    target_mac: [0; 6],
                    target_ipv4: vip.octets(),
                };
                let ethernet = PacketBuilder::ethernet2(mac, [0xff; 6]);
                ethernet.arp(announcement.to_arp_packet()).write(&mut frame)?;
            }
            // RFC 4861, sections 4.4 and 7.2.6.
            IpAddr::V6(vip) => {
                const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
                const TARGET_MAC_OPTION: [u8; 2] = [2, 1];
                let flags = NeighborAdvertisementHeader {
                    router: false,
                    solicited: false,
                    r#override: true,
                };
                PacketBuilder::ethernet2(mac, [0x33, 0x33, 0, 0, 0, 1])
                    .ipv6(vip.octets(), ALL_NODES.octets(), u8::MAX)
                    .icmpv6(Icmpv6Type::NeighborAdvertisement(flags))
                    .write(&mut frame, &[&vip.octets()[..], &TARGET_MAC_OPTION, &mac].concat())?;
            }
        }
        Ok(frame)
    }
}
