//! The daemon's end of the control socket.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use anyhow::{Context, Result};
use axum::{
    Json, Router,
    body::Bytes,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde::de::DeserializeOwned;
use tokio::{
    net::UnixListener,
    sync::{mpsc, oneshot},
};

use super::{Action, Command, Failure, Request, Weighting, inspect, status::Status};
use crate::{daemon::View, ledger::Admin};

#[derive(Clone)]
pub struct Daemon {
    requests: mpsc::Sender<Request>,
    pub view: View,
}

/// The caller must hold the state folder's lock.
pub fn serve(socket: &Path, view: View) -> Result<mpsc::Receiver<Request>> {
    _ = fs::remove_file(socket);
    let listener = UnixListener::bind(socket)
        .with_context(|| format!("cannot listen on {}", socket.display()))?;
    fs::set_permissions(socket, fs::Permissions::from_mode(0o600))?;

    let set = |admin| {
        post(async move |State(daemon): State<Daemon>, body: Bytes| {
            daemon.command(parse(&body)?, Action::Set(admin)).await
        })
    };
    let attend = |present| {
        post(async move |State(daemon): State<Daemon>| {
            daemon.ask(|reply| Request::Attend { present, reply }).await?
        })
    };
    let (sender, requests) = mpsc::channel(64);
    let router = Router::new()
        .route("/v1/status", get(status))
        .route("/v1/flows", get(inspect::flows))
        .route("/v1/explain", get(inspect::explain))
        .route("/v1/capture", get(inspect::capture))
        .route(
            "/v1/reload",
            post(async |State(daemon): State<Daemon>| daemon.ask(Request::Reload).await?),
        )
        .route(
            "/v1/detach",
            post(async |State(daemon): State<Daemon>| daemon.ask(Request::Detach).await?),
        )
        .route("/v1/drain", set(Admin::Draining))
        .route("/v1/disable", set(Admin::Disabled))
        .route("/v1/enable", set(Admin::Enabled))
        .route("/v1/weight", post(weight))
        .route("/v1/leave", attend(false))
        .route("/v1/join", attend(true))
        .with_state(Daemon { requests: sender, view });
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(requests)
}

impl Daemon {
    pub async fn ask<T>(
        &self,
        request: impl FnOnce(oneshot::Sender<T>) -> Request,
    ) -> Result<T, Failure> {
        let (reply, answer) = oneshot::channel();
        _ = self.requests.send(request(reply)).await;
        answer.await.map_err(|_| Failure::internal("the daemon is exiting"))
    }

    async fn command(&self, target: super::Target, action: Action) -> Result<(), Failure> {
        self.ask(|reply| Request::Command(Command { target, action }, reply)).await?
    }
}

/// It ignores the content type, which `curl -d` sets to something else.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(body)
        .map_err(|error| Failure::usage(format!("the request's body is not as expected: {error}")))
}

async fn status(State(daemon): State<Daemon>) -> Result<Json<Status>, Failure> {
    let snapshot = daemon.view.latest().await?;
    let status = tokio::task::spawn_blocking(move || Status::new(&snapshot)).await;
    status.map(Json).map_err(|error| Failure::internal(error.to_string()))
}

async fn weight(State(daemon): State<Daemon>, body: Bytes) -> Result<(), Failure> {
    let Weighting { target, weight } = parse(&body)?;
    daemon.command(target, Action::Weight(weight)).await
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let code =
            if self.is_usage { StatusCode::BAD_REQUEST } else { StatusCode::INTERNAL_SERVER_ERROR };
        (code, Json(self)).into_response()
    }
}
