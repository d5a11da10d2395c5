//! `weir publish`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Error, Result, bail};
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep};

use super::{
    Follow,
    cluster::{Cluster, Member},
    gateway::{Gateway, RETRY, Reading, Refusal, Silence},
};
use crate::{
    cli::{counted, print},
    config::{Source, shared::Publication},
    control::Failure,
};

/// How long etcd is given to elect a leader.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Publish {
    /// A whole config, or a file with only `services` and `hash_seed`
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,
    #[command(flatten)]
    etcd: Follow,
}

pub async fn publish(Publish { config, etcd }: Publish) -> Result<()> {
    let cluster = etcd.cluster()?.ok_or_else(|| {
        Failure::usage("give --etcd URL and --key KEY, or set WEIR_ETCD and WEIR_ETCD_KEY")
    })?;
    let Publication { value, services, left_out } = Source::read(&config)?.publication()?;
    let revision = store(&cluster, value.as_bytes()).await?;
    print(format_args!(
        "{} has {} at revision {revision}",
        cluster.key,
        counted(services, "service")
    ))?;
    if !left_out.is_empty() {
        print(format_args!("Not stored, since each host has its own: {}", left_out.join(", ")))?;
    }
    Ok(())
}

/// Returns the number of the revision that has the value.
async fn store(cluster: &Cluster, value: &[u8]) -> Result<u64> {
    let deadline = Instant::now() + PATIENCE;
    let mut doubt = None;
    loop {
        let (mut gateway, reading) =
            quickest(cluster, deadline).await.map_err(|error| doubt.take().unwrap_or(error))?;
        // This also finds a write of ours whose answer was lost.
        if let Some(same) = reading.found.filter(|stored| stored.value == value) {
            return Ok(same.number);
        }
        let error = match gateway.put(value).await {
            Ok(revision) => return Ok(revision),
            Err(error) => error,
        };
        match error.downcast_ref::<Refusal>() {
            Some(refusal) if refusal.is_of_size() => bail!(Failure::usage(format!(
                "the services take {} bytes, which is more than etcd accepts; \
                 raise its --max-request-bytes, which is 1.5 MiB by default",
                value.len()
            ))),
            Some(refusal) if refusal.is_final() => return Err(error).context("etcd refused it"),
            _ => {}
        }
        let error = error.context("etcd may or may not have stored it; publish it again");
        if Instant::now() > deadline {
            return Err(error);
        }
        doubt = Some(error);
        sleep(RETRY).await;
    }
}

/// Asks all members at once, so that a silent one costs no time.
async fn quickest(cluster: &Cluster, deadline: Instant) -> Result<(Gateway, Reading)> {
    let ask = async |member: &Member| {
        read(cluster, member, deadline).await.map_err(|error| format!("{member}: {error:#}"))
    };
    let mut answers: FuturesUnordered<_> = cluster.members.iter().map(ask).collect();
    let mut errors = Vec::new();
    while let Some(answer) = answers.next().await {
        match answer {
            Ok(answer) => return Ok(answer),
            Err(error) => errors.push(error),
        }
    }
    bail!("nothing was published, since etcd cannot be reached:\n  {}", errors.join("\n  "))
}

/// Waits out an election.
async fn read(cluster: &Cluster, member: &Member, deadline: Instant) -> Result<(Gateway, Reading)> {
    let may_pass = |error: &Error| {
        error.is::<Silence>() || error.downcast_ref().is_some_and(|it: &Refusal| !it.is_final())
    };
    loop {
        let mut gateway = Gateway::connect(cluster, member).await?;
        match gateway.get().await {
            Err(error) if may_pass(&error) && Instant::now() < deadline => sleep(RETRY).await,
            reading => return Ok((gateway, reading?)),
        }
    }
}
