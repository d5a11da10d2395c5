//! Hashes made of 64-bit multiplications, the widest that BPF has.

use bytemuck::{Pod, Zeroable};

use crate::net::{Address, Family, Tuple};

const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
const SPREAD: u64 = 0xd6e8_feb8_6659_fd93;

/// A bijection whose upper half depends on every input bit, and whose lower half is stirred by it.
#[inline(always)]
const fn stir(value: u64, factor: u64) -> u64 {
    let product = value.wrapping_mul(factor);
    product ^ product >> 32
}

/// A bijection in which every output bit depends on every input bit.
#[inline(always)]
pub const fn mix(value: u64) -> u64 {
    stir(stir(value ^ value >> 32, SPREAD), SPREAD)
}

/// Maps a hash's upper half evenly onto `0..count`.
#[inline(always)]
pub const fn reduce(hash: u64, count: u32) -> u32 {
    (((hash >> 32) * count as u64) >> 32) as u32
}

/// The hash that chooses backends. Balancers with one seed agree on it, in every version.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Seed(u64);

impl Seed {
    pub const fn new(hash_seed: u64) -> Self {
        Self(mix(hash_seed ^ GOLDEN))
    }

    #[inline(always)]
    pub const fn address(self, address: Address, family: Family) -> u64 {
        Self::absorb(self.0, address, family).wrapping_mul(SPREAD)
    }

    #[inline(always)]
    pub const fn tuple(self, tuple: &Tuple) -> u64 {
        let source = Self::absorb(self.0, tuple.source, tuple.family);
        let both = Self::absorb(source, tuple.destination, tuple.family);
        stir(both ^ tuple.ports.0 as u64, GOLDEN).wrapping_mul(SPREAD)
    }

    #[inline(always)]
    const fn absorb(state: u64, Address([first, second]): Address, family: Family) -> u64 {
        let state = stir(state ^ first, GOLDEN);
        match family {
            Family::V4 => state,
            Family::V6 => stir(stir(state, SPREAD) ^ second, GOLDEN),
        }
    }
}

/// The hash that places flows. Its key is random and stays on the host, so that a sender cannot
/// aim many flows at one place.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[repr(C)]
pub struct Secret {
    offset: u64,
    factor: u64,
}

impl Secret {
    pub const fn new(random: [u64; 2]) -> Self {
        Self { offset: random[0], factor: random[1] | 1 }
    }

    /// An address as one word: IPv4 as it is, and IPv6 hashed.
    #[inline(always)]
    pub const fn fold(&self, Address([first, second]): Address, family: Family) -> u64 {
        match family {
            Family::V4 => first,
            Family::V6 => stir(self.hash(first, 0) ^ second, self.factor),
        }
    }

    #[inline(always)]
    pub const fn hash(&self, first: u64, second: u64) -> u64 {
        stir(stir(stir(first ^ self.offset, self.factor) ^ second, GOLDEN), SPREAD)
    }

    #[inline(always)]
    pub const fn tuple(&self, tuple: &Tuple) -> u64 {
        let source = self.fold(tuple.source, tuple.family);
        let destination = self.fold(tuple.destination, tuple.family);
        self.hash(
            source ^ (tuple.ports.0 as u64) << 32,
            destination ^ (tuple.protocol as u64) << 32,
        )
    }
}

/// An unkeyed hash of any bytes. Pinned state holds its results, so it never changes.
pub fn digest(bytes: impl IntoIterator<Item = u8>) -> u64 {
    bytes.into_iter().fold(0, |hash, byte| mix(hash ^ u64::from(byte)))
}

#[cfg(test)]
mod tests {
    use core::net::SocketAddr;

    use super::*;
    use crate::net::Protocol;

    fn tuple(client: SocketAddr, vip: &str) -> Tuple {
        Tuple::between(client, vip.parse().unwrap(), Protocol::Tcp)
    }

    #[test]
    fn balancers_of_all_versions_agree_on_the_steering_hash() {
        let v4 = tuple("203.0.113.7:40000".parse().unwrap(), "198.51.100.1:80");
        let v6 = tuple("[2001:db8:c::7]:40000".parse().unwrap(), "[2001:db8:f::1]:80");
        let seed = Seed::new(0);
        let hashes = [seed.tuple(&v4), seed.tuple(&v6), seed.address(v4.source, Family::V4)];
        assert_eq!(
            hashes,
            [10_581_796_948_240_031_368, 1_924_690_292_386_397_317, 5_004_686_598_249_744_129]
        );
        assert_ne!(Seed::new(1).tuple(&v4), hashes[0]);
    }

    #[test]
    fn clients_that_differ_in_a_few_bits_spread_evenly() {
        let clients: [fn(u16) -> Tuple; 4] = [
            |n| tuple(([203, 0, 113, 7], n).into(), "198.51.100.1:80"),
            |n| tuple(([10, 0, (n >> 8) as u8, n as u8], 123).into(), "198.51.100.1:80"),
            |n| tuple(([0x2001, 0xdb8, 0, 0, 0, 0, 0, n], 123).into(), "[2001:db8:f::1]:80"),
            |n| tuple(([0x2001, 0xdb8, 0, n, 0, 0, 0, 1], 123).into(), "[2001:db8:f::1]:80"),
        ];
        let secret = Secret::new([mix(1), mix(2)]);
        let hashes: [&dyn Fn(&Tuple) -> u64; 2] =
            [&|t| Seed::new(0).tuple(t), &|t| secret.tuple(t)];
        for client in clients {
            for hash in hashes {
                let mut bins = [0_u32; 256];
                (0..=u16::MAX).for_each(|n| bins[reduce(hash(&client(n)), 256) as usize] += 1);
                let chi_squared = bins.iter().map(|n| n.abs_diff(256).pow(2)).sum::<u32>() / 256;
                assert!(chi_squared < 340, "{chi_squared} on 255 degrees of freedom");
            }
        }
    }
}
