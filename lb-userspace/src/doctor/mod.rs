//! `weir doctor`.

use anyhow::Result;

#[derive(clap::Args)]
pub struct Options {}

pub async fn run(
    _: Options,
    _: &crate::state_dir::StateDir,
    _: &crate::control::Client,
) -> Result<()> {
    anyhow::bail!("not written")
}

pub async fn log_local_findings(_: crate::daemon::View) {}
