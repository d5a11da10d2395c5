//! `weir status`, for people.

use comfy_table::{CellAlignment, Table, presets};

use crate::{
    config::Endpoint,
    control::status::{Backend, Service, Status, printable},
};

pub fn render(status: &Status) -> String {
    let retiring = status.retiring.iter().map(|it| {
        let endpoint = Endpoint { address: it.address, port: it.port };
        format!(
            "{}: {endpoint} was removed, and has {} active for {}s more",
            printable(&it.service),
            it.active,
            it.seconds_left
        )
    });
    let tables = status.tables.iter().map(|it| {
        format!("Flows, {}: {} of {} ({} confirmed)", it.name, it.flows, it.limit, it.confirmed)
    });
    let counts = |title, counts: &std::collections::BTreeMap<String, u64>| {
        let some: Vec<_> = counts
            .iter()
            .filter(|(_, count)| **count > 0)
            .map(|(name, count)| format!("{name} {count}"))
            .collect();
        format!("{title}: {}", if some.is_empty() { "none".to_owned() } else { some.join(", ") })
    };
    let totals = retiring
        .chain(tables)
        .chain([counts("Pressure", &status.pressure), counts("Drops", &status.drops)]);

    let interfaces = status.interfaces.iter().map(ToString::to_string);
    let peers = status.sync.iter().flat_map(|sync| &sync.peers).map(ToString::to_string);
    let etcd = status.etcd.as_ref().map(ToString::to_string);
    let heading = interfaces.chain(etcd).chain(peers).chain(status.notices());

    let mut sections = vec![heading.collect::<Vec<_>>().join("\n")];
    sections.extend(status.services.iter().map(service));
    sections.push(totals.collect::<Vec<_>>().join("\n"));
    sections.join("\n\n")
}

fn service(service: &Service) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header([
        "BACKEND",
        "HEALTH",
        "ADMIN",
        "WEIGHT",
        "ACTIVE",
        "CONNECTIONS",
        "PACKETS",
        "BYTES",
        "WHY",
    ]);
    table.add_rows(service.backends.iter().map(backend));
    table
        .column_iter_mut()
        .skip(3)
        .take(5)
        .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    format!("{}: {}\n{}", printable(&service.name), service.summary(), table.trim_fmt())
}

fn backend(backend: &Backend) -> [String; 9] {
    [
        backend.endpoint().to_string(),
        backend.health.name().to_owned(),
        backend.admin.name().to_owned(),
        backend.weight.to_string(),
        backend.active.to_string(),
        backend.connections.to_string(),
        backend.packets.to_string(),
        backend.bytes.to_string(),
        backend.why(),
    ]
}
