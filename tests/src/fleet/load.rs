//! Traffic that goes on while a story is told, and a count of what it lost.

use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    thread,
    time::Duration,
};

use crate::{eventually, wait::End};

/// Leaves the CPUs to the programs that the story is about.
const REST: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub tried: usize,
    pub failed: usize,
}

#[derive(Default)]
pub struct Load {
    rounds: AtomicUsize,
    failed: AtomicUsize,
    is_over: AtomicBool,
}

impl Load {
    /// Goes round and round the items with `attempt` until `story` ends. One that fails drops out.
    pub fn during<T: Sync>(
        items: &[T],
        attempt: impl Fn(&T) -> bool + Send,
        story: impl FnOnce(&Self),
    ) -> Tally {
        let load = &Self::default();
        thread::scope(|scope| {
            let tried = scope.spawn(move || load.run(items, attempt));
            {
                let _end = End(&load.is_over);
                story(load);
            }
            let tried = tried.join().expect("the load does not panic");
            Tally { tried, failed: load.failed.load(Relaxed) }
        })
    }

    /// Returns how many attempts it made.
    fn run<T>(&self, items: &[T], attempt: impl Fn(&T) -> bool) -> usize {
        let (mut living, mut tried) = (items.iter().collect::<Vec<_>>(), 0);
        while !self.is_over.load(Relaxed) {
            living.retain(|item| {
                self.is_over.load(Relaxed) || {
                    tried += 1;
                    attempt(item)
                }
            });
            self.failed.store(items.len() - living.len(), Relaxed);
            self.rounds.fetch_add(1, Relaxed);
            thread::sleep(REST);
        }
        tried
    }

    /// Waits until each item has been tried afresh, and returns how many have failed so far.
    #[track_caller]
    pub fn failures(&self) -> usize {
        let under_way = self.rounds.load(Relaxed) + 1;
        eventually("the load has gone round", || self.rounds.load(Relaxed) > under_way);
        self.failed.load(Relaxed)
    }
}
