//! The Go service's keys, where plain commands will do. They cost Redis a fraction of a script, and need no
//! more permissions than that service has.

use std::{collections::HashSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use redis::Value;

use super::{
    job::{Job, Task},
    keys::RedisKey,
    router::Router,
};
use crate::{
    engine::{
        algorithm::{FixedWindow, Limit, MAX_HITS, State},
        checks::is_charged,
        clock::{MICROS_PER_SECOND, Moment},
    },
    net::Backoff,
    store::remote::{Failure, Group, Reported},
};

/// Larger charges go through the script, which keeps a count from overflowing.
const MAX_PLAIN_HITS: i64 = u32::MAX as i64;

/// A replay's time is not the server's.
const REPLAY_SECONDS_TO_LIVE: u64 = 86_400;

/// A change to a bare count.
#[derive(Clone, Copy)]
pub struct Increment {
    by: i64,
    seconds_to_live: u64,
    window: FixedWindow,
    report_at: Moment,
}

impl Increment {
    /// `None` unless the key is the Go service's, and `by` is small enough.
    pub fn new(key: &RedisKey, limit: &Limit, by: i64, recorded: Option<Moment>) -> Option<Self> {
        (key.is_go_key && by.abs() <= MAX_PLAIN_HITS).then(|| {
            let end = limit.period.window_end(key.now);
            // A whole period, as the Go service keeps it, covers replicas whose clocks lag.
            let seconds_to_live =
                limit.period.micros().max(end.since(key.now)).div_ceil(MICROS_PER_SECOND) + 1;
            let seconds_to_live = recorded.map_or(seconds_to_live, |_| REPLAY_SECONDS_TO_LIVE);
            Self { by, seconds_to_live, window: FixedWindow { end, hits: 0 }, report_at: key.now }
        })
    }

    /// For a group of one counter that is charged whatever its count is, or not at all.
    pub fn of(group: &Group<'_, '_, RedisKey>) -> Option<Self> {
        let checks = group.checks;
        let counter = group.counters[0];
        let hits = checks.counters[counter.index].hits;
        let may_refuse = checks.counters.len() == 1;
        let is_always_charged = || {
            checks.checks_on(counter.index).all(|check| {
                is_charged(check, false, true) && (!may_refuse || is_charged(check, false, false))
            })
        };
        // A refund must stop at 0, which only a script can do.
        Self::new(&counter.key, checks.limit_on(counter.index), hits, group.recorded)
            .filter(|_| hits == 0 || hits > 0 && is_always_charged())
    }

    /// Setting the key's expiry doubles the cost, so it is left out for a key that is known to have one.
    pub fn job(&self, key: Vec<u8>, with_expiry: bool) -> Job {
        let expire_seconds = with_expiry.then_some(self.seconds_to_live);
        Job::on(key, if self.by == 0 { Task::Get } else { Task::Increment { by: self.by, expire_seconds } })
    }

    /// For a key that this increment turned out to create.
    pub fn expiry_job(&self, key: Vec<u8>) -> Job {
        Job::on(key, Task::Increment { by: 0, expire_seconds: Some(self.seconds_to_live) })
    }

    /// The counter before the increment, or `after` it.
    pub fn report(&self, reply: Value, after: bool) -> Result<Reported, Failure> {
        let count: Option<i64> = redis::from_redis_value(reply).or(Err(Failure::Unknown))?;
        let count = count.unwrap_or(0).saturating_sub(if after { 0 } else { self.by });
        let window = FixedWindow { hits: count.clamp(0, MAX_HITS as i64).unsigned_abs(), ..self.window };
        Ok(Reported {
            restrictions: None,
            state: State::FixedWindow(window),
            now: self.report_at,
            charged: self.by != 0,
        })
    }
}

const EXPIRY_RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
const EXPIRY_RETRIES: u32 = 7;
/// A shard that hangs fails every call, and the retries must not crowd out the jobs for the others.
const MAX_PENDING_EXPIRIES: usize = 4_096;

/// Sets the expiry of keys that an increment may have created without one. It holds the keys under way.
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
            let mut backoff = EXPIRY_RETRY;
            for _ in 0..=EXPIRY_RETRIES {
                if router.run(job.clone()).await.is_ok() {
                    break;
                }
                backoff.wait().await;
            }
            self.0.lock().remove(&job.keys[0]);
        });
    }

    fn begin(&self, key: &[u8]) -> bool {
        let mut keys = self.0.lock();
        keys.len() < MAX_PENDING_EXPIRIES && keys.insert(key.to_vec())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_is_retried_once_at_a_time_and_only_so_many_are() {
        let pending = PendingExpiries::default();
        assert!(pending.begin(b"a") && !pending.begin(b"a"));
        let begun =
            (0..2 * MAX_PENDING_EXPIRIES).filter(|number| pending.begin(&number.to_le_bytes())).count();
        assert_eq!(begun, MAX_PENDING_EXPIRIES - 1);
    }
}
