//! Making and checking frames with etherparse, which shares no code with Weir.

mod build;
mod inspect;

pub use build::{ACK, FIN, Packet, RST, SYN, Transport, ethernet, fragments, icmp_error};
pub use inspect::{Icmp, Seen, inspect, inspect_ip};

pub type Mac = [u8; 6];
