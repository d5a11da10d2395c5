//! `weir status`, for people.

use comfy_table::{CellAlignment, Table, presets};

use crate::{
    config::Endpoint,
    control::status::{Backend, Health, Service, Status},
    daemon::Presence,
};

pub fn render(status: &Status) -> String {
    let interfaces = status.interfaces.iter().map(|interface| {
        let mode = interface
            .xdp
            .map_or_else(|| "not attached".to_owned(), |hook| format!("{} XDP", hook.name()));
        let reason =
            interface.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        format!("{}: {mode}{reason}", interface.name)
    });
    let retiring = status.retiring.iter().map(|it| {
        let endpoint = Endpoint { address: it.address, port: it.port };
        format!(
            "{}: {endpoint} was removed, and has {} active for {}s more",
            it.service, it.active, it.seconds_left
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

    let presence = match status.presence {
        Presence::Joined => None,
        Presence::Joining => Some("Nothing is announced until the peers' flows are in".to_owned()),
        Presence::Left => Some("Nothing is announced until `weir join`".to_owned()),
    };
    let reload =
        status.reloads.error.as_ref().map(|error| format!("The last reload failed: {error}"));
    let heading = interfaces
        .chain(presence)
        .chain(status.etcd.as_ref().map(ToString::to_string))
        .chain(reload);

    let mut sections = vec![heading.collect::<Vec<_>>().join("\n")];
    sections.extend(status.services.iter().map(service));
    sections.push(totals.collect::<Vec<_>>().join("\n"));
    sections.join("\n\n")
}

fn service(service: &Service) -> String {
    let vips: Vec<_> = service.vips.iter().map(ToString::to_string).collect();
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
    let (protocol, mode) = (service.protocol.name(), service.mode.name());
    format!(
        "{}: {} {protocol} port {}, {mode}, {}\n{}",
        service.name,
        vips.join(", "),
        service.port,
        service.scheduler,
        table.trim_fmt()
    )
}

fn backend(backend: &Backend) -> [String; 9] {
    let health = match backend.health {
        Health::Up => "up",
        Health::Down => "down",
        Health::Unknown => "unknown",
    };
    [
        Endpoint { address: backend.address, port: backend.port }.to_string(),
        health.to_owned(),
        backend.admin.name().to_owned(),
        backend.weight.to_string(),
        backend.active.to_string(),
        backend.connections.to_string(),
        backend.packets.to_string(),
        backend.bytes.to_string(),
        format!("for {}: {}", age(backend.state_seconds), backend.reason),
    ]
}

fn age(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}
