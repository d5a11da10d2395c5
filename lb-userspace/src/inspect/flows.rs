//! `weir flows`. The listing is made a piece at a time, as its reader takes it.

use std::{
    fmt::{Display, Write},
    net::SocketAddr,
    time::Duration,
};

use lb_common::{
    flow::{Flow, Key, Kind, Peers, Table},
    ids::{AddressId, BackendId},
    net::Protocol,
    tap::Filter,
    time::Tick,
};
use serde::{Deserialize, Serialize};

use super::Selection;
use crate::{
    control::{Failure, status::printable},
    daemon::Snapshot,
    kernel::Mapped,
};

/// How many slots make one piece.
const PIECE: u32 = 8192;
const AFFINITY: &str = "affinity";
const STATES: [&str; 9] = [
    "syn-sent",
    "syn-received",
    "unconfirmed",
    "established",
    "half-closed",
    "finished",
    "reset",
    "closed",
    AFFINITY,
];

#[derive(Clone, Debug, Deserialize, Serialize, clap::Args)]
pub struct Query {
    #[command(flatten)]
    #[serde(flatten)]
    pub selection: Selection,
    /// Only those in this state. Clients' affinity is listed only if this asks for it
    #[arg(long, value_parser = STATES, ignore_case = true)]
    pub state: Option<String>,
    #[arg(skip)]
    #[serde(default)]
    pub format: Format,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// An array, with a flow on each line.
    #[default]
    Json,
    Table,
}

pub struct Listing {
    snapshot: Snapshot,
    filter: Filter,
    state: Option<String>,
    format: Format,
    /// By backend id: its service's name, ready to be written.
    services: Vec<String>,
    /// Of the columns of services and of addresses.
    widths: (usize, usize),
    /// The next table and slot. Past the last table there is only the end to write.
    place: Option<(usize, u32)>,
    listed: u64,
}

impl Listing {
    pub fn new(snapshot: Snapshot, query: Query) -> Result<Self, Failure> {
        let state = query.state.map(|state| state.to_lowercase());
        if let Some(state) = state.as_ref().filter(|state| !STATES.contains(&state.as_str())) {
            let states = STATES.join(", ");
            return Err(Failure::usage(format!(
                "there is no state {state:?}; use one of {states}"
            )));
        }
        let mut services = vec![String::new(); snapshot.plan.backends.len()];
        for (id, record) in &snapshot.ledger.backends {
            let name = &*record.identity.service;
            services[id.0 as usize] = match query.format {
                Format::Json => serde_json::Value::from(name).to_string(),
                Format::Table => printable(name),
            };
        }
        let longest = services.iter().map(|name| name.chars().count()).max().unwrap_or(0);
        let has_ipv6 = snapshot.ledger.addresses.keys().any(std::net::IpAddr::is_ipv6);
        Ok(Self {
            filter: query.selection.filter(&snapshot.config)?,
            widths: (longest.clamp("SERVICE".len(), 30), if has_ipv6 { 32 } else { 21 }),
            format: query.format,
            snapshot,
            state,
            services,
            place: Some((0, 0)),
            listed: 0,
        })
    }

    fn heading(&self) -> String {
        let (names, addresses) = self.widths;
        match self.format {
            Format::Json => "[".to_owned(),
            Format::Table => format!(
                "{:names$}  PROTO  {:addresses$}  {:addresses$}  {:addresses$}  {:12}  IDLE\n",
                "SERVICE", "CLIENT", "VIP", "BACKEND", "STATE"
            ),
        }
    }

    fn row(&self, table: &Table<Mapped>, key: &Key, flow: &Flow, now: Tick) -> Option<Row> {
        let plan = &*self.snapshot.plan;
        let backend = plan.backend(flow.meta.backend())?;
        let state = if key.is_affinity() { AFFINITY } else { flow.meta.state().name() };
        let is_wanted = self.state.as_ref().map_or(state != AFFINITY, |wanted| wanted == state);
        if !is_wanted
            || table.has_expired(flow.meta, now, plan)
            || !self.filter.matches(key, backend.service, backend)
        {
            return None;
        }
        let (mut client, vip) = key.request(plan)?.ends();
        let (mut source, mut port) = (None, vip.port());
        if key.is_affinity() {
            client.set_port(0);
            port = 0;
        } else if table.kind == Kind::Nat {
            let (from, to) = flow.sent(key, plan)?.ends();
            let is_rewritten = flow.translation.source() != AddressId::NONE || from != client;
            (source, port) = (is_rewritten.then_some(from), to.port());
        }
        Some(Row {
            owner: flow.meta.backend(),
            protocol: key.protocol,
            client,
            vip: Some(vip).filter(|_| !key.is_affinity()),
            backend: SocketAddr::new(backend.address.to_ip(backend.family), port),
            source,
            state,
            idle: now.since(flow.meta.used()).into(),
        })
    }

    fn write(&self, row: &Row, is_first: bool, text: &mut String) -> std::fmt::Result {
        let Row { client, backend, state, .. } = row;
        let (service, protocol) = (&self.services[row.owner.0 as usize], row.protocol.name());
        let idle = row.idle.as_secs();
        if self.format == Format::Table {
            let (names, addresses) = self.widths;
            write!(text, "{service:names$}  {protocol}    ")?;
            for address in [Some(*client), row.vip, Some(*backend)] {
                let end = text.len() + addresses;
                match address {
                    Some(address) if address.port() == 0 => write!(text, "{}", address.ip()),
                    Some(address) => write!(text, "{address}"),
                    None => text.write_char('-'),
                }?;
                text.extend(std::iter::repeat_n(' ', end.saturating_sub(text.len()) + 2));
            }
            return writeln!(text, "{state:12}  {idle}s");
        }
        text.push_str(if is_first { "\n" } else { ",\n" });
        write!(text, r#"{{"service":{service},"protocol":"{protocol}""#)?;
        let ends = [("client", Some(*client)), ("vip", row.vip), ("backend", Some(*backend))];
        for (name, address) in ends.into_iter().chain([("source", row.source)]) {
            address.map_or(Ok(()), |it| field(name, it.ip(), it.port(), text))?;
        }
        write!(text, r#","state":"{state}","idle_seconds":{idle}}}"#)
    }
}

fn field(name: &str, address: impl Display, port: u16, text: &mut String) -> std::fmt::Result {
    write!(text, r#","{name}":"{address}""#)?;
    if port == 0 { Ok(()) } else { write!(text, r#","{name}_port":{port}"#) }
}

/// Affinity has no VIP, and zeros for ports.
struct Row {
    owner: BackendId,
    protocol: Protocol,
    client: SocketAddr,
    vip: Option<SocketAddr>,
    backend: SocketAddr,
    /// What the backend sees, if that is not the client.
    source: Option<SocketAddr>,
    state: &'static str,
    idle: Duration,
}

impl Iterator for Listing {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        let (index, first) = self.place.take()?;
        let mut text = if (index, first) == (0, 0) { self.heading() } else { String::new() };
        let (tables, now) = (self.snapshot.store.tables(), self.snapshot.clock.now());
        let Some(table) = tables.get(index) else {
            return (self.format == Format::Json).then(|| "\n]\n".to_owned());
        };
        let (end, mut listed) = (table.capacity().min(first + PIECE), self.listed);
        for row in
            table.flows(first..end).filter_map(|(key, flow)| self.row(table, &key, &flow, now))
        {
            self.write(&row, listed == 0, &mut text).expect("a string takes any text");
            listed += 1;
        }
        self.listed = listed;
        self.place = Some(if end == table.capacity() { (index + 1, 0) } else { (index, end) });
        Some(text)
    }
}
