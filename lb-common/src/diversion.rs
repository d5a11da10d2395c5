//! Health probes that take the path of real traffic.
//!
//! A probe's socket talks to the backend's own address, so routing and reverse-path filters treat
//! it as any other. On the way out a tc program readdresses it to the VIP, and wraps it if the mode
//! does. On the way in it gives the answer the backend's address again.

use bytemuck::{NoUninit, Zeroable};

use crate::{
    backend::Mode,
    net::{Address, Family, Port},
};

/// Names a probe's socket: its IP protocol, and its own port or the id of its ping.
#[inline(always)]
pub const fn key(family: Family, protocol: u8, port: Port) -> u32 {
    (family as u32) << 24 | (protocol as u32) << 16 | port.0 as u32
}

#[derive(Clone, Copy, Debug, NoUninit, Zeroable)]
#[repr(C)]
pub struct Diversion {
    pub backend: Address,
    pub vip: Address,
    /// The port that is probed, or zero for a ping.
    pub port: Port,
    pub gue_port: Port,
    pub mode: Mode,
    pub padding: [u8; 3],
}
