//! The rules for a service's backends, and for this balancer's subset of them.

use std::collections::HashSet;

use lb_common::{flow::Kind, net::Family};

use super::{
    Backend, Endpoint, Limits, Place, Service, file,
    problem::Report,
    validate::{items, or_default, required},
    values::{Brief, List, Scalar},
};
use crate::{
    subset::{self, Algorithm},
    table,
};

/// A backend, and its `index`.
type Numbered = (Backend, Option<usize>);

pub fn backends(
    list: Option<List<Brief<Endpoint, file::Backend>>>,
    service: &Service,
    place: &Place,
    report: &mut Report,
) -> Vec<Numbered> {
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
            Ok(backend) if seen.insert(backend.endpoint) => {
                backends.push((backend, file.index.map(|index| index.0.0 as usize)));
            }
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
        max_connections: file.max_connections.map(|most| most.0.0 as u32),
    };

    let mode = service.mode.name();
    if endpoint.port.is_some() && service.mode.kind() == Kind::Direct {
        Err((
            format!("`{mode}` cannot change a packet's port, as {endpoint} needs"),
            "remove the port, or use `nat` or `full-nat`",
        ))
    } else if service.snat.contains(&address) {
        Err((format!("{address} is in `snat` too"), "give `snat` addresses of the balancer's"))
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

/// Backups are outside the subsetting, and all stay.
pub fn subset(
    backends: Vec<Numbered>,
    file: Option<file::Subset>,
    service: &Place,
    report: &mut Report,
) -> Vec<Backend> {
    let place = service.key("subset");
    let given = file.and_then(|file| {
        let size = required(file.size, &place, "size", "20", report);
        let frontend = required(file.index, &place, "index", "0", report);
        Some((
            file.algorithm.map_or(Algorithm::Rocksteadier, |it| it.0),
            size?.0.0 as usize,
            frontend?.0.0 as u32,
        ))
    });
    let Some((algorithm, size, frontend)) = given else {
        return backends.into_iter().map(|(backend, _)| backend).collect();
    };

    let (backups, mut pool): (Vec<_>, Vec<_>) =
        backends.into_iter().partition(|(backend, _)| backend.backup);
    pool.sort_by_key(|(backend, index)| (*index, table::identity(backend.endpoint)));
    let misnumbered = (0..pool.len()).find(|&position| pool[position].1 != Some(position));
    if let Some(position) = misnumbered.filter(|_| algorithm != Algorithm::Random) {
        let cause = format!(
            "`{}` needs numbered backends, and {} is out of sequence",
            algorithm.name(),
            pool[position].0.endpoint
        );
        report.flag(
            service.key("backends"),
            cause,
            format!("give each an `index` of its own, from 0 to {}", pool.len() - 1),
        );
    }
    let mut chosen = subset::choose(algorithm, frontend, size, pool.len());
    chosen.sort_unstable();
    chosen
        .into_iter()
        .map(|position| pool[position].0)
        .chain(backups.into_iter().map(|(backend, _)| backend))
        .collect()
}
