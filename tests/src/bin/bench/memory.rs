//! What a full flow table takes, and that it loses nothing on the way there.

use anyhow::{Context, Result, ensure};
use aya::maps::MapInfo;
use weir_lab::{Family, Mode, json};

use super::{
    control::heap,
    discard, milliseconds, print, strings,
    traffic::{Flows, Subject},
};

/// The default of `limits.flows`.
const FLOWS: u32 = 2_000_000;

pub fn run() -> Result<()> {
    let mut rows = Vec::new();
    for (mode, family) in [Mode::Dsr, Mode::FullNat]
        .into_iter()
        .flat_map(|mode| Family::ALL.map(|family| (mode, family)))
    {
        let mut config = Subject::config(mode, family);
        let mut service = config["services"][0].take();
        service["vip"] = service["vip"][family as usize].take();
        let is_ours = |backend: &weir_lab::Value| {
            backend.as_str().is_some_and(|address| address.contains(':') == (family == Family::V6))
        };
        service["backends"].as_array_mut().context("a list")?.retain(is_ours);
        let mut subject =
            Subject::new(mode, json!({"interfaces": ["eth0"], "services": [service]}))?;

        let (flows, namespace) = (Flows::tcp(family), subject.rig.weir.namespace.clone());
        // With one source address, a backend has ports for only so many.
        let count = if mode == Mode::FullNat { FLOWS * 3 / 4 } else { FLOWS };
        namespace.enter(|| subject.open(flows, 0..count))?;
        subject.check_clean()?;
        let tracked = subject.tracked(flows);
        ensure!(tracked == u64::from(count), "the table holds {tracked} of {count} flows");

        let bytes = kernel_memory(&subject)?;
        let name = if family == Family::V4 { "IPv4" } else { "IPv6" };
        let weir = &subject.rig.weir;
        let [status, table, json] = ["status --json", "flows", "flows --json"]
            .map(|words| milliseconds(|_| discard(weir, words)));
        rows.push(vec![
            mode.name().to_owned(),
            name.to_owned(),
            format!("{tracked} of {count}"),
            format!("{:.0}", bytes / 1e6),
            format!("{:.1}", bytes / f64::from(FLOWS)),
            status,
            table,
            json,
            format!("{:.0}", heap(weir.daemon.as_ref().context("a daemon")?.0.id())? / 1e3),
        ]);
    }
    print(
        "All maps of one service with 100 backends, at the default limit of flows.",
        &strings([
            "Mode",
            "Family",
            "Flows held",
            "MB",
            "Bytes a flow",
            "status, ms",
            "flows",
            "flows --json",
            "Heap, MB",
        ]),
        2,
        rows,
    );
    Ok(())
}

/// The size of every map that the daemon has open, or that is pinned for it.
fn kernel_memory(subject: &Subject) -> Result<f64> {
    let weir = &subject.rig.weir;
    let descriptors = std::fs::read_dir(format!(
        "/proc/{}/fdinfo",
        weir.daemon.as_ref().context("a daemon")?.0.id()
    ))?;
    let mut ids: Vec<u32> = (descriptors.flatten())
        .filter_map(|entry| {
            std::fs::read_to_string(entry.path())
                .ok()?
                .lines()
                .find_map(|line| line.strip_prefix("map_id:")?.trim().parse().ok())
        })
        .collect();
    ids.extend(subject.rig.program().info()?.map_ids()?.unwrap_or_default());
    ids.sort_unstable();
    ids.dedup();
    let size = |info: MapInfo| f64::from(info.value_size().max(1)) * f64::from(info.max_entries());
    ids.into_iter().map(|id| Ok(size(MapInfo::from_id(id)?))).sum()
}
