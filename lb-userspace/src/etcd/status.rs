//! What `weir status` says of etcd.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{
    Revision,
    watcher::{Contact, Heard},
};

/// What has become of the revisions that were tried.
#[derive(Clone, Default)]
pub(super) struct Standing {
    pub key: String,
    pub revision: u64,
    pub overridden: Vec<String>,
    pub refused: Option<Refused>,
    /// Why the revision in force is not on disk.
    pub unkept: Option<String>,
}

#[derive(Clone)]
pub(super) struct Refused {
    pub number: u64,
    pub why: String,
}

impl Standing {
    pub fn refusal(&self, revision: &Revision) -> Option<&Refused> {
        self.refused.as_ref().filter(|refused| refused.number == revision.number)
    }
}

/// It is cheap to clone, and empty for a daemon that follows no etcd.
#[derive(Clone, Default)]
pub struct Progress(pub(super) Option<(Arc<Standing>, watch::Receiver<Heard>)>);

impl Progress {
    pub fn status(&self) -> Option<Status> {
        let (standing, heard) = self.0.as_ref()?;
        let heard = heard.borrow();
        let value = match &heard.newest {
            Some(newest) => standing.refusal(newest).map(|Refused { number, why }| {
                format!("revision {number} was refused: {}", why.lines().next().unwrap_or_default())
            }),
            None => heard.has_answer().then(|| "the key has gone from etcd".to_owned()),
        };
        Some(Status {
            key: standing.key.clone(),
            revision: standing.revision,
            newest: heard.newest.as_ref().map(|newest| newest.number),
            connected: heard.members.iter().any(|(_, contact)| *contact == Contact::Made),
            overridden: standing.overridden.clone(),
            trouble: value
                .into_iter()
                .chain(standing.unkept.clone())
                .chain(heard.errors())
                .collect(),
        })
    }
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Status {
    pub key: String,
    /// The one in force.
    pub revision: u64,
    /// The latest that etcd was seen to have.
    pub newest: Option<u64>,
    /// Whether any member answers and has a leader.
    pub connected: bool,
    /// The keys of the host's file that give way to etcd's.
    pub overridden: Vec<String>,
    pub trouble: Vec<String>,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "etcd: revision {} of {} is in force", self.revision, self.key)?;
        if !self.overridden.is_empty() {
            write!(f, ", instead of the file's {}", self.overridden.join(" and "))?;
        }
        if !self.connected {
            f.write_str("\n  no member can be followed, so there may be a newer one")?;
        }
        self.trouble.iter().try_for_each(|trouble| write!(f, "\n  {trouble}"))
    }
}
