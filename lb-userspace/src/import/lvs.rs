//! What both formats describe: IPVS's virtual and real servers, with its defaults.

use std::{
    net::{IpAddr, SocketAddr},
    rc::Rc,
    time::Duration,
};

use lb_common::net::Protocol;

use super::notes::{Notes, Spot};
use crate::config::Endpoint;

pub const SCHEDULER: &str = "wlc";
/// For persistence that is given no time.
pub const PERSISTENCE: Duration = Duration::from_mins(6);

pub const NO_FWMARK: &str =
    "Weir sees packets before they are marked; write a service for their VIP and ports";
pub const NO_ONE_PACKET: &str = "Weir keeps a UDP flow on its backend until `timeouts.udp`";
pub const NO_ENGINE: &str = "`affinity` goes by the client's address alone";
pub const NO_LOWER_THRESHOLD: &str = "a full backend takes connections as soon as it has room";
pub const NO_CHECKSUM: &str = "Weir does not offer a choice of tunnel checksums";

pub struct VirtualServer {
    pub spot: Spot,
    pub name: Option<String>,
    /// Port 0 stands for all that no other virtual server has.
    pub listeners: Rc<[SocketAddr]>,
    pub protocol: Protocol,
    pub scheduler: String,
    /// Whether `sh` and `mh` hash the client's port too.
    pub hashes_port: bool,
    pub persistence: Option<Duration>,
    pub reals: Vec<RealServer>,
}

pub struct RealServer {
    pub spot: Spot,
    pub endpoint: Endpoint,
    pub method: Method,
    pub weight: u32,
    /// Zero is no limit.
    pub most_connections: u32,
    pub is_sorry: bool,
    pub check: Option<Check>,
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Method {
    Nat,
    Direct,
    Ipip,
    Gue { port: u16 },
    Gre,
}

impl Method {
    pub fn tunnel(kind: &str, port: Option<u16>) -> Option<Self> {
        match kind {
            "ipip" => Some(Self::Ipip),
            "gue" => port.map(|port| Self::Gue { port }),
            "gre" => Some(Self::Gre),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Check {
    pub probe: Probe,
    pub port: Option<u16>,
    pub via_vip: bool,
    pub interval: Duration,
    pub timeout: Duration,
    pub fall: u32,
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Probe {
    Tcp,
    Http {
        tls: bool,
        path: String,
        host: Option<String>,
        statuses: Vec<String>,
        body: Option<String>,
    },
    Udp {
        send: Option<String>,
        expect: Option<String>,
    },
    Dns {
        name: Option<String>,
    },
    Ping,
}

pub fn protocol(name: &str) -> Result<Protocol, String> {
    match name.to_ascii_lowercase().as_str() {
        "tcp" => Ok(Protocol::Tcp),
        "udp" => Ok(Protocol::Udp),
        _ => Err(format!("Weir balances TCP and UDP, not {name}")),
    }
}

/// An address that Weir can use, and a port, of which 0 is none.
pub fn endpoint(address: &str, port: Option<&str>) -> Result<Endpoint, String> {
    const NAMES: &str = "names are not looked up, so write numbers, as `ipvsadm-save -n` does";
    address.parse::<IpAddr>().map_err(|_| format!("{address:?} is not an IP address; {NAMES}"))?;
    let port = port.map(|it| it.parse().map_err(|_| format!("{it:?} is not a port; {NAMES}")));
    Ok(Endpoint { port: port.transpose()?.filter(|&port| port != 0), ..address.parse()? })
}

pub fn listener(endpoint: Endpoint) -> SocketAddr {
    SocketAddr::new(endpoint.address, endpoint.port.unwrap_or(0))
}

/// Whether a scheduler's flag has it hash the port. Weir always does what `fallback` asks for.
pub fn is_port_flag(flag: &str) -> Option<bool> {
    match flag {
        "sh-port" | "mh-port" | "flag-2" => Some(true),
        "sh-fallback" | "mh-fallback" | "flag-1" => Some(false),
        _ => None,
    }
}

pub fn note_granularity(mask: &str, spot: &Spot, notes: &mut Notes) {
    if !["255.255.255.255", "128"].contains(&mask) {
        notes.left_out(
            spot,
            format!("the persistence mask {mask}"),
            "`affinity` is for each address",
        );
    }
}
