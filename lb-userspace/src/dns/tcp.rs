//! DNS over TCP.

use std::{io, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    time::timeout,
};

use super::{
    answer::{Transport, reply},
    zone::Zone,
};
use crate::task;

const MOST_CLIENTS: usize = 256;
/// For one query and its reply.
const PATIENCE: Duration = Duration::from_secs(10);

pub async fn serve(listener: TcpListener, zone: &watch::Receiver<Zone>) {
    let serve = |mut stream| {
        let zone = zone.clone();
        async move { while let Ok(Ok(())) = timeout(PATIENCE, exchange(&mut stream, &zone)).await {} }
    };
    task::accept(listener, MOST_CLIENTS, serve).await;
}

async fn exchange(stream: &mut TcpStream, zone: &watch::Receiver<Zone>) -> io::Result<()> {
    let mut query = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut query).await?;
    let reply = reply(&zone.borrow(), &query, Transport::Tcp).ok_or(io::ErrorKind::InvalidData)?;
    stream.write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat()).await
}
