//! The arrays that belong to one program. Each is a global variable, in a section of its own.
//!
//! The program reaches a global by its address, where a map of many entries takes a lookup. That is
//! ten instructions and a trip through the stack, several times for each packet.

use crate::backend::{Guess, Repliers};

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Array {
    // Fixed for the life of the program.
    Vips,
    Listeners,
    Services,
    Sources,
    Arrivals,
    Links,
    // Kept current by the daemon.
    Addresses,
    Backends,
    Pools,
    Members,
    Weights,
    Repliers,
    Guesses,
    // Written by the program.
    Turns,
}

/// How many entries each has, by its number.
pub type Lengths = [u32; (Array::Turns as usize + 1).next_multiple_of(2)];

impl Array {
    /// These have room for every index, which then needs no check.
    #[inline(always)]
    pub const fn fixed_length(self) -> Option<u32> {
        match self {
            Self::Links | Self::Addresses => Some(1 << u16::BITS),
            Self::Repliers => Some(Repliers::WORDS),
            Self::Guesses => Some(Guess::COUNT),
            _ => None,
        }
    }
}
