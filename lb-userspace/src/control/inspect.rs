//! The routes of `flows`, `explain` and `capture`.

use std::convert::Infallible;

use axum::{
    Json,
    body::Body,
    extract::{RawQuery, State},
    http::header::CONTENT_TYPE,
    response::IntoResponse,
};
use futures_util::{StreamExt, stream};
use serde::de::DeserializeOwned;
use tokio::{sync::mpsc, task::spawn_blocking};

use super::{Failure, Request, server::Daemon};
use crate::{
    inspect::{
        capture::Encoder,
        explain::{self, Explanation},
        flows::{self, Format, Listing},
    },
    kernel::Reports,
};

/// How many pieces of a stream may wait for its reader.
const BACKLOG: usize = 4;

/// A misspelt filter must not pass for none, and serde cannot refuse it in a flattened struct.
fn parse<T: DeserializeOwned + serde::Serialize>(RawQuery(text): RawQuery) -> Result<T, Failure> {
    let refuse = |cause: &dyn std::fmt::Display| {
        Failure::usage(format!("the query is not as expected: {cause}"))
    };
    let text = text.unwrap_or_default();
    let query = serde_urlencoded::from_str(&text).map_err(|error| refuse(&error))?;
    let known = serde_json::to_value(&query).map_err(|error| refuse(&error))?;
    let mut names = text.split('&').filter_map(|pair| pair.split('=').next());
    match names.find(|name| !name.is_empty() && known.get(name).is_none()) {
        Some(name) => Err(refuse(&format_args!("there is no parameter {name:?}"))),
        None => Ok(query),
    }
}

pub async fn flows(
    State(daemon): State<Daemon>,
    query: RawQuery,
) -> Result<impl IntoResponse, Failure> {
    let query: flows::Query = parse(query)?;
    let kind =
        if query.format == Format::Json { "application/json" } else { "text/plain; charset=utf-8" };
    let listing = Listing::new(daemon.view.latest().await?, query)?;
    let (sender, mut pieces) = mpsc::channel(BACKLOG);
    spawn_blocking(move || {
        listing.filter(|piece| !piece.is_empty()).try_for_each(|piece| sender.blocking_send(piece))
    });
    let pieces = stream::poll_fn(move |context| pieces.poll_recv(context));
    Ok(([(CONTENT_TYPE, kind)], Body::from_stream(pieces.map(Ok::<_, Infallible>))))
}

pub async fn explain(
    State(daemon): State<Daemon>,
    query: RawQuery,
) -> Result<Json<Explanation>, Failure> {
    explain::explain(&daemon.view.latest().await?, parse(query)?).map(Json)
}

/// The capture lasts as long as the response does.
pub async fn capture(
    State(daemon): State<Daemon>,
    query: RawQuery,
) -> Result<impl IntoResponse, Failure> {
    let query = parse(query)?;
    let (reader, mut reports) = mpsc::channel(BACKLOG);
    daemon.ask(|reply| Request::Capture { query, reader, reply }).await??;
    let mut encoder = Encoder::new(&daemon.view.latest().await?)?;
    let batches = stream::iter([Reports::default()])
        .chain(stream::poll_fn(move |context| reports.poll_recv(context)));
    let pieces = batches.map(move |batch| encoder.encode(&batch, &daemon.view.now()?));
    Ok(([(CONTENT_TYPE, "application/x-pcapng")], Body::from_stream(pieces)))
}
