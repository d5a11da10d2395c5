//! The maps that change while a program runs: backends, and each service's choice among them.
//!
//! Writes are ordered so that stopping after any of them leaves the data plane right.

use std::collections::HashSet;

use anyhow::Result;
use lb_common::{
    array::Array,
    backend::{Backend, Guess, Repliers, Takes},
    flow::Kind,
    net::Address,
    service::{self, Roll, Weight},
    word::Word,
};

use super::{arrays::Arrays, mapped::Mapped, program::Program, tables::Tables};
use crate::plan::{Plan, Pool};

/// This many pools have their tables built at once, before any of them lets go of its old one.
const BATCH: usize = 16;

/// The sizes of these maps. They leave room to grow, since a larger map takes a new program.
pub struct Room {
    backends: usize,
    pub tables: usize,
    /// For each pool, where its two lists of members start, and how long each may be.
    lists: Vec<(usize, usize)>,
}

impl Room {
    pub fn new(plan: &Plan, backends: u32) -> Self {
        let mut next = 0;
        let lists = plan.pools.iter().map(|pool| {
            let length = pool.candidates * 3 / 2 + 8;
            next += 2 * length;
            (next - 2 * length, length)
        });
        let distinct = plan.pools.iter().map(|pool| &pool.recipe).collect::<HashSet<_>>().len();
        Self {
            backends: backends as usize,
            // Pools that share a table today may differ in health tomorrow.
            tables: (2 * distinct + 64).min(filled_pools(plan)) + BATCH,
            lists: lists.collect(),
        }
    }

    pub fn make(&self, arrays: &mut Arrays) -> Result<()> {
        let members = self.lists.last().map_or(0, |(first, length)| first + 2 * length);
        arrays.make::<Address>(Array::Addresses, 0)?;
        arrays.make::<Repliers>(Array::Repliers, 0)?;
        arrays.make::<Guess>(Array::Guesses, 0)?;
        arrays.make::<Backend>(Array::Backends, self.backends)?;
        arrays.make::<service::Pool>(Array::Pools, self.lists.len())?;
        arrays.make::<service::Member>(Array::Members, members)?;
        arrays.make::<Weight>(Array::Weights, members)?;
        arrays.make::<Word>(Array::Turns, self.lists.len())
    }
}

pub struct Steering {
    room: Room,
    addresses: Mapped,
    backends: Mapped,
    repliers: Mapped,
    guesses: Mapped,
    pools: Mapped,
    members: Mapped,
    weights: Mapped,
    tables: Tables,
    // What was last written.
    written_backends: Vec<Backend>,
    written_pools: Vec<Pool>,
}

impl Steering {
    pub fn new(program: &mut Program, room: Room) -> Result<Self> {
        let mut take = |array| program.arrays.take(array);
        Ok(Self {
            addresses: take(Array::Addresses),
            backends: take(Array::Backends),
            repliers: take(Array::Repliers),
            guesses: take(Array::Guesses),
            pools: take(Array::Pools),
            members: take(Array::Members),
            weights: take(Array::Weights),
            tables: Tables::new(Mapped::take(&mut program.object, "TABLES")?, room.tables),
            written_backends: Vec::new(),
            written_pools: vec![Pool::default(); room.lists.len()],
            room,
        })
    }

    pub fn fits(&self, plan: &Plan) -> bool {
        let room = &self.room;
        let changed = plan.pools.iter().zip(&self.written_pools).filter(|(new, old)| new != old);
        let new_tables: HashSet<_> = changed
            .filter_map(|(new, _)| new.recipe.as_ref())
            .filter(|new| !self.tables.has(new))
            .collect();
        plan.backends.len() <= room.backends
            && plan.pools.len() == room.lists.len()
            && plan
                .pools
                .iter()
                .zip(&room.lists)
                .all(|(pool, (_, length))| pool.members.len() < *length)
            && (self.tables.count() + new_tables.len()).min(filled_pools(plan) + BATCH)
                <= room.tables
    }

