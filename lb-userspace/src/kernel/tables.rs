//! The lookup tables, shared among pools with the same members.

use std::collections::{HashMap, VecDeque};

use lb_common::service::{LookupTable, SLOTS};
use rayon::prelude::*;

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
        let loans: Vec<_> = missing.par_iter().map(|&need| self.fill(need, predecessor)).collect();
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
        let words = self.memory.element::<LookupTable>(*index as usize).iter();
        let quartets: Vec<[u16; 4]> = words.map(|word| bytemuck::cast(word.get())).collect();
        let mut slots = quartets.into_flattened();
        slots.truncate(SLOTS as usize);
        Rendered { slots, loans: loans.clone() }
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
