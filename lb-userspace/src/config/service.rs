//! The rules for one service.

use std::time::Duration;

use lb_common::{
    backend::Mode,
    flow::Kind,
    net::{Family, Protocol},
    schedule::Scheduler,
};

use super::{
    Agent, Place, Service, backends,
    file::{self, Compare, Tracking},
    health::health,
    problem::Report,
    validate::{at_least, distinct, items, or_default, required},
    values::{Brief, Scalar},
};

/// Longer than TCP's usual keepalive of two hours, as RFC 5382 asks.
const TCP_IDLE: Duration = Duration::from_mins(124);
/// The least that RFC 4787 allows.
const UDP_IDLE: Duration = Duration::from_mins(2);
const DRAIN: Duration = Duration::from_mins(5);
const GUE_PORT: u16 = 6080;
const LONGEST_NAME: usize = 200;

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
        scheduler: scheduler(or_default(file.scheduler), file.compare, place, report),
        affinity: file.affinity.and_then(|time| time.0.0).filter(|time| !time.is_zero()),
        slow_start: or_default(file.slow_start),
        agent: agent(file.agent.and_then(Brief::long), &place.key("agent"), report),
        adaptive: or_default(file.adaptive),
        hash: or_default(file.hash),
        tracked: or_default(file.tracking) == Tracking::Always,
        idle: if protocol == Protocol::Tcp { tcp } else { udp },
        drain: timeouts.drain.map_or(DRAIN, |drain| drain.0),
        when_all_down: or_default(file.when_all_down),
        allow,
        deny,
        rate_limit: file.rate_limit.and_then(|rate| rate.0.0).map(|rate| rate.0 as u32),
        backends: Vec::new(),
    };
    let numbered = backends::backends(backends, &service, &place.key("backends"), report);
    service.backends = backends::subset(numbered, file.subset.and_then(Brief::long), place, report);
    if file.gue_port.is_some() && service.mode != Mode::Gue {
        report.flag(
            place.key("gue_port"),
            "`gue_port` has no effect in this mode",
            "remove it, or use `mode: gue`",
        );
    }
    check_combination(&service, place, report);
    check_scheduling(&service, place, report);
    check_families(&service, place, report);
    Some(service)
}

fn scheduler(
    scheduler: Scheduler,
    compare: Option<Scalar<Compare>>,
    place: &Place,
    report: &mut Report,
) -> Scheduler {
    match (scheduler, compare.map(|compare| compare.0)) {
        (Scheduler::TwoChoices, Some(Compare::Time)) => return Scheduler::TwoChoicesByTime,
        (_, Some(Compare::Time)) if !report.mentions(&place.key("scheduler")) => {
            report.flag(
                place.key("compare"),
                "only `two-choices` has a choice of what to compare",
                "remove `compare`, or use `least-time`",
            );
        }
        _ => {}
    }
    scheduler
}

fn agent(file: Option<file::Agent>, place: &Place, report: &mut Report) -> Option<Agent> {
    let file = file?;
    let interval = at_least(
        Duration::from_millis(10),
        file.interval,
        Duration::from_secs(2),
        place.key("interval"),
        report,
    );
    Some(Agent { port: file.port.map_or(crate::agent::PORT, |port| port.0.0 as u16), interval })
}

fn check_scheduling(service: &Service, place: &Place, report: &mut Report) {
    let needs_flows = [
        (!service.scheduler.is_hashed(), service.scheduler.name()),
        (service.affinity.is_some(), "affinity"),
        (service.adaptive, "adaptive"),
        (
            service.backends.iter().any(|backend| backend.max_connections.is_some()),
            "max_connections",
        ),
    ];
    if let Some((_, what)) = needs_flows.iter().find(|(needs, _)| *needs && !service.tracked) {
        report.flag(
            place.key("tracking"),
            format!("`{what}` needs flows to be tracked"),
            "remove one of the two",
        );
    }
    if service.adaptive && service.agent.is_none() && !report.mentions(&place.key("agent")) {
        report.flag(
            place.key("adaptive"),
            "`adaptive` follows the load that agents report",
            "add `agent: {port: 9777}`",
        );
    }
    if service.scheduler.times() && service.mode.kind() == Kind::Direct && service.health.is_none()
    {
        let cause = format!(
            "`{}` sees no replies, so only a health check can time its backends",
            service.mode.name()
        );
        report.flag(place.key("scheduler"), cause, "add `health`, or compare connections");
    }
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
