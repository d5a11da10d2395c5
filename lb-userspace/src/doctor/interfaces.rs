//! The interfaces that Weir serves: that they are there, their XDP mode, and their MTU.

use std::collections::BTreeMap;

use lb_common::net::Family;

use super::{
    probe::CLIENT_MTU,
    report::{Check, Finding, Host, Report},
    shell::quote,
    site::Site,
};
use crate::kernel::Hook;

pub fn check_presence(site: &Site, report: &mut Report) {
    for name in &site.subject.interfaces {
        let device = site.topology.device_named(name).filter(|(ifindex, _)| site.serves(*ifindex));
        let finding = match device.and_then(|(ifindex, _)| site.details.get(&ifindex)) {
            Some(details) if details.is_up => continue,
            Some(_) => Finding::new(Check::Interfaces, format!("{name} is down"))
                .run(Host::Balancer, format!("ip link set dev {} up", quote(name))),
            None => {
                Finding::new(Check::Interfaces, format!("there is no Ethernet interface {name}"))
                    .by_hand("Name one that there is in `interfaces`")
                    .run(Host::Balancer, site.subject.reload.clone())
            }
        };
        report.findings.push(finding);
    }
}

/// Only a fallback has a reason. Generic XDP that the config asks for is no fault.
pub fn check_xdp_mode(site: &Site, report: &mut Report) {
    let mut interfaces = site.subject.status.iter().flat_map(|status| &status.interfaces);
    let Some(why) =
        interfaces.find_map(|it| it.reason.as_ref().filter(|_| it.xdp == Some(Hook::Generic)))
    else {
        return;
    };
    let problem = format!("Weir runs generic XDP, which is much slower than native: {why}");
    // `auto` keeps the mode that it finds, so it takes `native` to try again.
    let step = "Set `xdp: native`, once every interface's driver can do that. Many cannot with \
                jumbo frames, and a bridge never can. Or set `xdp: generic` to accept it";
    let finding = Finding::new(Check::XdpMode, problem).by_hand(step);
    report.findings.push(finding.run(Host::Balancer, site.subject.reload.clone()));
}

pub fn check_mtu(site: &Site, report: &mut Report) {
    let mut needs = BTreeMap::new();
    for (service, backend) in site.subject.backends() {
        if let Some(tunnel) = service.tunnel
            && let Some(Ok(route)) = site.topology.routes.get(&backend.address)
        {
            let need: &mut usize = needs.entry(route.next_hop.ifindex).or_default();
            *need = (*need).max(CLIENT_MTU + tunnel.overhead(Family::of(backend.address)));
        }
    }
    for (ifindex, need) in needs {
        let Some((name, link)) = site.wiring.links.get(&ifindex) else { continue };
        if usize::from(link.mtu) >= need {
            continue;
        }
        let problem = format!(
            "{name} has an MTU of {}, and a packet of {CLIENT_MTU} bytes needs {need} in the tunnel. \
             Clients that heed \"too big\" get through, but not others, nor full-sized fragments",
            link.mtu
        );
        // A VLAN's MTU cannot exceed its parent's.
        let parent = Some(link.ifindex).filter(|&parent| {
            parent != ifindex
                && site.topology.devices.get(&parent).is_some_and(|it| (it.mtu as usize) < need)
        });
        let raise = |device| format!("ip link set dev {} mtu {need}", quote(site.name(device)));
        let commands: Vec<_> = parent.into_iter().chain([ifindex]).map(raise).collect();
        report.warnings.push(
            Finding::new(Check::Mtu, problem)
                .by_hand("First give the switches and the backends that much room")
                .run(Host::Balancer, commands.join(" && ")),
        );
    }
}
