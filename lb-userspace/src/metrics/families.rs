//! Every metric. Dashboards and alerts depend on their names.

use std::{collections::BTreeMap, time::Duration};

use super::page::{Labels, NO_LABELS, Page, label};
use crate::{
    control::status::{Backend, FlowTable, Health, Service, Status},
    daemon::{Presence, Snapshot},
    health::Tally,
    kernel::Hook,
    ledger::Admin,
    sync,
};

pub fn write(snapshot: &Snapshot) -> String {
    let status = Status::new(snapshot);
    let labelled: Vec<_> =
        status.services.iter().map(|service| (label("service", &service.name), service)).collect();
    let mut page = Page::default();
    balancer(&mut page, &status);
    fleet(&mut page, &status);
    data_plane(&mut page, &status);
    probes(&mut page, &snapshot.timings.tally);
    services(&mut page, &labelled);
    backends(&mut page, &labelled);
    page.0
}

/// The samples of those that have a value.
fn each<'a, T, V>(
    labelled: &'a [(Labels, &'a T)],
    value: impl Fn(&'a T) -> Option<V>,
) -> impl Iterator<Item = (&'a Labels, V)> {
    labelled.iter().filter_map(move |(labels, it)| Some((labels, value(it)?)))
}

fn balancer(page: &mut Page, Status { presence, reloads, interfaces, .. }: &Status) {
    page.gauge("weir_build_info", "The daemon's version.")
        .sample(&label("version", env!("CARGO_PKG_VERSION")), 1);

    let states =
        [("joined", Presence::Joined), ("joining", Presence::Joining), ("left", Presence::Left)];
    page.gauge("weir_presence", "Whether this balancer asks for traffic: 1 for its present state.")
        .samples(states.map(|(name, state)| (label("state", name), u8::from(state == *presence))));

    let results = [("succeeded", reloads.succeeded), ("failed", reloads.failed)];
    page.counter("weir_reloads_total", "Reloads since the daemon started.")
        .samples(results.map(|(result, count)| (label("result", result), count)));
    page.gauge("weir_last_reload_successful", "0 from a failed reload until one succeeds.")
        .sample(&NO_LABELS, u8::from(reloads.error.is_none()));

    let mut modes =
        page.gauge("weir_interface_xdp", "How XDP is attached: 1 for the present mode.");
    for interface in interfaces {
        for hook in [Some(Hook::Native), Some(Hook::Generic), None] {
            let mode = hook.map_or("none", Hook::name);
            let labels = label("interface", &interface.name).and("mode", mode);
            modes.sample(&labels, u8::from(hook == interface.xdp));
        }
    }
}

fn fleet(page: &mut Page, Status { etcd, sync, .. }: &Status) {
    if let Some(etcd) = etcd {
        page.gauge("weir_etcd_revision", "The revision of the services in force.")
            .sample(&NO_LABELS, etcd.revision);
        page.gauge("weir_etcd_connected", "Whether a member of etcd can be followed.")
            .sample(&NO_LABELS, u8::from(etcd.connected));
    }
    if let Some(sync) = sync {
        let peers: Vec<_> = sync.peers.iter().map(|it| (label("peer", it.address), it)).collect();
        page.gauge("weir_sync_peer_up", "Whether a peer's flows are in, and current.")
            .samples(each(&peers, |it| Some(u8::from(it.state == sync::State::Live))));
        page.counter("weir_sync_received_total", "Records of flows that have come from a peer.")
            .samples(each(&peers, |it| Some(it.received)));
        page.counter(
            "weir_sync_skipped_total",
            "Records that named something unknown, or found no room.",
        )
        .samples(each(&peers, |it| Some(it.skipped)));
    }
}

