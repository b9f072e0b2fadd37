//! The bounded room for calls that are being delayed.

use std::{sync::Arc, time::Duration};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, TryAcquireError};
use tokio_util::sync::CancellationToken;

use crate::{engine::checks::Checks, server::telemetry::Metrics};

pub(super) type DelayPermit = OwnedSemaphorePermit;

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

    /// A permit to wait, if the call may be delayed. When none is left, the call fits only with no delay.
    pub(super) fn reserve(&self, checks: &mut Checks<'_>) -> Result<Option<DelayPermit>, TryAcquireError> {
        let permit = checks.may_delay().then(|| self.permits.clone().try_acquire_owned());
        permit.transpose().inspect_err(|_| checks.set_deadline(Some(0)))
    }

    pub(super) async fn wait(&self, delay: Duration) {
        let _ = tokio::time::timeout(delay, self.released.cancelled()).await;
    }

    pub fn taken(&self) -> usize {
        self.capacity - self.permits.available_permits()
    }

    /// Ends every wait, now and from now on.
    pub fn release_all(&self) {
        self.released.cancel();
    }
}
