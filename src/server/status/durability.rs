//! Saying so, in the log and in the status, while rules are metered or have credit on a store that can lose data.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use crate::{net::Backoff, server::decider::Decider, storage::Storage};

/// How soon a reload that turns metering on is noticed.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const ASKING_INTERVAL: Duration = Duration::from_secs(30);

/// Redis may be starting, or may never say.
const WHILE_SILENT: Backoff = Backoff::new(POLL_INTERVAL, Duration::from_secs(300));

const NO_FOLDER: &str = "there is no persistence (set --state-dir to a folder, or a Redis --store)";

pub struct Durability {
    storage: Storage,
    decider: &'static Decider,
    warning: Mutex<Option<String>>,
}

impl Durability {
    pub fn new(storage: Storage, decider: &'static Decider) -> Arc<Self> {
        Arc::new(Self { storage, decider, warning: Mutex::default() })
    }

    pub fn warning(&self) -> Option<String> {
        self.warning.lock().clone().filter(|_| self.is_at_stake())
    }

    /// Keeps the warning current, for good. The store is asked only while something is at stake.
    pub async fn follow(self: Arc<Self>) {
        let mut next = Instant::now();
        let mut backoff = WHILE_SILENT;
        loop {
            if Instant::now() >= next && self.is_at_stake() {
                let has_answered = self.check().await;
                next = Instant::now() + if has_answered { ASKING_INTERVAL } else { backoff.next_pause() };
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Ends when the log has the warning, if one is due, or when the store has had a moment to answer.
    pub async fn first_check(self: Arc<Self>) {
        if self.is_at_stake() {
            let _ = timeout(POLL_INTERVAL, self.check()).await;
        }
    }

    fn is_at_stake(&self) -> bool {
        let rules = self.decider.rules();
        rules.has_metered || rules.has_credit
    }

    /// Logs a change in the warning. Returns whether the store has said how it keeps data.
    async fn check(&self) -> bool {
        let risks = match &self.storage.redis {
            Some(redis) => redis.risks_to_data().await,
            None => Some(Vec::from_iter(self.storage.folder.is_none().then_some(NO_FOLDER))),
        };
        let Some(risks) = risks else { return false };
        let cause = risks.join(", and ");
        let stake = match self.decider.rules().has_metered {
            true => "rules are metered, but usage",
            false => "rules have credit, but what is spent of it",
        };
        let warning = (!risks.is_empty()).then(|| format!("{stake} can be lost: {cause}"));
        let earlier = std::mem::replace(&mut *self.warning.lock(), warning.clone());
        match warning {
            same if same == earlier => {}
            Some(warning) => warn!("{warning}"),
            None => info!("the store now keeps usage safely"),
        }
        true
    }
}
