//! The admin port, for operators.

mod changes;
mod confined;
mod counters;
mod effect;
mod etag;
mod guard;
mod overrides;
mod paging;
mod queue;
mod refused;
mod replica;
mod replicas;
mod search;
mod status;
mod traffic;
mod unmatched;
mod usage;

use std::sync::Arc;

use axum::{Router, middleware::from_fn_with_state};
use http::StatusCode;

pub use self::{
    changes::ChangeList,
    counters::{NamedCall, PeekResult, Reset},
    effect::Effect,
    guard::AdminGuard,
    overrides::{
        ImportResult, MAX_IMPORTED_AT_ONCE, OverrideApi, OverridePage, OverrideRow, OverrideWritePage,
    },
    paging::MAX_PAGE_SIZE,
    refused::{Refused, RefusedList},
    replica::Replica,
    replicas::ReplicaList,
    traffic::{LimitRow, RuleList, RuleRow},
    unmatched::UnmatchedList,
    usage::{INCOMPLETE_HEADER, UsageApi, UsagePage},
};
use crate::server::{
    go_compat::{self, stats::CompatStats},
    queue::Queue,
    status::page,
    transport::error::HttpError,
};

/// Every route under `/api` is behind the guard.
pub fn router(
    guard: AdminGuard,
    replica: Replica,
    go_stats: Option<Arc<CompatStats>>,
    queue: Option<Queue>,
    overrides: OverrideApi,
    usage: UsageApi,
) -> Router {
    Router::new()
        .merge(go_compat::pages::router(replica.decider, go_stats))
        .merge(page::router())
        .merge(replica.router())
        .merge(queue::router(queue))
        .merge(overrides.router())
        .merge(usage.router())
        .fallback(async || HttpError::new(StatusCode::NOT_FOUND, "there is no such route"))
        .method_not_allowed_fallback(async || {
            HttpError::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method")
        })
        .layer(from_fn_with_state(guard, guard::layer))
}
