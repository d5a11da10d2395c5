//! Sharing services through etcd.

use anyhow::Result;

#[derive(clap::Args)]
pub struct Publish {}

#[derive(clap::Args)]
pub struct Follow {}

pub async fn publish(_: Publish) -> Result<()> {
    anyhow::bail!("not written")
}

#[derive(Clone)]
pub struct Progress;

impl Progress {
    pub fn status(&self) -> Option<Status> {
        None
    }
}

#[derive(Debug, serde::Deserialize, serde::Serialize)]
pub struct Status {}

impl std::fmt::Display for Status {
    fn fmt(&self, _: &mut std::fmt::Formatter) -> std::fmt::Result {
        Ok(())
    }
}
