//! Collects calls' hits, and adds them to the store. While the store fails, they wait in memory.

use std::{
    mem,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use indexmap::{IndexMap, map::Entry};
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};
use tracing::warn;

use super::{
    events,
    file::UsageFile,
    in_force::{LimitsInForce, moved_end},
    record,
    record::{UsageDelta, UsageRecord},
    redis::RedisUsage,
    usage_store::{READ_AT_ONCE, UsageStore},
};
use crate::{
    engine::{
        algorithm::MAX_HITS,
        clock,
        decision::{Decision, LimitResult},
    },
    server::{
        decider::{Decider, Meter},
        queue::Queue,
        settings::UsageSettings,
        telemetry::{Metrics, logs::Throttle},
    },
    storage::Storage,
};

/// For hits that nobody waits for.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(250);

const PAUSE_BETWEEN_SWEEPS: Duration = Duration::from_secs(60);
const PAUSE_BETWEEN_PAGES: Duration = Duration::from_millis(100);

pub struct UsageMeter {
    pub(super) store: Box<dyn UsageStore>,
    pub(super) is_durable: bool,
    settings: UsageSettings,
    unflushed: Mutex<Unflushed>,
    flush_now: Notify,
    flushed: watch::Sender<FlushState>,
    new_events: Notify,
    records: AtomicU64,
    unmetered: AtomicU64,
}

#[derive(Default)]
struct Unflushed {
    /// By counter, window and limit in force, in the order of their first hits.
    deltas: IndexMap<(String, u64, u64), UsageDelta>,
    /// How many times they have been taken away to be stored.
    rounds: u64,
}

#[derive(Default)]
struct FlushState {
    /// How many rounds are stored.
    rounds: u64,
    is_failing: bool,
}

impl UsageMeter {
    pub fn open(settings: &UsageSettings, storage: &Storage, metrics: &Metrics) -> anyhow::Result<Arc<Self>> {
        let store: Box<dyn UsageStore> = match &storage.redis {
            Some(redis) => Box::new(RedisUsage::new(redis.clone())?),
            None => Box::new(UsageFile::open(storage)?),
        };
        let meter = Arc::new(Self {
            store,
            is_durable: storage.is_durable(),
            settings: settings.clone(),
            unflushed: Mutex::default(),
            flush_now: Notify::new(),
            flushed: watch::Sender::default(),
            new_events: Notify::new(),
            records: 0.into(),
            unmetered: 0.into(),
        });
        let [records, unmetered, failing] = [(); 3].map(|()| meter.clone());
        metrics.gauge("ratelimitd_usage_records", "Records of usage.", move || records.records.load(Relaxed));
        let help = "Served hits that are in no record of usage.";
        metrics.counter("ratelimitd_usage_unmetered_hits", help, move || unmetered.unmetered.load(Relaxed));
        let help = "1 while hits wait in memory because their records cannot be written.";
        metrics.gauge("ratelimitd_usage_write_failing", help, move || {
            failing.flushed.borrow().is_failing.into()
        });
        Ok(meter)
    }

    /// Stores hits, removes old records, and hands events to the queue, for good.
    pub async fn run(self: Arc<Self>, decider: &'static Decider, queue: Option<Queue>) {
        tokio::select! {
            () = self.keep_flushing() => {}
            () = self.keep_sweeping(decider) => {}
            () = events::keep_handing_over(&*self.store, queue, &self.new_events) => {}
        }
    }

    /// Waits until all hits so far are stored, however often the store fails.
    pub async fn flush_until_stored(&self) {
        let round = self.unflushed().rounds;
        while !self.stored(round).await {
            sleep(PAUSE_AFTER_ERROR).await;
        }
    }

    /// Waits until all hits so far are stored. False if the store fails instead.
    pub async fn flush(&self) -> bool {
        let round = self.unflushed().rounds;
        self.stored(round).await
    }

    async fn stored(&self, round: u64) -> bool {
        self.flush_now.notify_one();
        let mut flushed = self.flushed.subscribe();
        let state = flushed.wait_for(|state| state.rounds > round || state.is_failing).await;
        state.is_ok_and(|state| state.rounds > round)
    }

    /// Records that ended before this second are no longer kept.
    pub(super) fn oldest_kept(&self) -> u64 {
        clock::now().seconds().saturating_sub(self.settings.usage_retention.as_secs())
    }

    async fn keep_flushing(&self) {
        static FAILURES: Throttle = Throttle::new();
        let mut sequence = 0;
        loop {
            let _ = timeout(FLUSH_INTERVAL, self.flush_now.notified()).await;
            let (deltas, rounds) = {
                let mut unflushed = self.unflushed();
                unflushed.rounds += 1;
                (mem::take(&mut unflushed.deltas), unflushed.rounds)
            };
            let deltas: Vec<_> = deltas.into_values().collect();
            for batch in deltas.chunks(self.store.batch_size()) {
                sequence = clock::now().0.max(sequence + 1);
                let added = loop {
                    match self.store.add(sequence, batch, self.settings.usage_max_records.into()).await {
                        Ok(added) => break added,
                        Err(error) if FAILURES.allows() => {
                            warn!(
                                error = format!("{error:#}"),
                                "usage cannot be stored, and waits in memory"
                            );
                        }
                        Err(_) => {}
                    }
                    self.flushed.send_modify(|state| state.is_failing = true);
                    sleep(PAUSE_AFTER_ERROR).await;
                };
                self.count_unmetered(added.unmetered);
                if added.events > 0 {
                    self.new_events.notify_one();
                }
            }
            self.flushed.send_replace(FlushState { rounds, is_failing: false });
        }
    }

