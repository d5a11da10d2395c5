//! The lookup tables, shared among pools with the same members.

use std::{
    collections::{HashMap, VecDeque},
    num::NonZero,
    thread,
};

use lb_common::service::LookupTable;

use super::mapped::Mapped;
use crate::plan::Recipe;

pub struct Tables {
    memory: Mapped,
    /// Each one's index, and its number of users.
    in_use: HashMap<Recipe, (u32, usize)>,
    /// Longest unused first, since a packet may still be reading the latest.
    free: VecDeque<u32>,
}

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
        recipes: impl Iterator<Item = &'a Recipe>,
        predecessor: Option<&Self>,
    ) {
        let mut missing = Vec::new();
        for recipe in recipes {
            let (_, users) = self.in_use.entry(recipe.clone()).or_insert_with(|| {
                let index = self.free.pop_front().expect("the plan fits");
                missing.push((index, recipe));
                (index, 0)
            });
            *users += 1;
        }
        let cpus = if missing.len() > 1 {
            thread::available_parallelism().map_or(1, NonZero::get)
        } else {
            1
        };
        let fill = |share: &[(u32, &Recipe)]| {
            for &(index, recipe) in share {
                self.fill(index, recipe, predecessor);
            }
        };
        let mut shares = missing.chunks(missing.len().div_ceil(cpus).max(1));
        let own = shares.next().unwrap_or_default();
        thread::scope(|scope| {
            shares.for_each(|share| _ = scope.spawn(|| fill(share)));
            fill(own);
        });
    }

    fn fill(&self, index: u32, recipe: &Recipe, predecessor: Option<&Self>) {
        let words = self.memory.element::<LookupTable>(index as usize);
        if let Some(old) = predecessor.filter(|old| old.has(recipe)) {
            let built = old.memory.element::<LookupTable>(old.index(recipe) as usize);
            words.iter().zip(built).for_each(|(word, old)| word.set(old.get()));
        } else {
            let mut slots = recipe.rendering.render(&recipe.members);
            slots.resize(size_of::<LookupTable>() / 2, 0);
            self.memory.write_bytes(index as usize * words.len(), bytemuck::cast_slice(&slots));
        }
    }

    /// Of a table that has been [acquired](Self::acquire).
    pub fn index(&self, recipe: &Recipe) -> u32 {
        self.in_use[recipe].0
    }

    pub fn release(&mut self, recipe: &Recipe) {
        if let Some((index, users)) = self.in_use.get_mut(recipe) {
            *users -= 1;
            if *users == 0 {
                self.free.push_back(*index);
                self.in_use.remove(recipe);
            }
        }
    }
}
