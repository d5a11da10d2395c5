//! Karger's ring, rendered into slots.

use lb_common::{
    hash::mix,
    service::{SLOTS, slot_of},
};

use super::Member;

/// The heaviest backend has between half of this many points on the ring, and all.
const POINTS: u64 = 512;

/// A slot belongs to the first live point at or after its start.
pub fn fill(members: &[Member]) -> Vec<u16> {
    // A power of two, so that most changes of weight leave the others' points where they are.
    let scale = members
        .iter()
        .map(|member| u64::from(member.weight))
        .max()
        .unwrap_or(1)
        .next_power_of_two();
    let mut first = vec![None; SLOTS as usize];
    for (position, member) in (0..).zip(members).filter(|(_, member)| member.live) {
        for node in 0..(POINTS * u64::from(member.weight)).div_ceil(scale) {
            let point = mix(member.identity ^ mix(node + 1));
            let earliest = &mut first[slot_of(point)];
            *earliest = Some(
                earliest
                    .map_or((point, position), |other: (u64, u16)| other.min((point, position))),
            );
        }
    }
    let mut next = first.iter().flatten().next().map_or(0, |(_, position)| *position);
    let mut slots: Vec<_> = first
        .iter()
        .rev()
        .map(|point| {
            next = point.map_or(next, |(_, position)| position);
            next
        })
        .collect();
    slots.reverse();
    slots
}
