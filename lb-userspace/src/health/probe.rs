//! One attempt to reach a backend.

use std::{io, net::SocketAddr};

use http_body_util::Empty;
use hyper::{Request, body::Bytes, client::conn::http1, header};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpSocket, TcpStream};

use super::{Probe, verdict::Outcome};
use crate::config::Method;

/// Where a service on `any` port is knocked on. A refusal shows a living host just as well.
const DISCARD_PORT: u16 = 9;

/// An error is this host's own trouble, such as having no descriptors, and says nothing of the backend.
pub async fn attempt(probe: &Probe) -> io::Result<Outcome> {
    let socket = if probe.address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    let timeout = probe.check.timeout;
    let outcome = tokio::time::timeout(timeout, converse(socket, probe)).await;
    Ok(outcome.unwrap_or_else(|_| {
        Err(format!("no answer within {}", humantime::format_duration(timeout)))
    }))
}

async fn converse(socket: TcpSocket, probe: &Probe) -> Outcome {
    let default_port = if probe.check.method == Method::Tcp { DISCARD_PORT } else { 80 };
    let target = SocketAddr::new(probe.address, probe.port.unwrap_or(default_port));
    match (socket.connect(target).await, &probe.check.method) {
        (Err(error), Method::Tcp)
            if probe.port.is_none() && error.kind() == io::ErrorKind::ConnectionRefused =>
        {
            Ok(())
        }
        (Err(error), _) => {
            Err(format!("cannot connect to port {}: {}", target.port(), error.kind()))
        }
        (Ok(_), Method::Tcp) => Ok(()),
        (Ok(stream), Method::Http { path }) => http(stream, target, path).await,
    }
}

async fn http(stream: TcpStream, target: SocketAddr, path: &str) -> Outcome {
    let request = Request::get(path)
        .header(header::HOST, target.to_string())
        .header(header::USER_AGENT, concat!("weir/", env!("CARGO_PKG_VERSION")))
        .header(header::CONNECTION, "close")
        .body(Empty::<Bytes>::new())
        .map_err(|error| error.to_string())?;
    let failed = |error| format!("GET {path}: {error}");
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(failed)?;
    let response = tokio::select! {
        response = sender.send_request(request) => response.map_err(failed)?,
        Err(error) = connection => return Err(failed(error)),
    };
    let status = response.status();
    if status.is_success() || status.is_redirection() {
        Ok(())
    } else {
        Err(format!("GET {path} gave {status}"))
    }
}
