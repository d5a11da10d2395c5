//! Loading the XDP program for a blueprint.

use std::sync::Arc;

use anyhow::{Context, Result};
use aya::{
    Ebpf, EbpfLoader, TestRun, TestRunOptions, VerifierLogLevel,
    maps::{LpmTrie, Map, ProgramArray, lpm_trie},
    programs::{self, ProgramError, ProgramFd, Xdp},
};
use bytemuck::Zeroable;
use lb_common::{
    array::Array,
    directory::{Entry, Listed, Shape},
    hash::mix,
    service::Subject,
    settings::{Features, Settings, Stage},
    time::Tick,
};
use nix::time::{ClockId, clock_getres};

use super::{
    Clock, Shared, arrays::Arrays, events, layout::Layout, pins::Pins, steering::Room,
    store::Store, tap,
};
use crate::{plan::Plan, task::Task};

pub static OBJECT: &[u8] = aya::include_bytes_aligned!(env!("BALANCER_OBJECT"));

pub const SWITCH: &str = "weir_switch";
const LONG_WAY: &str = "weir_long_way";
const TAPPED: &str = "weir_tapped";
const CLOCK: &str = "weir_clock";

pub struct Program {
    pub object: Ebpf,
    /// Those that are the steering's to take.
    pub arrays: Arrays,
    /// The name of the entry point.
    pub main: &'static str,
    stages: Map,
    /// The kernel empties a map of programs once no process or pin holds it.
    pub stages_pin: String,
    pub shared: Arc<Shared>,
    _events: Option<Task>,
    tap: Option<Task>,
}

impl Program {
    /// Its fixed maps are filled. `room` sizes the rest.
    pub fn load(plan: &Plan, room: &Room, store: &Store, pins: &Pins) -> Result<Self> {
        let Plan { blueprint, extras, .. } = plan;
        let (vip_shape, vips) = directory(&blueprint.vips);
        let (arrival_shape, arrivals) = directory(&blueprint.arrivals);
        let sources: Vec<u64> = blueprint.sources.iter().map(|id| id.0.into()).collect();
        let mut arrays = Arrays::default();
        room.make(&mut arrays)?;
        let fixed = [
            fixed(&mut arrays, Array::Vips, &vips)?,
            fixed(&mut arrays, Array::Listeners, &blueprint.listeners)?,
            fixed(&mut arrays, Array::Services, &blueprint.services)?,
            fixed(&mut arrays, Array::Sources, &sources)?,
            fixed(&mut arrays, Array::Arrivals, &arrivals)?,
            fixed(&mut arrays, Array::Links, &blueprint.links)?,
        ];
        let settings = Settings {
            lengths: arrays.lengths,
            vips: vip_shape,
            arrivals: arrival_shape,
            ..settings(plan, &store.layout)?
        };
        let sizes = [
            ("TABLES", room.tables),
            ("DIVERSIONS", 1),
            ("JOURNALS", if extras.journal { store.cpus } else { 1 }),
            ("ACCESS", blueprint.access.len()),
        ];

        let level = events::level();
        let mut loader = EbpfLoader::new();
        // The program reads no kernel structure, so it needs none of the kernel's type information.
        loader.btf(None).override_global("SETTINGS", bytemuck::bytes_of(&settings), true);
        // A full log of a refusal runs to megabytes, and its last lines come with the statistics.
        loader.verifier_log_level(VerifierLogLevel::STATS);
        loader.override_global(aya_log::LEVEL, &level, true);
        for (name, count) in
            sizes.into_iter().chain(tap::sizes(extras.tapping.as_ref(), store.cpus))
        {
            loader.map_max_entries(name, count.max(1) as u32);
        }
        for (name, pin) in store.maps(pins) {
            loader.map_pin_path(name, pin);
        }
        let mut object = arrays.load(loader, pins)?;
        let entry = if blueprint.features.any(Features::VLANS) { "weir_vlans" } else { "weir" };
        let tapped = extras.tapping.as_ref().map(|_| TAPPED);
        let main = tapped.unwrap_or(entry);
        for name in [entry, LONG_WAY, SWITCH, CLOCK].into_iter().chain(tapped) {
            named::<Xdp>(&mut object, name)?
                .load()
                .with_context(|| format!("the kernel refused the program {name}"))?;
        }

        for (array, bytes) in fixed {
            arrays.take(array).write_bytes(0, bytes);
        }
        let mut access =
            LpmTrie::<_, [u32; 5], u8>::try_from(object.map_mut("ACCESS").context("ACCESS")?)?;
        for &(bits, subject, allowed) in &blueprint.access {
            access.insert(
                &lpm_trie::Key::new(bits, bytemuck::cast::<Subject, _>(subject)),
                u8::from(allowed),
                0,
            )?;
        }

        let stages = object.take_map("STAGES").context("STAGES")?;
        let stages_pin = format!("stages-{}", named::<Xdp>(&mut object, main)?.info()?.id());
        let (shared, events) =
            (Shared::take(&mut object, &mut arrays)?.into(), events::relay(&mut object)?);
        let mut program =
            Self { object, arrays, main, stages, stages_pin, shared, _events: events, tap: None };
        for (stage, name) in [(Stage::LongWay, LONG_WAY), (Stage::Untapped, entry)] {
            let target = program.xdp(name)?.fd()?.try_clone()?;
            program.set_stage(stage, &target)?;
        }
        if let Some(tapping) = extras.tapping.clone() {
            let clock = Clock::starting_at(program.now()?);
            program.tap = Some(tap::relay(&mut program.object, tapping, clock)?);
        }
        Ok(program)
    }

