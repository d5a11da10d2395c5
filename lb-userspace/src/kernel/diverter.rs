//! The tc programs that send probes along the real path. See [`lb_common::diversion`].

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use aya::{
    Ebpf, EbpfLoader,
    maps::{HashMap, MapData},
    programs::{
        SchedClassifier, TcAttachType,
        tc::{self, SchedClassifierLink},
    },
    util::KernelVersion,
};
use lb_common::diversion::Diversion;

use super::{
    pins::Pins,
    program::{OBJECT, named},
};
use crate::plan::Wiring;

const HOOKS: [(&str, TcAttachType); 2] =
    [("weir_probe_out", TcAttachType::Egress), ("weir_probe_in", TcAttachType::Ingress)];
/// The pin that names the devices with our filters. Before Linux 6.6 those outlive a killed daemon.
const FILTERED: &str = "filtered";

type Table = HashMap<MapData, u32, [u64; size_of::<Diversion>() / 8]>;

/// The probes under way.
#[derive(Clone)]
pub struct Diversions(Arc<Mutex<Table>>);

/// A diversion lasts until this is dropped.
pub struct Diverted(Diversions, u32);

impl Diversions {
    pub fn divert(&self, key: u32, diversion: Diversion) -> io::Result<Diverted> {
        let mut table = self.0.lock().expect("no holder panics");
        let only_if_absent = aya_obj::generated::BPF_NOEXIST.into();
        table
            .insert(key, bytemuck::cast::<_, [u64; _]>(diversion), only_if_absent)
            .map_err(io::Error::other)?;
        Ok(Diverted(self.clone(), key))
    }
}

impl Drop for Diverted {
    fn drop(&mut self) {
        _ = self.0.0.lock().expect("no holder panics").remove(&self.1);
    }
}

/// It loads nothing until a probe needs it, and its programs go when it does.
#[derive(Default)]
pub struct Diverter {
    loaded: Option<(Ebpf, Diversions)>,
    links: BTreeMap<u32, Vec<SchedClassifierLink>>,
}

impl Diverter {
    /// Puts the programs on these links, and no others.
    pub fn cover(&mut self, wiring: &Wiring, pins: &Pins) -> Result<Diversions> {
        let (object, diversions) = match &mut self.loaded {
            Some(loaded) => loaded,
            empty => {
                remove_leftovers(pins);
                empty.insert(load().context(
                    "cannot load the program that probes VIPs; `health: {via: address}` needs none",
                )?)
            }
        };
        self.links.retain(|ifindex, _| wiring.links.contains_key(ifindex));
        for (&ifindex, (name, _)) in wiring
            .links
            .iter()
            .filter(|(ifindex, _)| !self.links.contains_key(ifindex))
            .collect::<Vec<_>>()
        {
            if KernelVersion::current().is_ok_and(|version| version < KernelVersion::new(6, 6, 0)) {
                pins.save(FILTERED, &wiring.names().collect::<Vec<_>>())?;
                // It fails if there is one already.
                _ = tc::qdisc_add_clsact(name);
            }
            let attach = |(program, hook)| {
                let program = named::<SchedClassifier>(object, program)?;
                let id = program.attach(name, hook)?;
                anyhow::Ok(program.take_link(id)?)
            };
            let links = HOOKS.into_iter().map(attach).collect::<Result<_>>();
            self.links.insert(
                ifindex,
                links.with_context(|| {
                    format!("cannot attach the program that probes VIPs to {name}")
                })?,
            );
        }
        Ok(diversions.clone())
    }
}

fn load() -> Result<(Ebpf, Diversions)> {
    let mut object = EbpfLoader::new().btf(None).load(OBJECT)?;
    for (name, _) in HOOKS {
        named::<SchedClassifier>(&mut object, name)?.load()?;
    }
    let table = object.take_map("DIVERSIONS").context("DIVERSIONS")?.try_into()?;
    Ok((object, Diversions(Arc::new(Mutex::new(table)))))
}

pub fn remove_leftovers(pins: &Pins) {
    for device in pins.load::<BTreeSet<String>>(FILTERED).ok().flatten().unwrap_or_default() {
        for (program, hook) in HOOKS {
            // There is none if the daemon exited in good order.
            _ = tc::qdisc_detach_program(&device, hook, program);
        }
    }
}
