//! Which revision the daemon tries, and which stays in force.

use std::{future::pending, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use tokio::{sync::watch, task::JoinSet, time::timeout};

use super::{
    Progress, Revision,
    cluster::Cluster,
    kept,
    status::{Refused, Standing},
    watcher::{self, Heard},
};
use crate::{
    config::{Config, Source, shared::Joined},
    state_dir::StateDir,
};

/// How long a start waits for etcd, when it has kept services to start with instead.
const START_PATIENCE: Duration = Duration::from_secs(1);

pub struct Follower {
    state: StateDir,
    heard: watch::Receiver<Heard>,
    _watchers: JoinSet<()>,
    /// The last revision that was in force, in this run or an earlier one.
    good: Option<Arc<Revision>>,
    /// The host's file as it is in force. An edit takes a reload, whatever is published meanwhile.
    host: Option<Source>,
    /// The newest revision that has had its chance with that file.
    offered: Option<Arc<Revision>>,
    step: Step,
    standing: Arc<Standing>,
}

enum Step {
    Idle,
    /// The next reading is for this revision, and not for a reload.
    Offering(Arc<Revision>),
    /// With the host's file, if that was read anew.
    Trying(Arc<Revision>, Option<HostFile>),
}

struct HostFile {
    source: Source,
    overridden: Vec<String>,
}

impl Follower {
    pub async fn start(cluster: Cluster, state: &StateDir) -> Result<Self> {
        let key = cluster.key.clone();
        let kept = kept::load(state, &key).unwrap_or_else(|error| {
            log::warn!("{} is of no use: {error:#}", state.kept().display());
            None
        });
        let (mut heard, watchers) = watcher::spawn(cluster);
        let patience = if kept.is_some() { START_PATIENCE } else { Duration::MAX };
        _ = timeout(patience, heard.wait_for(Heard::is_settled)).await;
        if kept.is_none() {
            require_value(&heard.borrow(), &key, state)?;
        }
        let refused = kept.as_ref().and_then(|kept| kept.refused);
        let refused = refused.map(|number| Refused { number, why: "before the restart".into() });
        Ok(Self {
            state: state.clone(),
            heard,
            _watchers: watchers,
            good: kept.map(|kept| kept.good.into()),
            host: None,
            offered: None,
            step: Step::Idle,
            standing: Standing { key, refused, ..Standing::default() }.into(),
        })
    }

    /// Ends when a revision is to be [read](Self::read). It may be cancelled.
    ///
    /// It never ends during a change, so the reading that follows cannot stand for a reload too.
    pub async fn changed(&mut self) {
        while matches!(self.step, Step::Idle) {
            let is_news = |heard: &Heard| heard.newest.is_some() && heard.newest != self.offered;
            let Ok(heard) = self.heard.wait_for(is_news).await else { break };
            self.offered.clone_from(&heard.newest);
            if let Some(newest) = self.offered.clone().filter(|_| self.offered != self.good) {
                self.step = Step::Offering(newest);
                return;
            }
        }
        pending::<()>().await;
    }

    /// Returns the config to try, and the host's file in it.
    pub fn read(&mut self, path: &Path) -> Result<(Config, Source)> {
        if let (Step::Offering(newest), Some(host)) = (&self.step, self.host.clone()) {
            let joined = self.join(&host, newest);
            self.step = Step::Trying(newest.clone(), None);
            return Ok((joined?.config, host));
        }
        let source = Source::read(path)?;
        let mut first_error = None;
        for revision in self.choices() {
            match self.join(&source, &revision) {
                Ok(Joined { config, overridden }) => {
                    let file = HostFile { source: source.clone(), overridden };
                    self.step = Step::Trying(revision, Some(file));
                    return Ok((config, source));
                }
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        Err(first_error.context("the key has gone from etcd")?)
    }

    /// The revisions for a start or a reload, the better first. A start takes the newest, lest it
    /// announce stale VIPs, unless that has failed before. A reload must not fail for a bad value.
    fn choices(&self) -> impl Iterator<Item = Arc<Revision>> + use<> {
        let (newest, good) = (self.heard.borrow().newest.clone(), self.good.clone());
        let has_failed = newest.as_ref().is_some_and(|it| self.standing.refusal(it).is_some());
        let order = if self.host.is_some() || has_failed { [good, newest] } else { [newest, good] };
        order.into_iter().flatten()
    }

    fn join(&self, host: &Source, revision: &Revision) -> Result<Joined> {
        let name = format!("{} (revision {})", self.standing.key, revision.number);
        Ok(host.join(&name, &revision.value)?)
    }

    /// Hears what became of the last [reading](Self::read).
    pub fn conclude(&mut self, outcome: &Result<()>) {
        let Step::Trying(revision, file) = std::mem::replace(&mut self.step, Step::Idle) else {
            return;
        };
        let is_new = self.good.as_ref() != Some(&revision);
        let standing = Arc::make_mut(&mut self.standing);
        let (key, number) = (&standing.key, revision.number);
        match outcome {
            Ok(()) => {
                log::info!("revision {number} of {key} is in force");
                if let Some(HostFile { source, overridden }) = file {
                    if !overridden.is_empty() {
                        log::warn!("etcd overrides the file's {}", overridden.join(" and "));
                    }
                    // What the old file could not take, the new one may.
                    (self.host, self.offered) = (Some(source), None);
                    standing.overridden = overridden;
                }
                standing.refused.take_if(|_| is_new);
                (standing.revision, self.good) = (number, Some(revision));
            }
            Err(error) if is_new => {
                standing.refused = Some(Refused { number, why: format!("{error:#}") });
            }
            Err(_) => {}
        }
        if let Some(good) = self.good.as_ref().filter(|_| is_new || standing.unkept.is_some()) {
            let refused = standing.refused.as_ref().map(|refused| refused.number);
            standing.unkept = kept::save(&self.state, key, good, refused)
                .err()
                .map(|error| format!("a restart without etcd would lose this revision: {error:#}"))
                .inspect(|trouble| log::error!("{trouble}"));
        }
    }

    pub fn progress(&self) -> Progress {
        Progress(Some((self.standing.clone(), self.heard.clone())))
    }
}

fn require_value(heard: &Heard, key: &str, state: &StateDir) -> Result<()> {
    if !heard.has_answer() {
        bail!(
            "there are no services to start with: etcd cannot be reached, \
             and none are kept in {} from an earlier run\n  {}",
            state.kept().display(),
            heard.errors().collect::<Vec<_>>().join("\n  ")
        );
    }
    if heard.newest.is_none() {
        bail!("etcd has no key {key}; check --key, or store services there with `weir publish`");
    }
    Ok(())
}