    pub fn pin_stages(&self, pins: &Pins) -> Result<()> {
        Ok(self.stages.pin(pins.path(&self.stages_pin))?)
    }

    pub fn xdp(&mut self, name: &str) -> Result<&mut Xdp> {
        named::<Xdp>(&mut self.object, name)
    }

    pub fn set_stage(&mut self, stage: Stage, program: &ProgramFd) -> Result<()> {
        ProgramArray::try_from(&mut self.stages)?
            .set(stage as u32, program, 0)
            .context("cannot chain the programs")
    }

    /// The data plane's time.
    pub fn now(&self) -> Result<Tick> {
        let clock: &Xdp = self.object.program(CLOCK).context(CLOCK)?.try_into()?;
        let result = clock
            .test_run(TestRunOptions { data_in: Some(&[0; 64]), ..TestRunOptions::default() })?;
        Ok(Tick::from_bits(result.return_value))
    }
}

/// One of an object's programs, as its own kind.
pub fn named<'a, P>(object: &'a mut Ebpf, name: &str) -> Result<&'a mut P>
where
    &'a mut P: TryFrom<&'a mut programs::Program, Error = ProgramError>,
{
    Ok(object
        .program_mut(name)
        .with_context(|| format!("the BPF object has no program {name}"))?
        .try_into()?)
}

/// Makes an array for `values`, which are to be written once the program is loaded.
fn fixed<'a, T: bytemuck::NoUninit>(
    arrays: &mut Arrays,
    array: Array,
    values: &'a [T],
) -> Result<(Array, &'a [u8])> {
    arrays.make::<T>(array, values.len())?;
    Ok((array, bytemuck::cast_slice(values)))
}

/// Those that do not depend on the arrays.
fn settings(Plan { blueprint, extras, .. }: &Plan, layout: &Layout) -> Result<Settings> {
    let more = [
        Features::CARRYING.when(layout.previous_flows.is_some()),
        Features::SYNC.when(extras.journal),
        Features::TAP.when(extras.tapping.is_some()),
    ];
    Ok(Settings {
        features: more.into_iter().fold(blueprint.features, Features::with),
        backends: layout.backends,
        // The coarse clock moves once a jiffy.
        tick_scale: Tick::scale(clock_getres(ClockId::CLOCK_MONOTONIC_COARSE)?.into()),
        seed: blueprint.seed,
        secret: layout.secret,
        first_arrival: blueprint.arrivals.first().copied().unwrap_or_default(),
        flows: layout.flows.geometry(),
        previous_flows: layout.previous_flows.map(|old| old.geometry()).unwrap_or_default(),
        ..Settings::default()
    })
}

/// Lays out a sparse directory, with the best of a few hash functions.
fn directory<V: Listed>(entries: &[Entry<V>]) -> (Shape, Vec<Entry<V>>) {
    let attempt = |shape: Shape| {
        let mut directory = vec![Entry::zeroed(); shape.length()];
        shape.lay_out(entries, &mut directory).map(|steps| (steps, shape, directory))
    };
    let bits = u64::from((entries.len() * 8).max(256).next_power_of_two().ilog2());
    let best = (0..).find_map(|round: u64| {
        let shapes =
            (1..=8).map(|n| Shape { factor: mix(round * 8 + n) | 1, shift: 64 - bits - round / 2 });
        shapes.filter_map(attempt).min_by_key(|(steps, ..)| *steps)
    });
    best.map(|(_, shape, directory)| (shape, directory))
        .expect("a large enough directory holds any distinct keys")
}

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

    use lb_common::{ids::AddressId, service::Vip};

    use super::*;

    #[test]
    fn a_directory_finds_all_its_keys_and_no_others() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut addresses = |n: u32| -> [IpAddr; 3] {
            [
                Ipv4Addr::from(0x0a00_0000 + n).into(),
                Ipv6Addr::from(0x2001 << 112 | u128::from(n)).into(),
                Ipv6Addr::from(random.u128(..)).into(),
            ]
        };
        let all: Vec<_> = (0..20_000).flat_map(&mut addresses).collect();
        let (listed, others) = all.split_at(30_000);
        let entry = |(id, address): (u16, &IpAddr)| Entry {
            key: (*address).into(),
            value: Vip { id: AddressId(id), ..Vip::default() },
        };
        let (shape, directory) = directory(&(1..).zip(listed).map(entry).collect::<Vec<_>>());
        let find = |address: &IpAddr| {
            shape
                .find(
                    (*address).into(),
                    |n| directory.get(n as usize),
                    |it| it.key == (*address).into(),
                )
                .map(|vip| vip.id.0)
        };
        assert!((1..).zip(listed).all(|(id, address)| find(address) == Some(id)));
        assert!(others.iter().all(|address| find(address).is_none()));
    }
}
