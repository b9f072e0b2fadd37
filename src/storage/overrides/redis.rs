//! Overrides in Redis, and keeping a table the same as they are. `overrides.lua` describes the keys.
//!
//! Each replica asks for what has changed, and compares checksums. If they differ, Redis has lost something,
//! and the replica puts back the records that it holds. Removals are records too, so nothing removed returns.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};
use tracing::{info, warn};

use crate::{
    engine::{
        clock,
        clock::Moment,
        overrides::{
            OverrideCause, OverrideChange, OverrideTable, OverrideWrite,
            record::{MAX_WRITES, OverrideRecord},
        },
    },
    storage::lua,
    store::{RedisScripts, Script, ScriptError},
};

static OVERRIDES: Script = Script::optional(lua!("overrides.lua"));

const KEYS: [&str; 4] =
    ["{overrides}:records", "{overrides}:changes", "{overrides}:removed", "{overrides}:writes"];

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);

/// Between two comparisons of everything, if the first did not make the checksums agree.
const COMPARISON_PAUSE: Duration = Duration::from_secs(5);

/// Redis does nothing else while a script runs, so each is kept to about a millisecond.
const READ_AT_ONCE: usize = 500;
const WRITTEN_AT_ONCE: usize = 50;

/// Our idea of the server's time lags by as long as a reply takes to reach us.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

/// A load at the start gives up after this many attempts in a row that bring nothing.
const LOAD_ATTEMPTS: usize = 3;

pub struct RedisOverrides {
    redis: RedisScripts,
    table: Arc<OverrideTable>,
    /// Held while writing too, so that the table is never ahead of the checksum that it is compared with.
    progress: Mutex<SyncProgress>,
    is_current: AtomicBool,
}

#[derive(Default)]
struct SyncProgress {
    cursor: u64,
    /// The cursor when the table last agreed with Redis.
    agreed_at: u64,
    horizon: u64,
    /// As of the last reply.
    server_time: Moment,
    next_comparison: Option<Instant>,
}

impl RedisOverrides {
    /// Returns once the table is loaded, or Redis has failed to answer.
    pub async fn load(redis: RedisScripts, table: Arc<OverrideTable>) -> Self {
        let this = Self { redis, table, progress: Mutex::default(), is_current: false.into() };
        let mut failures = 0;
        while failures < LOAD_ATTEMPTS {
            let before = this.table.checksum();
            if this.sync().await.is_ok() {
                break;
            }
            failures = if this.table.checksum() == before { failures + 1 } else { 0 };
        }
        this
    }

    /// Whether the last attempt found the table to be the same as Redis's.
    pub fn is_current(&self) -> bool {
        self.is_current.load(Relaxed)
    }

    /// Keeps the table current, for good. The store logs its own errors.
    pub async fn follow(&self) {
        let mut next_expiry = Instant::now();
        loop {
            sleep(POLL_INTERVAL).await;
            if self.sync().await.is_ok() && Instant::now() >= next_expiry {
                let _ = self.expire().await;
                next_expiry = Instant::now() + EXPIRY_INTERVAL;
            }
        }
    }

    /// Returns, for each change, whether it changed anything. After an error, some may have been made.
    pub async fn write(&self, changes: &[OverrideChange], token: &str) -> Result<Vec<bool>, OverrideCause> {
        let mut made = Vec::new();
        for changes in changes.chunks(WRITTEN_AT_ONCE) {
            let mut progress = self.progress.lock().await;
            // What is written depends on what is there.
            self.catch_up(&mut progress, |_| {})
                .await
                .map_err(|error| OverrideCause::Unavailable(error.into()))?;
            self.table.check_room(changes)?;
            made.extend(
                self.write_some(changes, token, progress.server_time)
                    .await
                    .map_err(OverrideCause::Unavailable)?,
            );
        }
        Ok(made)
    }

    async fn write_some(
        &self,
        changes: &[OverrideChange],
        token: &str,
        now: Moment,
    ) -> anyhow::Result<Vec<bool>> {
        let rows: Vec<_> = changes
            .iter()
            .map(|change| {
                let held = self.table.record(&change.0).map(|held| (held.written.0, held.value));
                (&change.0, self.table.value_of(change, now), held.unwrap_or_default())
            })
            .collect();
        // A server that stalls runs the script later, when its writer has long been refused.
        let not_after = now.plus(clock::micros(self.redis.timeout() + CLOCK_SLACK));
        let times: Vec<u64> = self
            .redis
            .call(&OVERRIDES, &KEYS, ("write", not_after.0, self.table.newest().0, token, MAX_WRITES, &rows))
            .await?;
        anyhow::ensure!(times.len() == rows.len(), "Redis is unavailable (it ran the script too late)");
        for ((id, value, _), &time) in rows.into_iter().zip(&times).filter(|(_, time)| **time > 0) {
            self.table.apply(OverrideRecord { id: id.clone(), written: Moment(time), value });
        }
        Ok(times.into_iter().map(|time| time > 0).collect())
    }

