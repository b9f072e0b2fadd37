//! The queue's statistics, its waiting calls and its dead letters.

use axum::{
    Extension, Json, Router,
    extract::{
        FromRequestParts, Query,
        rejection::{JsonRejection, QueryRejection},
    },
    response::{IntoResponse, Response},
    routing::{get, post},
};
use http::{StatusCode, request::Parts};
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::info;

use super::guard::TokenName;
use crate::server::{
    queue::{DeadLetterPage, Queue, Retried, WaitingPage},
    transport::error::HttpError,
};

const DEFAULT_PAGE: u32 = 100;
const MAX_PAGE: u32 = 200;

type JsonResult<T> = Result<Json<T>, HttpError>;

pub fn router(queue: Option<Queue>) -> Router {
    Router::new()
        .route("/api/overflow", get(summary))
        .route("/api/queue", get(list_waiting))
        .route("/api/queue/cancel", post(cancel))
        .route("/api/dead-letters", get(list))
        .route("/api/dead-letters/retry", post(retry))
        .route("/api/dead-letters/clear", post(clear))
        .with_state(queue)
}

impl FromRequestParts<Option<Queue>> for Queue {
    type Rejection = Response;

    async fn from_request_parts(_: &mut Parts, queue: &Option<Self>) -> Result<Self, Self::Rejection> {
        const NONE: &str = "there is no queue: it needs --overflow-webhook, and Redis or a state folder";
        queue.clone().ok_or_else(|| HttpError::new(StatusCode::NOT_FOUND, NONE).into_response())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PageRange {
    #[serde(default)]
    offset: u32,
    limit: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WaitingRange {
    counter: Option<String>,
    #[serde(default)]
    offset: u32,
    limit: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CallSelection {
    id: Option<String>,
    counter: Option<String>,
    #[serde(default)]
    all: bool,
}

/// All must be asked for, so that a forgotten id cannot mean it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LetterSelection {
    id: Option<String>,
    #[serde(default)]
    all: bool,
}

async fn summary(queue: Queue, Extension(token): Extension<TokenName>) -> JsonResult<Value> {
    queue.summary(&token.confinement).await.map(Json).map_err(unavailable)
}

async fn list(
    queue: Queue,
    Extension(token): Extension<TokenName>,
    range: Result<Query<PageRange>, QueryRejection>,
) -> JsonResult<DeadLetterPage> {
    let Query(PageRange { offset, limit }) =
        range.map_err(|error| HttpError::new(error.status(), error.body_text()))?;
    queue.dead_letters(&token.confinement, offset, page_size(limit)?).await.map(Json).map_err(unavailable)
}

async fn list_waiting(
    queue: Queue,
    Extension(token): Extension<TokenName>,
    range: Result<Query<WaitingRange>, QueryRejection>,
) -> JsonResult<WaitingPage> {
    let Query(WaitingRange { counter, offset, limit }) =
        range.map_err(|error| HttpError::new(error.status(), error.body_text()))?;
    queue
        .waiting_calls(&token.confinement, counter_name(counter)?, offset, page_size(limit)?)
        .await
        .map(Json)
        .map_err(unavailable)
}

fn page_size(limit: Option<u32>) -> Result<u32, HttpError> {
    let too_large = || HttpError::new(StatusCode::BAD_REQUEST, format!("`limit` is {MAX_PAGE} at most"));
    Some(limit.unwrap_or(DEFAULT_PAGE)).filter(|&limit| limit <= MAX_PAGE).ok_or_else(too_large)
}

fn counter_name(counter: Option<String>) -> Result<Option<String>, HttpError> {
    const EXPECTED: &str =
        "`counter` must be a name as the list of waiting calls gives it, which starts with rl1:{";
    match counter {
        Some(name) if !name.starts_with("rl1:{") || name.contains(' ') => {
            Err(HttpError::new(StatusCode::BAD_REQUEST, EXPECTED))
        }
        counter => Ok(counter),
    }
}

async fn cancel(
    queue: Queue,
    Extension(token): Extension<TokenName>,
    selection: Result<Json<CallSelection>, JsonRejection>,
) -> JsonResult<Value> {
    const EXPECTED: &str = r#"send one of {"id": "…"}, {"counter": "…"} and {"all": true}"#;
    let Json(CallSelection { id, counter, all }) =
        selection.map_err(|error| HttpError::new(StatusCode::BAD_REQUEST, error.body_text()))?;
    if [id.is_some(), counter.is_some(), all].into_iter().filter(|&given| given).count() != 1 {
        return Err(HttpError::new(StatusCode::BAD_REQUEST, EXPECTED));
    }
    let counter = counter_name(counter)?;
    run_to_completion(async move {
        let cancelled = match id.clone() {
            Some(id) => queue.cancel(&token.confinement, id).await,
            None => queue.cancel_all(&token.confinement, counter.clone()).await,
        };
        let cancelled = cancelled.map_err(unavailable)?;
        if id.is_some() && cancelled == 0 {
            return Err(HttpError::new(StatusCode::NOT_FOUND, "no waiting call has this id"));
        }
        info!(id, counter, cancelled, "waiting calls cancelled");
        Ok(Json(json!({ "cancelled": cancelled })))
    })
    .await
}

async fn retry(
    queue: Queue,
    Extension(token): Extension<TokenName>,
    selection: Result<Json<LetterSelection>, JsonRejection>,
) -> JsonResult<Retried> {
    let id = chosen(selection)?;
    run_to_completion(async move {
        let done = queue.retry(&token.confinement, id.clone()).await.map_err(unavailable)?;
        found(id.as_deref(), done.retried + done.no_room)?;
        info!(id, retried = done.retried, no_room = done.no_room, "dead letters retried");
        Ok(Json(done))
    })
    .await
}

async fn clear(
    queue: Queue,
    Extension(token): Extension<TokenName>,
    selection: Result<Json<LetterSelection>, JsonRejection>,
) -> JsonResult<Value> {
    let id = chosen(selection)?;
    run_to_completion(async move {
        let cleared = queue.clear(&token.confinement, id.clone()).await.map_err(unavailable)?;
        found(id.as_deref(), cleared)?;
        info!(id, cleared, "dead letters cleared");
        Ok(Json(json!({ "cleared": cleared })))
    })
    .await
}

/// `None` is all of them.
fn chosen(selection: Result<Json<LetterSelection>, JsonRejection>) -> Result<Option<String>, HttpError> {
    match selection.map_err(|error| HttpError::new(StatusCode::BAD_REQUEST, error.body_text()))? {
        Json(LetterSelection { id, all }) if all == id.is_none() => Ok(id),
        _ => Err(HttpError::new(StatusCode::BAD_REQUEST, r#"send either {"id": "…"} or {"all": true}"#)),
    }
}

fn found(id: Option<&str>, letters: u64) -> Result<(), HttpError> {
    match (id, letters) {
        (Some(_), 0) => Err(HttpError::new(StatusCode::NOT_FOUND, "no dead letter has this id")),
        _ => Ok(()),
    }
}

/// A change is finished and logged even if its client hangs up.
async fn run_to_completion<T: Send + 'static>(
    change: impl Future<Output = JsonResult<T>> + Send + 'static,
) -> JsonResult<T> {
    tokio::spawn(change).await.map_err(|error| unavailable(error.into()))?
}

fn unavailable(cause: anyhow::Error) -> HttpError {
    HttpError::new(StatusCode::SERVICE_UNAVAILABLE, cause)
}
