//! What to tell of backends' lapses, with those that one command mends put together.

use std::net::IpAddr;

use lb_common::net::Family;

use super::{
    probe::Tunnel,
    report::{Check, Finding, Host, Report, group, list},
    shell::{each, set_link},
    site::Site,
    visit::{Lapse, Visit},
};

/// The kinds of lapse that concern VIPs, and that one command mends for many.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Kind {
    Lacks,
    Claims(Family),
    NoTunnel { tunnel: Tunnel, inner: Family, outer: Family },
}

pub fn judge(site: &Site, visits: &[Visit], report: &mut Report) {
    let (mut about_vips, mut narrow, mut inscrutable) = (Vec::new(), Vec::new(), Vec::new());
    for &Visit { backend, ref lapses, .. } in visits {
        let mut vips = Vec::new();
        for &lapse in lapses {
            match lapse {
                Lapse::LacksVip(vip) => vips.push((Kind::Lacks, vip)),
                Lapse::ClaimsVip(vip) => vips.push((Kind::Claims(Family::of(vip)), vip)),
                Lapse::NoTunnel(vip, tunnel) => {
                    let (inner, outer) = (Family::of(vip), Family::of(backend));
                    vips.push((Kind::NoTunnel { tunnel, inner, outer }, vip));
                }
                Lapse::DropsFramesOf(mtu) => narrow.push(((mtu, site.subnet(backend)), backend)),
                Lapse::Inscrutable(check) => inscrutable.push((check, backend)),
                Lapse::Bypasses(_) => {}
            }
        }
        about_vips.extend(group(vips).map(|case| (case, backend)));
    }
    for ((kind, vips), backends) in group(about_vips) {
        report.findings.push(kind.finding(&vips, backends));
    }
    for ((mtu, subnet), backends) in group(narrow) {
        let problem = format!("packets of {mtu} bytes vanish on the way to {}", list(&backends));
        report.findings.push(
            Finding::new(Check::Mtu, problem)
                .by_hand("See that the switches have that much room")
                .run(Host::Backends(backends), set_link(subnet, &format!("mtu {mtu}"))),
        );
    }
    for (check, backends) in group(inscrutable) {
        report.skip(
            check,
            format!("{} cannot be asked from here, by ping or by SYN", list(&backends)),
        );
    }
    let busy = visits.iter().filter(|visit| visit.has_more_duties);
    let busy = busy.flat_map(|visit| visit.duties.keys().map(|duty| (duty.check(), visit.backend)));
    for (check, backends) in group(busy) {
        let why = format!("there are too many addresses to try them all on {}", list(&backends));
        report.skip(check, &why);
        if check == Check::BackendVip {
            report.skip(Check::BackendArp, why);
        }
    }
}

impl Kind {
    fn finding(self, vips: &[IpAddr], backends: Vec<IpAddr>) -> Finding {
        const QUIET: &str =
            "sysctl -w net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2; ";
        let quiet = if vips.iter().any(IpAddr::is_ipv4) { QUIET } else { "" };
        let hold = |vip: &str| format!("ip address replace {vip} dev lo");
        let (which, who) = (list(vips), list(&backends));
        let (check, problem, command) = match self {
            Self::Lacks => (
                Check::BackendVip,
                format!("packets for {which} are dropped by {who}, for lack of the VIP"),
                quiet.to_owned() + &each(vips, hold),
            ),
            Self::Claims(family) => (
                Check::BackendArp,
                format!(
                    "{} for {which} are answered by {who}, which may draw clients past the balancer",
                    if family == Family::V4 { "ARP requests" } else { "neighbour solicitations" },
                ),
                // No setting keeps it quiet if the VIP is on the interface that is asked.
                quiet.to_owned()
                    + &each(vips, |vip| format!("ip address flush to {vip}; {}", hold(vip))),
            ),
            Self::NoTunnel { tunnel, inner, outer } => (
                Check::BackendVip,
                format!("packets for {which} are not taken out of the tunnel by {who}"),
                format!("{}; {quiet}{}", open_tunnel(tunnel, inner, outer), each(vips, hold)),
            ),
        };
        Finding::new(check, problem).run(Host::Backends(backends), command)
    }
}

fn open_tunnel(tunnel: Tunnel, inner: Family, outer: Family) -> String {
    let (device, make) = match (inner, outer) {
        (Family::V4, Family::V4) => ("tunl0", "modprobe ipip"),
        (Family::V6, Family::V4) => ("sit0", "modprobe sit"),
        (_, Family::V6) => ("tunnel6", "ip link add tunnel6 type ip6tnl mode any external"),
    };
    let listen = match (tunnel, outer) {
        (Tunnel::Ipip, _) => None,
        (Tunnel::Gue { port }, Family::V4) => {
            Some(format!("modprobe fou; ip fou add port {port} gue"))
        }
        (Tunnel::Gue { port }, Family::V6) => {
            Some(format!("modprobe fou6; ip fou add port {port} gue -6"))
        }
    };
    let unfilter = (inner == Family::V4).then(|| {
        format!("sysctl -w net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.{device}.rp_filter=0")
    });
    let steps = [Some(format!("{make}; ip link set {device} up")), listen, unfilter];
    steps.into_iter().flatten().collect::<Vec<_>>().join("; ")
}
