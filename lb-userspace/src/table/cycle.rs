//! One cycle of smooth weighted round robin.

use std::collections::BTreeMap;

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

/// Each member's turns lie evenly spaced through the cycle. Members with as many turns as each
/// other are staggered, or many light ones would come in a clump and leave a heavy one a long run.
pub fn fill(members: &[Member]) -> Vec<u16> {
    let mut peers = BTreeMap::<u64, Vec<u16>>::new();
    for (position, turns) in (0..).zip(turns(members)) {
        peers.entry(turns.into()).or_default().push(position);
    }
    let mut cycle = Vec::new();
    for (turns, positions) in peers {
        let steps = turns * positions.len() as u64;
        let moments = (0..steps).map(|step| ((2 * step + 1) << 32) / steps);
        cycle.extend(moments.zip(positions.into_iter().cycle()));
    }
    cycle.sort_by_key(|&(moment, _)| moment);
    cycle.into_iter().map(|(_, position)| position).collect()
}
