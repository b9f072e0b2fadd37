//! Keeping a table the same as the overrides in Redis.
//!
//! Each replica asks for what has changed, and compares checksums. If they differ, Redis has lost something,
//! and the replica puts back the records that it holds. Removals are records too, so nothing removed returns.

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::anyhow;
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, sleep},
};
use tracing::{info, warn};

use super::{
    precondition::Precondition,
    redis::{OverrideServer, ServerState, Write, WriteOutcome, WriteRow},
};
use crate::{
    engine::{
        clock::Moment,
        overrides::{OverrideCause, OverrideChange, OverrideTable, OverrideWrite, record::OverrideRecord},
    },
    net::Backoff,
    store::ScriptError,
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);

/// Each refusal may leave a line in Redis's log. While Redis is down an attempt costs nothing, and has no pause.
const WHILE_REFUSED: Backoff = Backoff::new(POLL_INTERVAL, Duration::from_secs(2));

/// Between two comparisons of everything, if the first did not make the checksums agree.
const COMPARISON_PAUSE: Duration = Duration::from_secs(5);

/// Within this time the other replicas find a Redis that has lost overrides, and say that they are putting them back.
const TIME_TO_NOTICE: Duration = Duration::from_millis(1_500);

/// Redis does nothing else while a script runs, so each is kept to about a millisecond.
const READ_AT_ONCE: usize = 500;
const WRITTEN_AT_ONCE: usize = 50;
const PUT_BACK_AT_ONCE: usize = 100;

/// A load at the start gives up after this many attempts in a row that bring nothing.
const LOAD_ATTEMPTS: usize = 3;

/// How often a conditional write is tried, while other writes overtake it and its precondition still holds.
const WRITE_ATTEMPTS: usize = 8;

/// Whether a replica that has started has the overrides yet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Completeness {
    /// Redis does not answer.
    Unknown,
    /// Redis answers, but other replicas may be putting some back.
    Awaited,
    /// It has them, or may not read them. It never goes back.
    Complete,
}

pub struct OverrideSync<S> {
    server: S,
    table: Arc<OverrideTable>,
    /// Held while writing too, so that the table is never ahead of the checksum that it is compared with.
    progress: Mutex<Progress>,
    is_current: AtomicBool,
    completeness: watch::Sender<Completeness>,
    /// `None` if no copy is kept.
    unsaved: Option<watch::Sender<Unsaved>>,
}

#[derive(Default)]
struct Progress {
    cursor: u64,
    /// The cursor when the table last agreed with Redis.
    agreed_at: u64,
    /// The `agreed_at` that was last noted for the copy.
    offered: Option<u64>,
    /// As of the last reply.
    server: ServerState,
    next_comparison: Option<Instant>,
    /// Whether the table's records are from another Redis, and this one has not been looked at yet.
    is_foreign: bool,
    /// Since when every attempt has worked, and whether one has ever failed.
    answers_since: Option<Instant>,
    has_failed: bool,
}

/// What a copy of the table says of itself.
#[derive(Clone, Copy, Default)]
pub struct CopyState {
    /// The cursor when it last agreed with Redis.
    pub agreed_at: u64,
    pub is_complete: bool,
    /// Whether it was made with another Redis, or another prefix.
    pub is_foreign: bool,
}

/// What a copy of the table lacks.
#[derive(Default)]
pub struct Unsaved {
    /// Those whose records have changed or gone.
    pub ids: HashSet<String>,
    /// As in [`CopyState`]. `None` if the copy has it already, or the table is not complete yet.
    pub agreed_at: Option<u64>,
}

impl Unsaved {
    pub fn is_empty(&self) -> bool {
        self.ids.is_empty() && self.agreed_at.is_none()
    }
}

impl<S: OverrideServer> OverrideSync<S> {
    /// Returns once the table is loaded, or Redis has failed to answer. It keeps no copy.
    pub async fn load(server: S, table: Arc<OverrideTable>) -> Self {
        let this = Self::new(server, table, None);
        this.first_sync().await;
        this
    }

