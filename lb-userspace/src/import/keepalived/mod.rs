//! The `virtual_server` blocks of a keepalived.conf, with keepalived's own defaults.

mod block;
mod checks;
mod glob;
mod groups;
mod lines;
mod words;

use std::{collections::HashMap, net::SocketAddr, path::Path, time::Duration};

use lb_common::net::Protocol;

use self::{block::Block, checks::Inherited, groups::Group};
use super::{
    lvs::{self, Method, RealServer, VirtualServer},
    notes::{Notes, Spot},
};
use crate::control::Failure;

/// The virtual servers, and the interfaces that VRRP runs on.
pub fn read(
    text: &str,
    path: &Path,
    id: Option<&str>,
    notes: &mut Notes,
) -> Result<(Vec<VirtualServer>, Vec<String>), Failure> {
    let file = Spot::file(path);
    let mut top = Block::parse(lines::read(text, path, id, notes)?, &file)?;
    let mut groups = groups::take(&mut top, notes);
    let blocks = top.take_all(&["virtual_server"]);
    if blocks.is_empty() {
        return Err(
            file.refuse("it has neither a `virtual_server` nor the rules of `ipvsadm-save`")
        );
    }
    let mut servers = Vec::new();
    for block in blocks {
        let spot = block.spot.clone();
        match virtual_server(block, &mut groups, notes) {
            Ok(server) => servers.push(server),
            Err(why) => notes.left_out(&spot, "this service", why),
        }
    }
    for group in groups.values().filter(|group| !group.is_used) {
        notes.left_out(&group.spot, "this group", "no `virtual_server` uses it");
    }
    top.note_rest(notes);

    let instances = top.inner.iter().filter(|block| block.keyword == "vrrp_instance");
    let settings = instances.flat_map(|instance| &instance.inner);
    let mut interfaces: Vec<_> = settings
        .filter(|setting| setting.keyword == "interface")
        .filter_map(|setting| setting.values.first().cloned())
        .collect();
    interfaces.sort();
    interfaces.dedup();
    Ok((servers, interfaces))
}

fn virtual_server(
    mut block: Block,
    groups: &mut HashMap<String, Group>,
    notes: &mut Notes,
) -> Result<VirtualServer, String> {
    let (group, listeners) = match (block.value(0).unwrap_or_default(), block.value(1)) {
        ("fwmark", _) => return Err(format!("it goes by an fwmark, and {}", lvs::NO_FWMARK)),
        ("group", name) => {
            let name = name.unwrap_or_default();
            let group =
                groups.get_mut(name).ok_or_else(|| format!("there is no group {name:?}"))?;
            group.is_used = true;
            (Some(name.to_owned()), group.listeners.clone())
        }
        (address, port) => (None, [lvs::listener(lvs::endpoint(address, port)?)].into()),
    };
    if listeners.is_empty() {
        return Err("its group has no address".to_owned());
    }
    block.note_values_from(2, notes);
    let protocol =
        block.get::<String>(&["protocol"], notes).map(|it| lvs::protocol(&it)).transpose()?;
    let protocol = protocol.unwrap_or_else(|| {
        notes.add(&block.spot, "this service has no `protocol`, so it is UDP, as in keepalived");
        Protocol::Udp
    });

    let persistence = block.take(&["persistence_timeout"], notes, |values| match values {
        [] => Some(lvs::PERSISTENCE),
        [seconds] => seconds.parse().ok().map(Duration::from_secs),
        _ => None,
    });
    let mask = block.locate::<String>(&["persistence_granularity"], notes);
    if let Some((spot, mask)) = &mask {
        lvs::note_granularity(mask, spot, notes);
    }
    let implies_persistence = mask.is_some() || listeners.iter().any(|it| it.port() == 0);
    let persistence = persistence.map(|(_, time)| time).filter(|time| !time.is_zero());

    let mut hashes_port = false;
    block.inner.retain(|it| {
        lvs::is_port_flag(&it.keyword).map(|is_port| hashes_port |= is_port).is_none()
    });
    // The VIP's own family says the same.
    block.take_all(&["ip_family"]);
    let server = VirtualServer {
        name: block.get(&["snmp_name"], notes).or(group),
        scheduler: block
            .get(&["lvs_sched", "lb_algo"], notes)
            .unwrap_or_else(|| lvs::SCHEDULER.to_owned()),
        reals: real_servers(&mut block, &listeners, notes),
        persistence: persistence.or(implies_persistence.then_some(lvs::PERSISTENCE)),
        spot: block.spot.clone(),
        listeners,
        protocol,
        hashes_port,
    };
    block.note_rest(notes);
    Ok(server)
}

fn real_servers(server: &mut Block, vips: &[SocketAddr], notes: &mut Notes) -> Vec<RealServer> {
    let usual_method = method(server, &["lvs_method", "lb_kind"], notes).unwrap_or(Method::Nat);
    let sorry_method = method(server, &["sorry_server_lvs_method"], notes);
    let usual_weight = server.get(&["weight"], notes).unwrap_or(1);
    let inherited = Inherited::default().within(server, notes);

    let mut blocks = server.take_all(&["real_server"]);
    blocks.extend(server.take_all(&["sorry_server"]));
    let mut reals = Vec::new();
    for mut block in blocks {
        let endpoint = match lvs::endpoint(block.value(0).unwrap_or_default(), block.value(1)) {
            Ok(endpoint) => endpoint,
            Err(why) => {
                notes.left_out(&block.spot, "this backend", why);
                continue;
            }
        };
        block.note_values_from(2, notes);
        let is_sorry = block.keyword == "sorry_server";
        let own_method =
            if is_sorry { sorry_method } else { method(&mut block, &["lvs_method"], notes) };
        let inherited = inherited.within(&mut block, notes);
        reals.push(RealServer {
            spot: block.spot.clone(),
            endpoint,
            method: own_method.unwrap_or(usual_method),
            weight: if is_sorry {
                1
            } else {
                block.get(&["weight"], notes).unwrap_or(usual_weight)
            },
            most_connections: block.get(&["uthreshold"], notes).unwrap_or(0),
            is_sorry,
            check: checks::take(&mut block, endpoint, vips, &inherited, notes),
        });
        block.note_rest(notes);
    }
    reals
}

/// `NAT`, `DR`, or `TUN [type ipip|gre|gue port N] [nocsum|csum|remcsum]`.
fn method(block: &mut Block, keywords: &[&str], notes: &mut Notes) -> Option<Method> {
    let (spot, (method, has_checksum)) = block.take(keywords, notes, |values| {
        let (kind, options) = values.split_first()?;
        let (options, has_checksum) = match options {
            [options @ .., "csum" | "remcsum"] => (options, true),
            [options @ .., "nocsum"] | options => (options, false),
        };
        let method = match (kind.to_ascii_uppercase().as_str(), options) {
            ("NAT", []) => Method::Nat,
            ("DR", []) => Method::Direct,
            ("TUN", []) => Method::Ipip,
            ("TUN", ["type", kind]) => Method::tunnel(kind, None)?,
            ("TUN", ["type", kind, "port", port]) => Method::tunnel(kind, port.parse().ok())?,
            _ => return None,
        };
        Some((method, has_checksum))
    })?;
    if has_checksum {
        notes.left_out(&spot, "the tunnel's checksum", lvs::NO_CHECKSUM);
    }
    Some(method)
}
