//! The control socket: HTTP and JSON, for root alone.

mod client;
mod inspect;
mod server;
pub mod status;

use std::fmt;

pub use client::Client;
use serde::{Deserialize, Serialize};
pub use server::serve;
use tokio::sync::{mpsc, oneshot};

use crate::{
    config::{Config, Problems},
    inspect::capture,
    kernel::Reports,
    ledger::Admin,
};

pub type Reply = oneshot::Sender<Result<(), Failure>>;

/// What the socket asks of the daemon's loop.
pub enum Request {
    Reload(Reply),
    Command(Command, Reply),
    Capture {
        query: capture::Query,
        reader: mpsc::Sender<Reports>,
        reply: Reply,
    },
    /// `join` or `leave`.
    Attend {
        present: bool,
        reply: Reply,
    },
    Detach(Reply),
}

#[derive(Clone, Debug, Deserialize, Serialize, clap::Args)]
pub struct Target {
    /// The service's name
    pub service: String,
    /// The backend's address, with its port if the address alone names several
    pub backend: String,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Weighting {
    #[serde(flatten)]
    pub target: Target,
    pub weight: u16,
}

#[derive(Debug)]
pub struct Command {
    pub target: Target,
    pub action: Action,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Set(Admin),
    Weight(u16),
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Set(admin) => write!(f, "is {}", admin.name()),
            Self::Weight(weight) => write!(f, "has weight {weight}"),
        }
    }
}

/// Why the daemon refused a request.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Failure {
    pub error: String,
    /// Whether the request or the config is at fault, rather than the daemon or the host.
    #[serde(skip)]
    pub is_usage: bool,
}

impl Failure {
    pub fn usage(error: impl Into<String>) -> Self {
        Self { error: error.into(), is_usage: true }
    }

    /// The position of the service that a request names.
    pub fn find_service(config: &Config, name: &str) -> Result<usize, Self> {
        config.services.iter().position(|service| *service.name == *name).ok_or_else(|| {
            Self::usage(format!("there is no service {name:?}; `weir status` lists them"))
        })
    }

    pub fn internal(error: impl Into<String>) -> Self {
        Self { error: error.into(), is_usage: false }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::from(&error)
    }
}

impl From<&anyhow::Error> for Failure {
    fn from(error: &anyhow::Error) -> Self {
        let is_usage = error.is::<Problems>()
            || error.downcast_ref().is_some_and(|failure: &Self| failure.is_usage);
        Self { error: format!("{error:#}"), is_usage }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.error)
    }
}

impl std::error::Error for Failure {}
