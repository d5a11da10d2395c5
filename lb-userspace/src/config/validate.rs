//! The rules for a config as a whole.

use std::{
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use super::{
    Config, Limits, Place, Service,
    file::File,
    fleet,
    problem::Report,
    service,
    values::{Brief, List, Scalar},
};

/// Complains of a key that is missing.
pub fn required<T>(
    value: Option<T>,
    around: &Place,
    key: &str,
    example: &str,
    report: &mut Report,
) -> Option<T> {
    if value.is_none() {
        report.flag(
            around.key(key),
            format!("`{key}` is missing"),
            format!("add it, as in `{key}: {example}`"),
        );
    }
    value
}

/// A list's items with their positions. A blank one is what a file cut short ends with.
pub fn items<T>(list: Option<List<T>>, place: &Place, report: &mut Report) -> Vec<(usize, T)> {
    let items = list.into_iter().flat_map(|list| list.0).enumerate();
    items
        .filter_map(|(index, item)| {
            if item.is_none() {
                report.flag(
                    place.index(index),
                    "this item is blank",
                    "fill it in, or remove its `-`",
                );
            }
            Some((index, item?))
        })
        .collect()
}

/// A list that is not empty, and names nothing twice.
pub fn distinct<T: Clone + Ord + std::fmt::Display>(
    list: Option<List<Scalar<T>>>,
    place: &Place,
    report: &mut Report,
) -> Vec<T> {
    if list.as_ref().is_some_and(|list| list.0.is_empty()) {
        report.flag(place.clone(), "this list is empty", "give it at least one item");
    }
    let mut seen = BTreeSet::new();
    let mut items = items(list, place, report);
    items.retain(|(index, Scalar(item))| {
        seen.insert(item.clone()) || {
            report.flag(
                place.index(*index),
                format!("{item} is listed twice"),
                "remove one of them",
            );
            false
        }
    });
    items.into_iter().map(|(_, Scalar(item))| item).collect()
}

pub fn config(file: File, report: &mut Report) -> Config {
    let top = Place::default();
    let interfaces = required(file.interfaces, &top, "interfaces", "[eth0]", report);
    let interfaces = distinct(interfaces, &top.key("interfaces"), report);

    let given = file.limits.unwrap_or_default();
    let limits = Limits {
        services: given.services.map_or(Limits::DEFAULT.services, |n| n.0.0 as u32),
        backends: given.backends.map_or(Limits::DEFAULT.backends, |n| n.0.0 as u32),
        flows: given.flows.map_or(Limits::DEFAULT.flows, |n| n.0.0 as u32),
    };

    let place = top.key("services");
    let services = required(file.services, &top, "services", "[]", report);
    let services: Vec<_> = items(services, &place, report)
        .into_iter()
        .filter_map(|(index, file)| {
            Some((place.index(index), service::service(file, &place.index(index), report)?))
        })
        .collect();
    check_names(&services, report);
    check_listeners(&services, report);
    check_limits(&services, limits, report);

    let services: Vec<_> = services.into_iter().map(|(_, service)| service).collect();
    let announce = file.announce.and_then(Brief::long).unwrap_or_default();
    let (sync, dns) = (file.sync.and_then(Brief::long), file.dns.and_then(Brief::long));
    let config = Config {
        interfaces,
        xdp: file.xdp.map(|mode| mode.0).unwrap_or_default(),
        hash_seed: file.hash_seed.map_or(0, |seed| seed.0.0),
        limits,
        metrics: file.metrics.and_then(|address| address.0.0),
        announce: fleet::announce(announce, &top.key("announce"), report),
        sync: sync.and_then(|sync| fleet::sync(sync, &top.key("sync"), report)),
        dns: dns.and_then(|dns| fleet::dns(dns, &services, &top.key("dns"), report)),
        services,
    };
    fleet::check_listeners(&config, report);
    config
}

fn check_names(services: &[(Place, Service)], report: &mut Report) {
    let mut names = HashSet::new();
    for (place, service) in services {
        if !names.insert(&service.name) {
            report.flag(
                place.key("name"),
                format!("two services are named {:?}", service.name),
                "rename one of them",
            );
        }
    }
}

fn check_listeners(services: &[(Place, Service)], report: &mut Report) {
    let mut listeners: Vec<_> = (services.iter().enumerate())
        .flat_map(|(index, (_, s))| {
            s.vips.iter().map(move |vip| ((vip, s.protocol), s.ports.first, index))
        })
        .collect();
    listeners.sort_unstable();
    for [(on, _, earlier), (also_on, first, later)] in listeners.array_windows() {
        if on == also_on && services[*earlier].1.ports.last >= *first {
            let (other, (place, service)) =
                (&services[*earlier.min(later)].1, &services[*earlier.max(later)]);
            let cause = format!(
                "{:?} and {:?} both serve port {first} of {}",
                other.name, service.name, on.0
            );
            report.flag(
                place.key("port"),
                cause,
                "give them ports that do not overlap, or different VIPs",
            );
        }
    }
}

fn check_limits(services: &[(Place, Service)], limits: Limits, report: &mut Report) {
    let (mut backends, mut addresses) = (0, HashSet::new());
    for (count, (place, service)) in (1..).zip(services) {
        backends += service.backends.len();
        addresses.extend(service.vips.iter().chain(&service.snat).copied());
        let (cause, mend) = if count > limits.services {
            (format!("there are more than {} services", limits.services), "raise `limits.services`")
        } else if backends > limits.backends as usize {
            (
                format!("there are more than {} backends in all", limits.backends),
                "raise `limits.backends`",
            )
        } else if addresses.len() > Limits::ADDRESSES {
            (
                format!("there are more than {} VIPs and `snat` addresses", Limits::ADDRESSES),
                "split them among balancers",
            )
        } else {
            continue;
        };
        return report.flag(place.key("name"), cause, mend);
    }
}

pub fn or_default<T: Default>(key: Option<Scalar<T>>) -> T {
    key.map(|key| key.0).unwrap_or_default()
}

pub fn at_least(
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
