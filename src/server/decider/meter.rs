//! `metered: true`: what a call leaves in the records of usage.

use std::time::Duration;

use futures_util::future::BoxFuture;

use crate::engine::decision::Decision;

/// The longest that any caller waits for the records' store.
const MAX_TIMEOUT: Duration = Duration::from_secs(5);

pub trait Meter: Send + Sync {
    /// Takes note of a call's hits. Its answer should wait for the future, which ends when they are stored.
    fn note(&self, domain: &[u8], decision: &Decision<'_>) -> Option<BoxFuture<'_, ()>>;
}

/// If the wait is cut short, the hits are still stored.
pub(super) fn wait_for(stored: BoxFuture<'_, ()>, time_left: Option<Duration>) -> BoxFuture<'_, ()> {
    let timeout = time_left.map_or(MAX_TIMEOUT, |left| left.min(MAX_TIMEOUT));
    Box::pin(async move { drop(tokio::time::timeout(timeout, stored).await) })
}
