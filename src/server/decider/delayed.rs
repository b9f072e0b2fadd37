//! The bounded room for calls that are being delayed.

use std::{sync::Arc, time::Duration};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::{engine::checks::Checks, server::telemetry::Metrics};

/// A call's place among those that are being delayed.
pub(super) enum RoomToWait {
    /// None of its limits delays a call.
    NotNeeded,
    Taken {
        _permit: OwnedSemaphorePermit,
    },
    /// None was left, so the call fits only with no delay.
    Full,
}

#[derive(Clone)]
pub struct DelayedCalls {
    permits: Arc<Semaphore>,
    capacity: usize,
    released: CancellationToken,
}

impl DelayedCalls {
    pub(super) fn new(capacity: usize, metrics: &Metrics) -> Self {
        let capacity = capacity.min(Semaphore::MAX_PERMITS);
        let delayed = Self {
            permits: Arc::new(Semaphore::new(capacity)),
            capacity,
            released: CancellationToken::new(),
        };
        let shared = delayed.clone();
        metrics.gauge("ratelimitd_delayed_calls", "Calls whose answer is being held.", move || {
            shared.taken() as u64
        });
        delayed
    }

    /// Takes a place for the call, if it may be delayed.
    pub(super) fn reserve(&self, checks: &mut Checks<'_>) -> RoomToWait {
        if !checks.may_delay() {
            return RoomToWait::NotNeeded;
        }
        let Ok(permit) = self.permits.clone().try_acquire_owned() else {
            checks.set_deadline(Some(0));
            return RoomToWait::Full;
        };
        RoomToWait::Taken { _permit: permit }
    }

    /// Holds a call for its delay, or until the service stops.
    pub(super) async fn wait(&self, delay: Duration) {
        let _ = tokio::time::timeout(delay, self.released.cancelled()).await;
    }

    /// How many calls hold a place.
    pub fn taken(&self) -> usize {
        self.capacity - self.permits.available_permits()
    }

    /// Ends every wait, now and from now on.
    pub fn release_all(&self) {
        self.released.cancel();
    }
}
