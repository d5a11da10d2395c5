//! The command line's end of the control socket.

use std::{io::ErrorKind, path::PathBuf};

use anyhow::{Context, Result, anyhow};
use http_body_util::{BodyDataStream, BodyExt, Full};
use hyper::{
    Method, Request,
    body::{Bytes, Incoming},
    client::conn::http1,
    header,
};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use tokio::net::UnixStream;

use super::{Failure, status::Status};

pub struct Client(pub PathBuf);

impl Client {
    pub async fn status(&self) -> Result<Status> {
        Ok(serde_json::from_slice(&self.get("status").await?)?)
    }

    pub async fn get(&self, path: &str) -> Result<Bytes> {
        Ok(self.send(Method::GET, path, Vec::new()).await?.collect().await?.to_bytes())
    }

    pub fn path(route: &str, query: &impl Serialize) -> Result<String> {
        Ok(format!("{route}?{}", serde_urlencoded::to_string(query)?))
    }

    pub async fn stream(
        &self,
        route: &str,
        query: &impl Serialize,
    ) -> Result<BodyDataStream<Incoming>> {
        Ok(self.send(Method::GET, &Self::path(route, query)?, Vec::new()).await?.into_data_stream())
    }

    pub async fn post(&self, path: &str, body: &impl Serialize) -> Result<()> {
        self.send(Method::POST, path, serde_json::to_vec(body)?).await.map(drop)
    }

    async fn send(&self, method: Method, path: &str, body: Vec<u8>) -> Result<Incoming> {
        let socket = self.0.display();
        let stream = UnixStream::connect(&self.0).await.map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied => anyhow!("only root may use {socket}; run this with sudo"),
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
                anyhow!("no daemon listens on {socket}; start one with `weir run`, or give its --state-dir. \
                     If one ran before, forwarding goes on without health checks until `weir detach`")
            }
            _ => anyhow!("cannot connect to {socket}: {error}"),
        })?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let request = Request::builder()
            .method(method)
            .uri(format!("/v1/{path}"))
            .header(header::HOST, "weir");
        let response = sender.send_request(request.body(Full::new(Bytes::from(body)))?).await;
        let (head, body) = response.context("the daemon did not answer")?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let failure: Failure = serde_json::from_slice(&body.collect().await?.to_bytes())
            .with_context(|| format!("the daemon answered {}", head.status))?;
        Err(Failure { is_usage: head.status.is_client_error(), ..failure }.into())
    }
}
