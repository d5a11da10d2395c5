//! `weir serving`.

use std::net::IpAddr;

use anyhow::{Result, bail, ensure};

use super::{counted, print};
use crate::{
    control::{Client, Failure, status::Service},
    daemon::Presence,
};

#[derive(clap::Args)]
pub struct Options {
    /// The VIP that must have a backend for new connections. Without it, any will do
    vip: Option<IpAddr>,
}

pub async fn run(Options { vip }: &Options, client: &Client) -> Result<()> {
    let status = client.status().await?;
    let meant = |vips: &[IpAddr]| vip.map_or(!vips.is_empty(), |vip| vips.contains(&vip));
    let services: Vec<_> = status.services.iter().filter(|it| meant(&it.vips)).collect();
    if let Some(vip) = vip.filter(|_| services.is_empty()) {
        bail!(Failure::usage(format!("no service has the VIP {vip}; `weir status` lists them")));
    }
    match status.presence {
        Presence::Joined => {}
        Presence::Joining => bail!("this balancer is still waiting for its peers' flows"),
        Presence::Left => bail!("this balancer has left; `weir join` undoes that"),
    }
    let serving = services.iter().filter(|it| meant(&it.serving_vips)).count();
    ensure!(
        serving > 0,
        "no backend takes new connections{}{}",
        vip.map(|vip| format!(" to {vip}")).unwrap_or_default(),
        services.iter().find_map(|service| example(service)).unwrap_or_default()
    );
    print(format_args!("{} can take new connections.", counted(serving, "service")))
}

/// Why one of its backends is out.
fn example(service: &Service) -> Option<String> {
    let backend = service.backends.iter().find(|backend| !backend.serving)?;
    Some(format!("; {} of {} is out: {}", backend.address, service.name, backend.reason))
}
