//! `weir serving`.

use anyhow::Result;

#[derive(clap::Args)]
pub struct Options {}

pub async fn run(_: &Options, _: &crate::control::Client) -> Result<()> {
    anyhow::bail!("not written")
}
