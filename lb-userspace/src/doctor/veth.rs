//! The offloads on the other end of each veth.

use std::{fs::File, thread};

use anyhow::{Context, Result, anyhow, bail};
use nix::sched::{CloneFlags, setns};

use super::{
    report::{Check, Finding, Host, Report},
    shell::quote,
    site::Site,
};
use crate::{
    kernel::{Hook, Offloads},
    network::inspect::{self, Home, Peer, PeerId},
};

/// Each veth under Weir: the device that the program is on, the veth's name, and its other end.
fn veths(site: &Site) -> impl Iterator<Item = (u32, &str, PeerId)> {
    site.topology.devices.iter().filter_map(|(&ifindex, device)| {
        let is_bond = |it: &u32| site.details.get(it).is_some_and(|it| it.is_bond);
        let wire = device.controller.filter(is_bond).unwrap_or(ifindex);
        let peer = site.details.get(&ifindex)?.peer?;
        site.serves(wire).then_some((wire, &device.name[..], peer))
    })
}

pub async fn check(site: &Site, report: &mut Report) {
    for (wire, name, peer) in veths(site) {
        match examine(site, wire, name, peer).await {
            Ok(finding) => report.findings.extend(finding),
            Err(error) => report.skip(
                Check::Veth,
                format!("the other end of {name} needs `gro on tx off`, but {error:#}"),
            ),
        }
    }
}

/// For when the program's frames are known to vanish, and so tell what cannot be seen.
pub async fn blame_hidden_peers(site: &Site, report: &mut Report) {
    for (_, name, peer) in veths(site).filter(|_| site.subject.xdp == Hook::Native) {
        if let Ok(Peer { name: peer, home: Home::OutOfSight, .. }) = inspect::peer(peer).await {
            let problem = format!(
                "forwarded frames vanish, as they do if {peer}, the other end of the veth {name}, has no GRO"
            );
            let command = format!("ethtool -K {} gro on tx off", quote(&peer));
            report.findings.push(Finding::new(Check::Veth, problem).run(Host::Peer, command));
        }
    }
}

async fn examine(site: &Site, wire: u32, name: &str, peer: PeerId) -> Result<Option<Finding>> {
    let peer = inspect::peer(peer).await.context("it cannot be found")?;
    let offloads = offloads(&peer)?;
    let has_vlans = site.wiring.links.values().any(|(_, it)| it.ifindex == wire && it.vlan != 0);
    // Native XDP can hand a frame only to a peer that polls, as GRO or its own program makes it do.
    let is_deaf = site.subject.xdp == Hook::Native && !offloads.gro && !peer.runs_xdp;
    let flaws = [
        (is_deaf, "gro on", "forwarded frames vanish"),
        (offloads.tx_checksum, "tx off", "packets come with unfinished checksums"),
        (has_vlans && offloads.tx_vlan, "txvlan off", "XDP sees no VLAN tags"),
    ];
    let (settings, harms): (Vec<_>, Vec<_>) =
        flaws.into_iter().filter(|flaw| flaw.0).map(|(_, setting, harm)| (setting, harm)).unzip();
    if settings.is_empty() {
        return Ok(None);
    }
    let problem = format!(
        "{}, the other end of the veth {name}, has the wrong offloads: {}",
        peer.name,
        harms.join(", and ")
    );
    let enter = match &peer.home {
        Home::At(path) => format!("nsenter --net={} ", quote(path)),
        _ => String::new(),
    };
    let command = format!("{enter}ethtool -K {} {}", quote(&peer.name), settings.join(" "));
    Ok(Some(Finding::new(Check::Veth, problem).run(Host::Balancer, command)))
}

fn offloads(peer: &Peer) -> Result<Offloads> {
    let read = || {
        match &peer.home {
            Home::Here => {}
            Home::At(path) => setns(File::open(path)?, CloneFlags::CLONE_NEWNET)
                .context("its network namespace cannot be entered")?,
            Home::OutOfSight => bail!("it is {} in a network namespace out of sight", peer.name),
        }
        Offloads::of(&peer.name).context("its offloads cannot be read")
    };
    // The thread ends in the other namespace, so none has to come back.
    thread::scope(|scope| scope.spawn(read).join()).map_err(|_| anyhow!("the thread panicked"))?
}
