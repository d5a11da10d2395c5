//! The chores that time alone calls for.

use std::time::Duration;

use anyhow::Result;
use lb_common::counters::{Pressure, Reason};

use super::{
    balancer::{Balancer, InForce},
    loads::Loads,
    passive::Suspicions,
};
use crate::{
    clock::Moment,
    kernel::{Store, Sweep},
};

/// With [`Sweep::PARTS`], a pass over the flows takes five seconds.
pub const TICK: Duration = Duration::from_millis(100);
/// As long as Linux believes a path's MTU.
const MTU_MEMORY: Duration = Duration::from_mins(10);
/// The log hears of each shortage at most this often.
const QUIET: Duration = Duration::from_mins(1);

pub struct Upkeep {
    sweep: Sweep,
    suspicions: Suspicions,
    loads: Loads,
    ticks: u32,
    mtus_restored: Moment,
    shortages: [Shortage; 4],
}

struct Shortage {
    count: fn(&Store) -> u64,
    message: &'static str,
    reported: u64,
    quiet_until: Moment,
}

impl Upkeep {
    pub fn new(balancer: &Balancer) -> Self {
        let shortage = |count: fn(&Store) -> u64, message| Shortage {
            count,
            message,
            reported: count(&balancer.kernel.store),
            quiet_until: Moment::default(),
        };
        let shortages = [
            shortage(
                |store| store.drops(Reason::FlowsFull),
                "new flows were refused, as the flow table is full; raise `limits.flows`",
            ),
            shortage(
                |store| store.pressure(Pressure::Untracked),
                "packets went untracked, as the flow table is full; raise `limits.flows`",
            ),
            shortage(
                |store| store.pressure(Pressure::Evicted),
                "unconfirmed, finished or long idle flows made room, as the flow table is crowded",
            ),
            shortage(
                |store| store.drops(Reason::PortsExhausted),
                "new flows were refused, as the NAT ports ran out; add `snat` addresses",
            ),
        ];
        Self {
            sweep: Sweep::new(balancer.ledger.unused()),
            suspicions: Suspicions::default(),
            loads: Loads::default(),
            ticks: 0,
            mtus_restored: Moment::now(),
            shortages,
        }
    }

    pub fn tick(&mut self, balancer: &mut Balancer) {
        let now = Moment::now();
        self.ticks = self.ticks.wrapping_add(1);
        balancer.save_findings();
        balancer.mind_capture();
        self.suspicions.tick(balancer);
        self.loads.tick(balancer, now);
        let overdue = balancer
            .in_force
            .as_ref()
            .and_then(|it| it.plan.deadline)
            .is_some_and(|deadline| deadline <= now);
        if if balancer.trouble.is_some() {
            self.ticks.is_multiple_of(Sweep::PARTS)
        } else {
            overdue
        } {
            balancer.reconcile();
        }
        self.shortages.iter_mut().for_each(|shortage| shortage.report(&balancer.kernel.store, now));
        self.sweep(balancer, now).unwrap_or_else(|error| log::warn!("{error:#}"));
    }

    fn sweep(&mut self, balancer: &mut Balancer, now: Moment) -> Result<()> {
        let Some(InForce { plan, .. }) = &balancer.in_force else { return Ok(()) };
        balancer.kernel.sweep(&mut self.sweep, plan)?;
        // An id that came back into use during the pass may have flows that the pass missed.
        self.sweep.unused.narrow(&plan.unused);
        if !self.sweep.is_done() {
            return Ok(());
        }

        let unused = std::mem::replace(&mut self.sweep, Sweep::new(plan.unused.clone())).unused;
        if !unused.is_empty() {
            unused.backends.iter().for_each(|&id| balancer.kernel.store.forget(id));
            balancer.amend(|ledger| ledger.forget(&unused))?;
        }
        let mtus = now.since(self.mtus_restored) >= MTU_MEMORY;
        if mtus {
            self.mtus_restored = now;
        }
        balancer.kernel.refresh(mtus)
    }
}

impl Shortage {
    fn report(&mut self, store: &Store, now: Moment) {
        let count = (self.count)(store);
        if count > self.reported && now >= self.quiet_until {
            log::warn!("{} {}", count - self.reported, self.message);
            (self.reported, self.quiet_until) = (count, now + QUIET);
        }
    }
}
