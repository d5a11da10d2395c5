//! The link layer: reading a frame's header, and sending it to a neighbour.

use core::mem::offset_of;

use aya_ebpf::helpers::bpf_redirect;
use lb_common::{
    counters::Reason,
    link::{Hop, Link, Mac},
    settings::Features,
};
use network_types::{
    eth::{EthHdr, EtherType},
    vlan::VlanHdr,
};

use crate::{
    frame::{Frame, View},
    maps,
    verdict::{Step, Verdict},
};

pub const UNTAGGED: usize = size_of::<EthHdr>();
pub const TAGGED: usize = UNTAGGED + size_of::<VlanHdr>();
const ETHER_TYPE: usize = offset_of!(EthHdr, ether_type);

#[inline(always)]
fn has_vlans(frame: &Frame) -> bool {
    frame.vlans && maps::uses(Features::VLANS)
}

#[derive(Clone, Copy)]
pub struct Ethernet {
    view: View<EthHdr>,
    pub ether_type: u16,
    /// Where the IP header starts.
    pub length: usize,
    vlan: u16,
}

impl Ethernet {
    #[inline(always)]
    pub fn parse(frame: &Frame) -> Option<Self> {
        let view = frame.view::<EthHdr>(0)?;
        let ether_type = view.get(ETHER_TYPE);
        if !has_vlans(frame) || ether_type != EtherType::Ieee8021q as u16 {
            return Some(Self { view, ether_type, length: UNTAGGED, vlan: 0 });
        }
        let tag = frame.view::<VlanHdr>(UNTAGGED)?;
        let vlan = u16::from_be(tag.get(offset_of!(VlanHdr, tci))) & 0xfff;
        Some(Self {
            view,
            ether_type: tag.get(offset_of!(VlanHdr, ether_type)),
            length: TAGGED,
            vlan,
        })
    }

    #[inline(always)]
    pub fn source(&self) -> Mac {
        Mac(self.view.get::<u64>(offset_of!(EthHdr, src_addr)) << 16 >> 16)
    }

    /// The neighbour that sent the frame, if it is addressed to this host. A switch also floods us
    /// frames for others, such as those that another balancer sends to a backend.
    #[inline(always)]
    pub fn sender(&self, frame: &Frame) -> Option<Hop> {
        let to = Mac(self.view.get::<u64>(offset_of!(EthHdr, dst_addr)) << 16 >> 16);
        Some(Hop::new(maps::arrival(frame.ifindex(), self.vlan, to)?, self.source()))
    }
}

/// A way out: a neighbour on a link that exists.
#[derive(Clone, Copy)]
pub struct Exit {
    to: Mac,
    pub link: &'static Link,
    tagged: bool,
}

impl Exit {
    #[inline(always)]
    pub fn new(frame: &Frame, hop: Hop) -> Step<Self> {
        let link =
            maps::link(hop.link()).filter(|link| link.ifindex != 0).ok_or(Reason::NoNextHop)?;
        Ok(Self { to: hop.mac(), link, tagged: has_vlans(frame) && link.vlan != 0 })
    }

    /// The length of the header that frames leave with.
    #[inline(always)]
    pub fn length(self) -> usize {
        if self.tagged { TAGGED } else { UNTAGGED }
    }

    /// Moves the frame's start, so that what lies at `from` comes `room` bytes after our header.
    #[inline(always)]
    pub fn make_room(self, frame: &mut Frame, from: usize, room: usize) -> Step {
        match (self.length() + room).wrapping_sub(from) as i32 {
            0 => Ok(()),
            bytes => frame.grow(bytes).ok_or(Reason::NoRoom.into()),
        }
    }

    /// Writes the header, and sends the frame.
    #[inline(always)]
    pub fn send(self, frame: &Frame, ether_type: u16) -> Step<Verdict> {
        let header = frame.view::<[u8; TAGGED]>(0).ok_or(Reason::NoRoom)?;
        let from = self.link.mac.0;
        header.set(0, self.to.0 | from << 48);
        header.set(8, (from >> 16) as u32);
        if self.tagged {
            header.set(ETHER_TYPE, EtherType::Ieee8021q as u16);
            header.set(UNTAGGED, self.link.vlan.to_be());
            header.set(TAGGED - 2, ether_type);
        } else {
            header.set(ETHER_TYPE, ether_type);
        }
        if self.link.ifindex == frame.ifindex() {
            return Ok(Verdict::TRANSMIT);
        }
        // SAFETY: the helper checks its arguments.
        Ok(Verdict::of_action(unsafe { bpf_redirect(self.link.ifindex, 0) }.cast_unsigned() as u32))
    }
}
