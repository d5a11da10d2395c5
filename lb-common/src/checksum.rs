//! The Internet checksum (RFC 1071), updated as RFC 1624 describes.
//!
//! One's-complement sums do not depend on byte order, so fields go in as they lie in the packet.

use core::ops::{Add, Sub};

use crate::net::{Address, Family};

/// A sum of fields, or the change that a rewrite makes to one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sum(u64);

impl Sum {
    pub const ZERO: Self = Self(0);
    /// Zero in one's-complement arithmetic, and more than any sum that is subtracted.
    const BORROW: u64 = 0xffff << 24;

    #[inline(always)]
    pub fn of(field: impl Into<u32>) -> Self {
        Self(field.into().into())
    }

    #[inline(always)]
    pub const fn of_word(word: u64) -> Self {
        Self((word >> 32) + (word as u32 as u64))
    }

    #[inline(always)]
    pub fn of_address(Address([first, second]): Address, family: Family) -> Self {
        match family {
            Family::V4 => Self(first),
            Family::V6 => Self::of_word(first) + Self::of_word(second),
        }
    }

    /// The remainder by 65,535, with 0xffff for a multiple that is not zero.
    #[inline(always)]
    pub const fn fold(self) -> u16 {
        // The product is the fraction of the quotient, a little short. Below 2^47 it is short by
        // too little to change its top bits, unless it wraps to all ones. Ours stay below 2^44.
        (self.0.wrapping_mul(u64::MAX / 0xffff) >> 48) as u16
    }

    /// The checksum field for data with this sum.
    #[inline(always)]
    pub const fn checksum(self) -> u16 {
        !self.fold()
    }

    /// What a checksum field becomes when its data changes by this much.
    #[inline(always)]
    pub fn update(self, checksum: u16) -> u16 {
        (self + Self::of(!checksum)).checksum()
    }
}

/// UDP keeps zero to mean "no checksum", and sends its other form instead.
#[inline(always)]
pub const fn nonzero(checksum: u16) -> u16 {
    if checksum == 0 { 0xffff } else { checksum }
}

impl Add for Sum {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl Sub for Sum {
    type Output = Self;

    /// `other` must be a sum of up to 255 fields, not itself a difference.
    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self(self.0 + (Self::BORROW - other.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(fields: &[u32]) -> Sum {
        fields.iter().fold(Sum::ZERO, |sum, &field| sum + Sum::of(field))
    }

    #[test]
    fn matches_the_example_of_rfc_1071() {
        let word = u64::from_le_bytes([0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7]);
        assert_eq!(Sum::of_word(word).fold().to_le_bytes(), [0xdd, 0xf2]);
    }

    #[test]
    fn folding_equals_adding_the_carries_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100_000 {
            let multiple = (random.u64(..1 << 31) >> random.u32(..32)) * 0xffff;
            for sum in [0, 1, 2, 0xfffe, random.u64(..0xffff)].map(|rest| multiple + rest) {
                let folded = (0..4).fold(sum, |sum, _| (sum & 0xffff) + (sum >> 16));
                assert_eq!(u64::from(Sum(sum).fold()), folded, "{sum}");
            }
        }
    }

    #[test]
    fn an_update_equals_a_fresh_checksum() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut field = || [0, 1, 0xffff, u32::MAX, random.u32(..)][random.usize(..5)];
        for _ in 0..100_000 {
            let (before, after) = ([0x45, field(), field()], [0x45, field(), field()]);
            let change = sum(&after) - sum(&before);
            assert_eq!(change.update(sum(&before).checksum()), sum(&after).checksum());
        }
    }
}
