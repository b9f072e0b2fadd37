//! Telling the remote store of the hits that were decided without it.

use std::{sync::Arc, time::Duration};

use futures_util::future::{join_all, join3};
use tokio::{
    task::yield_now,
    time::{Instant, sleep, sleep_until},
};

use super::{
    interface::{Delta, Failure, OwnedCounter, RemoteStore},
    options::SharedStoreOptions,
    pending_table::SHARDS,
    refusals::RefusalCache,
    reservations::Settler,
    view::LocalView,
};
use crate::engine::{clock, clock::Moment};
use crate::net::Backoff;

const INTERVAL: Duration = Duration::from_millis(100);
/// The longest that a counter waits after the store did not take its hits. It stays short, because until they
/// are written the other replicas admit too much.
const RETRY_AFTER: Duration = Duration::from_millis(250);
const RETRY: Backoff = Backoff::new(INTERVAL, RETRY_AFTER);
/// For a counter that only waits for its lost hits to expire.
const REVISIT_AFTER: Duration = Duration::from_secs(5);
/// Keeps visits that send nothing to a few percent of a core, however many counters wait out an outage.
const REST_PER_IDLE_VISIT: Duration = Duration::from_micros(20);

/// How many writes are sent together, and the pause after their replies. While calls wait for the store, that
/// is 10,000 writes a second at most.
const PACE: (usize, Duration) = (100, Duration::from_millis(10));
const PACE_IN_BACKGROUND_MODE: (usize, Duration) = (2_048, Duration::ZERO);

pub struct WriteBack<R: RemoteStore> {
    pub remote: Arc<R>,
    pub view: Arc<LocalView<R::Key>>,
    pub refusals: Arc<RefusalCache<R::Key>>,
    pub settler: Arc<Settler<R>>,
    pub options: SharedStoreOptions,
}

impl<R: RemoteStore> WriteBack<R> {
    pub async fn run(self: Arc<Self>) {
        let remote = &*self.remote;
        let restrictions = &self.view.pending_restrictions;
        join3(self.keep_visiting(), restrictions.keep_sending(remote), self.refusals.keep_writing(remote))
            .await;
    }

    async fn keep_visiting(&self) {
        loop {
            let started = Instant::now();
            let idle_visits = self.visit_all(started).await;
            sleep_until(
                started
                    + self.options.sync_interval.unwrap_or(INTERVAL).max(REST_PER_IDLE_VISIT * idle_visits),
            )
            .await;
        }
    }

    /// Ends when all is written back. A store that is down may come back meanwhile.
    pub async fn flush(&self) {
        let remote = &*self.remote;
        let restrictions = &self.view.pending_restrictions;
        let mut backoff = RETRY;
        loop {
            let visits = self.visit_all(Instant::now() + RETRY_AFTER);
            join3(visits, restrictions.send(remote), self.refusals.write_all(remote)).await;
            self.settler.send().await;
            if self.view.pending.is_written()
                && restrictions.is_written()
                && self.view.reservations.is_written()
            {
                return;
            }
            backoff.wait().await;
        }
    }

    /// Visits the counters whose turn comes by then. Returns how many of them had nothing that could be sent.
    async fn visit_all(&self, by: Instant) -> u32 {
        let (at_once, pause) =
            if self.options.sync_interval.is_some() { PACE_IN_BACKGROUND_MODE } else { PACE };
        let mut writes = Vec::new();
        let mut idle_visits = 0;
        for shard in 0..SHARDS {
            let counters = self.view.pending.to_visit(shard, by);
            if !counters.is_empty() {
                yield_now().await;
            }
            for counter in counters {
                match self.visit(&counter) {
                    Some(delta) => writes.push(self.write(counter, delta)),
                    None => idle_visits += 1,
                }
                if writes.len() == at_once {
                    join_all(writes.drain(..)).await;
                    sleep(pause).await;
                }
            }
        }
        join_all(writes).await;
        idle_visits
    }

    /// What to send for this counter, if anything.
    fn visit(&self, counter: &OwnedCounter<R::Key>) -> Option<Delta> {
        let now = Instant::now();
        let time = self.remote.now(Some(&counter.key));
        let is_up = self.remote.is_up(&counter.key);
        let recent_from =
            Moment(time.0.saturating_sub(self.options.overdue_after().map_or(0, clock::micros)));
        // A reply that is still on its way may be older than our write, and must find the counter here.
        let linger = 2 * self.options.timeout;
        let mut delta = None;
        self.view.update(counter, time, None, |entry, _, _| {
            // In the background mode even a refused caller needs news, unless it left long ago.
            let must_ask =
                self.options.overdue_after().is_some_and(|overdue| now < entry.last_used + overdue);
            if !entry.hits.has_unsent() && !must_ask {
                entry.due_since = None;
            }
            if entry.due_since.is_none() {
                entry.next_visit =
                    now + if entry.hits.is_empty() { linger.min(REVISIT_AFTER) } else { REVISIT_AFTER };
            } else if is_up {
                delta = entry.hits.begin_sending(&counter.limit, recent_from).cloned();
            } else {
                entry.next_visit = now + RETRY.longest_pause();
            }
            0
        });
        if delta.is_none() {
            self.view.pending.remove_if(counter.id, |entry| {
                entry.due_since.is_none() && entry.hits.is_empty() && entry.last_used + linger <= now
            });
        }
        delta
    }

    async fn write(&self, counter: OwnedCounter<R::Key>, delta: Delta) {
        let limit = &counter.limit;
        let sent_at = Instant::now();
        let reply = self.remote.write_back(&counter.key, limit, &delta, None).await;
        let failure = reply.as_ref().err().copied();
        self.view.update(&counter, self.remote.now(Some(&counter.key)), reply.ok(), |entry, _, _| {
            // A reset may have replaced the entry meanwhile.
            let Some(delta) = entry.hits.end_sending() else { return 0 };
            match failure {
                None => {
                    entry.due_since =
                        Some(sent_at).filter(|_| entry.last_used > sent_at || entry.hits.has_unsent())
                }
                Some(Failure::Unknown) => entry.hits.add_lost(limit, &delta.added),
                Some(_) => entry.hits.restore(limit, &delta),
            }
            entry.last_used = Instant::now();
            entry.next_visit =
                entry.last_used + if failure.is_some() { RETRY.longest_pause() } else { Duration::ZERO };
            0
        });
    }
}
