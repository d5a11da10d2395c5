//! The keys by which a balancer works with other systems: `announce`, `sync` and `dns`.

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use super::{
    Config, Place, Service, file,
    problem::Report,
    validate::{distinct, or_default, required},
};

const TTL: Duration = Duration::from_secs(10);
/// Each peer gets a stream of its own.
const MOST_PEERS: usize = 64;

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Announce {
    pub route_table: Option<u32>,
    pub arp: bool,
}

impl Announce {
    pub fn is_on(self) -> bool {
        self.route_table.is_some() || self.arp
    }
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Sync {
    pub listen: SocketAddr,
    /// It may name this balancer too, so that all can have one list.
    pub peers: Vec<SocketAddr>,
    pub key_file: PathBuf,
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Dns {
    pub listen: SocketAddr,
    pub ttl: Duration,
    /// The services behind each name, which is in lower case and has no final dot.
    pub names: BTreeMap<String, Vec<Arc<str>>>,
}

pub fn announce(file: file::Announce, place: &Place, report: &mut Report) -> Announce {
    let route_table = file.route_table.map(|table| table.0.0 as u32);
    if let Some(table @ 253..=255) = route_table {
        report.flag(
            place.key("route_table"),
            format!("the host routes its own traffic by table {table}"),
            "use a table that nothing else uses, such as 100",
        );
    }
    Announce { route_table, arp: or_default(file.arp) }
}

pub fn sync(file: file::Sync, place: &Place, report: &mut Report) -> Option<Sync> {
    let listen = required(file.listen, place, "listen", "10.0.0.2:7400", report);
    let peers = required(file.peers, place, "peers", "[10.0.0.3:7400]", report);
    let peers = distinct(peers, &place.key("peers"), report);
    let key_file = required(file.key_file, place, "key_file", "/etc/weir/sync.key", report);
    if peers.len() > MOST_PEERS {
        let cause = format!("there are more than {MOST_PEERS} peers");
        report.flag(
            place.key("peers"),
            cause,
            "split the fleet into groups with VIPs of their own",
        );
    }
    if let Some(peer) = peers.iter().find(|peer| peer.ip().is_unspecified()) {
        report.flag(place.key("peers"), format!("{peer} names no host"), "give its own address");
    }
    if key_file.as_ref().is_some_and(|path| !path.0.starts_with('/')) {
        report.flag(
            place.key("key_file"),
            "this path depends on where the daemon starts",
            "give the full path",
        );
    }
    Some(Sync { listen: listen?.0, peers, key_file: key_file?.0.into() })
}

/// A server that a config may ask for.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub enum Role {
    Metrics,
    Sync,
    Dns,
}

impl Role {
    pub const fn key(self) -> &'static str {
        match self {
            Self::Metrics => "metrics",
            Self::Sync => "sync",
            Self::Dns => "dns",
        }
    }
}

impl Config {
    pub fn listeners(&self) -> impl Iterator<Item = (Role, SocketAddr)> + use<> {
        let addresses = [
            (Role::Metrics, self.metrics),
            (Role::Sync, self.sync.as_ref().map(|sync| sync.listen)),
            (Role::Dns, self.dns.as_ref().map(|dns| dns.listen)),
        ];
        addresses.into_iter().filter_map(|(role, address)| Some((role, address?)))
    }
}

/// Whether two listeners cannot both be bound.
pub fn overlap(one: SocketAddr, other: SocketAddr) -> bool {
    // `[::]` takes both families.
    let covers = |wide: SocketAddr, narrow: SocketAddr| {
        wide.ip() == narrow.ip()
            || (wide.ip().is_unspecified() && (wide.is_ipv6() || narrow.is_ipv4()))
    };
    one.port() == other.port() && (covers(one, other) || covers(other, one))
}

pub fn check_listeners(config: &Config, report: &mut Report) {
    let listeners: Vec<_> = config.listeners().map(|(role, it)| (role.key(), it)).collect();
    for (nth, &(key, address)) in listeners.iter().enumerate() {
        if let Some((other, _)) = listeners[..nth].iter().find(|(_, it)| overlap(*it, address)) {
            let cause = format!("`{other}` and `{key}` both listen on port {}", address.port());
            report.flag(
                Place::default().key(key).key("listen"),
                cause,
                "give them different ports",
            );
        }
    }
}

/// Whether DNS can carry it as a host's name.
fn is_host_name(name: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    name.len() <= 253 && name.split('.').all(is_label)
}

pub fn dns(
    file: file::Dns,
    services: &[Service],
    place: &Place,
    report: &mut Report,
) -> Option<Dns> {
    let listen = required(file.listen, place, "listen", "10.0.0.2:53", report);
    let given = required(file.names, place, "names", "{www.example.com: [web]}", report);
    let known: BTreeMap<&str, _> = services.iter().map(|it| (&*it.name, &it.name)).collect();
    let mut names = BTreeMap::new();
    for (written, list) in given.unwrap_or_default() {
        let place = place.key("names").key(&written);
        let name = written.strip_suffix('.').unwrap_or(&written).to_ascii_lowercase();
        if !is_host_name(&name) {
            let mend = "write letters, digits and hyphens between dots, and others in Punycode";
            report.flag(place.clone(), format!("{written:?} is not a host name"), mend);
        }
        let mut behind = Vec::new();
        for service in distinct(Some(list), &place, report) {
            match known.get(service.as_str()) {
                Some(&service) => behind.push(service.clone()),
                // It may be one that was flawed, and so is missing here.
                None if !report.is_empty() => {}
                None => report.flag(
                    place.clone(),
                    format!("there is no service {service:?}"),
                    "name one from `services`",
                ),
            }
        }
        if names.insert(name, behind).is_some() {
            report.flag(place, format!("{written:?} is listed twice"), "keep one of them");
        }
    }
    Some(Dns { listen: listen?.0, ttl: file.ttl.map_or(TTL, |ttl| ttl.0), names })
}
