//! The rules for one service.

use std::{collections::HashSet, sync::Arc, time::Duration};

use lb_common::{
    backend::Mode,
    flow::Kind,
    net::{Family, Protocol},
};

use super::{
    Backend, Check, Endpoint, Health, Limits, Method, Place, Service,
    file::{self, CheckType, Tracking},
    problem::Report,
    validate::{distinct, items, required},
    values::{Brief, List, Off, Scalar},
};

/// Longer than TCP's usual keepalive of two hours, as RFC 5382 asks.
const TCP_IDLE: Duration = Duration::from_mins(124);
/// The least that RFC 4787 allows.
const UDP_IDLE: Duration = Duration::from_mins(2);
const DRAIN: Duration = Duration::from_mins(5);
const GUE_PORT: u16 = 6080;
const LONGEST_NAME: usize = 200;

fn or_default<T: Default>(key: Option<Scalar<T>>) -> T {
    key.map(|key| key.0).unwrap_or_default()
}

pub fn service(file: file::Service, place: &Place, report: &mut Report) -> Option<Service> {
    let name = required(file.name, place, "name", "web", report);
    let vips = distinct(
        required(file.vip, place, "vip", "198.51.100.1", report),
        &place.key("vip"),
        report,
    );
    let ports = required(file.port, place, "port", "80", report);
    let mode = required(file.mode, place, "mode", "dsr", report);
    let backends = required(file.backends, place, "backends", "[10.0.0.11, 10.0.0.12]", report);
    let protocol = or_default(file.protocol);

    let timeouts = file.timeouts.unwrap_or_default();
    let mut idle = |key, given, default| {
        at_least(Duration::from_secs(1), given, default, place.key("timeouts").key(key), report)
    };
    let (tcp, udp) = (idle("tcp", timeouts.tcp, TCP_IDLE), idle("udp", timeouts.udp, UDP_IDLE));
    let mut networks = |key, list| {
        items(list, &place.key(key), report).into_iter().map(|(_, Scalar(n))| n).collect()
    };
    let (allow, deny) =
        (file.allow.map(|list| networks("allow", Some(list))), networks("deny", file.deny));

    let mut service = Service {
        health: health(file.health, protocol, &place.key("health"), report),
        snat: distinct(file.snat, &place.key("snat"), report),
        name: name?.0.into(),
        vips,
        ports: ports?.0,
        protocol,
        mode: mode?.0,
        gue_port: file.gue_port.map_or(GUE_PORT, |port| port.0.0 as u16),
        scheduler: or_default(file.scheduler),
        hash: or_default(file.hash),
        tracked: or_default(file.tracking) == Tracking::Always,
        idle: if protocol == Protocol::Tcp { tcp } else { udp },
        drain: timeouts.drain.map_or(DRAIN, |drain| drain.0),
        when_all_down: or_default(file.when_all_down),
        allow,
        deny,
        rate_limit: file.rate_limit.map(|rate| rate.0.0 as u32),
        backends: Vec::new(),
    };
    service.backends = self::backends(backends, &service, &place.key("backends"), report);
    if file.gue_port.is_some() && service.mode != Mode::Gue {
        report.flag(
            place.key("gue_port"),
            "`gue_port` has no effect in this mode",
            "remove it, or use `mode: gue`",
        );
    }
    check_combination(&service, place, report);
    check_families(&service, place, report);
    Some(service)
}

fn at_least(
    least: Duration,
    given: Option<Scalar<Duration>>,
    default: Duration,
    place: Place,
    report: &mut Report,
) -> Duration {
    let duration = given.map_or(default, |given| given.0);
    if duration < least {
        report.flag(
            place,
            "this time is too short",
            format!("write {} or more", humantime::format_duration(least)),
        );
    }
    duration
}

fn check_combination(service: &Service, place: &Place, report: &mut Report) {
    let mode = service.mode.name();
    if service.name.len() > LONGEST_NAME {
        report.flag(
            place.key("name"),
            "this name is too long",
            format!("keep it within {LONGEST_NAME} bytes"),
        );
    }
    if !service.snat.is_empty() && service.mode != Mode::FullNat {
        report.flag(
            place.key("snat"),
            format!("`snat` has no effect in `{mode}`"),
            "remove it, or use `mode: full-nat`",
        );
    }
    if !service.tracked && service.mode.kind() == Kind::Nat {
        let cause = format!("`{mode}` must track flows to translate their replies");
        report.flag(
            place.key("tracking"),
            cause,
            "remove `tracking`, or use `dsr`, `ipip` or `gue`",
        );
    }
    if !service.tracked && service.protocol == Protocol::Udp && service.rate_limit.is_some() {
        let cause = "without tracking, nothing tells a new UDP flow from an old one";
        report.flag(place.key("rate_limit"), cause, "remove `rate_limit` or `tracking`");
    }
}

