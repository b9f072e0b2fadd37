//! Says when calls are being decided without the remote store, whatever the reason, and when that has ended.

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tracing::{error, info, warn};

use super::{
    interface::{Reachability, RemoteStore, Trouble},
    options::SharedStoreOptions,
};
use crate::store::RemoteStats;

const INTERVAL: Duration = Duration::from_millis(50);

/// Calls are counted in periods. One that has no fallback also lasts until it has a few calls.
const MIN_PERIOD: Duration = Duration::from_millis(500);
const MIN_CALLS_PER_GOOD_PERIOD: u64 = 20;
const PERIODS: usize = 8;
/// So one short stall changes no mode.
const MIN_PERIODS_WITH_FALLBACKS: usize = 4;
const MAX_FALLBACK_PERCENT: u64 = 3;

/// How long all must be well before we say so. It doubles when trouble returns soon, so the mode cannot flap.
const HOLD: Duration = Duration::from_secs(2);
const MAX_HOLD: Duration = Duration::from_secs(8);
const RELAPSE_WITHIN: Duration = Duration::from_secs(30);
/// With no calls, nothing shows that a slow store has mended.
const HOLD_WITHOUT_CALLS: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq)]
pub enum StoreMode {
    Connecting,
    Shared,
    Degraded {
        trouble: Trouble,
        /// False if the store only answers too late, or fails only some calls.
        is_down: bool,
    },
}

#[derive(Clone, Copy, Default)]
struct CallCounts {
    calls: u64,
    fallbacks: u64,
    late: u64,
    errors: u64,
}

impl CallCounts {
    fn read(stats: &RemoteStats) -> Self {
        let late = stats.late_replies.load(Relaxed);
        let errors = stats.errors.load(Relaxed);
        Self { fallbacks: stats.fallbacks.get(), calls: stats.calls.get(), late, errors }
    }

    fn since(self, earlier: Self) -> Self {
        Self {
            calls: self.calls - earlier.calls,
            fallbacks: self.fallbacks - earlier.fallbacks,
            late: self.late - earlier.late,
            errors: self.errors - earlier.errors,
        }
    }

    fn fallbacks_exceed(self, percent: u64) -> bool {
        self.fallbacks * 100 > self.calls * percent
    }
}

pub struct Monitor<R> {
    store: Arc<R>,
    options: SharedStoreOptions,
    mode: watch::Sender<StoreMode>,
    /// The counts at the end of each of the last periods, and before the first of them.
    readings: VecDeque<CallCounts>,
    period_start: Instant,
    /// When the store was last down, and when calls last fell back.
    down_at: Option<Instant>,
    fell_back_at: Option<Instant>,
    hold: Duration,
    mended_at: Option<Instant>,
}

impl<R: RemoteStore> Monitor<R> {
    pub fn new(store: Arc<R>, options: SharedStoreOptions, mode: watch::Sender<StoreMode>) -> Self {
        let readings = [CallCounts::default()].into();
        let period_start = Instant::now();
        Self {
            store,
            options,
            mode,
            readings,
            period_start,
            down_at: None,
            fell_back_at: None,
            hold: HOLD,
            mended_at: None,
        }
    }

    /// Keeps the mode current, for good.
    pub async fn run(mut self) {
        loop {
            let old = self.mode.borrow().clone();
            let counts = CallCounts::read(self.store.stats());
            let reachability = self.store.reachability();
            self.end_period(counts);
            let new = self.next_mode(&old, counts, &reachability);
            if new != old {
                self.announce(&old, &new, &reachability);
                self.mode.send_replace(new);
            }
            sleep(if old == StoreMode::Connecting { INTERVAL / 10 } else { INTERVAL }).await;
        }
    }

    fn this_period(&self, counts: CallCounts) -> CallCounts {
        counts.since(self.readings[self.readings.len() - 1])
    }

    fn end_period(&mut self, counts: CallCounts) {
        let period = self.this_period(counts);
        if self.period_start.elapsed() < MIN_PERIOD
            || period.fallbacks == 0 && period.calls < MIN_CALLS_PER_GOOD_PERIOD
        {
            return;
        }
        self.period_start = Instant::now();
        // Well below the share that begins the mode, so that a share near it does not end the mode.
        if period.fallbacks_exceed(MAX_FALLBACK_PERCENT / 2) {
            self.fell_back_at = Some(self.period_start);
        }
        self.readings.push_back(counts);
        if self.readings.len() > PERIODS + 1 {
            self.readings.pop_front();
        }
    }