    /// With a `copy`, the table holds its records, and each change is noted for it.
    pub fn new(server: S, table: Arc<OverrideTable>, copy: Option<CopyState>) -> Self {
        let CopyState { agreed_at, is_complete, is_foreign } = copy.unwrap_or_default();
        let is_complete = is_complete && !is_foreign;
        table.set_complete(is_complete);
        Self {
            server,
            table,
            progress: Mutex::new(Progress { agreed_at, is_foreign, ..Progress::default() }),
            is_current: false.into(),
            completeness: watch::Sender::new(if is_complete {
                Completeness::Complete
            } else {
                Completeness::Unknown
            }),
            unsaved: copy.map(|_| watch::Sender::default()),
        }
    }

    /// Goes on for as long as attempts bring something.
    pub async fn first_sync(&self) {
        let mut failures = 0;
        while failures < LOAD_ATTEMPTS {
            let before = self.table.checksum();
            if self.sync().await.is_ok() {
                break;
            }
            failures = if self.table.checksum() == before { failures + 1 } else { 0 };
        }
    }

    /// Whether the last attempt found the table to be the same as Redis's.
    pub fn is_current(&self) -> bool {
        self.is_current.load(Relaxed)
    }

    pub fn completeness(&self) -> watch::Receiver<Completeness> {
        self.completeness.subscribe()
    }

    /// Keeps the table current, and removes what has ended, for good. The store logs its own errors.
    pub async fn follow(&self) {
        let mut next_expiry = Instant::now();
        let mut refusals = WHILE_REFUSED;
        loop {
            sleep(POLL_INTERVAL).await;
            match self.sync().await {
                Ok(()) => refusals.reset(),
                Err(error) if error.is_forbidden() => refusals.wait().await,
                Err(_) => {}
            }
            if self.is_current() && Instant::now() >= next_expiry {
                let _ = self.expire().await;
                next_expiry = Instant::now() + EXPIRY_INTERVAL;
            }
        }
    }

    /// Takes every write that Redis has acknowledged so far, to any replica.
    pub async fn refresh(&self) -> Result<(), ScriptError> {
        let mut progress = self.progress.lock().await;
        self.vet_foreign_records(&mut progress).await?;
        self.catch_up(&mut progress, None).await.map(drop)
    }

    /// Returns, for each change, whether it changed anything. After an error, some may have been made.
    pub async fn write(&self, changes: &[OverrideChange], token: &str) -> Result<Vec<bool>, OverrideCause> {
        let times = self.write_if(changes, token, &Precondition::default()).await?;
        Ok(times.iter().map(Option::is_some).collect())
    }

    /// Returns when each change was written, unless it had nothing to remove.
    pub async fn write_if(
        &self,
        changes: &[OverrideChange],
        token: &str,
        precondition: &Precondition,
    ) -> Result<Vec<Option<Moment>>, OverrideCause> {
        let mut times = Vec::new();
        for changes in changes.chunks(WRITTEN_AT_ONCE) {
            times.extend(self.write_some(changes, token, precondition).await?);
        }
        Ok(times)
    }

    async fn write_some(
        &self,
        changes: &[OverrideChange],
        token: &str,
        precondition: &Precondition,
    ) -> Result<Vec<Option<Moment>>, OverrideCause> {
        let unavailable = |error: ScriptError| OverrideCause::Unavailable(error.into());
        let mut progress = self.progress.lock().await;
        for _ in 0..WRITE_ATTEMPTS {
            // What is written depends on what is there.
            self.reconcile(&mut progress).await.map_err(unavailable)?;
            let now = progress.server.time;
            precondition.check(&self.table, changes, now)?;
            self.table.check_room(changes)?;
            let rows = changes.iter().map(|change| WriteRow {
                id: &change.0,
                value: self.table.value_of(change, now),
                held: self.table.record(&change.0),
            });
            let is_conditional = precondition.is_strict_for(changes);
            let write =
                Write { rows: rows.collect(), now, newest: self.table.newest(), token, is_conditional };
            let times = match self.server.write(&write).await.map_err(unavailable)? {
                WriteOutcome::Written(times) => times,
                WriteOutcome::Late => {
                    return Err(OverrideCause::Unavailable(anyhow!("Redis is unavailable (it stalled)")));
                }
                WriteOutcome::Overtaken => continue,
            };
            for (WriteRow { id, value, .. }, time) in write.rows.into_iter().zip(&times) {
                if let Some(written) = *time {
                    self.apply(OverrideRecord { id: id.to_owned(), written, value });
                }
            }
            return Ok(times);
        }
        Err(OverrideCause::Changed)
    }

