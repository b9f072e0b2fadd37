//! The routes of the HTTP ports, and the probes and metrics among them.

use std::sync::Arc;

use axum::{
    BoxError, Router,
    body::{Bytes, HttpBody},
    extract::{Request, State},
    http::{StatusCode, header::CONTENT_TYPE},
    middleware::from_fn_with_state,
    response::{IntoResponse, Response},
    routing::{any, get},
};
use futures_util::{FutureExt, future::Either};
use tokio::{sync::Mutex, task::spawn_blocking};
use tower::Service;

use super::{
    Health,
    forward_auth::{AUTH_PREFIX, AuthRoute},
    json::{self, JsonRoute},
};
use crate::server::{
    telemetry::Metrics,
    transport::{AdmissionControl, body::whole_body},
};

const LIVENESS_PATH: &str = "/livez";

/// What one port serves.
#[derive(Clone)]
pub struct HttpRoutes {
    pub decisions: Option<&'static DecisionRoutes>,
    pub others: Router,
}

/// These are picked ahead of the router, whose layers would cost more than a decision does.
pub struct DecisionRoutes {
    pub json: JsonRoute,
    pub auth: AuthRoute,
    /// It may lie below `/auth/`.
    pub metrics_path: Option<String>,
}

impl HttpRoutes {
    pub fn answer<B>(&self, request: Request<B>) -> impl Future<Output = Response> + Send + use<B>
    where
        B: HttpBody<Data = Bytes, Error: Into<BoxError> + Send> + Send + Unpin + 'static,
    {
        let path = request.uri().path();
        match self.decisions.filter(|routes| routes.metrics_path.as_deref() != Some(path)) {
            Some(routes) if path == json::PATH => Either::Left(Either::Left(routes.json.answer(request))),
            Some(routes) if path.starts_with(AUTH_PREFIX) => {
                Either::Left(Either::Right(routes.auth.answer(request.into_parts().0)))
            }
            _ => Either::Right(self.others.clone().call(request).map(|Ok(response)| response)),
        }
    }
}

/// Readiness, and liveness, which depends on nothing that a restart cannot mend.
pub fn health_routes(health: &Health, metrics_path: &str) -> Router {
    let readiness = Router::new().route("/healthcheck", any(healthcheck).with_state(health.clone()));
    // A route may be added only once, and metrics may have been given this path.
    if metrics_path == LIVENESS_PATH { readiness } else { readiness.route(LIVENESS_PATH, get("OK")) }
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
