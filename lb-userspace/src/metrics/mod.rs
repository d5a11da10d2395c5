//! The `metrics` listener, for Prometheus.
//!
//! Anyone who can reach it may connect, so its clients share a bounded part of the daemon: a few
//! descriptors, one thread, and a fixed amount of memory.

mod families;
mod page;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use axum::{
    Router,
    body::Bytes,
    http::{StatusCode, header},
    routing::get,
};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{
    net::TcpListener,
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot},
    task::spawn_blocking,
    time::timeout,
};

use crate::{
    daemon::View,
    task::{self, Task},
};

const MOST_CLIENTS: usize = 64;
/// For a client to ask, and to read the answer.
const PATIENCE: Duration = Duration::from_secs(30);
const LONGEST_REQUEST: usize = 16 << 10;
/// The bytes of pages that clients have yet to read. Further scrapes wait for room.
const MOST_UNREAD: usize = 256 << 20;

/// A client's wish for a page.
type Order = oneshot::Sender<Bytes>;

pub fn listen(address: SocketAddr, view: View) -> Result<Task> {
    let listener = task::listen(address)?;
    let (orders, ordered) = mpsc::channel(MOST_CLIENTS);
    Ok(task::spawn(async move {
        tokio::select! {
            () = accept(listener, router(orders)) => {}
            Err(error) = publish(&view, ordered) => log::warn!("`metrics` has stopped: {error:#}"),
        }
    }))
}

fn router(orders: mpsc::Sender<Order>) -> Router {
    let scrape = async move || {
        let (order, page) = oneshot::channel();
        _ = orders.send(order).await;
        let page = page.await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
        Ok::<_, StatusCode>(([(header::CONTENT_TYPE, page::CONTENT_TYPE)], page))
    };
    Router::new()
        .route("/metrics", get(scrape))
        .fallback((StatusCode::NOT_FOUND, "Weir's metrics are at /metrics\n"))
}

async fn accept(listener: TcpListener, router: Router) {
    let mut http = http1::Builder::new();
    http.keep_alive(false).half_close(true).max_buf_size(LONGEST_REQUEST);
    let serve = |stream| {
        let service = TowerToHyperService::new(router.clone());
        timeout(PATIENCE, http.serve_connection(TokioIo::new(stream), service))
    };
    task::accept(listener, MOST_CLIENTS, serve).await;
}

/// Writes one page at a time, for all who asked before it was begun. So none is ever stale.
async fn publish(view: &View, mut ordered: mpsc::Receiver<Order>) -> Result<()> {
    let room = Arc::new(Semaphore::new(MOST_UNREAD));
    let mut orders = Vec::new();
    while ordered.recv_many(&mut orders, MOST_CLIENTS).await > 0 {
        let snapshot = view.latest().await?;
        let text = spawn_blocking(move || families::write(&snapshot)).await?;
        let room = room.clone().acquire_many_owned(text.len().min(MOST_UNREAD) as u32).await?;
        let page = Bytes::from_owner(Unread { text, _room: room });
        for order in orders.drain(..) {
            _ = order.send(page.clone());
        }
    }
    Ok(())
}

/// A page, which gives its room back when its last reader is done.
struct Unread {
    text: String,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Unread {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}
