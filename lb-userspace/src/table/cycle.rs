//! One cycle of smooth weighted round robin.

use lb_common::service::SLOTS;

use super::Member;

/// How many turns each live member has in a cycle. Weights too fine for the table are rounded.
pub fn turns(members: &[Member]) -> Vec<u32> {
    fn gcd(a: u32, b: u32) -> u32 {
        if b == 0 { a } else { gcd(b, a % b) }
    }
    let weights = || members.iter().map(|member| if member.live { member.weight } else { 0 });
    let divisor = u64::from(weights().fold(0, gcd).max(1));
    let total = weights().map(u64::from).sum::<u64>() / divisor;
    let room = if total <= SLOTS.into() { total } else { u64::from(SLOTS) - members.len() as u64 };
    weights()
        .map(|weight| (u64::from(weight) / divisor * room).div_ceil(total.max(1)) as u32)
        .collect()
}

/// Each member's turns lie evenly spaced through the cycle.
pub fn fill(members: &[Member]) -> Vec<u16> {
    let moments = |(position, turns): (u16, u32)| {
        (0..turns).map(move |turn| ((u64::from(2 * turn + 1) << 32) / u64::from(turns), position))
    };
    let mut cycle: Vec<_> = (0..).zip(turns(members)).flat_map(moments).collect();
    cycle.sort_unstable();
    cycle.into_iter().map(|(_, position)| position).collect()
}
