//! A service's health check, and the rules for it.

use std::{path::PathBuf, sync::Arc, time::Duration};

use lb_common::{hash::digest, net::Protocol};
use serde::{Deserialize, Serialize};
use tokio_rustls::rustls::pki_types::ServerName;

use super::{
    Place,
    file::{self, CheckType, Via},
    problem::Report,
    validate::{at_least, items},
    values::{Brief, Off, Scalar, Statuses},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Health {
    pub check: Arc<Check>,
    /// `None` is the backend's own.
    pub port: Option<u16>,
    /// Whether the direct modes probe the VIP on the backend, rather than its own address.
    pub via_vip: bool,
    pub passive: bool,
}

#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Check {
    pub method: Method,
    pub interval: Duration,
    pub timeout: Duration,
    pub rise: u32,
    pub fall: u32,
}

#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    Tcp,
    Http { request: Http, tls: Option<Tls> },
    Grpc { service: String, host: Option<String>, tls: Option<Tls> },
    Udp { send: String, expect: Option<String> },
    Dns { name: Option<String> },
    Ping,
}

#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Http {
    pub path: String,
    pub host: Option<String>,
    /// Ranges, each from its first to its last.
    pub statuses: Vec<(u16, u16)>,
    /// Text that the body must contain.
    pub body: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Tls {
    Unverified,
    SystemRoots,
    /// With a hash of its certificates, so that a reload notices new ones.
    CaFile(PathBuf, u64),
}

pub(super) fn health(
    given: Option<Brief<Off, file::Health>>,
    protocol: Protocol,
    place: &Place,
    report: &mut Report,
) -> Option<Health> {
    let mut file = given
        .map_or_else(|| (protocol == Protocol::Tcp).then(file::Health::default), Brief::long)?;
    if protocol == Protocol::Udp && file.kind.is_none() && file.port.is_none() {
        report.flag(
            place.key("type"),
            "a UDP service has no default check",
            "give the check a `type`",
        );
    }
    let method = method(&mut file, place, report);
    let unused = [
        ("path", file.path.is_some(), "http"),
        ("host", file.host.is_some(), "http"),
        ("status", file.status.is_some(), "http"),
        ("body", file.body.is_some(), "http"),
        ("tls", file.tls.is_some(), "grpc"),
        ("verify", file.verify.is_some(), "https"),
        ("ca_file", file.ca_file.is_some(), "https"),
        ("service", file.service.is_some(), "grpc"),
        ("name", file.name.is_some(), "dns"),
        ("send", file.send.is_some(), "udp"),
        ("expect", file.expect.is_some(), "udp"),
        ("port", file.port.is_some() && method == Method::Ping, "tcp"),
    ];
    if !report.mentions(&place.key("type")) {
        for (key, _, kind) in unused.into_iter().filter(|(_, given, _)| *given) {
            report.flag(
                place.key(key),
                format!("this check has no use for `{key}`"),
                format!("remove it, or use a type that has, such as `type: {kind}`"),
            );
        }
    }

    let mut time = |key, given| {
        at_least(Duration::from_millis(10), given, Duration::from_secs(1), place.key(key), report)
    };
    let check = Check {
        method,
        interval: time("interval", file.interval),
        timeout: time("timeout", file.timeout),
        rise: file.rise.map_or(2, |rise| rise.0.0 as u32),
        fall: file.fall.map_or(3, |fall| fall.0.0 as u32),
    };
    Some(Health {
        check: Arc::new(check),
        port: file.port.map(|port| port.0.0 as u16),
        via_vip: file.via.is_none_or(|via| via.0 == Via::Vip),
        passive: file.passive.is_none_or(|passive| passive.0),
    })
}

fn take<T>(key: &mut Option<Scalar<T>>) -> Option<T> {
    key.take().map(|key| key.0)
}

/// Takes out of `file` the keys that its type uses.
fn method(file: &mut file::Health, place: &Place, report: &mut Report) -> Method {
    match file.kind.map_or(CheckType::Tcp, |kind| kind.0) {
        CheckType::Tcp => Method::Tcp,
        CheckType::Ping => Method::Ping,
        CheckType::Http => Method::Http { request: http(file, place, report), tls: None },
        CheckType::Https => {
            Method::Http { request: http(file, place, report), tls: Some(tls(file, place, report)) }
        }
        CheckType::Grpc => Method::Grpc {
            service: take(&mut file.service).unwrap_or_default(),
            host: host(file, place, report),
            tls: take(&mut file.tls).unwrap_or(false).then(|| tls(file, place, report)),
        },
        CheckType::Udp => Method::Udp {
            send: file.send.take().unwrap_or_default(),
            expect: take(&mut file.expect),
        },
        CheckType::Dns => {
            let name = take(&mut file.name);
            if let Some(name) = name.as_ref().filter(|name| simple_dns::Name::new(name).is_err()) {
                report.flag(
                    place.key("name"),
                    format!("{name:?} is not a domain name"),
                    "write one such as www.example.com",
                );
            }
            Method::Dns { name }
        }
    }
}

fn host(file: &mut file::Health, place: &Place, report: &mut Report) -> Option<String> {
    let host = take(&mut file.host)?;
    let authority =
        host.parse::<hyper::http::uri::Authority>().ok().filter(|_| !host.contains('@'));
    if authority.is_none_or(|it| ServerName::try_from(it.host().trim_matches(['[', ']'])).is_err())
    {
        report.flag(
            place.key("host"),
            format!("{host:?} is not a host name"),
            "write one such as www.example.com",
        );
    }
    Some(host)
}

fn http(file: &mut file::Health, place: &Place, report: &mut Report) -> Http {
    let path = take(&mut file.path).unwrap_or_else(|| "/".to_owned());
    if !path.starts_with('/') || path.parse::<hyper::http::uri::PathAndQuery>().is_err() {
        report.flag(
            place.key("path"),
            format!("{path:?} is not the path of a URL"),
            "start it with `/`, and write spaces as %20",
        );
    }
    let statuses = items(file.status.take(), &place.key("status"), report);
    let mut statuses: Vec<_> =
        statuses.into_iter().map(|(_, Scalar(Statuses(first, last)))| (first, last)).collect();
    if statuses.is_empty() {
        statuses.push((200, 399));
    }
    Http { path, host: host(file, place, report), statuses, body: take(&mut file.body) }
}

fn tls(file: &mut file::Health, place: &Place, report: &mut Report) -> Tls {
    if take(&mut file.verify) == Some(false) {
        return Tls::Unverified;
    }
    let Some(path) = take(&mut file.ca_file) else { return Tls::SystemRoots };
    let certificates = crate::tls::certificates(path.as_ref()).unwrap_or_else(|error| {
        report.flag(place.key("ca_file"), format!("{error:#}"), "give the full path of a PEM file");
        Vec::new()
    });
    Tls::CaFile(path.into(), digest(certificates.iter().flat_map(|it| it.iter().copied())))
}
