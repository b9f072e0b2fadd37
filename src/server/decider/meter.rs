//! `metered: true`: what a call leaves in the records of usage.

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::{Call, Decider};
use crate::engine::decision::Decision;

/// The longest that any caller waits for the records' store.
const MAX_TIMEOUT: Duration = Duration::from_secs(5);

pub trait Meter: Send + Sync {
    /// Takes note of a call's hits. Its answer should wait for the future, which ends when they are stored.
    fn note(&self, domain: &[u8], decision: &Decision<'_>) -> Option<BoxFuture<'_, ()>>;
}

impl Decider {
    /// Notes a call's hits, if its limits are metered. The future ends when they are stored, or after `time_left`.
    /// If the wait is cut short, the hits are still stored.
    #[inline]
    pub(super) fn meter(
        &self,
        call: &Call,
        decision: &Decision<'_>,
        time_left: impl FnOnce() -> Option<Duration>,
    ) -> Option<BoxFuture<'_, ()>> {
        if !decision.rules.has_metered {
            return None;
        }
        let stored = self.meter.as_ref()?.note(&call.request.domain, decision)?;
        let timeout = time_left().map_or(MAX_TIMEOUT, |left| left.min(MAX_TIMEOUT));
        Some(Box::pin(async move { drop(tokio::time::timeout(timeout, stored).await) }))
    }
}
