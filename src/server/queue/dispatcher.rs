//! Claims the queues that are due, and starts a delivery for each.

use std::time::Duration;

use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{Queue, delivery::Delivery};
use crate::server::{decider::Decider, settings::Credential};

/// How soon a queue that another replica has left is noticed.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const STATS_INTERVAL: Duration = Duration::from_secs(1);

/// How long deliveries that are under way may hold up a shutdown. Longer ones are made again.
const GRACE: Duration = Duration::from_secs(2);

pub struct Dispatcher {
    pub queue: Queue,
    pub decider: &'static Decider,
}

impl Dispatcher {
    /// Ends after `stop`, or if a delivery panics or the store's thread dies.
    pub async fn run(self, stop: CancellationToken) {
        let mut deliveries = JoinSet::new();
        let count = async {
            loop {
                let _ = self.queue.queue_store.restore_lost().await;
                let _ = self.queue.refresh_stats().await;
                sleep(STATS_INTERVAL).await;
            }
        };
        tokio::select! {
            () = self.dispatch(&mut deliveries, &stop) => {}
            () = count => {}
            () = self.queue.queue_store.stopped() => {}
            () = Credential::watch(self.queue.secret.clone()) => {}
            () = async { stop.cancelled().await; sleep(GRACE).await } => {}
        }
    }

    /// A queue has one delivery at a time, and then goes behind the others that are due. So one
    /// that hangs takes a single slot, and a long one starves none.
    async fn dispatch(&self, deliveries: &mut JoinSet<()>, stop: &CancellationToken) {
        let Queue { queue_store, settings, wake, .. } = &self.queue;
        while !stop.is_cancelled() {
            let mut pause = POLL_INTERVAL;
            let free_slots = usize::from(settings.overflow_concurrency) - deliveries.len();
            // The store logs its own errors.
            if free_slots > 0
                && let Ok((claims, next)) = queue_store.claim(free_slots).await
            {
                pause = next.map_or(pause, |next| next.min(pause));
                for claim in claims {
                    deliveries.spawn(Delivery::new(self.queue.clone(), self.decider, claim).run());
                }
            }
            let mut ended = tokio::select! {
                Some(ended) = deliveries.join_next() => Some(ended),
                _ = timeout(pause, wake.notified()) => None,
                () = stop.cancelled() => None,
            };
            while let Some(delivery) = ended.take().or_else(|| deliveries.try_join_next()) {
                if delivery.is_err() {
                    return;
                }
            }
        }
        let _ = queue_store.restore_lost().await;
        while deliveries.join_next().await.is_some() {}
    }
}
