//! An encrypted stream of messages between two balancers that have the same key.
//!
//! The Noise pattern `NNpsk0` proves the key in both directions, and gives each stream keys of its
//! own. Both ends then say hello, so a replayed handshake gets nothing.

use std::{fs::File, io::Read, os::unix::fs::PermissionsExt, path::Path, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::{SinkExt, TryStreamExt};
use ring::digest::{SHA256, digest};
use snow::TransportState;
use tokio::{net::TcpStream, sync::watch, time::timeout};
use tokio_util::codec::{Framed, LengthDelimitedCodec};

/// The version of the messages. The handshake and the hello's first word never change.
const VERSION: u64 = 1;
const PATTERN: &str = "Noise_NNpsk0_25519_ChaChaPoly_SHA256";
const PROLOGUE: &[u8] = b"weir sync";

const LONGEST_FRAME: usize = u16::MAX as usize;
/// A frame also holds a tag of 16 bytes.
pub const LONGEST_MESSAGE: usize = LONGEST_FRAME - 16;
/// A publisher speaks at least this often.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// A peer that neither speaks nor listens for this long is gone.
const SILENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Eq, PartialEq)]
pub struct Key([u8; 32]);

impl Key {
    const SHORTEST: usize = 32;
    const LONGEST: u64 = 4096;

    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display();
        let make =
            "make one with `(umask 077; openssl rand -hex 32 > FILE)`, and copy it to each peer";
        let file = File::open(path)
            .map_err(|error| anyhow!("cannot read the sync key {name}: {error}; {make}"))?;
        let metadata = file.metadata()?;
        ensure!(metadata.is_file(), "the sync key {name} is not a file; {make}");
        let is_private = metadata.permissions().mode().trailing_zeros() >= 3;
        ensure!(
            is_private,
            "anyone on this host may use the sync key {name}; run `chmod 600` on it"
        );
        let mut bytes = Vec::new();
        (file.take(Self::LONGEST + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read the sync key {name}"))?;
        // Editors add these, on one host and not on another.
        let secret = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        ensure!(
            secret.len() >= Self::SHORTEST && bytes.len() as u64 <= Self::LONGEST,
            "the sync key {name} must have from {} to {} characters; {make}",
            Self::SHORTEST,
            Self::LONGEST
        );
        Ok(Self(digest(&SHA256, secret).as_ref().try_into()?))
    }
}

#[derive(Clone)]
pub struct Credentials {
    pub instance: u64,
    pub key: watch::Receiver<Option<Key>>,
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum End {
    Subscriber,
    Publisher,
}

struct Wire(Framed<TcpStream, LengthDelimitedCodec>);

impl Wire {
    async fn send(&mut self, frame: Vec<u8>) -> Result<()> {
        Ok(timeout(SILENCE, self.0.send(hyper::body::Bytes::from(frame)))
            .await
            .context("it has stopped listening")??)
    }

    async fn receive(&mut self) -> Result<Option<Vec<u8>>> {
        Ok(timeout(SILENCE, self.0.try_next()).await.context("it has gone silent")??.map(Vec::from))
    }
}

/// Gives `work` room for any frame, and keeps as much as it says that it has filled.
fn filled(
    room: usize,
    work: impl FnOnce(&mut [u8]) -> Result<usize, snow::Error>,
) -> Result<Vec<u8>> {
    let mut bytes = vec![0; room + 64];
    let length = work(&mut bytes).map_err(|_| anyhow!("it does not have our key"))?;
    bytes.truncate(length);
    Ok(bytes)
}

pub struct Channel {
    wire: Wire,
    cipher: TransportState,
    key: watch::Receiver<Option<Key>>,
}

impl Channel {
    /// It is `None` if the other end is this very daemon.
    pub async fn open(
        stream: TcpStream,
        end: End,
        credentials: Credentials,
    ) -> Result<Option<Self>> {
        let Credentials { instance, mut key } = credentials;
        let secret =
            timeout(SILENCE, key.wait_for(Option::is_some)).await??.context("`sync` is off")?;
        stream.set_nodelay(true)?;
        let frames = LengthDelimitedCodec::builder().length_field_type::<u16>().new_framed(stream);
        let mut wire = Wire(frames);

        let builder = snow::Builder::new(PATTERN.parse()?).prologue(PROLOGUE)?.psk(0, &secret.0)?;
        let mut handshake = match end {
            End::Subscriber => builder.build_initiator(),
            End::Publisher => builder.build_responder(),
        }?;
        while !handshake.is_handshake_finished() {
            if handshake.is_my_turn() {
                wire.send(filled(0, |frame| handshake.write_message(&[], frame))?).await?;
            } else {
                let frame = wire
                    .receive()
                    .await?
                    .context("it hung up, as it does if its key is another")?;
                filled(frame.len(), |message| handshake.read_message(&frame, message))?;
            }
        }

        let mut channel = Self { wire, cipher: handshake.into_transport_mode()?, key };
        channel.send(bytemuck::bytes_of(&[VERSION, instance])).await?;
        let hello = channel.receive().await?;
        let mut words = hello.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        let version = words.next().unwrap_or(0);
        ensure!(
            version == VERSION,
            "it speaks version {version} of sync, and this Weir {VERSION}; upgrade the older"
        );
        Ok((words.next() != Some(instance)).then_some(channel))
    }

    fn check_key(&self) -> Result<()> {
        ensure!(!self.key.has_changed()?, "our key has changed");
        Ok(())
    }

    pub async fn send(&mut self, message: &[u8]) -> Result<()> {
        self.check_key()?;
        self.wire
            .send(filled(message.len(), |frame| self.cipher.write_message(message, frame))?)
            .await
    }

    pub async fn receive(&mut self) -> Result<Vec<u8>> {
        let frame = self.wire.receive().await?.context("it hung up")?;
        self.check_key()?;
        filled(frame.len(), |message| self.cipher.read_message(&frame, message))
    }
}
