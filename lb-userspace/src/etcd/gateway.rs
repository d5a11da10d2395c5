//! etcd's JSON gateway, in which bytes are Base64, numbers are strings, and zeros are left out.

use std::{fmt, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use http_body_util::{BodyExt, Full};
use hyper::{
    Request, StatusCode,
    body::{Bytes, Incoming},
    client::conn::http1,
    header,
};
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::{Value, json};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_util::{either::Either, task::AbortOnDropHandle};

use super::{
    Revision,
    cluster::{Cluster, Member},
};

/// How long a member may be silent when it owes an answer. An election takes up to two seconds.
const PATIENCE: Duration = Duration::from_secs(5);
/// Short, so that following goes on soon after an election.
pub const RETRY: Duration = Duration::from_millis(200);
/// Room for the largest config in Base64.
const LONGEST_ANSWER: usize = 64 << 20;

/// A connection to one member, about one key.
pub struct Gateway {
    sender: http1::SendRequest<Full<Bytes>>,
    authority: String,
    key: String,
    _connection: AbortOnDropHandle<hyper::Result<()>>,
}

/// The key, as the whole cluster had it at some moment while it was being asked.
pub struct Reading {
    /// The revision of etcd as a whole.
    pub as_of: u64,
    pub found: Option<Revision>,
}

impl Reading {
    pub fn number(&self) -> Option<u64> {
        self.found.as_ref().map(|revision| revision.number)
    }
}

impl Gateway {
    pub async fn connect(cluster: &Cluster, member: &Member) -> Result<Self> {
        let stream = patiently(TcpStream::connect((member.host(), member.port))).await??;
        stream.set_nodelay(true)?;
        let stream = if member.tls {
            let name = ServerName::try_from(member.host().to_owned())?;
            let handshake = cluster.credentials.connector()?.connect(name, stream);
            Either::Left(patiently(handshake).await?.context("TLS")?)
        } else {
            Either::Right(stream)
        };
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        Ok(Self {
            sender,
            authority: member.authority(),
            key: BASE64.encode(&cluster.key),
            _connection: AbortOnDropHandle::new(tokio::spawn(connection)),
        })
    }

    pub async fn get(&mut self) -> Result<Reading> {
        self.range(json!({"key": self.key})).await
    }

    /// The number of the key's revision, without the cost of its value.
    pub async fn peek(&mut self) -> Result<Option<u64>> {
        Ok(self.range(json!({"key": self.key, "keys_only": true})).await?.number())
    }

    async fn range(&mut self, request: Value) -> Result<Reading> {
        let Answer { header, mut kvs } = self.call("kv/range", &request).await?;
        let found = match kvs.pop() {
            Some(it) => Some(Revision { number: it.mod_revision, value: BASE64.decode(it.value)? }),
            None => None,
        };
        Ok(Reading { as_of: header.revision, found })
    }

    /// Returns the number of the new revision.
    pub async fn put(&mut self, value: &[u8]) -> Result<u64> {
        let request = json!({"key": self.key, "value": BASE64.encode(value)});
        Ok(self.call("kv/put", &request).await?.header.revision)
    }

    /// It starts from now, so it needs no history that etcd could have compacted.
    pub async fn watch(mut self) -> Result<Watch> {
        let body = self.post("watch", &json!({"create_request": {"key": self.key}})).await?;
        let mut watch = Watch { body, unread: Vec::new(), _gateway: self };
        patiently(watch.next()).await??;
        Ok(watch)
    }

    async fn call(&mut self, path: &str, request: &Value) -> Result<Answer> {
        let answer = whole(self.post(path, request).await?).await?;
        serde_json::from_slice(&answer).context("the answer is not etcd's")
    }

    async fn post(&mut self, path: &str, request: &Value) -> Result<Incoming> {
        let request = Request::post(format!("/v3/{path}"))
            .header(header::HOST, &self.authority)
            // Without this, a member that is cut off from the others keeps quiet instead of failing.
            .header("grpc-metadata-hasleader", "true")
            .body(Full::from(request.to_string()))?;
        let exchange = async {
            self.sender.ready().await?;
            self.sender.send_request(request).await
        };
        let (head, body) = patiently(exchange).await??.into_parts();
        if !head.status.is_success() {
            bail!(Refusal::new(head.status, &whole(body).await?));
        }
        Ok(body)
    }
}

pub struct Watch {
    body: Incoming,
    unread: Vec<u8>,
    _gateway: Gateway,
}

impl Watch {
    /// Ends when the key may have changed. It may be cancelled.
    pub async fn next(&mut self) -> Result<()> {
        #[derive(Deserialize)]
        struct Line {
            result: Option<Notice>,
        }
        #[derive(Deserialize)]
        struct Notice {
            #[serde(default)]
            canceled: bool,
        }
        while !self.unread.ends_with(b"\n") {
            ensure!(read(&mut self.body, &mut self.unread).await?, "it ended the watch");
        }
        let lines = std::mem::take(&mut self.unread);
        for line in serde_json::Deserializer::from_slice(&lines).into_iter::<Line>() {
            let notice = line.context("the answer is not etcd's")?.result;
            ensure!(notice.is_some_and(|notice| !notice.canceled), "it cancelled the watch");
        }
        Ok(())
    }
}

/// Adds the next part of a body to `bytes`, unless it has ended.
async fn read(body: &mut Incoming, bytes: &mut Vec<u8>) -> Result<bool> {
    let Some(frame) = body.frame().await else { return Ok(false) };
    bytes.extend_from_slice(&frame?.into_data().unwrap_or_default());
    ensure!(bytes.len() <= LONGEST_ANSWER, "the answer is over {} MiB", LONGEST_ANSWER >> 20);
    Ok(true)
}

async fn whole(mut body: Incoming) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while patiently(read(&mut body, &mut bytes)).await?? {}
    Ok(bytes)
}

async fn patiently<T>(work: impl Future<Output = T>) -> Result<T, Silence> {
    timeout(PATIENCE, work).await.map_err(|_| Silence)
}

#[derive(Debug)]
pub struct Silence;

impl fmt::Display for Silence {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "no answer within {PATIENCE:?}")
    }
}

impl std::error::Error for Silence {}

#[derive(Deserialize)]
struct Answer {
    header: Header,
    #[serde(default)]
    kvs: Vec<Pair>,
}

#[derive(Deserialize)]
struct Header {
    #[serde(deserialize_with = "number")]
    revision: u64,
}

#[derive(Deserialize)]
struct Pair {
    #[serde(deserialize_with = "number")]
    mod_revision: u64,
    #[serde(default)]
    value: String,
}

fn number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
}

/// An answer that is an error.
#[derive(Debug)]
pub struct Refusal {
    status: StatusCode,
    message: String,
}

impl Refusal {
    fn new(status: StatusCode, body: &[u8]) -> Self {
        let (json, text) = (serde_json::from_slice(body), String::from_utf8_lossy(body));
        let json: Value = json.unwrap_or_default();
        let message = json["message"].as_str().or(json["error"]["message"].as_str());
        let printable = message.unwrap_or(&text).chars().filter(|it| !it.is_control());
        Self { status, message: printable.take(200).collect() }
    }

    /// Whether it is the request that is at fault, so that to ask again is of no use.
    pub fn is_final(&self) -> bool {
        self.status.is_client_error()
    }

    /// etcd and gRPC each have a limit, and words for it.
    pub fn is_of_size(&self) -> bool {
        ["too large", "larger than max"].iter().any(|words| self.message.contains(words))
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} (HTTP {})", self.message, self.status.as_u16())
    }
}

impl std::error::Error for Refusal {}
