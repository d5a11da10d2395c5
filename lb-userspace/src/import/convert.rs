//! From virtual servers to services.

use std::{collections::HashMap, net::IpAddr, time::Duration};

use lb_common::{net::Protocol, schedule::Scheduler, time::Ticks};

use super::{
    listeners::Listeners,
    lvs::{Check, Method, VirtualServer},
    notes::Notes,
    objection, pool, yaml,
};
use crate::{
    config::{Backend, Limits, PortRange},
    control::Failure,
};

/// Groups multiply, so a short file can stand for more than any config holds.
const MOST_LISTENERS: usize = 1_000_000;

pub struct Service {
    pub name: String,
    pub vips: Vec<IpAddr>,
    pub ports: PortRange,
    pub protocol: Protocol,
    pub method: Method,
    pub scheduler: Scheduler,
    pub hashes_address_alone: bool,
    pub affinity: Option<Duration>,
    pub check: Option<Check>,
    pub backends: Vec<Backend>,
}

pub fn services(servers: &[VirtualServer], notes: &mut Notes) -> Result<Vec<Service>, Failure> {
    let mut listeners = 0;
    for server in servers {
        listeners += server.listeners.len();
        if listeners > MOST_LISTENERS {
            return Err(server
                .spot
                .refuse(format!("there are over {MOST_LISTENERS} VIPs and ports")));
        }
    }

    let mut listeners = Listeners::of(servers);
    let (mut services, mut names, mut backends) = (Vec::new(), HashMap::new(), 0);
    for server in servers {
        let parts = listeners.take(server, notes);
        let is_split = parts.len() > 1;
        for (ports, vips) in parts {
            backends += server.reals.len();
            if backends > Limits::MOST.backends as usize
                || services.len() >= Limits::MOST.services as usize
            {
                return Err(server
                    .spot
                    .refuse("there are more services or backends than a config can have"));
            }
            let mut name = match &server.name {
                Some(name) if is_split => format!("{name}-{ports}"),
                Some(name) => name.clone(),
                None => format!("{}-{}-{ports}", server.protocol.name(), vips[0]),
            };
            while let uses @ 2.. =
                *names.entry(name.clone()).and_modify(|uses| *uses += 1).or_insert(1)
            {
                name = format!("{name}-{uses}");
            }
            match service(server, name, vips, ports, notes) {
                Ok(service) => services.push(service),
                Err(why) => notes.left_out(&server.spot, "this service", why),
            }
        }
    }
    Ok(services)
}

fn service(
    server: &VirtualServer,
    name: String,
    vips: Vec<IpAddr>,
    ports: PortRange,
    notes: &mut Notes,
) -> Result<Service, String> {
    let methods = server.reals.iter().filter(|real| !real.is_sorry).map(|real| real.method);
    let method = pool::commonest(methods).or(server.reals.first().map(|real| real.method));
    let method = method.unwrap_or_else(|| {
        notes.add(&server.spot, "this service has no backend, so its mode is a guess");
        Method::Direct
    });
    if method == Method::Gre {
        return Err("Weir has no GRE; set the backends up for `ipip` or `gue`".to_owned());
    }
    let longest = Duration::from(Ticks::LONGEST);
    if server.persistence > Some(longest) {
        notes.add(&server.spot, "`affinity` is cut to the longest that Weir has");
    }
    let mut service = Service {
        name,
        vips,
        ports,
        protocol: server.protocol,
        method,
        scheduler: scheduler(server, notes),
        hashes_address_alone: matches!(&*server.scheduler, "sh" | "mh") && !server.hashes_port,
        affinity: server.persistence.map(|time| time.min(longest)),
        check: None,
        backends: Vec::new(),
    };
    let members = pool::members(server, &service, notes);
    service.backends = pool::backends(server, &members, notes);
    service.check = pool::check(&members, ports, notes);

    // The config's own rules know what else is wrong, such as a path that is no URL's.
    let refusal = |it: &Service| {
        objection(&yaml::config(&["eth0".to_owned()], None, std::slice::from_ref(it)))
    };
    if let Some(cause) = refusal(&service) {
        service.check = None;
        refusal(&service).map_or(Ok(()), Err)?;
        notes.left_out(&server.spot, "this service's check", cause);
    }
    Ok(service)
}

fn scheduler(server: &VirtualServer, notes: &mut Notes) -> Scheduler {
    let (scheduler, difference) = match &*server.scheduler {
        "rr" | "wrr" => return Scheduler::RoundRobin,
        "sed" => return Scheduler::LeastConnections,
        "lc" | "wlc" => (Scheduler::LeastConnections, "which does not count closed connections"),
        "sh" | "mh" => (Scheduler::Maglev, "which maps clients to other backends than IPVS does"),
        "twos" => (Scheduler::TwoChoices, "which picks its two by a hash"),
        "nq" => (Scheduler::IdleFirst, "which compares only two backends when none is idle"),
        "fo" => (Scheduler::RoundRobin, "with all but the heaviest backend as equal backups"),
        "ovf" => (Scheduler::LeastConnections, "which does not fill one backend before the next"),
        "dh" | "lblc" | "lblcr" => (Scheduler::LeastConnections, "which ignores the destination"),
        _ => (Scheduler::Maglev, "since Weir does not know it"),
    };
    let note = format!(
        "the scheduler `{}` becomes `{}`, {difference}",
        server.scheduler,
        scheduler.name()
    );
    notes.add(&server.spot, note);
    scheduler
}
