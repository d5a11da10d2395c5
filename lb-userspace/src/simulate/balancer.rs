//! One balancer's view of the pool, on which the data plane's own rules run.

use std::cell::Cell;

use lb_common::schedule::{self, Field, Load, Scheduler};

use crate::table::{Member, Rendering};

/// What all the balancers of a service have in common.
pub struct Tables {
    /// See [`Field::draws`].
    pub draws: usize,
    scheduler: Scheduler,
    weights: Vec<u32>,
    sums: Vec<u64>,
    slots: Vec<u16>,
}

impl Tables {
    pub fn new(scheduler: Scheduler, members: &[Member]) -> Self {
        let weights: Vec<_> = members.iter().filter(|it| it.live).map(|it| it.weight).collect();
        let sums = weights.iter().scan(0, |sum, &weight| {
            *sum += u64::from(weight);
            Some(*sum)
        });
        let slots = Rendering::of(scheduler).map(|it| it.render(members).slots).unwrap_or_default();
        Self { draws: schedule::DRAWS, scheduler, sums: sums.collect(), weights, slots }
    }
}

#[derive(Clone, Copy)]
struct Count {
    now: Load,
    /// As it was when `period` began, which is the last one in which it changed.
    earlier: Load,
    period: Option<u64>,
}

pub struct Balancer<'a> {
    tables: &'a Tables,
    counts: Vec<Count>,
    turn: Cell<usize>,
    /// The rules see the counts as they were when this period began. `None` is as they are.
    pub period: Option<u64>,
}

impl<'a> Balancer<'a> {
    pub fn new(tables: &'a Tables) -> Self {
        let count = |&weight| {
            let idle = Load { weight, limit: u32::MAX, ..Load::default() };
            Count { now: idle, earlier: idle, period: None }
        };
        let counts = tables.weights.iter().map(count).collect();
        Self { tables, counts, turn: Cell::new(0), period: None }
    }

    /// Chooses a backend for a new connection, and counts it.
    pub fn open(&mut self, hash: u64, luck: u64) -> Option<usize> {
        let position = schedule::choose(self.tables.scheduler, self, hash, luck)? as usize;
        self.change(position).active += 1;
        Some(position)
    }

    pub fn close(&mut self, position: usize, microseconds: u32) {
        let load = self.change(position);
        load.active -= 1;
        load.time = Load::smooth(load.time, microseconds);
    }

    pub fn change(&mut self, position: usize) -> &mut Load {
        let count = &mut self.counts[position];
        if count.period != self.period {
            (count.earlier, count.period) = (count.now, self.period);
        }
        &mut count.now
    }
}

impl Field for Balancer<'_> {
    fn size(&self) -> u32 {
        self.counts.len() as u32
    }

    fn owner(&self, slot: usize) -> Option<u32> {
        self.tables.slots.get(slot).map(|&owner| owner.into())
    }

    fn draws(&self) -> usize {
        self.tables.draws
    }

    fn next_turn(&self) -> Option<usize> {
        self.turn.replace(self.turn.get() + 1).checked_rem(self.tables.slots.len())
    }

    fn weight_through(&self, position: u32) -> Option<u64> {
        self.tables.sums.get(position as usize).copied()
    }

    fn load(&self, position: u32) -> Option<Load> {
        let count = self.counts.get(position as usize)?;
        Some(if self.period.is_some() && count.period == self.period {
            count.earlier
        } else {
            count.now
        })
    }
}
