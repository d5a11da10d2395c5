//! What the stages of the long way know of a packet.

use aya_ebpf::{macros::map, maps::PerCpuArray};
use lb_common::{
    flow::{Flow, Key, Place, Reservation, Segment},
    ids::{BackendId, ServiceId},
    link::Hop,
    net::Tuple,
    service::Service,
    time::Tick,
};

use crate::{
    arrays,
    frame::Frame,
    headers::bounded,
    ip::Ip,
    packet::{Form, Packet},
};

/// It is too large for a stack of 512 bytes that all subprograms share.
#[map]
static CASE: PerCpuArray<Case> = PerCpuArray::with_max_entries(2, 0);

/// Each stage fills in its own fields, and may read those of the stages before it.
#[repr(C)]
pub struct Case {
    // Dissected.
    /// For an ICMP error, the reverse of the tuple that it quotes.
    pub tuple: Tuple,
    pub sender: Hop,
    pub segment: Segment,
    start: u16,
    transport: u16,
    detail: u16,
    pub form: Form,
    length: u32,
    /// Not zero if a router says that a tunnel packet to `rewritten.destination` was larger than this.
    pub tunnel_mtu: u32,

    // While deciding.
    pub now: Tick,
    pub service: ServiceId,
    pub key: Key,
    pub place: Place,
    pub flow: Flow,
    pub reservation: Reservation,

    // Decided.
    /// No backend means that the packet is a NAT backend's reply, for `flow.hop`.
    pub backend: BackendId,
    /// In the NAT modes, what `tuple` becomes.
    pub rewritten: Tuple,
}

impl Case {
    /// This CPU's case, which still holds the last packet's values.
    #[inline(always)]
    pub fn blank() -> Option<&'static mut Self> {
        // SAFETY: a CPU handles one packet at a time, and asks once for each.
        CASE.get_ptr_mut(0).map(|case| unsafe { &mut *case })
    }

    /// A second case, for looking up something other than the packet's flow.
    #[inline(always)]
    pub fn spare() -> Option<&'static mut Self> {
        // SAFETY: its one user is done with it before asking again.
        CASE.get_ptr_mut(1).map(|case| unsafe { &mut *case })
    }

    #[inline(always)]
    pub fn describe<I: Ip>(&mut self, frame: &Frame, packet: &Packet<I>) {
        self.tuple = packet.tuple();
        self.segment = packet.segment(frame);
        (self.start, self.length) = (packet.start as u16, packet.length as u32);
        (self.transport, self.detail) = (packet.transport as u16, packet.detail as u16);
        (self.form, self.tunnel_mtu) = (packet.form, 0);
    }

    /// The packet that [`Self::describe`] was given.
    #[inline(always)]
    pub fn packet<I: Ip>(&self, frame: &Frame) -> Option<Packet<I>> {
        Some(Packet {
            ip: I::at(frame, bounded(self.start))?,
            start: bounded(self.start),
            length: self.length as usize,
            transport: bounded(self.transport),
            form: self.form,
            detail: bounded(self.detail),
            protocol: self.tuple.protocol,
            ports: self.tuple.ports,
            flags: self.segment.flags,
        })
    }

    #[inline(always)]
    pub fn service(&self) -> Option<&'static Service> {
        arrays::service(self.service.index(self.tuple.family))
    }

    #[inline(always)]
    pub const fn is_about_tunnel(&self) -> bool {
        self.tunnel_mtu != 0
    }
}
