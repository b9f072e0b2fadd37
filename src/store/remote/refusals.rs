//! Refusing a flood without asking the store each time.
//!
//! A report that a counter is over its limit stays true until the counter has drained, unless someone resets or
//! refunds it. So for a moment, further calls are refused from that report. Nothing is ever admitted from it.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::join_all;
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::RwLock,
    time::{Instant, sleep},
};

use super::{
    interface::{Delta, Failure, OwnedCounter, RemoteCounter, RemoteStore, Reported},
    pending,
};
use crate::engine::{
    algorithm::{Algorithm, Level, State},
    checks::{CheckResult, Checks, Few, Key, LoadedCounter, check_and_charge, is_charged},
    clock,
};

const STRIPES: usize = 4_096;

/// How long a report is used, and so how long a reset on another replica may take to show.
const MAX_AGE: Duration = Duration::from_millis(250);
/// One call fetches the next report early, so that the rest need not.
const RENEW_AFTER: Duration = Duration::from_millis(200);
const WRITE_INTERVAL: Duration = Duration::from_millis(100);

/// Refusals are counted in a leaky bucket, from which one drains in this time. A hundred in it are a flood.
const DRAIN_TIME: Duration = Duration::from_millis(10);
const FLOOD_LEVEL: Duration = DRAIN_TIME.saturating_mul(100);

pub struct RefusalCache<K> {
    stripes: Box<[Mutex<Stripe<K>>]>,
    has_unsent: AtomicBool,
    /// Each write of refused hits shares this, so a refund can wait for all that are under way.
    writing: RwLock<()>,
}

/// It follows one counter at a time.
struct Stripe<K> {
    id: Option<Key>,
    /// When its bucket of refusals will be empty.
    drained_at: Instant,
    /// The report of a call that was sent before this may be out of date.
    asked_at: Instant,
    cached: Option<Box<CachedReport<K>>>,
}

struct CachedReport<K> {
    counter: OwnedCounter<K>,
    report: Reported,
    /// A level that the counter stays above, and until when.
    above: Option<(Level, Instant)>,
    is_renewing: bool,
    /// The hits of refused calls that the limit counts.
    unsent: State,
}

/// Refused calls' hits. They go to the store only if the counter is still above this level, or they would fill
/// it again after a reset.
pub struct RefusedHits<K> {
    counter: OwnedCounter<K>,
    hits: State,
    above: Level,
}

impl<K: Clone> RefusalCache<K> {
    pub fn new() -> Self {
        let now = Instant::now();
        let stripe = |_| Mutex::new(Stripe { id: None, drained_at: now, asked_at: now, cached: None });
        Self {
            stripes: (0..STRIPES).map(stripe).collect(),
            has_unsent: false.into(),
            writing: RwLock::new(()),
        }
    }

