//! Learning how large a tunnel's packets may be (RFC 2003, section 5.1).
//!
//! A router's complaint comes to the tunnel's source. It lowers the backend's MTU, so that the
//! client's next try draws a "too big" from Weir.

use lb_common::net::{Ports, Tuple};

use crate::{
    arrays,
    case::Case,
    frame::Frame,
    headers::Headers,
    ip::{Ip, UDP, V4, V6},
    maps,
    modes::gue,
    packet,
    verdict::{Step, Verdict},
};

/// If the quoted packet is a tunnel's, makes the case about the client's packet inside it.
#[inline(always)]
pub fn unwrap(frame: &Frame, quoted: &Headers, case: &mut Case) -> Option<()> {
    let (protocol, inner) = match quoted.protocol {
        UDP => (gue::protocol(frame, quoted.transport())?, quoted.transport() + gue::LENGTH),
        other => (other, quoted.transport()),
    };
    case.tuple = match protocol {
        V4::NUMBER => request::<V4>(frame, inner),
        V6::NUMBER => request::<V6>(frame, inner),
        _ => None,
    }?;
    Some(())
}

#[inline(always)]
fn request<I: Ip>(frame: &Frame, at: usize) -> Option<Tuple> {
    let ip = I::at(frame, at).filter(|ip| ip.is_plain())?;
    maps::vip(ip.destination(), I::FAMILY)?;
    Some(Tuple {
        source: ip.source(),
        destination: ip.destination(),
        ports: Ports(frame.view::<Ports>(at + I::LENGTH)?.get(0)),
        protocol: packet::protocol(ip.protocol())?,
        family: I::FAMILY,
        padding: 0,
    })
}

/// Believes the complaint if that client's packets do go to that backend. The host sees it too.
#[inline(always)]
pub fn learn(decision: Step, case: &Case) -> Verdict {
    if decision.is_ok()
        && let Some(backend) = arrays::places::backend(case.backend.0)
    {
        // SAFETY: the map's values outlive the program, and readers take either MTU.
        let backend = unsafe { &mut *backend };
        if backend.address == case.rewritten.destination {
            backend.mtu = backend.mtu.min(case.tunnel_mtu as u16);
        }
    }
    Verdict::PASS
}
