//! The queue in Redis, shared by all replicas. `keys.lua` describes its keys.

mod recent;

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use redis::{FromRedisValue, ToRedisArgs};
use tracing::warn;

use self::recent::{RECEIPTS_KEPT_FOR, RecentCalls};
use super::queue_store::{
    AfterSave, Claim, DeadLetter, IDS_AT_ONCE, LEASE, NewCall, Pushed, QueueFlow, QueueFuture, QueueStats,
    QueueStore, WaitingCall,
};
use crate::{
    engine::{clock, clock::Moment},
    server::{decider::Backlog, settings::QueueSettings},
    storage::lua,
    store::{RedisScripts, Script},
};

static QUEUE: Script = Script::new(lua!("keys.lua", "memory.lua", "operations.lua"));

const KEYS: [&str; 7] = [
    "{overflow}:calls",
    "{overflow}:order",
    "{overflow}:due",
    "{overflow}:ages",
    "{overflow}:dead",
    "{overflow}:reserve",
    "{overflow}:receipts",
];

/// How long the keys outlive the last replica, beyond the age at which calls expire.
const TTL_MARGIN: Duration = Duration::from_secs(30 * 86_400);

/// Our idea of the server's time lags by as long as a reply takes to reach us.
const CLOCK_SLACK: Duration = Duration::from_millis(250);

pub struct RedisQueue {
    redis: RedisScripts,
    settings: Arc<QueueSettings>,
    recent: Mutex<RecentCalls>,
}

impl RedisQueue {
    pub fn new(redis: RedisScripts, settings: Arc<QueueSettings>) -> Self {
        Self { redis, settings, recent: Mutex::default() }
    }

    /// Every operation is also told how long the keys are to live.
    fn run<T: FromRedisValue + 'static>(
        &self,
        operation: &str,
        args: impl ToRedisArgs,
    ) -> QueueFuture<'_, T> {
        let ttl = millis(self.settings.overflow_max_age + TTL_MARGIN);
        self.redis.call(&QUEUE, &KEYS, (operation, ttl, args)).err_into().boxed()
    }

    fn bounds(&self) -> (u64, u64, u64) {
        let settings = &self.settings;
        (settings.overflow_max_per_counter, settings.overflow_max_calls, settings.overflow_max_bytes)
    }
}

fn millis(duration: Duration) -> u64 {
    clock::micros(duration) / 1_000
}

fn claim_args(claim: &Claim) -> impl ToRedisArgs {
    let Claim { counter, id, sequence, token, paid, attempts, flow, .. } = claim;
    (counter, sequence, id, token, paid, attempts, clock::micros(flow.pace), flow.waits_for_room)
}

fn flow(pace: u64, waits_for_room: bool) -> QueueFlow {
    QueueFlow { waits_for_room, pace: Duration::from_micros(pace) }
}

/// As the script's `waiting_row` makes it.
type WaitingRow = (Vec<u8>, String, String, u64, u64, bool, u32);

fn waiting_calls_in(rows: Vec<WaitingRow>) -> Vec<WaitingCall> {
    let call = |(record, counter, id, sequence, age, paid, attempts)| WaitingCall {
        counter,
        id,
        sequence,
        record,
        age: Duration::from_millis(age),
        paid,
        attempts,
    };
    rows.into_iter().map(call).collect()
}

impl QueueStore for RedisQueue {
    fn backlogs<'a>(&'a self, counters: &'a [String]) -> QueueFuture<'a, Vec<Option<Backlog>>> {
        let backlog = |(calls, paid, pace, waits_for_room, overdue)| {
            flow(pace, waits_for_room).backlog(calls, paid, Duration::from_millis(overdue))
        };
        Box::pin(async move {
            let mut backlogs = Vec::new();
            for counters in counters.chunks(IDS_AT_ONCE as usize) {
                let rows: Vec<Option<_>> = self.run("backlogs", counters).await?;
                backlogs.extend(rows.into_iter().map(|row| row.map(backlog)));
            }
            Ok(backlogs)
        })
    }