    async fn keep_sweeping(&self, decider: &'static Decider) {
        loop {
            // The store logs its own errors, and the next sweep makes up for this one.
            let _ = self.sweep(decider).await;
            sleep(self.settings.usage_retention.clamp(FLUSH_INTERVAL, PAUSE_BETWEEN_SWEEPS)).await;
        }
    }

    async fn sweep(&self, decider: &'static Decider) -> anyhow::Result<()> {
        let mut after = String::new();
        let mut limits = None;
        loop {
            self.records.store(self.store.count().await?, Relaxed);
            let mut lines = self.store.read(after, char::MAX.into()).await?;
            let oldest = self.oldest_kept();
            let next = lines.get(READ_AT_ONCE - 1).cloned();
            if !lines.is_empty() && !decider.overrides().is_empty() {
                let limits = limits.get_or_insert_with(|| LimitsInForce::new(decider));
                lines.retain(|line| !self.store_moved_end(line, limits));
            }
            lines.retain(|line| UsageRecord::decode(line).is_some_and(|record| record.end < oldest));
            if lines.is_empty() {
                sleep(PAUSE_BETWEEN_PAGES).await;
            } else {
                self.store.remove(lines).await?;
            }
            let Some(next) = next else { return Ok(()) };
            after = next;
        }
    }

    /// Whether an anchor has moved this record. That is stored, or a later anchor would move a closed window back.
    fn store_moved_end(&self, line: &str, limits: &LimitsInForce) -> bool {
        let moved = || {
            // An older one was closed under anchors that this process may never have known.
            let record = UsageRecord::decode(line).filter(|it| clock::now().seconds() < it.next_end)?;
            let limit = limits.of(&record)?;
            let end = moved_end(&record, &limit)?;
            let delta = UsageDelta::new(record.key.clone(), &limit.period, end, record.rate, &[]);
            Some(((record.key, end.0, record.rate), delta))
        };
        let Some((key, delta)) = moved() else { return false };
        self.unflushed().deltas.entry(key).or_insert(delta);
        true
    }

    fn count_unmetered(&self, hits: u64) {
        static FULL: Throttle = Throttle::new();
        if hits > 0 {
            self.unmetered.fetch_add(hits, Relaxed);
            if FULL.allows() {
                warn!("new callers are limited but not metered, since --usage-max-records is reached");
            }
        }
    }

    fn unflushed(&self) -> MutexGuard<'_, Unflushed> {
        self.unflushed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The hits that were served under a limit, and those that it refused.
fn used_and_refused(decision: &Decision<'_>, result: &LimitResult<'_>) -> (i64, u64) {
    let LimitResult { request, outcome, .. } = result;
    let refuses = result.is_over() && !decision.shadow_mode;
    match request.hits {
        hits if hits < 0 || hits > 0 && request.postpaid => (hits, 0),
        // Before a postpaid report, a peek stands for the request.
        hits if refuses => (0, hits.unsigned_abs().max(u64::from(request.postpaid && !outcome.fits))),
        hits if decision.admitted => (hits, 0),
        _ => (0, 0),
    }
}

impl Meter for UsageMeter {
    fn note(&self, domain: &[u8], decision: &Decision<'_>) -> Option<BoxFuture<'_, ()>> {
        let mut awaited = None;
        for result in decision.results() {
            let Some(metering) = result.rule_limit.and_then(|rule_limit| rule_limit.metering.as_ref()) else {
                continue;
            };
            let (used, refused) = used_and_refused(decision, &result);
            if (used, refused) == (0, 0) {
                continue;
            }
            let LimitResult { request, outcome, .. } = result;
            let limit = request.limit;
            let end = outcome.window_end;
            let key = record::key_of(domain, request, result.name());

            let mut unflushed = self.unflushed();
            let round = unflushed.rounds;
            let is_full = unflushed.deltas.len() >= self.settings.usage_max_records as usize;
            let delta = match unflushed.deltas.entry((key, end.0, limit.rate)) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(_) if is_full && self.flushed.borrow().is_failing => {
                    self.count_unmetered(used.max(0).unsigned_abs());
                    continue;
                }
                Entry::Vacant(entry) => {
                    let new = UsageDelta::new(
                        entry.key().0.clone(),
                        &limit.period,
                        end,
                        limit.rate,
                        &metering.notify_at,
                    );
                    entry.insert(new)
                }
            };
            delta.used = (delta.used + used).clamp(-(MAX_HITS as i64), MAX_HITS as i64);
            delta.refused = (delta.refused + refused).min(MAX_HITS);
            let crosses =
                delta.thresholds.iter().any(|(_, hits)| outcome.used_before < *hits && *hits <= outcome.used);
            if crosses || self.store.is_shared() {
                awaited = Some(round);
            }
        }
        awaited.map(|round| self.stored(round).map(drop).boxed())
    }
}
