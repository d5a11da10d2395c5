//! Interfaces' offloads. Most network cards take a frame's VLAN tag out before XDP sees it, unless
//! they are told not to.

use std::{collections::BTreeSet, io, os::fd::AsRawFd};

use anyhow::{Context, Result};
use nix::libc;
use socket2::{Domain, Socket, Type};

use super::pins::Pins;
use crate::plan::Blueprint;

/// The pin that names the interfaces whose offload Weir has turned off.
const UNSTRIPPED: &str = "unstripped";

// From `linux/ethtool.h`.
const GET_TX_CHECKSUM: u32 = 0x16;
const GET_FLAGS: u32 = 0x25;
const SET_FLAGS: u32 = 0x26;
const GET_GRO: u32 = 0x2b;
const INSERTS_TAGS: u32 = 1 << 7;
const STRIPS_TAGS: u32 = 1 << 8;

fn ethtool(interface: &str, command: u32, flags: u32) -> io::Result<u32> {
    let (socket, mut value) = (Socket::new(Domain::IPV4, Type::DGRAM, None)?, [command, flags]);
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: value.as_mut_ptr().cast() },
    };
    request.ifr_name[..libc::IFNAMSIZ - 1]
        .iter_mut()
        .zip(interface.bytes())
        .for_each(|(place, byte)| *place = bytemuck::cast(byte));
    // SAFETY: all these commands take a pointer to two words, which outlive the call.
    nix::errno::Errno::result(unsafe {
        libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL, &raw mut request)
    })?;
    Ok(value[1])
}

/// Those that matter on the other end of a veth.
#[derive(Clone, Copy, Debug)]
pub struct Offloads {
    pub gro: bool,
    pub tx_checksum: bool,
    pub tx_vlan: bool,
}

impl Offloads {
    /// Of an interface in this thread's network namespace.
    pub fn of(interface: &str) -> io::Result<Self> {
        Ok(Self {
            gro: ethtool(interface, GET_GRO, 0)? != 0,
            tx_checksum: ethtool(interface, GET_TX_CHECKSUM, 0)? != 0,
            tx_vlan: ethtool(interface, GET_FLAGS, 0)? & INSERTS_TAGS != 0,
        })
    }
}

/// Turns `rxvlan` off on each interface that has VLANs.
pub fn keep_tags(blueprint: &Blueprint, pins: &Pins) -> Result<()> {
    let trunks: BTreeSet<_> =
        blueprint.links.iter().filter(|link| link.vlan != 0).map(|link| link.ifindex).collect();
    for name in
        blueprint.wires.iter().filter(|wire| trunks.contains(&wire.ifindex)).map(|wire| &wire.name)
    {
        let flags = ethtool(name, GET_FLAGS, 0)
            .with_context(|| format!("cannot read the offloads of {name}"))?;
        if flags & STRIPS_TAGS == 0 {
            continue;
        }
        let mut changed: BTreeSet<String> = pins.load(UNSTRIPPED)?.unwrap_or_default();
        changed.insert(name.clone());
        pins.save(UNSTRIPPED, &changed)?;
        match ethtool(name, SET_FLAGS, flags & !STRIPS_TAGS) {
            Ok(_) => log::info!("turned rxvlan off on {name}, so that XDP sees VLAN tags"),
            Err(error) => log::warn!(
                "cannot turn rxvlan off on {name}, so NAT replies to its VLANs may go untagged: {error}"
            ),
        }
    }
    Ok(())
}

pub fn restore(pins: &Pins) {
    for name in pins.load::<BTreeSet<String>>(UNSTRIPPED).ok().flatten().unwrap_or_default() {
        // The interface may be gone.
        _ = ethtool(&name, GET_FLAGS, 0)
            .and_then(|flags| ethtool(&name, SET_FLAGS, flags | STRIPS_TAGS));
    }
}