    /// Newest first.
    pub async fn writes(&self, before: Moment, most: usize) -> Result<Vec<OverrideWrite>, ScriptError> {
        let texts = self.server.writes(before, most).await?;
        Ok(texts.iter().filter_map(|text| OverrideWrite::decode(text)).collect())
    }

    /// Gives Redis overrides that were kept without it, and the record of their writes. It is safe to do twice.
    pub async fn adopt(
        &self,
        records: &[OverrideRecord],
        writes: &[(u64, String)],
    ) -> Result<(), ScriptError> {
        let mut progress = self.progress.lock().await;
        self.vet_foreign_records(&mut progress).await?;
        for record in records {
            self.table.apply(OverrideRecord {
                id: record.id.clone(),
                value: record.value.clone(),
                ..*record
            });
            self.note_unsaved(&record.id);
        }
        let ids: Vec<_> = records.iter().map(|record| record.id.clone()).collect();
        self.put_back(&ids).await?;
        for writes in writes.chunks(PUT_BACK_AT_ONCE) {
            self.server.add_writes(writes).await?;
        }
        Ok(())
    }

    /// Ends when the copy lacks something.
    pub async fn until_unsaved(&self) {
        match &self.unsaved {
            Some(unsaved) => drop(unsaved.subscribe().wait_for(|unsaved| !unsaved.is_empty()).await),
            None => std::future::pending().await,
        }
    }

    /// The caller saves it, or hands it to [`Self::return_unsaved`].
    pub fn take_unsaved(&self) -> Unsaved {
        let mut taken = Unsaved::default();
        self.change_unsaved(|unsaved| taken = mem::take(unsaved));
        taken
    }

    pub fn return_unsaved(&self, returned: Unsaved) {
        self.change_unsaved(|unsaved| {
            unsaved.ids.extend(returned.ids);
            unsaved.agreed_at = unsaved.agreed_at.or(returned.agreed_at);
        });
    }

    fn change_unsaved(&self, change: impl FnOnce(&mut Unsaved)) {
        if let Some(unsaved) = &self.unsaved {
            unsaved.send_modify(change);
        }
    }

    fn note_unsaved(&self, id: &str) {
        self.change_unsaved(|unsaved| _ = unsaved.ids.insert(id.to_owned()));
    }

    async fn sync(&self) -> Result<(), ScriptError> {
        let mut progress = self.progress.lock().await;
        let agrees = self.reconcile(&mut progress).await;
        self.note_completeness(&mut progress, agrees.as_ref().err());
        self.is_current.store(matches!(agrees, Ok(true)), Relaxed);
        if agrees? {
            let cursor = progress.cursor;
            progress.agreed_at = cursor;
            progress.next_comparison = None;
            if self.table.is_complete() && progress.offered.replace(cursor) != Some(cursor) {
                self.change_unsaved(|unsaved| unsaved.agreed_at = Some(cursor));
            }
        }
        Ok(())
    }

    /// A Redis that is empty, or has just come back, may have lost overrides that other replicas still hold.
    fn note_completeness(&self, progress: &mut Progress, error: Option<&ScriptError>) {
        if self.table.is_complete() {
            return;
        }
        let completeness = match error {
            Some(error) if error.is_forbidden() => Completeness::Complete,
            Some(_) => {
                progress.has_failed = true;
                progress.answers_since = None;
                Completeness::Unknown
            }
            None => {
                let is_suspect = progress.server.is_empty() || progress.has_failed;
                let answers_for = progress.answers_since.get_or_insert_with(Instant::now).elapsed();
                let must_wait = progress.server.is_restoring || is_suspect && answers_for < TIME_TO_NOTICE;
                if must_wait { Completeness::Awaited } else { Completeness::Complete }
            }
        };
        self.table.set_complete(completeness == Completeness::Complete);
        self.completeness.send_replace(completeness);
    }

