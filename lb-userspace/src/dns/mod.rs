//! `dns`: an authoritative server that gives out the VIPs that can serve, in rotation.

mod answer;
mod query;
mod tcp;
#[cfg(test)]
mod tests;
mod udp;
mod zone;

use std::net::SocketAddr;

use anyhow::{Context, Result};
use tokio::sync::watch;
use zone::Zone;

use crate::{
    daemon::View,
    task::{self, Task},
};

pub fn listen(address: SocketAddr, mut view: View) -> Result<Task> {
    let datagrams = udp::bind(address).context("UDP")?;
    let streams = task::listen(address).context("TCP")?;
    Ok(task::spawn(async move {
        // Until the daemon is ready, queries wait in the sockets.
        let Ok(first) = view.latest().await else { return };
        let (publish, zone) = watch::channel(Zone::new(&first, &Zone::default()));
        drop(first);
        let follow = async {
            while let Ok(snapshot) = view.next().await {
                let next = Zone::new(&snapshot, &zone.borrow());
                publish.send_replace(next);
            }
        };
        tokio::select! {
            () = follow => {}
            () = udp::serve(&datagrams, &zone) => {}
            () = tcp::serve(streams, &zone) => {}
        }
    }))
}