    fn stripe(&self, id: Key) -> MutexGuard<'_, Stripe<K>> {
        self.stripe_at(id.stripe(STRIPES))
    }

    fn stripe_at(&self, index: usize) -> MutexGuard<'_, Stripe<K>> {
        self.stripes[index].lock()
    }

    /// Takes in the reports of a call that was refused.
    pub fn note(
        &self,
        checks: &Checks<'_>,
        counters: &[RemoteCounter<K>],
        replies: &[Result<Reported, Failure>],
        asked_at: Instant,
    ) {
        if !can_be_cached(checks) {
            return;
        }
        for (counter, report) in counters.iter().zip(replies.iter().flatten()) {
            let id = checks.counters[counter.index].key;
            let mut stripe = self.stripe(id);
            if stripe.id != Some(id) {
                if stripe.cached.is_some() && asked_at < stripe.asked_at + 2 * MAX_AGE {
                    continue;
                }
                (stripe.id, stripe.drained_at, stripe.cached) = (Some(id), asked_at, None);
            }
            stripe.count_refusal(asked_at);
            let is_flood = stripe.drained_at >= asked_at + FLOOD_LEVEL;
            if !is_flood && stripe.cached.is_none() || asked_at < stripe.asked_at {
                continue;
            }
            let mut cached = CachedReport::new(checks, counter, report.clone(), asked_at);
            if let Some(old) = stripe.cached.take().filter(|old| cached.continues(old)) {
                cached.unsent = old.unsent;
            }
            let is_needed = is_flood || !cached.unsent.is_empty();
            (stripe.asked_at, stripe.cached) = (asked_at, is_needed.then(|| cached.into()));
        }
    }

    /// The result, if the cached reports prove that the call is refused.
    pub fn refuse(&self, checks: &Checks<'_>) -> Option<CheckResult> {
        self.stripe(checks.counters[0].key).cached.as_ref().filter(|_| can_be_cached(checks))?;
        let now = Instant::now();
        let mut loaded = Few::new();
        let mut is_over = Few::new();
        for (index, counter) in checks.counters.iter().enumerate() {
            let mut stripe = self.stripe(counter.key);
            let age = now - stripe.asked_at;
            let cached = stripe.cached_for(counter.key).filter(|_| age < MAX_AGE)?;
            if age >= RENEW_AFTER && !std::mem::replace(&mut cached.is_renewing, true) {
                return None;
            }
            // The store has yet to take this counter to where refused calls stop counting.
            let charge = checks.charge_on(index);
            if charge.stop_at.is_some() && cached.above.is_some() && charge.hits_on(&cached.report.state) > 0
            {
                return None;
            }
            is_over.push(
                cached.above.is_some_and(|(level, until)| now < until && most_room(checks, index) <= level),
            );
            loaded.push(LoadedCounter::new(
                cached.report.state.clone(),
                cached.report.now.plus(clock::micros(age)),
            ));
        }
        let checked = check_and_charge(checks, &mut loaded);
        // A charge may wait only on a counter that refuses everyone until the charge is made.
        let charges_one_with_room =
            checked.charged.iter().zip(&is_over).any(|(charged, over)| *charged && !over);
        if charges_one_with_room || checks.is_admitted(|check| !is_over[checks[check].counter]) {
            return None;
        }
        for (index, (counter, current)) in checks.counters.iter().zip(loaded).enumerate() {
            let mut stripe = self.stripe(counter.key);
            stripe.count_refusal(now);
            if let Some(cached) = stripe.cached_for(counter.key).filter(|_| current.charged)
                && checks.charge_on(index).stop_at.is_none()
            {
                pending::advance(&mut cached.unsent, &cached.counter.limit, current.now, Level::MAX);
                cached.unsent.charge(&cached.counter.limit, counter.hits, current.now);
                if !self.has_unsent.load(Relaxed) {
                    self.has_unsent.store(true, Relaxed);
                }
            }
        }
        Some(checked)
    }

    /// For a counter that this replica has lowered.
    pub fn forget(&self, id: Key) {
        let mut stripe = self.stripe(id);
        if stripe.id == Some(id) {
            stripe.cached = None;
        }
        if stripe.cached.is_none() {
            stripe.asked_at = Instant::now();
        }
    }

    /// The hits on which this call's answer could depend, because it has more room than the flood.
    pub fn take_hits_before(&self, checks: &Checks<'_>) -> Vec<RefusedHits<K>> {
        if !self.has_unsent.load(Relaxed) {
            return Vec::new();
        }
        let take = |index: usize| {
            let id = checks.counters[index].key;
            let mut stripe = self.stripe(id);
            let cached = stripe.cached_for(id)?;
            cached.above.filter(|(level, _)| most_room(checks, index) > *level)?;
            cached.take_unsent()
        };
        (0..checks.counters.len()).filter_map(take).collect()
    }

    /// Whether the call is a refund on a counter that may have refused hits.
    pub fn is_refund_in_flood(&self, checks: &Checks<'_>) -> bool {
        checks.counters.iter().any(|it| it.hits < 0 && self.stripe(it.key).cached_for(it.key).is_some())
    }

    /// Writes the hits that must reach the store before this call. A refund also waits for the writes that are
    /// under way, since it would otherwise stop at zero, or their hits would be dropped.
    pub async fn write_before(
        &self,
        remote: &impl RemoteStore<Key = K>,
        checks: &Checks<'_>,
        hits: Vec<RefusedHits<K>>,
    ) {
        let writing = self.writing.read().await;
        self.write(remote, hits).await;
        drop(writing);
        if self.is_refund_in_flood(checks) {
            drop(self.writing.write().await);
        }
    }

    pub async fn keep_writing(&self, remote: &impl RemoteStore<Key = K>) {
        loop {
            sleep(WRITE_INTERVAL).await;
            self.write_all(remote).await;
        }
    }

    pub async fn write_all(&self, remote: &impl RemoteStore<Key = K>) {
        let _writing = self.writing.read().await;
        if self.has_unsent.swap(false, Relaxed) {
            let take = |index| self.stripe_at(index).cached.as_mut()?.take_unsent();
            self.write(remote, (0..STRIPES).filter_map(take).collect()).await;
        }
    }

    async fn write(&self, remote: &impl RemoteStore<Key = K>, all: Vec<RefusedHits<K>>) {
        let write_one = async |RefusedHits { counter, hits, above }: RefusedHits<K>| {
            let key = &counter.key;
            let limit = &counter.limit;
            let mut found = remote.write_back(key, limit, &Delta::empty(limit), None).await?;
            found.state.advance(limit, found.now);
            if found.state.used(limit, found.now) > above {
                remote.write_back(key, limit, &Delta { added: hits, ..Delta::empty(limit) }, None).await?;
            } else {
                self.forget(counter.id);
            }
            Ok::<_, Failure>(())
        };
        // Hits that the store does not take are dropped, since their calls were refused anyway.
        join_all(all.into_iter().map(write_one)).await;
    }
}

