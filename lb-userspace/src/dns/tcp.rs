//! DNS over TCP.

use std::{collections::VecDeque, io, net::SocketAddr, time::Duration};

use socket2::Type;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    answer::{Transport, reply},
    zone::Zone,
};

/// One more pushes out the oldest, so that idle clients cannot keep others from an answer.
const MOST_CLIENTS: usize = 256;
/// For one query and its reply.
const PATIENCE: Duration = Duration::from_secs(10);

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = super::socket(address, Type::STREAM)?;
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.bind(&address.into())?;
    socket.listen(1024)?;
    TcpListener::from_std(socket.into())
}

pub async fn serve(listener: &TcpListener, zone: &watch::Receiver<Zone>) {
    let mut clients = VecDeque::<AbortOnDropHandle<()>>::new();
    loop {
        let Ok((mut stream, _)) = listener.accept().await else {
            // Descriptors have run out.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        clients.retain(|client| !client.is_finished());
        if clients.len() == MOST_CLIENTS {
            clients.pop_front();
        }
        let zone = zone.clone();
        clients.push_back(AbortOnDropHandle::new(tokio::spawn(async move {
            while let Ok(Ok(())) = timeout(PATIENCE, exchange(&mut stream, &zone)).await {}
        })));
    }
}

async fn exchange(stream: &mut TcpStream, zone: &watch::Receiver<Zone>) -> io::Result<()> {
    let mut query = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut query).await?;
    let reply = reply(&zone.borrow(), &query, Transport::Tcp).ok_or(io::ErrorKind::InvalidData)?;
    stream.write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat()).await
}
