//! The routes of the admin API that show traffic, of this replica or of others, and those that show counters.

use std::sync::Arc;

use axum::{
    Extension, Json, Router,
    extract::{Query, State, rejection::QueryRejection},
    response::IntoResponse,
    routing::{MethodRouter, get, post},
};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use tokio::{sync::Mutex, task::spawn_blocking};

use super::{changes, counters, guard::TokenName, replicas};
use crate::{
    server::{
        decider::Decider,
        status::{
            durability::Durability,
            fleet::{Fleet, Scope, ScopeError, Section, Sections},
        },
        transport::error::HttpError,
    },
    storage::overrides::OverrideStorage,
};

pub struct Replica {
    pub decider: &'static Decider,
    pub fleet: Arc<Fleet>,
    pub overrides: OverrideStorage,
    pub durability: Arc<Durability>,
    pub has_queue: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ListQuery {
    scope: Option<ScopeName>,
    replica: Option<String>,
    pub top: Option<usize>,
    pub offset: usize,
    pub filter: String,
    pub domain: Option<String>,
    pub rule: Option<String>,
    pub keys: Option<String>,
    pub history: bool,
    pub by_rule: bool,
    pub window: Window,
    pub sort: RuleOrder,
    #[serde(skip)]
    pub token: TokenName,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ScopeName {
    All,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Window {
    #[default]
    Recent,
    Hour,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum RuleOrder {
    #[default]
    Busiest,
    Refused,
}

impl ListQuery {
    pub fn read(query: Result<Query<Self>, QueryRejection>, token: TokenName) -> Result<Self, HttpError> {
        let Query(listing) = query.map_err(|error| HttpError::bad_request(error.body_text()))?;
        Ok(Self { filter: listing.filter.to_lowercase(), token, ..listing })
    }

    /// Whether each word of the filter is in one of `texts`.
    pub fn finds<'a>(&self, texts: impl Iterator<Item = &'a str> + Clone) -> bool {
        self.filter
            .split_whitespace()
            .all(|word| texts.clone().any(|text| text.to_lowercase().contains(word)))
    }

    /// Whether the filter has the whole of `text`, as words of their own.
    pub fn spells(&self, text: &str) -> bool {
        let is_typed = |part: &str| self.filter.split_whitespace().any(|word| word == part);
        !self.filter.is_empty() && text.to_lowercase().split_whitespace().all(is_typed)
    }

    /// Whether the query asks for this domain, as the notation writes it, and the token may see it.
    pub fn allows_domain(&self, domain: &str) -> bool {
        self.domain.as_ref().is_none_or(|wanted| wanted == domain)
            && self.token.confinement.allows_written(domain)
    }
}

impl Replica {
    pub(super) fn router(self) -> Router {
        // Or the first peek at a counter could run out of time, and be answered from memory.
        self.decider.store().connect_this_thread();
        Router::new()
            .route("/api/status", view(Self::status))
            .route("/api/rules", view(Self::rules))
            .route("/api/refused", view(Self::refused))
            .route("/api/unmatched", view(Self::unmatched))
            .route("/api/replicas", get(replicas::list))
            .route("/api/changes", get(changes::list))
            .route("/api/explain", get(counters::explain))
            .route("/api/reset", post(counters::reset))
            .with_state(Arc::new(self))
    }

    pub(super) fn store_trouble(&self) -> Option<String> {
        self.decider.store().status().trouble
    }

    pub(super) async fn sections<S: Section>(&self, listing: &ListQuery) -> Result<Sections<S>, HttpError> {
        let scope = match (&listing.scope, &listing.replica) {
            (None, None) => Scope::This,
            (Some(ScopeName::All), None) => Scope::All,
            (None, Some(name)) => Scope::Named(name.clone()),
            (Some(_), Some(_)) => {
                return Err(HttpError::bad_request("give `scope` or `replica`, and not both"));
            }
        };
        self.fleet.sections(scope).await.map_err(|error| match error {
            ScopeError::Unknown => HttpError::new(StatusCode::NOT_FOUND, error),
            ScopeError::Unreadable => HttpError::new(StatusCode::SERVICE_UNAVAILABLE, error),
        })
    }
}

type MakeView<S, T> = fn(&Replica, &ListQuery, Sections<S>) -> T;

/// With many rules or replicas a view takes a while, so it is made on a thread that may block, one at a time.
fn view<S: Section, T: Serialize + 'static>(make: MakeView<S, T>) -> MethodRouter<Arc<Replica>> {
    let lock = Arc::new(Mutex::new(()));
    get(
        move |State(replica): State<Arc<Replica>>, Extension(token): Extension<TokenName>, query| async move {
            let listing = ListQuery::read(query, token)?;
            let sections = replica.sections(&listing).await?;
            let guard = lock.lock_owned().await;
            let made = spawn_blocking(move || {
                let _guard = guard;
                Json(make(&replica, &listing, sections)).into_response()
            });
            made.await.map_err(HttpError::from)
        },
    )
}