    fn next_mode(&mut self, old: &StoreMode, counts: CallCounts, reachability: &Reachability) -> StoreMode {
        match reachability {
            Reachability::Connecting => return old.clone(),
            Reachability::Down(trouble) => {
                self.down_at = Some(Instant::now());
                return StoreMode::Degraded { trouble: trouble.clone(), is_down: true };
            }
            Reachability::Up(_) => {}
        }
        let is_held = |at: Option<Instant>, hold| at.is_some_and(|at| at.elapsed() < hold);
        let StoreMode::Degraded { is_down, .. } = *old else {
            return self
                .too_many_fallbacks()
                .map_or(StoreMode::Shared, |trouble| StoreMode::Degraded { trouble, is_down: false });
        };
        let has_had_calls =
            self.this_period(counts).calls > 0 || self.fell_back_at != Some(self.period_start);
        if is_held(self.down_at, self.hold) {
            old.clone()
        } else if is_down {
            // What the outage itself caused says nothing about now.
            let fell_back_since = self
                .fell_back_at
                .zip(self.down_at)
                .is_some_and(|(fell_back, down)| fell_back > down + 2 * MIN_PERIOD);
            let trouble = self.too_many_fallbacks().filter(|_| fell_back_since);
            trouble.map_or(StoreMode::Shared, |trouble| StoreMode::Degraded { trouble, is_down: false })
        } else if is_held(self.fell_back_at, if has_had_calls { self.hold } else { HOLD_WITHOUT_CALLS })
            || self.this_period(counts).fallbacks_exceed(MAX_FALLBACK_PERCENT)
        {
            old.clone()
        } else {
            StoreMode::Shared
        }
    }

    fn too_many_fallbacks(&self) -> Option<Trouble> {
        let pairs = self.readings.iter().zip(self.readings.iter().skip(1));
        let with_fallbacks = pairs.filter(|(start, end)| end.fallbacks > start.fallbacks).count();
        let recent = self.readings.back()?.since(*self.readings.front()?);
        (with_fallbacks >= MIN_PERIODS_WITH_FALLBACKS && recent.fallbacks_exceed(MAX_FALLBACK_PERCENT))
            .then(|| self.explain(recent))
    }

    fn explain(&self, recent: CallCounts) -> Trouble {
        let store = R::TITLE;
        let (cause, remedy) = if recent.late > recent.errors {
            let [took, timeout] = self.store.stats().last_late_reply();
            if timeout < self.options.timeout {
                let needed = (took / 3 * 5).as_millis() + 1;
                (
                    format!(
                        "{store} answers in {} ms, but the gateway's deadline leaves {} ms",
                        took.as_millis(),
                        timeout.as_millis()
                    ),
                    format!(
                        "raise the rate-limit filter's `timeout` above {needed} ms, move {store} closer, or stop waiting for it with RATELIMITD_SYNC_INTERVAL=100ms"
                    ),
                )
            } else {
                (
                    format!(
                        "{store} answers in {} ms, but a call waits {} ms for it at most",
                        took.as_millis(),
                        timeout.as_millis()
                    ),
                    "raise RATELIMITD_REDIS_TIMEOUT, or stop waiting with RATELIMITD_SYNC_INTERVAL=100ms"
                        .to_owned(),
                )
            }
        } else if let Some(trouble) = self.store.last_error().filter(|_| recent.errors > 0) {
            return trouble;
        } else {
            (
                format!("{store} does not keep up with the calls"),
                format!("give {store} more CPU or more shards"),
            )
        };
        Trouble { cause, remedy, needs_operator: false }
    }

    /// One line when the mode changes, and one more if the trouble turns out to be worse.
    fn announce(&mut self, old: &StoreMode, new: &StoreMode, reachability: &Reachability) {
        let severity = |mode: &StoreMode| match mode {
            StoreMode::Degraded { trouble, is_down } => Some((trouble.needs_operator, *is_down)),
            _ => None,
        };
        match (new, reachability) {
            (StoreMode::Degraded { trouble, is_down }, _) if severity(new) > severity(old) => {
                if *old == StoreMode::Shared {
                    let is_relapse = self.mended_at.is_some_and(|at| at.elapsed() < RELAPSE_WITHIN);
                    self.hold = if is_relapse { (2 * self.hold).min(MAX_HOLD) } else { HOLD };
                }
                let Trouble { cause, remedy, .. } = trouble;
                let on_store_error = self.options.on_store_error.name();
                let message = if *is_down {
                    format!("{} is unavailable", R::TITLE)
                } else {
                    format!("calls are being decided without {}", R::TITLE)
                };
                if trouble.needs_operator {
                    error!(cause, remedy, on_store_error, "{message}");
                } else {
                    warn!(cause, remedy, on_store_error, "{message}");
                }
            }
            (StoreMode::Shared, Reachability::Up(address)) => {
                self.mended_at = (*old != StoreMode::Connecting).then(Instant::now);
                self.readings = [CallCounts::read(self.store.stats())].into();
                info!(address, "{} is in use", R::TITLE);
            }
            _ => {}
        }
    }
}
