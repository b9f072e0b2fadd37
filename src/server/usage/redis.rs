//! Usage in Redis, shared by all replicas. `usage.lua` describes its keys.

use futures_util::{FutureExt, TryFutureExt};

use super::{
    record::{UsageDelta, UsageRecord},
    usage_store::{CHANGED_AT_ONCE, READ_AT_ONCE, RECORDS_COMPARED, UsageAdded, UsageFuture, UsageStore},
};
use crate::{
    storage::lua,
    store::{RedisScripts, Script},
};

static USAGE: Script = Script::optional(lua!("usage.lua"));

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
        let added = self.redis.call(
            &USAGE,
            &KEYS,
            ("add", self.writer, sequence, RECORDS_COMPARED, max_records, deltas),
        );
        added.map_ok(|(unmetered, events)| UsageAdded { unmetered, events }).err_into().boxed()
    }

    fn read(&self, after: String, before: String) -> UsageFuture<'_, Vec<String>> {
        self.redis.call(&USAGE, &KEYS, ("read", after, before, READ_AT_ONCE)).err_into().boxed()
    }

    fn remove(&self, records: Vec<String>) -> UsageFuture<'_, ()> {
        self.redis.call(&USAGE, &KEYS, ("remove", records)).err_into().boxed()
    }

    fn count(&self) -> UsageFuture<'_, u64> {
        self.redis.call(&USAGE, &KEYS, "count").err_into().boxed()
    }

    fn claim_events(&self) -> UsageFuture<'_, Vec<String>> {
        self.redis.call(&USAGE, &KEYS, ("claim_events", CHANGED_AT_ONCE)).err_into().boxed()
    }

    fn finish_event(&self, event: String) -> UsageFuture<'_, ()> {
        self.redis.call(&USAGE, &KEYS, ("finish_event", event)).err_into().boxed()
    }
}
