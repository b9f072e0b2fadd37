//! `/api/explain` and `/api/reset`: one call's rules and counters.

use std::sync::Arc;

use axum::{
    Extension, Json,
    extract::{RawQuery, State, rejection::JsonRejection},
};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use super::{Replica, guard::TokenName};
use crate::{
    engine::{
        decision::{Decision, LimitResult},
        descriptor::{Request, notation},
        rules::{CounterView, Explanation, LimitView},
    },
    server::transport::error::HttpError,
};

const MAX_REASON_BYTES: usize = 1_024;

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NamedCall {
    pub domain: String,
    pub descriptors: Vec<String>,
    /// Why it is reset, for the log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct PeekResult {
    /// Whether one more hit would be let through.
    pub admitted: bool,
    /// If there is any, the counters are this replica's guess.
    pub store_trouble: Option<String>,
    #[serde(flatten)]
    pub explanation: Explanation,
}

#[derive(Serialize, Deserialize)]
pub struct Reset {
    pub counters: usize,
}

impl NamedCall {
    fn read(&self) -> Result<Request, HttpError> {
        notation::read_call(&self.domain, &self.descriptors)
            .map_err(|error| HttpError::new(StatusCode::BAD_REQUEST, error))
    }
}

pub(super) async fn explain(
    State(replica): State<Arc<Replica>>,
    RawQuery(query): RawQuery,
) -> Result<Json<PeekResult>, HttpError> {
    let mut named = NamedCall::default();
    for (name, value) in url::form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
        match &*name {
            "domain" => named.domain = value.into(),
            "descriptor" => named.descriptors.push(value.into()),
            _ => {
                return Err(HttpError::new(
                    StatusCode::BAD_REQUEST,
                    "the parameters are domain and descriptor",
                ));
            }
        }
    }
    let call = named.read()?;
    let peek = replica.decider.peek(&call, |matches, decision| PeekResult {
        admitted: decision.admitted,
        store_trouble: replica.store_trouble(),
        explanation: with_counters(matches.explain(&call), decision),
    });
    peek.await.map(Json).map_err(|error| HttpError::new(StatusCode::SERVICE_UNAVAILABLE, error))
}

fn with_counters(mut explanation: Explanation, decision: &Decision<'_>) -> Explanation {
    for LimitResult { request, rule_limit, outcome, .. } in decision.results() {
        let limits = &mut explanation.descriptors[request.descriptor].limits;
        if rule_limit.is_none() && limits.is_empty() {
            limits.push(LimitView::of(Some(request.limit)));
        }
        limits[usize::from(request.position)].counter = Some(CounterView {
            used: outcome.used,
            remaining: outcome.remaining,
            reset_seconds: outcome.reset_seconds,
            fits: outcome.fits,
            offences: request.lockout.map(|_| outcome.offences.into()),
            locked: request.lockout.map(|_| outcome.locked),
            over_share: request.fair_by.map(|_| outcome.is_over_share),
        });
    }
    explanation
}

pub(super) async fn reset(
    State(replica): State<Arc<Replica>>,
    Extension(token): Extension<TokenName>,
    body: Result<Json<NamedCall>, JsonRejection>,
) -> Result<Json<Reset>, HttpError> {
    let Json(named) = body.map_err(|error| HttpError::new(StatusCode::BAD_REQUEST, error.body_text()))?;
    let request = named.read()?;
    let reason = named.reason;
    let token = token.name;
    if reason.as_ref().is_some_and(|reason| reason.len() > MAX_REASON_BYTES) {
        return Err(HttpError::bad_request(format!("`reason` is limited to {MAX_REASON_BYTES} bytes")));
    }
    // In a task of its own, so that a client who hangs up cannot leave a change out of the log.
    let task = tokio::spawn(async move {
        let outcome = replica.decider.reset(&request).await;
        let call = notation::write_short_call(&request);
        outcome
            .inspect(|counters| info!(call, counters, token, reason, "counters reset"))
            .inspect_err(|error| warn!(call, %error, token, reason, "counters reset on this replica only"))
    });
    let outcome = task.await?;
    let counters = outcome.map_err(|error| {
        let cause =
            format!("{error}, so only this replica's own counts were reset; reset again once it is back");
        HttpError::new(StatusCode::SERVICE_UNAVAILABLE, cause)
    })?;
    Ok(Json(Reset { counters }))
}
