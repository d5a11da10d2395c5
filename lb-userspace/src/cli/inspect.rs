//! `weir flows` and `weir explain`.

use std::{
    io::{self, Write},
    net::SocketAddr,
};

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use lb_common::net::Protocol;

use super::print;
use crate::{
    control::Client,
    inspect::{
        explain::{self, Explanation},
        flows::{self, Format},
    },
};

#[derive(clap::Args)]
pub struct Flows {
    #[command(flatten)]
    query: flows::Query,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Explain {
    /// Where the packets come from, such as 203.0.113.7:40000
    #[arg(value_name = "CLIENT:PORT")]
    client: SocketAddr,
    /// Where they go, such as 198.51.100.1:80
    #[arg(value_name = "VIP:PORT")]
    vip: SocketAddr,
    /// They are UDP. The default is TCP, unless only UDP is served there
    #[arg(long)]
    udp: bool,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

pub async fn flows(Flows { query, json }: Flows, client: &Client) -> Result<()> {
    let format = if json { Format::Json } else { Format::Table };
    let mut stream = client.stream("flows", &flows::Query { format, ..query }).await?;
    let mut output = io::stdout().lock();
    while let Some(piece) = stream.try_next().await.context("the daemon broke the listing off")? {
        output.write_all(&piece)?;
    }
    Ok(())
}

pub async fn explain(options: Explain, client: &Client) -> Result<()> {
    let protocol = options.udp.then_some(Protocol::Udp);
    let query = explain::Query { client: options.client, vip: options.vip, protocol };
    let answer = client.get(&Client::path("explain", &query)?).await?;
    if options.json {
        print(str::from_utf8(&answer)?)
    } else {
        print(serde_json::from_slice::<Explanation>(&answer)?)
    }
}
