//! `dns`: an authoritative server that gives out the VIPs that can serve, in rotation.

mod answer;
mod query;
mod tcp;
#[cfg(test)]
mod tests;
mod udp;
mod zone;

use std::{io, net::SocketAddr};

use anyhow::{Context, Result};
use socket2::{Domain, Socket, Type};
use tokio::sync::watch;
use zone::Zone;

use crate::daemon::{Server, View};

pub fn listen(address: SocketAddr, mut view: View) -> Result<Server> {
    let datagrams = udp::bind(address).context("UDP")?;
    let streams = tcp::bind(address).context("TCP")?;
    Ok(Server::new(tokio::spawn(async move {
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
            () = tcp::serve(&streams, &zone) => {}
        }
    })))
}

/// One that takes both families if it is bound to `[::]`, whatever the host's default.
fn socket(address: SocketAddr, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind.nonblocking(), None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    Ok(socket)
}
