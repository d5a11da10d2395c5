//! The pinned maps, which one program hands on to the next.

use std::{array, path::PathBuf};

use anyhow::Result;
use lb_common::{
    counters::{Pressure, Reason, Totals, Traffic},
    flow::{Geometry, Kind, Table},
    gauge::Gauge,
    ids::BackendId,
    memo::Memo,
    net::Protocol,
    word::{Line, Word},
};

use super::{
    layout::{Generation, Layout},
    mapped::Mapped,
    pins::Pins,
};

pub struct Store {
    pub layout: Layout,
    pub cpus: usize,
    flows: Arena,
    previous_flows: Option<Arena>,
    traffic: Mapped,
    gauges: Mapped,
    totals: Mapped,
}

struct Arena {
    memory: Mapped,
    geometry: Geometry,
}

impl Arena {
    fn open(pins: &Pins, generation: &Generation) -> Result<Self> {
        let geometry = generation.geometry();
        Ok(Self { memory: pins.array::<Line>(&generation.pin(), geometry.lines())?, geometry })
    }
}

/// What was sent to a backend, in the order of [`Traffic`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Sent {
    pub packets: u64,
    pub bytes: u64,
    pub connections: u64,
    pub answered: u64,
}

impl Store {
    pub fn open(pins: &Pins, layout: Layout) -> Result<Self> {
        let cpus = aya::util::nr_cpus().map_err(|(_, error)| error)?;
        pins.array::<Line>("memos", Memo::LINES)?;
        Ok(Self {
            cpus,
            flows: Arena::open(pins, &layout.flows)?,
            previous_flows: layout.previous_flows.map(|old| Arena::open(pins, &old)).transpose()?,
            // A row for each CPU, and a last one for what an earlier map had counted.
            traffic: pins.array::<Traffic>(
                &layout.traffic_pin(),
                (cpus as u32 + 1) * layout.backends.max(1),
            )?,
            gauges: pins.array::<Gauge>(&layout.gauges_pin(), layout.backends.max(1))?,
            totals: pins.array::<Totals>("totals", cpus as u32)?,
            layout,
        })
    }

    /// Each map's name in the program, and its pin.
    pub fn maps(&self, pins: &Pins) -> Vec<(&'static str, PathBuf)> {
        let mut maps = vec![
            ("FLOWS", pins.path(&self.layout.flows.pin())),
            ("MEMOS", pins.path("memos")),
            ("TRAFFIC", pins.path(&self.layout.traffic_pin())),
            ("GAUGES", pins.path(&self.layout.gauges_pin())),
            ("TOTALS", pins.path("totals")),
        ];
        maps.extend(
            self.layout.previous_flows.map(|old| ("PREVIOUS_FLOWS", pins.path(&old.pin()))),
        );
        maps
    }

    fn tables_of<'a>(&'a self, arena: &'a Arena) -> [Table<'a, Mapped>; 4] {
        let table = |kind, protocol| {
            Table::new(&arena.memory, &arena.geometry, &self.layout.secret, kind, protocol)
        };
        let [[a, b], [c, d]] =
            Kind::ALL.map(|kind| Protocol::ALL.map(|protocol| table(kind, protocol)));
        [a, b, c, d]
    }

    /// By [`Geometry::index`].
    pub fn tables(&self) -> [Table<'_, Mapped>; 4] {
        self.tables_of(&self.flows)
    }

    pub fn table(&self, kind: Kind, protocol: Protocol) -> Table<'_, Mapped> {
        Table::new(&self.flows.memory, &self.flows.geometry, &self.layout.secret, kind, protocol)
    }

    pub fn previous_tables(&self) -> Option<[Table<'_, Mapped>; 4]> {
        self.previous_flows.as_ref().map(|arena| self.tables_of(arena))
    }

    fn traffic_rows(&self, backend: BackendId) -> impl DoubleEndedIterator<Item = &[Word]> {
        (0..=self.cpus).map(move |row| {
            self.traffic
                .element::<Traffic>(row * self.layout.backends as usize + backend.0 as usize)
        })
    }

    pub fn sent(&self, backend: BackendId) -> Sent {
        let add =
            |sums: [u64; 4], row: &[Word]| array::from_fn(|field| sums[field] + row[field].get());
        let [packets, bytes, connections, answered] = self.traffic_rows(backend).fold([0; 4], add);
        Sent { packets, bytes, connections, answered }
    }

    /// Starts a backend's counters afresh, for the next owner of its id.
    pub fn forget(&self, backend: BackendId) {
        self.traffic_rows(backend)
            .flatten()
            .chain(self.gauges.element::<Gauge>(backend.0 as usize))
            .for_each(|word| word.set(0));
    }

    pub fn gauge(&self, backend: BackendId) -> &Gauge {
        // SAFETY: a gauge is nothing but that many words.
        unsafe { &*self.gauges.element::<Gauge>(backend.0 as usize).as_ptr().cast() }
    }

    /// Takes over what a smaller map has counted so far.
    pub fn inherit_traffic(&self, old: &Self) {
        if self.layout.backends == old.layout.backends {
            return;
        }
        for backend in (0..old.layout.backends).map(BackendId) {
            let Sent { packets, bytes, connections, answered } = old.sent(backend);
            let row = self.traffic_rows(backend).next_back().into_iter().flatten();
            row.zip([packets, bytes, connections, answered])
                .for_each(|(word, count)| word.set(count));
        }
    }

    fn total(&self, offset: usize) -> u64 {
        (0..self.cpus).map(|cpu| self.totals.element::<Totals>(cpu)[offset].get()).sum()
    }

    pub fn drops(&self, reason: Reason) -> u64 {
        self.total(std::mem::offset_of!(Totals, drops) / 8 + reason as usize)
    }

    pub fn pressure(&self, sign: Pressure) -> u64 {
        self.total(std::mem::offset_of!(Totals, pressure) / 8 + sign as usize)
    }
}
