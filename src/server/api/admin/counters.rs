//! `/api/explain` and `/api/reset`: one caller's rules and counters.

use std::sync::Arc;

use axum::{
    Extension, Json,
    extract::{RawQuery, State, rejection::JsonRejection},
};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use super::{Replica, confined, guard::TokenName};
use crate::{
    engine::{
        descriptor::{Request, notation},
        requests,
        rules::{Explanation, Walk},
    },
    server::{
        decider::Inspection,
        status::changes::{self, RuleName},
        transport::error::HttpError,
    },
};

const MAX_REASON_BYTES: usize = 1_024;

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NamedCall {
    pub domain: String,
    pub descriptors: Vec<String>,
    /// Why it is reset, for the log and the list of changes.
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
        requests::read_call(&self.domain, &self.descriptors)
            .map_err(|error| HttpError::new(StatusCode::BAD_REQUEST, error))
    }
}

pub(super) async fn explain(
    State(replica): State<Arc<Replica>>,
    Extension(token): Extension<TokenName>,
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
    let rules = replica.decider.rules();
    confined::check_call(&token.confinement, &rules, &call)?;
    let peek = Inspection::new(replica.decider, &rules, &call, None).peek().await;
    let (admitted, explanation) =
        peek.map_err(|error| HttpError::new(StatusCode::SERVICE_UNAVAILABLE, error))?;
    Ok(Json(PeekResult { admitted, store_trouble: replica.store_trouble(), explanation }))
}

pub(super) async fn reset(
    State(replica): State<Arc<Replica>>,
    Extension(token): Extension<TokenName>,
    body: Result<Json<NamedCall>, JsonRejection>,
) -> Result<Json<Reset>, HttpError> {
    let Json(named) = body.map_err(|error| HttpError::new(StatusCode::BAD_REQUEST, error.body_text()))?;
    let request = named.read()?;
    // The same rules serve the check and the reset, so that no reload comes between them.
    let rules = replica.decider.rules();
    confined::check_call(&token.confinement, &rules, &request)?;
    let reason = named.reason;
    let token = token.name;
    if reason.as_ref().is_some_and(|reason| reason.len() > MAX_REASON_BYTES) {
        return Err(HttpError::bad_request(format!("`reason` is limited to {MAX_REASON_BYTES} bytes")));
    }
    // In a task of its own, so that a client who hangs up cannot leave a change out of the log.
    let task = tokio::spawn(async move {
        let inspection = Inspection::new(replica.decider, &rules, &request, None);
        let outcome = inspection.reset().await;
        // Or a kill would bring the old counts back from the last snapshot. The store logs a failure itself.
        let store = replica.decider.store().clone();
        let _ = tokio::task::spawn_blocking(move || store.save()).await;
        let call = notation::write_short_call(&request);
        match &outcome {
            Ok(counters) => info!(call, counters, token, reason, "counters reset"),
            Err(error) => warn!(call, %error, token, reason, "counters reset on this replica only"),
        }
        let rules = rules_with_limits(inspection.explain());
        let counters = outcome.as_ref().ok().copied();
        replica.fleet.this.resets.add(changes::Reset { call: &request, rules, counters, token, reason });
        outcome
    });
    let outcome = task.await?;
    let counters = outcome.map_err(|error| {
        let cause =
            format!("{error}, so only this replica's own counts were reset; reset again once it is back");
        HttpError::new(StatusCode::SERVICE_UNAVAILABLE, cause)
    })?;
    Ok(Json(Reset { counters }))
}

fn rules_with_limits(Explanation { domain, descriptors, .. }: Explanation) -> Vec<RuleName> {
    let name = |walk: Walk| {
        Some(RuleName { domain: walk.domain.unwrap_or_else(|| domain.clone()), rule: walk.rule? })
    };
    descriptors.into_iter().filter(|walk| !walk.limits.is_empty()).filter_map(name).collect()
}
