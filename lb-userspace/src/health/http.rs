//! The `http`, `https` and `grpc` checks.

use std::{fmt::Display, net::SocketAddr};

use http_body_util::{BodyExt, Empty, Full};
use hyper::{
    Request, Response,
    body::{Bytes, Incoming},
    client::conn::{http1, http2},
    header,
    http::uri::Authority,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsConnector, rustls::pki_types::ServerName};

use super::{datagram::contains, socket::Line, verdict::Outcome};
use crate::config::Http;

const USER_AGENT: &str = concat!("weir/", env!("CARGO_PKG_VERSION"));
/// Only this much of a body is read.
const LONGEST_BODY: usize = 64 << 10;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Libraries' messages may quote what a backend sent.
fn text(error: impl Display) -> String {
    error.to_string().replace(char::is_control, "?")
}

/// Returns the stream, and the name to ask for on it.
async fn open(
    line: &mut Line,
    host: Option<&str>,
    tls: Option<&TlsConnector>,
) -> Result<(TokioIo<Box<dyn Stream>>, Authority), String> {
    let addressed = SocketAddr::new(line.addressed, line.target.port()).to_string();
    let authority: Authority = host.unwrap_or(&addressed).parse().map_err(text)?;
    let stream = line.connect().await.map_err(|error| line.complain(&error))?;
    let Some(tls) = tls else { return Ok((TokioIo::new(Box::new(stream)), authority)) };
    let name =
        ServerName::try_from(authority.host().trim_matches(['[', ']']).to_owned()).map_err(text)?;
    let stream =
        tls.connect(name, stream).await.map_err(|error| format!("TLS: {}", text(error)))?;
    Ok((TokioIo::new(Box::new(stream)), authority))
}

async fn body(response: Response<Incoming>) -> Result<Vec<u8>, String> {
    let (mut frames, mut body) = (response.into_body(), Vec::new());
    while body.len() < LONGEST_BODY
        && let Some(frame) = frames.frame().await
    {
        body.extend(frame.map_err(text)?.into_data().unwrap_or_default());
    }
    Ok(body)
}

/// Runs an exchange, and the connection that carries it.
async fn over(
    connection: impl Future<Output = hyper::Result<()>>,
    exchange: impl Future<Output = Outcome>,
) -> Outcome {
    tokio::select! {
        outcome = exchange => outcome,
        Err(error) = connection => Err(text(error)),
    }
}

pub async fn get(line: &mut Line, check: &Http, tls: Option<&TlsConnector>) -> Outcome {
    let (stream, authority) = open(line, check.host.as_deref(), tls).await?;
    let (mut sender, connection) = http1::handshake(stream).await.map_err(text)?;
    let request = Request::get(&check.path)
        .header(header::HOST, authority.as_str())
        .header(header::USER_AGENT, USER_AGENT);
    let request =
        request.header(header::CONNECTION, "close").body(Empty::<Bytes>::new()).map_err(text)?;
    let exchange = async {
        let response = sender.send_request(request).await.map_err(text)?;
        let status = response.status();
        if !check.statuses.iter().any(|&(first, last)| (first..=last).contains(&status.as_u16())) {
            return Err(format!("gave {status}"));
        }
        match &check.body {
            Some(wanted) if !contains(&body(response).await?, wanted) => {
                Err(format!("gave a body without {wanted:?}"))
            }
            _ => Ok(()),
        }
    };
    over(connection, exchange).await.map_err(|why| format!("GET {} {why}", check.path))
}

/// gRPC's health protocol, whose two messages have one field each.
pub async fn grpc(
    line: &mut Line,
    service: &str,
    host: Option<&str>,
    tls: Option<&TlsConnector>,
) -> Outcome {
    const SERVING: [u8; 2] = [0x08, 1];
    let mut message = vec![0x0a];
    let mut length = service.len();
    while length > 0x7f {
        message.push(length as u8 | 0x80);
        length >>= 7;
    }
    message.extend([length as u8].iter().chain(service.as_bytes()));
    let framed = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();

    let (stream, authority) = open(line, host, tls).await?;
    let (mut sender, connection) =
        http2::handshake(TokioExecutor::new(), stream).await.map_err(text)?;
    let scheme = if tls.is_some() { "https" } else { "http" };
    let request = Request::post(format!("{scheme}://{authority}/grpc.health.v1.Health/Check"));
    let request = request
        .header(header::CONTENT_TYPE, "application/grpc")
        .header(header::TE, "trailers")
        .header(header::USER_AGENT, USER_AGENT);
    let request = request.body(Full::new(Bytes::from(framed))).map_err(text)?;
    let exchange = async {
        let response = sender.send_request(request).await.map_err(text)?;
        if let Some(code) = response.headers().get("grpc-status").filter(|code| *code != "0") {
            return Err(format!("gave the status code {code:?}"));
        }
        match body(response).await?.get(5..) {
            Some(answer) if answer.starts_with(&SERVING) => Ok(()),
            _ => Err("did not say SERVING".to_owned()),
        }
    };
    over(connection, exchange).await.map_err(|why| format!("the gRPC check {why}"))
}
