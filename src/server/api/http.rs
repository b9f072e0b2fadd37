//! The routes of the HTTP ports: `/json`, the probes and metrics.

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    middleware::from_fn_with_state,
    response::{IntoResponse, Response},
    routing::{any, get},
};
use tokio::{sync::Mutex, task::spawn_blocking};

use super::{Health, JsonGuard, json};
use crate::server::{
    decider::Decider,
    telemetry::Metrics,
    transport::{AdmissionControl, body::whole_body},
};

const LIVENESS_PATH: &str = "/livez";

/// Readiness, and liveness, which depends on nothing that a restart cannot mend.
pub fn health_routes(health: &Health, metrics_path: &str) -> Router {
    let readiness = Router::new().route("/healthcheck", any(healthcheck).with_state(health.clone()));
    // A route may be added only once, and metrics may have been given this path.
    if metrics_path == LIVENESS_PATH { readiness } else { readiness.route(LIVENESS_PATH, get("OK")) }
}

pub fn json_route(
    decider: &'static Decider,
    guard: JsonGuard,
    admission: AdmissionControl,
    shadow_mode: bool,
) -> Router {
    Router::new().route("/json", json::route(decider, guard, admission, shadow_mode))
}

pub fn metrics_route(path: &str, metrics: Arc<Metrics>, admission: AdmissionControl) -> Router {
    let scrapes = get(scrape).route_layer(from_fn_with_state(admission.leak(), whole_body));
    Router::new().route(path, scrapes.with_state(Arc::new(Mutex::new(metrics))))
}

/// Limits the size, time and number of the requests that `router` takes.
pub fn bounded(router: Router, admission: AdmissionControl) -> Router {
    router.layer(from_fn_with_state(admission.leak(), whole_body))
}

async fn healthcheck(State(health): State<Health>) -> (StatusCode, &'static str) {
    if health.is_ready().await {
        (StatusCode::OK, "OK")
    } else {
        (StatusCode::INTERNAL_SERVER_ERROR, "not ready")
    }
}

async fn scrape(State(metrics): State<Arc<Mutex<Arc<Metrics>>>>) -> Response {
    // With many rules the page takes longer to write than a call may wait. One at a time, or a flood
    // of scrapes would take every core.
    let metrics = metrics.lock_owned().await;
    match spawn_blocking(move || metrics.render()).await {
        Ok(Ok(page)) => ([(CONTENT_TYPE, Metrics::CONTENT_TYPE)], page).into_response(),
        _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