fn check_families(service: &Service, place: &Place, report: &mut Report) {
    for vip in &service.vips {
        let family = Family::of(*vip);
        let name = if family == Family::V4 { "IPv4" } else { "IPv6" };
        let mut lacks = |key, what| {
            let cause = format!("`{key}` has no {name} {what} for the VIP {vip}");
            report.flag(place.key(key), cause, "add one, or remove that VIP");
        };
        if !service.backends.is_empty()
            && !service.backends.iter().any(|backend| service.reaches(backend, family))
        {
            lacks("backends", "address");
        }
        if !service.snat.is_empty()
            && !service.snat.iter().any(|&source| Family::of(source) == family)
        {
            lacks("snat", "address");
        }
        if service
            .allow
            .as_ref()
            .is_some_and(|allow| !allow.iter().any(|network| Family::of(network.addr()) == family))
        {
            lacks("allow", "network");
        }
    }
}

fn health(
    given: Option<Brief<Off, file::Health>>,
    protocol: Protocol,
    place: &Place,
    report: &mut Report,
) -> Option<Health> {
    let file = match given {
        Some(Brief::Long(file)) => file,
        None if protocol == Protocol::Tcp => file::Health::default(),
        _ => return None,
    };
    if protocol == Protocol::Udp && file.kind.is_none() && file.port.is_none() {
        report.flag(
            place.key("type"),
            "a UDP service has no default check",
            "give the check a `type` and a `port`",
        );
    }
    let method = match file.kind.map_or(CheckType::Tcp, |kind| kind.0) {
        CheckType::Tcp => {
            if file.path.is_some() && !report.mentions(&place.key("type")) {
                report.flag(place.key("path"), "a `tcp` check has no path", "add `type: http`");
            }
            Method::Tcp
        }
        CheckType::Http => {
            let path = file.path.map_or_else(|| "/".to_owned(), |path| path.0);
            if !path.starts_with('/') || path.parse::<hyper::http::uri::PathAndQuery>().is_err() {
                let mend = "start it with `/`, and write spaces as %20";
                report.flag(place.key("path"), format!("{path:?} is not the path of a URL"), mend);
            }
            Method::Http { path }
        }
    };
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
    Some(Health { check: Arc::new(check), port: file.port.map(|port| port.0.0 as u16) })
}

fn backends(
    list: Option<List<Brief<Endpoint, file::Backend>>>,
    service: &Service,
    place: &Place,
    report: &mut Report,
) -> Vec<Backend> {
    let mut seen = HashSet::new();
    let mut backends = Vec::new();
    for (index, given) in items(list, place, report) {
        let file = match given {
            Brief::Short(endpoint) => {
                file::Backend { address: Some(Scalar(endpoint)), ..file::Backend::default() }
            }
            Brief::Long(file) => file,
        };
        match backend(&file, service) {
            Ok(backend) if seen.insert(backend.endpoint) => backends.push(backend),
            Ok(backend) => {
                report.flag(
                    place.index(index),
                    format!("{} is listed twice", backend.endpoint),
                    "list it once, with a larger `weight`",
                );
            }
            Err(_) if report.mentions(&place.index(index).key("address")) => {}
            Err((cause, mend)) => report.flag(place.index(index), cause, mend),
        }
    }
    if backends.len() > Limits::BACKENDS_IN_SERVICE {
        report.flag(
            place.clone(),
            format!("a service can have at most {} backends", Limits::BACKENDS_IN_SERVICE),
            "split the service",
        );
    }
    backends
}

fn backend(file: &file::Backend, service: &Service) -> Result<Backend, (String, &'static str)> {
    let Some(Scalar(Endpoint { address, port })) = file.address else {
        return Err(("`address` is missing".to_owned(), "add it, as in `address: 10.0.0.11`"));
    };
    let separate = file.port.map(|port| port.0.0 as u16);
    if port.is_some() && separate.is_some() {
        return Err((format!("{address} is given a port twice"), "keep one of them"));
    }
    // The service's own port is the same as none, so that both spellings hash alike.
    let endpoint = Endpoint {
        address,
        port: port.or(separate).filter(|&port| Some(port) != service.ports.single()),
    };
    let backend = Backend {
        endpoint,
        weight: file.weight.map_or(1, |weight| weight.0.0 as u16),
        backup: or_default(file.backup),
    };

    let mode = service.mode.name();
    if endpoint.port.is_some() && service.mode.kind() == Kind::Direct {
        Err((
            format!("`{mode}` cannot change a packet's port, as {endpoint} needs"),
            "remove the port, or use `nat` or `full-nat`",
        ))
    } else if service.vips.contains(&address) {
        Err((format!("{address} is this service's VIP"), "give the backend's own address"))
    } else if !service.vips.is_empty()
        && !service.vips.iter().any(|&vip| service.reaches(&backend, Family::of(vip)))
    {
        Err((
            format!("`{mode}` cannot reach {address} from a VIP of the other IP version"),
            "use an address like the VIP's, or `ipip` or `gue`",
        ))
    } else {
        Ok(backend)
    }
}
