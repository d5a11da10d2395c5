//! The lookup tables, shared among pools with the same members.

use std::{
    collections::{HashMap, VecDeque},
    num::NonZero,
    thread,
};

use lb_common::{
    service::{LookupTable, SLOTS},
    word::Word,
};

use super::mapped::Mapped;
use crate::{
    plan::Recipe,
    table::{self, Loan, Rendered, Rendering},
};

pub struct Tables {
    memory: Mapped,
    in_use: HashMap<Recipe, Built>,
    /// Longest unused first, since a packet may still be reading the latest.
    free: VecDeque<u32>,
}

struct Built {
    index: u32,
    users: usize,
    loans: Vec<Loan>,
}

/// The table that a pool needs, and the one that it has.
pub type Need<'a> = (&'a Recipe, Option<&'a Recipe>);

impl Tables {
    pub fn new(memory: Mapped, capacity: usize) -> Self {
        Self { memory, in_use: HashMap::new(), free: (0..capacity as u32).collect() }
    }

    pub fn count(&self) -> usize {
        self.in_use.len()
    }

    pub fn has(&self, recipe: &Recipe) -> bool {
        self.in_use.contains_key(recipe)
    }

    /// Makes sure that each of these has a table, and gives it one more user. The missing ones are
    /// built on all CPUs, or copied if `predecessor` has them.
    pub fn acquire<'a>(
        &mut self,
        needs: impl Iterator<Item = Need<'a>>,
        predecessor: Option<&Self>,
    ) {
        let mut missing = Vec::new();
        for need in needs {
            let built = self.in_use.entry(need.0.clone()).or_insert_with(|| {
                missing.push(need);
                Built {
                    index: self.free.pop_front().expect("the plan fits"),
                    users: 0,
                    loans: Vec::new(),
                }
            });
            built.users += 1;
        }
        let cpus = if missing.len() > 1 {
            thread::available_parallelism().map_or(1, NonZero::get)
        } else {
            1
        };
        let fill = |share: &[Need]| -> Vec<_> {
            share.iter().map(|&need| self.fill(need, predecessor)).collect()
        };
        let mut shares = missing.chunks(missing.len().div_ceil(cpus).max(1));
        let own = shares.next().unwrap_or_default();
        let loans: Vec<_> = thread::scope(|scope| {
            let others: Vec<_> = shares.map(|share| scope.spawn(|| fill(share))).collect();
            let others =
                others.into_iter().flat_map(|it| it.join().expect("building does not panic"));
            fill(own).into_iter().chain(others).collect()
        });
        for ((recipe, _), loans) in missing.into_iter().zip(loans) {
            self.in_use.get_mut(recipe).expect("it was entered above").loans = loans;
        }
    }

    fn fill(&self, (recipe, former): Need, predecessor: Option<&Self>) -> Vec<Loan> {
        let is_kin = |former: &&Recipe| {
            [recipe, *former].map(|it| it.rendering) == [Rendering::Race; 2]
                && table::are_kin(&recipe.members, &former.members)
        };
        let Rendered { mut slots, loans } =
            match (predecessor.filter(|old| old.has(recipe)), former.filter(is_kin)) {
                (Some(old), _) => old.read(recipe),
                (None, Some(kin)) => self.read(kin).relend(&kin.members, &recipe.members),
                (None, None) => recipe.rendering.render(&recipe.members),
            };
        slots.resize(size_of::<LookupTable>() / 2, 0);
        let first = self.index(recipe) as usize * size_of::<LookupTable>() / 8;
        self.memory.write_bytes(first, bytemuck::cast_slice(&slots));
        loans
    }

    fn read(&self, recipe: &Recipe) -> Rendered {
        let Built { index, loans, .. } = &self.in_use[recipe];
        let words: Vec<_> =
            self.memory.element::<LookupTable>(*index as usize).iter().map(Word::get).collect();
        Rendered {
            slots: bytemuck::cast_slice(&words)[..SLOTS as usize].to_vec(),
            loans: loans.clone(),
        }
    }

    /// Of a table that has been [acquired](Self::acquire).
    pub fn index(&self, recipe: &Recipe) -> u32 {
        self.in_use[recipe].index
    }

    pub fn release(&mut self, recipe: &Recipe) {
        if let Some(built) = self.in_use.get_mut(recipe) {
            built.users -= 1;
            if built.users == 0 {
                self.free.push_back(built.index);
                self.in_use.remove(recipe);
            }
        }
    }
}