fn data_plane(page: &mut Page, Status { drops, pressure, tables, retiring, .. }: &Status) {
    page.counter("weir_drops_total", "Packets dropped.")
        .samples(drops.iter().map(|(reason, count)| (label("reason", reason), count)));
    page.counter("weir_pressure_total", "Flows evicted and packets untracked, for lack of room.")
        .samples(pressure.iter().map(|(sign, count)| (label("sign", sign), count)));

    let tables: Vec<_> = tables.iter().map(|table| (label("table", &table.name), table)).collect();
    page.gauge("weir_table_flows", "Flows in a flow table.")
        .samples(each(&tables, |table: &FlowTable| Some(table.flows)));
    page.gauge("weir_table_confirmed_flows", "Those of a table's flows that are confirmed.")
        .samples(each(&tables, |table| Some(table.confirmed)));
    page.gauge("weir_table_limit_flows", "How many flows a table is made for.")
        .samples(each(&tables, |table| Some(table.limit)));

    // By service, as a backend may be retiring under two modes at once.
    let mut flows = BTreeMap::<_, u64>::new();
    for backend in retiring {
        *flows.entry(&backend.service).or_default() += backend.active;
    }
    page.gauge("weir_service_retiring_flows", "Live flows of backends that have left the config.")
        .samples(flows.into_iter().map(|(service, count)| (label("service", service), count)));
}

fn probes(page: &mut Page, tally: &Tally) {
    let mut family = page.histogram("weir_probe_duration_seconds", "How long health probes took.");
    for (result, histogram) in [("passed", &tally.passed), ("failed", &tally.failed)] {
        let labels = label("result", result);
        for (bound, count) in histogram.cumulative() {
            if let Some(bound) = bound {
                family.part("_bucket", &labels.and("le", bound.as_secs_f64()), count);
            } else {
                family.part("_bucket", &labels.and("le", "+Inf"), count);
                family.part("_count", &labels, count);
            }
        }
        family.part("_sum", &labels, histogram.sum().as_secs_f64());
    }
}

/// A service has no counters, since the sum of its backends' would fall when one is removed.
fn services(page: &mut Page, services: &[(Labels, &Service)]) {
    let mut info = page.gauge("weir_service_info", "A service's settings, for each of its VIPs.");
    for (labels, service) in services {
        let settings = labels
            .and("port", &service.port)
            .and("protocol", service.protocol.name())
            .and("mode", service.mode.name())
            .and("scheduler", &service.scheduler);
        info.samples(service.vips.iter().map(|vip| (settings.and("vip", vip), 1)));
    }
    page.gauge("weir_service_up", "Whether each of its VIPs has a backend for new connections.")
        .samples(each(services, |it| Some(u8::from(it.is_serving()))));
}

fn backends(page: &mut Page, services: &[(Labels, &Service)]) {
    let all: Vec<(_, &Backend)> = services
        .iter()
        .flat_map(|(labels, service)| {
            service.backends.iter().map(|it| (labels.and("backend", it.endpoint()), it))
        })
        .collect();
    let flag = |holds: fn(&Backend) -> bool| each(&all, move |it| Some(u8::from(holds(it))));
    let seconds = |microseconds| Duration::from_micros(microseconds).as_secs_f64();

    page.counter("weir_backend_connections_total", "Connections or UDP flows given to a backend.")
        .samples(each(&all, |it| Some(it.connections)));
    page.counter("weir_backend_packets_total", "Packets sent to a backend.")
        .samples(each(&all, |it| Some(it.packets)));
    page.counter("weir_backend_bytes_total", "IP bytes sent to a backend, without tunnel headers.")
        .samples(each(&all, |it| Some(it.bytes)));
    page.gauge("weir_backend_active_flows", "A backend's live flows.")
        .samples(each(&all, |it| Some(it.active)));
    page.gauge("weir_backend_up", "Whether a backend is healthy. One without checks is.")
        .samples(flag(|it| it.health == Health::Up));
    page.gauge("weir_backend_enabled", "0 while a backend is draining or disabled.")
        .samples(flag(|it| it.admin == Admin::Enabled));
    page.gauge("weir_backend_serving", "Whether a backend takes new connections.")
        .samples(flag(|it| it.serving));
    page.gauge("weir_backend_weight", "A backend's weight in force.")
        .samples(each(&all, |it| Some(&it.weight)));
    page.gauge("weir_backend_limit_flows", "A backend's max_connections.")
        .samples(each(&all, |it| it.max_connections));
    page.gauge("weir_backend_probe_seconds", "How long a backend's check takes to pass, smoothed.")
        .samples(each(&all, |it| it.probe_microseconds.map(seconds)));
    page.gauge("weir_backend_response_seconds", "The response time that its scheduler goes by.")
        .samples(each(&all, |it| it.response_microseconds.map(seconds)));
    page.gauge("weir_backend_load_ratio", "The load that a backend's agent last reported.")
        .samples(each(&all, |it| it.load.map(|percent| f64::from(percent) / 100.0)));
}