    /// Newest first.
    pub async fn writes(&self, before: Moment, most: usize) -> Result<Vec<OverrideWrite>, ScriptError> {
        let texts: Vec<String> = self.redis.call(&OVERRIDES, &KEYS, ("writes", before.0, most)).await?;
        Ok(texts.iter().filter_map(|text| OverrideWrite::decode(text)).collect())
    }

    async fn sync(&self) -> Result<(), ScriptError> {
        let mut progress = self.progress.lock().await;
        let agrees = self.reconcile(&mut progress).await;
        self.is_current.store(matches!(agrees, Ok(true)), Relaxed);
        if agrees? {
            (progress.agreed_at, progress.next_comparison) = (progress.cursor, None);
        }
        Ok(())
    }

    async fn reconcile(&self, progress: &mut SyncProgress) -> Result<bool, ScriptError> {
        if self.catch_up(progress, |_| {}).await? {
            return Ok(true);
        }
        if progress.next_comparison.is_some_and(|next| Instant::now() < next) {
            return Ok(false);
        }
        let mut stored = HashMap::new();
        progress.cursor = 0;
        self.catch_up(progress, |record| _ = stored.insert(record.id.clone(), record.written)).await?;
        self.table.forget_removals(Moment(progress.horizon));
        let missing = self.table.newer_than(|id| stored.get(id).copied());
        if progress.agreed_at < progress.horizon {
            // We were away for so long that Redis has forgotten removals that we never saw.
            missing.iter().for_each(|id| self.table.forget(id));
            progress.cursor = 0;
        } else if !missing.is_empty() {
            warn!(records = missing.len(), "Redis has lost overrides; putting them back");
            self.put_back(&missing).await?;
            info!("the overrides are back in Redis");
        }
        progress.next_comparison = Some(Instant::now() + COMPARISON_PAUSE);
        self.catch_up(progress, |_| {}).await
    }

    /// Takes all changes after the cursor. Returns whether the checksums then agree.
    async fn catch_up(
        &self,
        progress: &mut SyncProgress,
        mut see: impl FnMut(&OverrideRecord),
    ) -> Result<bool, ScriptError> {
        type ChangePage = (Vec<String>, Vec<Option<String>>, u64, usize, u32, u64, u64);
        loop {
            let (ids, stored, cursor, count, checksum, horizon, time): ChangePage =
                self.redis.call(&OVERRIDES, &KEYS, ("changes", progress.cursor, READ_AT_ONCE)).await?;
            let is_last = ids.len() < READ_AT_ONCE;
            for record in ids.into_iter().zip(stored).filter_map(|(id, stored)| record_of(id, &stored?)) {
                see(&record);
                let id = record.id.clone();
                if !self.table.apply(record) {
                    warn!(id, "a later release wrote this override, so it does not apply here");
                }
            }
            (progress.cursor, progress.server_time) = (cursor, Moment(time));
            if is_last {
                if std::mem::replace(&mut progress.horizon, horizon) < horizon {
                    self.table.forget_removals(Moment(horizon));
                }
                return Ok(self.table.checksum() == (count, checksum));
            }
        }
    }

    async fn put_back(&self, ids: &[String]) -> Result<(), ScriptError> {
        let mut records: Vec<_> = ids.iter().filter_map(|id| self.table.record(id)).collect();
        // Removals go first, ahead of a replica that has missed them.
        records.sort_by_key(|record| !record.value.is_empty());
        for records in records.chunks(2 * WRITTEN_AT_ONCE) {
            let rows: Vec<_> = records.iter().map(|it| (&it.id, it.written.0, &it.value)).collect();
            self.redis.call::<()>(&OVERRIDES, &KEYS, ("put_back", rows)).await?;
        }
        Ok(())
    }

    async fn expire(&self) -> Result<(), ScriptError> {
        let now = self.progress.lock().await.server_time;
        let ended = self.table.long_ended(now);
        let rows: Vec<_> = ended.iter().map(|active| (&active.id, active.written.0)).collect();
        for rows in rows.chunks(2 * WRITTEN_AT_ONCE) {
            self.redis.call::<()>(&OVERRIDES, &KEYS, ("expire", rows)).await?;
        }
        Ok(())
    }
}

fn record_of(id: String, stored: &str) -> Option<OverrideRecord> {
    let (written, value) = stored.split_once(' ')?;
    Some(OverrideRecord { id, written: Moment(written.parse().ok()?), value: value.to_owned() })
}
