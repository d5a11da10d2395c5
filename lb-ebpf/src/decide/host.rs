//! The host's own sockets, whose packets Weir must leave alone.

use aya_ebpf::{
    bindings::{BPF_TCP_LISTEN, bpf_sock_tuple},
    helpers::{bpf_sk_lookup_tcp, bpf_sk_lookup_udp, bpf_sk_release},
};
use lb_common::net::{Family, Protocol, Tuple};

use crate::{case::Case, frame::Context, subprogram::subprogram};

/// The state of a UDP socket that is not connected, from the kernel's `tcp_states.h`.
const UNCONNECTED: u32 = 7;

/// Whether the packet belongs to a connection of the host's, on an address that is also a VIP.
#[inline(always)]
pub fn has_connection(context: Context, case: &mut Case) -> bool {
    !case.segment.flags.opens()
        && !matches!(socket(context, &mut case.tuple), 0 | BPF_TCP_LISTEN | UNCONNECTED)
}

/// Whether the host has any socket for the replies to `case.rewritten`.
#[inline(always)]
pub fn would_take_replies(context: Context, case: &Case) -> bool {
    socket(context, &mut case.rewritten.reversed()) != 0
}

subprogram! {
    /// The state of the socket that would get a packet with this tuple, or zero.
    weir_socket: fn socket(context: Context; tuple: &mut Tuple) -> u32 {
        let [source, destination] = [tuple.source, tuple.destination].map(|address| address.0);
        let (mut wire, size) = match tuple.family {
            Family::V4 => ([source[0] | destination[0] << 32, tuple.ports.0.into(), 0, 0, 0], 12),
            Family::V6 => ([source[0], source[1], destination[0], destination[1], tuple.ports.0.into()], 36),
        };
        let wire = (&raw mut wire).cast::<bpf_sock_tuple>();
        let this_namespace = u64::MAX;
        // SAFETY: the words are laid out as that family's tuple, and the socket is released.
        unsafe {
            let socket = match tuple.protocol {
                Protocol::Tcp => bpf_sk_lookup_tcp(context.cast(), wire, size, this_namespace, 0),
                Protocol::Udp => bpf_sk_lookup_udp(context.cast(), wire, size, this_namespace, 0),
            };
            let Some(state) = socket.as_ref().map(|socket| socket.state) else { return 0 };
            bpf_sk_release(socket.cast());
            state
        }
    }
}
