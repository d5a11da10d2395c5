//! `weir drain --wait`.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::{counted, print};
use crate::{
    config::Endpoint,
    control::{Client, Target},
    ledger::Admin,
};

const POLL: Duration = Duration::from_millis(250);

pub async fn wait(client: &Client, target: &Target, timeout: Option<Duration>) -> Result<()> {
    let began = Instant::now();
    let mut shown = None;
    // A handshake under way is not yet a flow, so one look that finds none proves too little.
    let mut empty_looks = 0;
    loop {
        let active = active(client, target).await?;
        empty_looks = if active == 0 { empty_looks + 1 } else { 0 };
        if empty_looks > 1 {
            return print(format_args!("{} is drained", target.backend));
        }
        let left = counted(active as usize, "connection");
        if active > 0 && shown.replace(active) != Some(active) {
            print(format_args!("{} has {left} left", target.backend))?;
        }
        if active > 0 && timeout.is_some_and(|timeout| began.elapsed() >= timeout) {
            bail!(
                "{} still has {left}, and goes on draining; `weir disable` would cut them",
                target.backend
            );
        }
        tokio::time::sleep(POLL).await;
    }
}

async fn active(client: &Client, target: &Target) -> Result<u64> {
    let wanted: Endpoint = target.backend.parse().map_err(anyhow::Error::msg)?;
    let status = client.status().await?;
    let services = status.services.iter().filter(|service| service.name == target.service);
    let mut backends = services.flat_map(|service| &service.backends);
    let configured = backends.find(|backend| wanted.names(backend.address, backend.port));
    ensure!(
        configured.is_none_or(|backend| backend.admin != Admin::Enabled),
        "{wanted} has been enabled again"
    );
    let retiring = status
        .retiring
        .iter()
        .filter(|it| it.service == target.service && wanted.names(it.address, it.port));
    Ok(configured.map_or(0, |backend| backend.active) + retiring.map(|it| it.active).sum::<u64>())
}
