//! What the XDP program and the daemon agree on: map layouts, hashes, checksums and the flow table.
//!
//! Nothing here allocates or knows about aya, so it runs in the kernel and is tested on the host.
//! Words hold wire bytes as a little-endian CPU loads them.

#![cfg_attr(not(test), no_std)]
#![cfg_attr(target_arch = "bpf", feature(asm_experimental_arch, core_intrinsics))]
#![cfg_attr(target_arch = "bpf", expect(internal_features, reason = "BPF has no other atomics"))]

pub mod array;
pub mod backend;
pub mod checksum;
pub mod counters;
pub mod directory;
pub mod diversion;
pub mod driver;
pub mod flow;
pub mod gauge;
pub mod hash;
pub mod ids;
pub mod journal;
pub mod link;
pub mod memo;
pub mod net;
pub mod rate;
pub mod schedule;
pub mod service;
pub mod settings;
pub mod tap;
pub mod time;
pub mod word;

const _: () = assert!(cfg!(target_endian = "little"));