    /// Takes what is new, and puts back what Redis has lost. Returns whether the two then agree.
    async fn reconcile(&self, progress: &mut Progress) -> Result<bool, ScriptError> {
        self.vet_foreign_records(progress).await?;
        if self.catch_up(progress, None).await? {
            return Ok(true);
        }
        if progress.next_comparison.is_some_and(|next| Instant::now() < next) {
            return Ok(false);
        }
        let mut stored = HashMap::new();
        progress.cursor = 0;
        self.catch_up(progress, Some(&mut stored)).await?;
        self.forget_removals(progress.server.horizon);
        let missing = self.table.newer_than(|id| stored.get(id).copied());
        if progress.agreed_at < progress.server.horizon {
            // We were away for so long that Redis has forgotten removals that we never saw.
            self.forget(&missing);
            progress.cursor = 0;
        } else if !missing.is_empty() {
            warn!(records = missing.len(), "Redis has lost overrides; putting them back");
            self.put_back(&missing).await?;
            info!("the overrides are back in Redis");
        }
        progress.next_comparison = Some(Instant::now() + COMPARISON_PAUSE);
        self.catch_up(progress, None).await
    }

    /// Overrides follow a replica to a new, empty Redis, but are not mixed with those of another installation.
    async fn vet_foreign_records(&self, progress: &mut Progress) -> Result<(), ScriptError> {
        if !progress.is_foreign {
            return Ok(());
        }
        let server = self.server.changes(0, 1, false).await?.server;
        if !server.is_empty() && !server.is_restoring {
            info!("the copy of the overrides is from another Redis, and gives way to those in this one");
            self.forget(&self.table.newer_than(|_| None));
        }
        progress.is_foreign = false;
        Ok(())
    }

    /// Takes all changes after the cursor. Returns whether the checksums then agree.
    ///
    /// A caller that looks for what Redis has lost is told in `stored` when each record there was written.
    async fn catch_up(
        &self,
        progress: &mut Progress,
        mut stored: Option<&mut HashMap<String, Moment>>,
    ) -> Result<bool, ScriptError> {
        loop {
            let page = self.server.changes(progress.cursor, READ_AT_ONCE, stored.is_some()).await?;
            for record in page.records {
                if let Some(stored) = &mut stored {
                    stored.insert(record.id.clone(), record.written);
                }
                self.apply(record);
            }
            progress.cursor = page.cursor;
            if page.is_last {
                if mem::replace(&mut progress.server, page.server).horizon < page.server.horizon {
                    self.forget_removals(page.server.horizon);
                }
                return Ok(self.table.checksum() == page.server.checksum);
            }
        }
    }

    fn apply(&self, record: OverrideRecord) {
        if self.table.written(&record.id) >= Some(record.written) {
            return;
        }
        let id = record.id.clone();
        apply(&self.table, record);
        self.note_unsaved(&id);
    }

    fn forget(&self, ids: &[String]) {
        for id in ids {
            self.table.forget(id);
            self.note_unsaved(id);
        }
    }

    fn forget_removals(&self, horizon: u64) {
        self.forget(&self.table.removals_through(Moment(horizon)));
    }

    async fn put_back(&self, ids: &[String]) -> Result<(), ScriptError> {
        // Removals go first, ahead of a replica that has missed them.
        let (removed, active): (Vec<_>, Vec<_>) = ids.iter().partition(|id| self.table.get(id).is_none());
        for ids in [removed, active].concat().chunks(PUT_BACK_AT_ONCE) {
            let records: Vec<_> = ids.iter().filter_map(|id| self.table.record(id)).collect();
            self.server.put_back(&records).await?;
        }
        Ok(())
    }

    async fn expire(&self) -> Result<(), ScriptError> {
        let now = self.progress.lock().await.server.time;
        let ended = self.table.long_ended(now);
        let rows: Vec<_> = ended.iter().map(|active| (&*active.id, active.written)).collect();
        for rows in rows.chunks(PUT_BACK_AT_ONCE) {
            self.server.expire(rows).await?;
        }
        Ok(())
    }
}

/// Gives a table a stored record, and says so if it cannot be read.
pub fn apply(table: &OverrideTable, record: OverrideRecord) {
    let id = record.id.clone();
    if !table.apply(record) {
        warn!(id, "a later release wrote this override, so it does not apply here");
    }
}