impl<K> Stripe<K> {
    fn cached_for(&mut self, id: Key) -> Option<&mut CachedReport<K>> {
        self.cached.as_deref_mut().filter(|cached| cached.counter.id == id)
    }

    fn count_refusal(&mut self, now: Instant) {
        self.drained_at = (self.drained_at.max(now) + DRAIN_TIME).min(now + 2 * FLOOD_LEVEL);
    }
}

impl<K: Clone> CachedReport<K> {
    fn new(checks: &Checks<'_>, counter: &RemoteCounter<K>, mut report: Reported, asked_at: Instant) -> Self {
        let limit = checks.limit_on(counter.index);
        let room = most_room(checks, counter.index);
        report.state.advance(limit, report.now);
        // Refused hits keep any counter but a fixed window full, so they must be written before it has room.
        let is_kept_full = limit.algorithm != Algorithm::FixedWindow
            && checks.checks_on(counter.index).any(|check| is_charged(check, false, false));
        let margin = if is_kept_full { 2 * WRITE_INTERVAL } else { Duration::ZERO };
        let above = (report.state.used(limit, report.now) > room).then(|| {
            let lasts = Duration::from_micros(report.state.falls_to(limit, room).since(report.now));
            (room, asked_at + lasts.saturating_sub(margin).min(MAX_AGE))
        });
        let counter = counter.to_owned(checks);
        let unsent = State::empty(limit.algorithm);
        Self { counter, report, above, is_renewing: false, unsent }
    }

    /// Whether the hits that were refused from the `old` report still count.
    fn continues(&self, old: &Self) -> bool {
        let limit = &self.counter.limit;
        self.above.is_some()
            && (limit.algorithm != Algorithm::FixedWindow
                || self.report.state.window(limit) == old.report.state.window(limit))
    }

    fn take_unsent(&mut self) -> Option<RefusedHits<K>> {
        let (above, _) = self.above.filter(|_| !self.unsent.is_empty())?;
        let mut hits = std::mem::replace(&mut self.unsent, State::empty(self.counter.limit.algorithm));
        if let State::SlidingLog(log) = &mut hits {
            log.coarsen(pending::LOG_ENTRIES);
        }
        Some(RefusedHits { counter: self.counter.clone(), hits, above })
    }
}

/// Refunds and reports of usage must reach the store, and so must calls that queue or have restrictions.
fn can_be_cached(checks: &Checks<'_>) -> bool {
    !checks.has_restrictions
        && checks.iter().all(|check| {
            let hits = checks.counters[check.counter].hits;
            (hits == 0 || hits > 0 && !check.request.postpaid) && !check.provisional && !check.held_back
        })
}

/// The highest level at which the call fits any of this counter's limits.
fn most_room(checks: &Checks<'_>, counter: usize) -> Level {
    checks.checks_on(counter).filter_map(|check| check.room).max().unwrap_or(0)
}