    fn push(&self, call: NewCall, timeout: Duration) -> QueueFuture<'_, Pushed> {
        const OUTCOMES: [Pushed; 6] = [
            Pushed::First,
            Pushed::Behind,
            Pushed::CounterFull,
            Pushed::Full,
            Pushed::Late,
            Pushed::NoMemory,
        ];
        // A server that stalls runs the script later, when its caller has long been refused.
        let not_after = self.redis.give_up_time(timeout).plus(clock::micros(CLOCK_SLACK));
        let master = self.redis.master_of(KEYS[0]);
        let receipt_time = if master.is_some() { millis(RECEIPTS_KEPT_FOR) } else { 0 };
        let NewCall { counter, id, record } = &call;
        let pushed =
            self.run("push", (counter, id, record, not_after.0 / 1_000, receipt_time, self.bounds()));
        Box::pin(async move {
            let outcome: usize = pushed.await?;
            let outcome = OUTCOMES.get(outcome).copied().unwrap_or(Pushed::Late);
            if let (Pushed::First | Pushed::Behind, Some(master)) = (outcome, master) {
                self.recent.lock().add(call, master);
            }
            Ok(outcome)
        })
    }

    fn withdraw(&self, ids: Vec<String>) -> QueueFuture<'_, u64> {
        for id in &ids {
            self.recent.lock().forget(id);
        }
        self.run("withdraw", ids)
    }

    fn waiting_calls(
        &self,
        counter: Option<String>,
        skip: u32,
        limit: u32,
    ) -> QueueFuture<'_, (u64, Vec<WaitingCall>)> {
        Box::pin(async move {
            let (total, rows): (u64, Vec<_>) = self.run("waiting_calls", (skip, limit, counter)).await?;
            Ok((total, waiting_calls_in(rows)))
        })
    }

    fn waiting_from(
        &self,
        (counter, sequence): (String, u64),
        limit: u32,
    ) -> QueueFuture<'_, Vec<WaitingCall>> {
        self.run("waiting_from", (counter, sequence, limit)).map_ok(waiting_calls_in).boxed()
    }

    fn record(&self, id: String) -> QueueFuture<'_, Vec<u8>> {
        self.run("record", id)
    }

    fn oldest_ids(&self, counter: Option<String>, limit: u32) -> QueueFuture<'_, Vec<String>> {
        self.run("oldest_ids", (limit, counter))
    }

    fn claim(&self, limit: usize) -> QueueFuture<'_, (Vec<Claim>, Option<Duration>)> {
        Box::pin(async move {
            let token = getrandom::u64()?;
            let (rows, next): (Vec<_>, Option<u64>) =
                self.run("claim", (limit.min(IDS_AT_ONCE as usize), token, millis(LEASE))).await?;
            let claim =
                |(record, counter, id, sequence, age, paid, attempts, pace, waits_for_room, overdue)| Claim {
                    counter,
                    id,
                    sequence,
                    record,
                    age: Duration::from_millis(age),
                    paid,
                    attempts,
                    token,
                    flow: flow(pace, waits_for_room),
                    overdue: Duration::from_millis(overdue),
                };
            Ok((rows.into_iter().map(claim).collect(), next.map(Duration::from_millis)))
        })
    }

    fn save<'a>(&'a self, claim: &'a Claim, after: AfterSave) -> QueueFuture<'a, bool> {
        let (wait, keep) = if let AfterSave::DueIn(wait) = after { (wait, false) } else { (LEASE, true) };
        self.run("save", (claim_args(claim), clock::micros(wait), keep))
    }

    fn finish<'a>(&'a self, claim: &'a Claim, cause: Option<&'a str>) -> QueueFuture<'a, u64> {
        self.recent.lock().forget(&claim.id);
        self.run("finish", (claim_args(claim), self.settings.overflow_max_dead_letters, cause))
    }

    fn restore_lost(&self) -> QueueFuture<'_, ()> {
        Box::pin(async {
            let Some(master) = self.redis.master_of(KEYS[0]).filter(|_| !self.recent.lock().is_empty())
            else {
                return Ok(());
            };
            let in_doubt = self.recent.lock().in_doubt(&master);
            let mut restored = 0;
            for calls in in_doubt.chunks(IDS_AT_ONCE as usize) {
                let rows: Vec<_> = calls.iter().map(|call| (&call.counter, &call.id, &call.record)).collect();
                restored += self.run::<u64>("restore", (millis(RECEIPTS_KEPT_FOR), rows)).await?;
            }
            if restored > 0 {
                warn!(
                    calls = restored,
                    "Redis's new master lacked calls that were queued; they are put back"
                );
            }
            // A master that has died may yet be replaced, so only one that answers lets calls grow old.
            self.stats().await?;
            self.recent.lock().confirm(&master, &in_doubt);
            Ok(())
        })
    }

    fn stats(&self) -> QueueFuture<'_, QueueStats> {
        Box::pin(async {
            let (depth, queues, age, dead_letters) = self.run("stats", None::<u8>).await?;
            Ok(QueueStats { depth, queues, oldest_age: Duration::from_millis(age), dead_letters })
        })
    }

    fn dead_letters(&self, skip: u32, limit: u32) -> QueueFuture<'_, Vec<DeadLetter>> {
        Box::pin(async move {
            let rows: Vec<_> = self.run("dead_letters", (skip, limit)).await?;
            let letters = rows.into_iter().map(|(record, id, cause, attempts, died)| DeadLetter {
                id,
                record,
                cause,
                attempts,
                died: Moment(died),
            });
            Ok(letters.collect())
        })
    }

    fn dead_ids(&self, skip: u32, limit: u32) -> QueueFuture<'_, Vec<String>> {
        self.run("dead_ids", (skip, limit))
    }

    fn requeue(&self, ids: Vec<String>) -> QueueFuture<'_, (u64, u64)> {
        self.run("requeue", (self.bounds(), ids))
    }

    fn discard(&self, ids: Vec<String>) -> QueueFuture<'_, u64> {
        self.run("discard", ids)
    }
}
