//! Usage in Redis, shared by all replicas. `usage.lua` describes its keys.

use futures_util::FutureExt;
use redis::{FromRedisValue, ToRedisArgs};

use super::{
    record::{UsageDelta, UsageRecord},
    usage_store::{CHANGED_AT_ONCE, READ_AT_ONCE, RECORDS_COMPARED, UsageAdded, UsageFuture, UsageStore},
};
use crate::store::{RedisScripts, Script};

static USAGE: Script = Script::optional(include_str!("usage.lua"));

const KEYS: [&str; 3] = ["{usage}:records", "{usage}:writers", "{usage}:events"];

pub struct RedisUsage {
    redis: RedisScripts,
    /// Tells this process's batches from those of others.
    writer: u64,
}

impl RedisUsage {
    pub fn new(redis: RedisScripts) -> anyhow::Result<Self> {
        Ok(Self { redis, writer: getrandom::u64()? })
    }

    fn run<T: FromRedisValue>(&self, operation: &str, args: impl ToRedisArgs) -> UsageFuture<'_, T> {
        let args = (operation, args).to_redis_args();
        async { Ok(T::from_redis_value(self.redis.run_script(&USAGE, &KEYS, args).await?)?) }.boxed()
    }
}

fn packed(delta: &UsageDelta) -> (&str, String) {
    let UsageDelta {
        window: UsageRecord { key, end, start, next_end, rate, .. }, moved, used, refused, ..
    } = delta;
    let thresholds: String =
        delta.thresholds.iter().map(|(percent, hits)| format!("{percent}:{hits},")).collect();
    let (from, to) = moved;
    let latest = delta.latest_end();
    let exact = u8::from(delta.has_exact_start);
    (
        key,
        format!(
            "{end:011} {start} {next_end} {rate} {used} {refused} {from} {to} {latest:011} {exact} {thresholds}"
        ),
    )
}

impl UsageStore for RedisUsage {
    fn is_shared(&self) -> bool {
        true
    }

    fn batch_size(&self) -> usize {
        CHANGED_AT_ONCE
    }

    fn add<'a>(
        &'a self,
        sequence: u64,
        deltas: &'a [UsageDelta],
        max_records: u64,
    ) -> UsageFuture<'a, UsageAdded> {
        let deltas: Vec<_> = deltas.iter().map(packed).collect();
        let added = self.run("add", (self.writer, sequence, RECORDS_COMPARED, max_records, deltas));
        async { added.await.map(|(unmetered, events)| UsageAdded { unmetered, events }) }.boxed()
    }

    fn read(&self, after: String, before: String) -> UsageFuture<'_, Vec<String>> {
        self.run("read", (after, before, READ_AT_ONCE))
    }

    fn remove(&self, records: Vec<String>) -> UsageFuture<'_, ()> {
        self.run("remove", records)
    }

    fn count(&self) -> UsageFuture<'_, u64> {
        self.run("count", None::<u8>)
    }

    fn claim_events(&self) -> UsageFuture<'_, Vec<String>> {
        self.run("claim_events", CHANGED_AT_ONCE)
    }

    fn finish_event(&self, event: String) -> UsageFuture<'_, ()> {
        self.run("finish_event", event)
    }
}
