//! Sets the expiry of the Go service's keys that an increment may have created without one.

use std::{collections::HashSet, sync::Arc, time::Duration};

use parking_lot::{Mutex, MutexGuard};

use super::{job::Job, router::Router};
use crate::net::Backoff;

const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
const RETRIES: u32 = 7;
/// A shard that hangs fails every call, and the retries must not crowd out the jobs for the others.
const MAX_KEYS: usize = 4_096;

/// The keys whose expiry is being set.
#[derive(Default)]
pub struct PendingExpiries(Mutex<HashSet<Vec<u8>>>);

impl PendingExpiries {
    /// Runs the job in the background until it succeeds, unless one is running for its key.
    pub fn set(self: Arc<Self>, router: Arc<Router>, job: Job) {
        if !self.begin(&job.keys[0]) {
            return;
        }
        let job = Arc::new(job);
        tokio::spawn(async move {
            let mut backoff = BACKOFF;
            for _ in 0..=RETRIES {
                if router.run(job.clone()).await.is_ok() {
                    break;
                }
                backoff.wait().await;
            }
            self.keys().remove(&job.keys[0]);
        });
    }

    fn begin(&self, key: &[u8]) -> bool {
        let mut keys = self.keys();
        keys.len() < MAX_KEYS && keys.insert(key.to_vec())
    }

    fn keys(&self) -> MutexGuard<'_, HashSet<Vec<u8>>> {
        self.0.lock()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_is_retried_once_at_a_time_and_only_so_many_are() {
        let pending = PendingExpiries::default();
        assert!(pending.begin(b"a") && !pending.begin(b"a"));
        let begun = (0..2 * MAX_KEYS).filter(|number| pending.begin(&number.to_le_bytes())).count();
        assert_eq!(begun, MAX_KEYS - 1);
    }
}
