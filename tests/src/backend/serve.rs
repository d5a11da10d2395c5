//! What a backend's process does.

use std::{
    io,
    net::{Ipv6Addr, SocketAddr},
    path::PathBuf,
};

use anyhow::Result;
use nix::ifaddrs::getifaddrs;
use socket2::{Domain, Socket, Type};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpSocket, TcpStream, UdpSocket},
};

use super::{HEALTH_PORT, OTHER_PORT, PORT, pattern, unwrap};

#[derive(Debug, clap::Args)]
pub struct Options {
    name: String,
    /// The health check fails while this file exists. One beside it, ending in .delay, slows HTTP down
    sick_note: PathBuf,
    /// Unwrap tunnels in this process
    #[arg(long)]
    unwrap: bool,
}

pub fn serve(options: Options) -> Result<()> {
    crate::process::raise_descriptor_limit();
    let options: &Options = Box::leak(options.into());
    if options.unwrap {
        unwrap::start()?;
    }
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        // A socket for each address, so that an answer comes from the one that was asked.
        for address in getifaddrs()?.filter_map(|interface| interface.address) {
            let ip = address.as_sockaddr_in().map(|it| it.ip().into()).or(address
                .as_sockaddr_in6()
                .filter(|it| it.scope_id() == 0)
                .map(|it| it.ip().into()));
            for (ip, port) in ip.into_iter().flat_map(|ip| [(ip, PORT), (ip, OTHER_PORT)]) {
                tokio::spawn(echo_datagrams(bind(SocketAddr::new(ip, port))?, options));
            }
        }
        tokio::try_join!(
            accept(listen(PORT)?, options),
            accept(listen(OTHER_PORT)?, options),
            accept(listen(HEALTH_PORT)?, options)
        )?;
        Ok(())
    })
}

/// On a busy machine a new IPv6 address is tentative for a while, even with no detection of duplicates.
fn bind(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
    socket.set_freebind_v4(true)?;
    socket.bind(&address.into())?;
    UdpSocket::from_std(socket.into())
}

fn listen(port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v6()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv6Addr::UNSPECIFIED, port).into())?;
    socket.listen(4096)
}

async fn accept(listener: TcpListener, options: &'static Options) -> io::Result<()> {
    loop {
        let (stream, peer) = listener.accept().await?;
        tokio::spawn(converse(stream, peer, options));
    }
}

/// The line that starts every echo: who answers, and whom it sees.
fn greeting(options: &Options, peer: SocketAddr) -> String {
    format!("{} {}\n", options.name, SocketAddr::new(peer.ip().to_canonical(), peer.port()))
}

async fn echo_datagrams(socket: UdpSocket, options: &Options) {
    let mut buffer = vec![0; 1 << 16];
    loop {
        if let Ok((length, peer)) = socket.recv_from(&mut buffer).await {
            _ = socket
                .send_to(&[greeting(options, peer).as_bytes(), &buffer[..length]].concat(), peer)
                .await;
        }
    }
}

async fn converse(mut stream: TcpStream, peer: SocketAddr, options: &Options) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (reader, mut writer) = stream.split();
    let mut reader = BufReader::new(reader);
    let mut request = String::new();
    reader.read_line(&mut request).await?;
    if request == "ECHO\n" {
        writer.write_all(greeting(options, peer).as_bytes()).await?;
        return tokio::io::copy_buf(&mut reader, &mut writer).await.map(drop);
    }

    while reader.read_line(&mut String::new()).await? > "\r\n".len() {}
    let path = request.split(' ').nth(1).unwrap_or_default();
    let head = |status, length: usize| {
        format!("HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n")
    };
    if let Some(Ok(length)) = path.strip_prefix("/bytes/").map(str::parse) {
        writer.write_all(head("200 OK", length).as_bytes()).await?;
        let block: Vec<_> = (0..251 * 256).map(pattern).collect();
        for sent in (0..length).step_by(block.len()) {
            writer.write_all(&block[..block.len().min(length - sent)]).await?;
        }
        return Ok(());
    }
    if let Some(milliseconds) = std::fs::read_to_string(options.sick_note.with_extension("delay"))
        .ok()
        .and_then(|it| it.parse().ok())
    {
        tokio::time::sleep(std::time::Duration::from_millis(milliseconds)).await;
    }
    let status = if path == "/healthz" && options.sick_note.exists() {
        "503 Service Unavailable"
    } else {
        "200 OK"
    };
    let body = greeting(options, peer);
    writer.write_all((head(status, body.len()) + &body).as_bytes()).await
}
