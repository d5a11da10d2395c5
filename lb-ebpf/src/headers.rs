//! What may lie between an IP header and its transport's: options, extensions and fragment headers.

use lb_common::{
    net::Family,
    word::{opaque, rounds},
};
use network_types::ip::IpProto;

use crate::{
    frame::{Context, Frame},
    ip::{Ip, V4, V6},
    packet::Form,
    subprogram::subprogram,
};

/// Headers must start within this many bytes of a frame.
const FURTHEST: usize = 4096;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Headers {
    /// A fragment's id.
    pub id: u32,
    transport: u16,
    id_at: u16,
    pub protocol: u8,
    pub form: Form,
    padding: u16,
}

/// Shows the verifier that an offset which has been through memory is in bounds.
#[inline(always)]
pub fn bounded(offset: u16) -> usize {
    opaque(offset.into()) % FURTHEST
}

impl Headers {
    /// Walks from the IP header at `start`.
    #[inline(always)]
    pub fn after<I: Ip>(frame: &Frame, start: usize) -> Option<Self> {
        let mut headers = Self::default();
        match I::FAMILY {
            Family::V4 => options(frame, start, &mut headers),
            Family::V6 => extensions(frame.context, start as u32, &mut headers),
        }?;
        Some(headers)
    }

    /// Where the header that `protocol` names starts, or a later fragment's data.
    #[inline(always)]
    pub fn transport(&self) -> usize {
        bounded(self.transport)
    }

    /// Where the last two bytes of a fragment's id lie.
    #[inline(always)]
    pub fn id_at(&self) -> usize {
        bounded(self.id_at)
    }
}

#[inline(always)]
const fn form(offset: u16, more: bool) -> Form {
    match (offset, more) {
        (0, false) => Form::Whole,
        (0, true) => Form::FirstFragment,
        _ => Form::LaterFragment,
    }
}

#[inline(always)]
fn options(frame: &Frame, start: usize, found: &mut Headers) -> Option<()> {
    let ip = V4::at(frame, start)?;
    let (first, fragment) = (ip.version_and_length(), ip.fragment());
    found.protocol = ip.protocol();
    found.transport = start as u16 + u16::from(first & 15) * 4;
    found.form = form(fragment & V4::OFFSET, fragment & V4::MORE_FRAGMENTS != 0);
    // Each protocol has its own ids.
    found.id = u32::from(ip.0.get::<u16>(V4::ID)) | u32::from(found.protocol) << 16;
    found.id_at = (start + V4::ID) as u16;
    (0x45..=0x4f).contains(&first).then_some(())
}

subprogram! {
    weir_extensions: fn extensions(context: Context, start: u32; found: &mut Headers) -> Option<()> {
        const HOP_BY_HOP: u8 = IpProto::HopOpt as u8;
        const OPTIONS: u8 = IpProto::Ipv6Opts as u8;
        const ROUTING: u8 = IpProto::Ipv6Route as u8;
        const FRAGMENT: u8 = IpProto::Ipv6Frag as u8;

        let frame = Frame::new(context);
        let ip = V6::at(&frame, bounded(start as u16)).filter(|ip| ip.is_plain())?;
        (found.protocol, found.transport) = (ip.protocol(), start as u16 + V6::LENGTH as u16);
        // RFC 8200 recommends at most five of these.
        for _ in rounds(6) {
            let known = matches!(found.protocol, HOP_BY_HOP | OPTIONS | ROUTING | FRAGMENT);
            if !known || found.form == Form::LaterFragment {
                break;
            }
            let extension = frame.view::<[u8; 8]>(found.transport())?;
            let mut length = 8 + u16::from(extension.get::<u8>(1)) * 8;
            if found.protocol == FRAGMENT {
                let field = u16::from_be(extension.get(2));
                (found.form, length) = (form(field >> 3, field & 1 != 0), 8);
                (found.id, found.id_at) = (extension.get(4), found.transport + 6);
            } else if found.protocol == ROUTING && extension.get::<u8>(3) != 0 {
                // It has further to go, so it is not for this address's ports.
                break;
            }
            (found.protocol, found.transport) = (extension.get(0), found.transport + length);
            if usize::from(found.transport) >= FURTHEST / 2 {
                return None;
            }
        }
        Some(())
    }
}
