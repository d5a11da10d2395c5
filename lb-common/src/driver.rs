//! What the benchmark asks of its driver, the program that makes up packets for another.

use bytemuck::{Pod, Zeroable};

/// One packet. Addresses are the last four bytes of the template's, in wire order.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Step {
    pub source: u32,
    pub destination: u32,
    pub ports: crate::net::Ports,
    /// TCP flags. A SYN has sequence number 0, and every other segment 1.
    pub flags: u32,
}

/// A run of packets, which goes round a script of steps.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Run {
    /// The headers that steps fill in, from two bytes before the frame so that they are aligned.
    pub template: [u64; 10],
    /// The kernel's clock at the first and the last packet, in nanoseconds.
    pub began: u64,
    pub ended: u64,
    pub length: u32,
    pub packets: u32,
    pub sent: u32,
    pub steps: u32,
    pub next: u32,
    /// Mixed into each source address, and changed by `stride` after each lap, to make new flows.
    pub salt: u32,
    pub stride: u32,
    /// Not zero to write over each step what the program made of it.
    pub record: u32,
    pub ipv6: u32,
    pub udp: u32,
}
