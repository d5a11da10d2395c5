//! Tasks that end with their owner, and servers that strangers cannot exhaust.

use std::{collections::VecDeque, io, net::SocketAddr};

use axum::serve::Listener;
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

/// It ends when this is dropped.
pub type Task = AbortOnDropHandle<()>;

pub fn spawn(work: impl Future + Send + 'static) -> Task {
    Task::new(tokio::spawn(async { drop(work.await) }))
}

/// One that takes both families if it is bound to `[::]`, whatever the host's default.
pub fn socket(address: SocketAddr, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind.nonblocking(), None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    Ok(socket)
}

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = socket(address, Type::STREAM)?;
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.bind(&address.into())?;
    socket.listen(1024)?;
    TcpListener::from_std(socket.into())
}

/// Serves each client in a task. One more than `most` ends the oldest, so that idle ones lock nobody out.
pub async fn accept<F: Future + Send + 'static>(
    mut listener: TcpListener,
    most: usize,
    serve: impl Fn(TcpStream) -> F,
) {
    let mut clients = VecDeque::<Task>::new();
    loop {
        let (stream, _) = Listener::accept(&mut listener).await;
        clients.retain(|client| !client.is_finished());
        if clients.len() == most {
            clients.pop_front();
        }
        clients.push_back(spawn(serve(stream)));
    }
}
