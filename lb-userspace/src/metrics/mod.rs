//! `metrics`.

use anyhow::Result;

use crate::daemon::{Server, View};

pub fn listen(_: std::net::SocketAddr, _: View) -> Result<Server> {
    anyhow::bail!("not written")
}
