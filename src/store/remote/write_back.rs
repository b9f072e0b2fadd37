//! Telling the remote store of the hits that were decided without it.

use std::{sync::Arc, time::Duration};

use futures_util::future::{join_all, join3, join4};
use tokio::{
    task::yield_now,
    time::{Instant, sleep, sleep_until},
};

use super::{
    interface::{Delta, Failure, OwnedCounter, RemoteStore, StoreKey},
    keeper::Keeper,
    options::SharedStoreOptions,
    put_back::PutBack,
    refusals::RefusalCache,
    reservations::Settler,
    sightings::Charged,
    table::SHARDS,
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

/// Hits that have waited for longer may be from before a reset, or for a counter that the store has lost.
const COMPARE_AFTER: Duration = Duration::from_millis(500);

/// How many writes are sent together, and the pause after their replies. While calls wait for the store, that
/// is 10,000 writes a second at most.
const PACE: (usize, Duration) = (100, Duration::from_millis(10));
const PACE_IN_BACKGROUND_MODE: (usize, Duration) = (2_048, Duration::ZERO);

pub struct WriteBack<R: RemoteStore> {
    pub remote: Arc<R>,
    pub view: Arc<LocalView<R::Key>>,
    pub refusals: Arc<RefusalCache<R::Key>>,
    pub settler: Arc<Settler<R>>,
    pub keeper: Keeper<R::Key>,
    pub options: SharedStoreOptions,
}

impl<R: RemoteStore> WriteBack<R> {
    pub async fn run(self: Arc<Self>) {
        let remote = &*self.remote;
        let restrictions = &self.view.pending_restrictions;
        let auditing = self.put_back().keep_auditing();
        join4(
            self.keep_visiting(),
            restrictions.keep_sending(remote),
            self.refusals.keep_writing(remote),
            auditing,
        )
        .await;
    }

    pub fn put_back(&self) -> PutBack<R> {
        PutBack { remote: self.remote.clone(), view: self.view.clone() }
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
            if self.view.is_written() {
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
            let counters =
                self.view.pending.pick(shard, |it| (it.next_visit <= by).then(|| it.counter.clone()));
            if !counters.is_empty() {
                yield_now().await;
            }
            for counter in counters {
                match self.visit(&counter) {
                    Some(waited) => writes.push(self.write(counter, waited)),
                    None => idle_visits += 1,
                }
                if writes.len() == at_once {
                    self.send(writes.drain(..)).await;
                    sleep(pause).await;
                }
            }
        }
        if !writes.is_empty() {
            self.send(writes).await;
        }
        idle_visits
    }

    async fn send(&self, writes: impl IntoIterator<Item = impl Future<Output = ()>>) {
        if let Some(_sending) = self.keeper.begin_sending().await {
            join_all(writes).await;
        }
    }

    /// If there is something to send for this counter, how long it has waited.
    fn visit(&self, counter: &OwnedCounter<R::Key>) -> Option<Duration> {
        let now = Instant::now();
        let time = self.remote.now(Some(&counter.key));
        let is_up = self.remote.is_up(&counter.key);
        // A reply that is still on its way may be older than our write, and must find the counter here.
        let linger = 2 * self.options.timeout;
        let mut waited = None;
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
                waited =
                    entry.due_since.map(|since| if entry.is_loaded { Duration::MAX } else { now - since });
            } else {
                entry.next_visit = now + RETRY.longest_pause();
            }
            0
        });
        if waited.is_none() {
            self.view.pending.remove_if(counter.id, |entry| {
                entry.due_since.is_none() && entry.hits.is_empty() && entry.last_used + linger <= now
            });
        }
        waited
    }

    async fn write(&self, counter: OwnedCounter<R::Key>, waited: Duration) {
        let limit = &counter.limit;
        let is_overdue = waited > self.options.overdue_after().unwrap_or(COMPARE_AFTER);
        let Some(delta) = self.begin_sending(&counter, is_overdue).await else { return };
        let sent_at = Instant::now();
        let mut reply = self.remote.write_back(&counter.key, limit, &delta, None).await;
        if let Ok(report) = &mut reply {
            let hits = limit.hits(delta.added.amounts()[0]) as i64 - delta.refund as i64;
            self.put_back().check(&counter, report, Charged::BeforeReport(hits)).await;
        }
        let failure = reply.as_ref().err().copied();
        let levels =
            self.view.update(&counter, self.remote.now(Some(&counter.key)), reply.ok(), |entry, _, _| {
                // A reset may have replaced the entry meanwhile.
                let Some(delta) = entry.hits.end_sending() else { return 0 };
                match failure {
                    None => {
                        entry.is_loaded = false;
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
        if self.options.sync_interval.is_some() && failure.is_none() && !is_overdue {
            self.view.sharers.note(counter.id, limit, levels, 0);
        }
    }

    /// Takes the counter's unsent hits. After an outage it is put back first, or the hits that other replicas write
    /// would pass for those that it has lost.
    async fn begin_sending(&self, counter: &OwnedCounter<R::Key>, is_overdue: bool) -> Option<Delta> {
        let mut reset_at = Moment::default();
        if counter.key.has_mark() && (is_overdue || self.view.sightings.is_in_doubt(counter.id)) {
            reset_at = self.put_back().compare(counter).await.map_or(reset_at, |it| it.mark.reset_at);
        }
        let time = self.remote.now(Some(&counter.key));
        let recent_from = time.minus(self.options.overdue_after().map_or(0, clock::micros));
        let mut delta = None;
        self.view.update(counter, time, None, |entry, _, _| {
            if entry.counter.now < reset_at && reset_at <= time {
                entry.hits.drop_unsent(&counter.limit);
            }
            delta = entry.hits.begin_sending(&counter.limit, recent_from).cloned();
            0
        });
        delta
    }
}