    /// Writes the difference. Tables that `predecessor` has are copied rather than built.
    pub fn update(&mut self, plan: &Plan, predecessor: Option<&Self>) {
        self.addresses.write(0, &plan.addresses);
        self.write_repliers(plan);
        self.guesses.write(0, &plan.guesses);
        self.written_backends
            .resize(self.written_backends.len().max(plan.backends.len()), Backend::default());

        let changed: Vec<_> = (plan.pools.iter().enumerate())
            .filter(|&(index, pool)| self.written_pools[index] != *pool)
            .collect();

        // The data plane passes over a backend that takes no new flows. So one may go out before
        // its tables say so, as long as most of its pool stays in.
        let leaving: HashSet<_> = (changed.iter())
            .flat_map(|&(index, pool)| must_wait(pool, &self.written_pools[index]))
            .collect();
        for (id, backend) in plan.backends.iter().enumerate() {
            let takes = if leaving.contains(&id) { Takes::New } else { backend.takes };
            self.write_backend(id, Backend { takes, ..*backend });
        }

        for batch in changed.chunks(BATCH) {
            let needs = batch.iter().filter_map(|&(index, pool)| {
                Some((pool.recipe.as_ref()?, self.written_pools[index].recipe.as_ref()))
            });
            self.tables.acquire(needs, predecessor.map(|old| &old.tables));
            for &(index, pool) in batch {
                self.write_pool(index, pool);
            }
        }
        for id in 0..self.written_backends.len() {
            self.write_backend(id, plan.backends.get(id).copied().unwrap_or_default());
        }
    }

    fn write_repliers(&self, plan: &Plan) {
        let mut set = vec![0_u64; Repliers::WORDS as usize];
        for backend in plan.backends.iter().filter(|backend| backend.mode.kind() == Kind::Nat) {
            let (word, bit) = Repliers::place(backend.address);
            set[word as usize] |= bit;
        }
        self.repliers.write(0, &set);
    }

    /// Leaves alone the words that did not change, such as an MTU that the data plane has lowered.
    fn write_backend(&mut self, id: usize, backend: Backend) {
        let old = std::mem::replace(&mut self.written_backends[id], backend);
        let [old, new]: [[u64; 8]; 2] = [old, backend].map(bytemuck::cast);
        for ((word, old), new) in self.backends.element::<Backend>(id).iter().zip(old).zip(new) {
            if old != new {
                word.set(new);
            }
        }
    }

    /// Forgets what routers have said about tunnels' MTUs, since paths change.
    pub fn restore_mtus(&self) {
        self.backends.write(0, &self.written_backends);
    }

    /// Fills the spare list aside, and switches to it and to the new table with one write.
    fn write_pool(&mut self, index: usize, pool: &Pool) {
        let word = &self.pools.words()[index];
        if pool.members.is_empty() {
            word.set(service::Pool::EMPTY.0);
        } else {
            let (first, length) = self.room.lists[index];
            let list = 1 + if service::Pool(word.get()).members() as usize == first + 1 {
                first + length
            } else {
                first
            };
            let slots =
                pool.recipe.as_ref().map_or(0, |recipe| recipe.rendering.length(&recipe.members));
            self.members.write(list - 1, &[Roll { members: pool.members.len() as u32, slots }]);
            self.members.write(list, &pool.members);
            let weights = pool.weights.iter().scan(0, |through, &own| {
                *through += u64::from(own);
                Some(Weight::new(own, *through))
            });
            self.weights.write(list, &weights.collect::<Vec<_>>());
            let table = pool.recipe.as_ref().map(|recipe| self.tables.index(recipe));
            word.set(service::Pool::new(table, list as u32).0);
        }
        let old = std::mem::replace(&mut self.written_pools[index], pool.clone());
        old.recipe.inspect(|recipe| self.tables.release(recipe));
    }
}

/// Most services have one family, and so one pool that could have a table.
fn filled_pools(plan: &Plan) -> usize {
    plan.pools.iter().filter(|pool| pool.candidates > 0).count()
}

/// The backends that must take new flows until their pool is switched: all that are in it, unless
/// it hashes and those that stay have three quarters of its weight.
fn must_wait(new: &Pool, old: &Pool) -> Vec<usize> {
    let staying: HashSet<_> = new.members.iter().map(|member| member.backend).collect();
    let (mut kept, mut all) = (0, 0);
    for (member, &weight) in old.members.iter().zip(&old.weights) {
        all += u64::from(weight);
        if staying.contains(&member.backend) {
            kept += u64::from(weight);
        }
    }
    if old.hashed && kept * 4 >= all * 3 {
        return Vec::new();
    }
    old.members.iter().map(|member| member.backend.0 as usize).collect()
}
