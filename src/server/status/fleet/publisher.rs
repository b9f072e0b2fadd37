//! Sending this replica's summary to Redis, a few seconds apart and off the path of calls.

use std::{
    hash::BuildHasher,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::quality::FixedState;
use tokio::{
    sync::Mutex,
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{
    LimitSection, RefusedSection, ReloadSection, Section, StatusSection, ThisReplica, UnmatchedSection,
    redis::RedisFleet,
    section,
    section::{MAX_JSON_BYTES, MAX_PACKED_BYTES},
};
use crate::net::Backoff;

const INTERVAL: Duration = Duration::from_secs(3);

/// While Redis counts but refuses summaries, as it does for a user who may run no scripts.
const WHILE_REFUSED: Backoff = Backoff::new(Duration::from_secs(6), Duration::from_secs(24));

const TIME_TO_LEAVE: Duration = Duration::from_millis(500);

const MAX_ROWS: usize = 1_000;

pub(super) struct Publisher {
    this: Arc<ThisReplica>,
    redis: Arc<RedisFleet>,
    /// Held for a whole round, so that none follows the last.
    progress: Mutex<PublishProgress>,
    is_failing: AtomicBool,
}

struct PublishProgress {
    sections: [SectionWriter; 5],
    has_joined: bool,
    has_left: bool,
}

#[derive(Clone, Copy)]
struct SectionWriter {
    name: &'static str,
    json: fn(&ThisReplica, usize) -> Vec<u8>,
    /// As many as last fitted.
    rows: usize,
    /// Of the JSON that Redis has.
    digest: Option<u64>,
}

impl SectionWriter {
    fn of<S: Section>() -> Self {
        let json = |this: &ThisReplica, rows| serde_json::to_vec(&S::of(this, rows)).unwrap_or_default();
        Self { name: S::NAME, json, rows: MAX_ROWS, digest: None }
    }

    /// The section, with as many rows as fit, unless Redis has it already.
    fn pack_if_changed(&mut self, this: &ThisReplica) -> Option<Vec<u8>> {
        loop {
            let json = (self.json)(this, self.rows);
            let digest = Some(FixedState::default().hash_one(&json));
            if digest == self.digest {
                return None;
            }
            let packed = (json.len() <= MAX_JSON_BYTES).then(|| section::pack(&json)).flatten();
            match packed.filter(|packed| packed.len() <= MAX_PACKED_BYTES) {
                Some(packed) => {
                    if json.len() < MAX_JSON_BYTES / 3 && packed.len() < MAX_PACKED_BYTES / 3 {
                        self.rows = (2 * self.rows).clamp(1, MAX_ROWS);
                    }
                    self.digest = digest;
                    return Some(packed);
                }
                None if self.rows == 0 => return None,
                None => self.rows /= 2,
            }
        }
    }
}

impl Publisher {
    pub fn new(this: Arc<ThisReplica>, redis: Arc<RedisFleet>) -> Self {
        let sections = [
            SectionWriter::of::<StatusSection>(),
            SectionWriter::of::<LimitSection>(),
            SectionWriter::of::<RefusedSection>(),
            SectionWriter::of::<UnmatchedSection>(),
            SectionWriter::of::<ReloadSection>(),
        ];
        let progress = Mutex::new(PublishProgress { sections, has_joined: false, has_left: false });
        Self { this, redis, progress, is_failing: false.into() }
    }

    /// Whether Redis took neither of the last two summaries.
    pub fn is_failing(&self) -> bool {
        self.is_failing.load(Relaxed)
    }

    /// The store logs its own errors.
    pub async fn keep_publishing(&self) {
        // The others must know of this replica before Redis can fail.
        let mut pause = Duration::ZERO;
        let mut failures = 0_u32;
        loop {
            sleep(pause).await;
            self.redis.forget_unread().await;
            let is_taken = self.publish(&mut *self.progress.lock().await, false).await;
            failures = if is_taken { 0 } else { failures.saturating_add(1) };
            self.is_failing.store(failures > 1, Relaxed);
            let is_refused = failures > 2 && self.this.decider.store().status().trouble.is_none();
            pause = if is_refused { WHILE_REFUSED.pause_after(failures - 2) } else { INTERVAL };
        }
    }

    pub async fn leave(&self) {
        let last_round = async {
            let mut progress = self.progress.lock().await;
            if progress.has_joined {
                self.publish(&mut progress, true).await;
            }
            progress.has_left = true;
        };
        let _ = timeout(TIME_TO_LEAVE, last_round).await;
    }

    async fn publish(&self, progress: &mut PublishProgress, is_last: bool) -> bool {
        if progress.has_left {
            return true;
        }
        let this = self.this.clone();
        let mut writers = progress.sections;
        let packing = spawn_blocking(move || {
            let changed = writers.iter_mut().filter_map(|it| Some((it.name, it.pack_if_changed(&this)?)));
            (changed.collect::<Vec<_>>(), writers, this.heartbeat())
        });
        let Ok((changed, writers, mut heartbeat)) = packing.await else { return false };
        heartbeat.has_stopped = is_last;
        heartbeat.sections = writers.iter().filter_map(|it| Some((it.name.to_owned(), it.digest?))).collect();
        let held = self.redis.publish(&self.this.id, &heartbeat, changed).await;
        progress.sections = writers;
        progress.has_joined |= held.is_some();
        if held != Some(heartbeat.sections.len()) {
            // Redis has lost some, or we cannot tell what it has.
            progress.sections.iter_mut().for_each(|writer| writer.digest = None);
        }
        held.is_some()
    }
}
