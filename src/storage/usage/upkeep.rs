//! A writer's end: it retires, its totals are sent, and it leaves. Also the removal of what has expired.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::ensure;
use futures_util::future::join_all;
use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tracing::{debug, info};

use super::{
    journal::{Journal, JournalFile},
    ledger::{Leaving, Range},
    meter::{Meter, MeterOptions, new_writer},
    record::expiry_after,
    sending::RETRIES,
    version_1::{self, OldBatch},
    writer::{Tallies, Writer},
};
use crate::engine::{
    budget::Size,
    checks::Owner,
    clock::{self, Moment},
};

const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
/// A writer with fewer tallies frees too little to be worth retiring.
const MIN_TALLIES_TO_RETIRE: usize = 100;
/// With so many, a writer retires once most of their windows have closed, unless only it could put them back.
const MANY_TALLIES: usize = 10_000;

/// In the mode in which calls never wait for Redis, there is always more to write back.
const TIME_TO_WRITE_BACK: Duration = Duration::from_secs(20);
const PAUSE_BETWEEN_MOVES: Duration = Duration::from_secs(5);
const PAUSE_BETWEEN_SWEEPS: Duration = Duration::from_secs(60);
/// For a replica that meters nothing, and only removes what is left from before.
const PAUSE_BETWEEN_IDLE_SWEEPS: Duration = Duration::from_secs(3_600);
pub const PAUSE_BETWEEN_PAGES: Duration = Duration::from_millis(100);

/// A writer that calls no longer add to.
#[derive(Clone)]
pub struct Earlier {
    since: Moment,
    /// `None` while its totals are only in its journal.
    writer: Option<Arc<Writer>>,
    file: Option<JournalFile>,
}

impl Earlier {
    pub fn has_left_before(&self) -> bool {
        self.file.as_ref().is_some_and(|file| file.sent_until.is_some())
    }
}

/// A writer whose totals come from elsewhere than calls.
fn retired_writer(id: u64, name: &str, width: usize, since: Moment) -> Arc<Writer> {
    let writer = Writer::new(id, name.to_owned(), width.max(1), since, None);
    writer.tallies.lock().is_retired = true;
    Arc::new(writer)
}

impl Meter {
    /// Lines up those of the folder's journals that are wanted and are for this ledger. Blocks for a moment.
    pub(super) fn take_on_journals(&self, is_wanted: impl Fn(&JournalFile) -> bool) {
        let Some(journals) = &self.journals else { return };
        let files = journals.list();
        self.change_earlier(|earlier| {
            for file in files.into_iter().filter(|file| (file.width > 0) == self.ledger.is_shared()) {
                // The first may be half sent, and what it has sent may be lost.
                let mut waiting = earlier.iter().skip(1).filter_map(|it| it.file.as_ref());
                if is_wanted(&file) && !waiting.any(|it| it.writer == file.writer) {
                    self.is_active.store(true, Relaxed);
                    earlier.push_back(Earlier { since: file.since, writer: None, file: Some(file) });
                }
            }
        });
    }

    /// Whether the ledger may lack much of an earlier writer's, such as a reset. A writer that retires while a
    /// shared ledger works has sent its hits one by one.
    pub(super) fn is_delivering_journals(&self) -> bool {
        let is_in_step = |it: &Earlier| {
            it.writer.as_ref().is_some_and(|writer| writer.journal.is_some() || it.file.is_none())
        };
        self.earlier.lock().iter().any(|it| !self.ledger.is_shared() || !is_in_step(it))
    }

    fn change_earlier(&self, change: impl FnOnce(&mut std::collections::VecDeque<Earlier>)) {
        let mut earlier = self.earlier.lock();
        change(&mut earlier);
        let since = earlier.iter().map(|it| it.since).min();
        self.delivery.send_modify(|delivery| {
            delivery.since = since;
            delivery.is_failing &= since.is_some();
        });
    }

    /// Whether retiring the writer would soon free its memory.
    pub(super) fn can_retire(&self, writer: &Writer, tallies: &Tallies) -> bool {
        writer.journal.as_ref().is_some_and(Journal::is_whole) || self.would_be_sent_at_once(tallies)
    }

    fn would_be_sent_at_once(&self, tallies: &Tallies) -> bool {
        self.delivery.borrow().since.is_none() && tallies.outboxes.iter().all(|outbox| !outbox.is_failing)
    }

    /// Sends calls to a new writer, and returns that one.
    pub(super) fn retire(&self, writer: &Writer, tallies: &mut Tallies) -> Arc<Writer> {
        debug_assert!(!tallies.is_retired && self.writer.load().id == writer.id);
        let next = new_writer(&*self.ledger, self.journals.as_ref(), &self.options, tallies.now());
        for (outbox, old) in next.tallies.lock().outboxes.iter_mut().zip(&tallies.outboxes) {
            outbox.clock = old.clock;
            outbox.is_failing = old.is_failing;
        }
        let next = Arc::new(next);
        self.writer.store(next.clone());
        tallies.is_retired = true;
        next
    }

    /// Retires the present writer if `is_due`, and lines it up. Returns it.
    fn retire_if(&self, is_due: impl FnOnce(&Writer, &Tallies) -> bool) -> Option<Arc<Writer>> {
        self.with_writer(|writer, tallies| {
            if !is_due(writer, tallies) {
                return None;
            }
            let file = writer.journal.as_ref().map(|journal| journal.file.clone());
            let earlier = Earlier { since: tallies.since, writer: Some(writer.clone()), file };
            self.change_earlier(|all| all.push_back(earlier));
            self.retire(writer, tallies);
            Some(writer.clone())
        })
    }

    fn is_due_to_retire(&self, writer: &Writer, tallies: &Tallies, looks_at_windows: bool) -> bool {
        let is_mostly_closed = || {
            // A clock that has stepped ahead may come back.
            let now = tallies.now().min(clock::settled()).seconds();
            2 * tallies.all.values().filter(|tally| tally.record.end < now).count() > tallies.all.len()
        };
        let count = tallies.all.len();
        let is_kept_elsewhere = writer.journal.is_some() || !self.ledger.is_shared();
        let is_full = self.is_short_of_room.load(Relaxed) && count >= MIN_TALLIES_TO_RETIRE;
        let is_stale = looks_at_windows && is_kept_elsewhere && count >= MANY_TALLIES && is_mostly_closed();
        (is_full || is_stale) && self.can_retire(writer, tallies)
    }

    /// Keeps the journal and the memory in order, for good.
    pub(super) async fn keep_journal(&self) {
        for round in 0_u64.. {
            let _ = timeout(UPKEEP_INTERVAL, self.wake_upkeep.notified()).await;
            let retired =
                self.retire_if(|writer, tallies| self.is_due_to_retire(writer, tallies, round % 60 == 0));
            if let Some(writer) = retired {
                self.is_short_of_room.store(false, Relaxed);
                close_journal(&writer).await;
                self.let_go_if_waiting(&writer).await;
            } else if self.is_short_of_room.load(Relaxed) {
                // Each new caller wakes this task meanwhile.
                sleep(PAUSE_BETWEEN_PAGES / 10).await;
            }
            let writer = self.writer.load_full();
            if writer.journal.is_some() && self.is_active.load(Relaxed) && !self.is_leaving.load(Relaxed) {
                let _ = spawn_blocking(move || writer.journal.as_ref().map(|it| it.keep_up(&writer))).await;
            }
            self.save_rosters().await;
        }
    }

    /// Frees the memory of a retired writer that must wait for its turn, if its journal has everything.
    async fn let_go_if_waiting(&self, writer: &Arc<Writer>) {
        let is_it = |earlier: &Earlier| earlier.writer.as_ref().is_some_and(|it| it.id == writer.id);
        let is_first = self.earlier.lock().front().is_none_or(is_it);
        if is_first || !writer.journal.as_ref().is_some_and(Journal::is_whole) {
            return;
        }
        // For the calls that still wait for it.
        join_all((0..writer.shards.len()).map(|shard| self.send(writer, shard, None))).await;
        if let Some(earlier) = self.earlier.lock().iter_mut().skip(1).find(|it| is_it(it)) {
            earlier.writer = None;
        }
    }

    async fn save_rosters(&self) {
        let Some(journals) = self.journals.clone() else { return };
        let texts: Vec<_> = {
            let mut rosters = self.rosters.lock();
            if !std::mem::take(&mut rosters.1) {
                return;
            }
            rosters.0.iter().map(|roster| roster.text.clone()).collect()
        };
        if let Ok(Err(cause)) = spawn_blocking(move || journals.save_rosters(&texts)).await {
            debug!(%cause, "the rosters of usage cannot be saved");
            self.rosters.lock().1 = true;
        }
    }

    pub(super) async fn keep_delivering(&self) {
        let mut backoff = RETRIES;
        loop {
            let _ = self.delivery.subscribe().wait_for(|delivery| delivery.since.is_some()).await;
            match self.deliver_earlier().await {
                Ok(()) => backoff.reset(),
                Err(_) => backoff.wait().await,
            }
        }
    }

    /// Sends the totals of all earlier writers, and makes each leave.
    pub(super) async fn deliver_earlier(&self) -> anyhow::Result<()> {
        let _delivering = self.delivering.lock().await;
        loop {
            let Some(earlier) = self.earlier.lock().front().cloned() else { return Ok(()) };
            let delivered = self.deliver(earlier).await;
            self.delivery.send_modify(|delivery| delivery.is_failing = delivered.is_err());
            delivered?;
            self.change_earlier(|earlier| drop(earlier.pop_front()));
        }
    }

    async fn deliver(&self, earlier: Earlier) -> anyhow::Result<()> {
        // The ledger may not know of all that are in line, so the present writer first says that it answers for them.
        ensure!(self.flush().await, "usage cannot be stored");
        let leaving = if earlier.has_left_before() { Leaving::Again } else { Leaving::First };
        let writer = match (earlier.writer, &earlier.file) {
            (Some(writer), _) => writer,
            (None, Some(file)) => self.load(file.clone()).await?,
            (None, None) => return Ok(()),
        };
        close_journal(&writer).await;
        // It leaves only through a path that has just worked. After a lost reply, it might be expected twice.
        self.send_all(&writer, None).await?;
        let has_pending_hits = writer.tallies.lock().all.values().any(|it| it.record.totals().pending > 0);
        if has_pending_hits {
            // Once it has left, a counter may be raised by these hits. Writing them back after that would double them.
            let _ = timeout(TIME_TO_WRITE_BACK, self.store.written_back()).await;
        }
        self.send_all(&writer, Some(leaving)).await?;
        // Its journal goes, so the folder must know that the ledger should have its totals.
        self.save_rosters().await;
        let (Some(file), Some(journals)) = (earlier.file, self.journals.clone()) else { return Ok(()) };
        let now = self.now().min(clock::settled());
        // Even one with no records is kept, since a replica with an old roster may bring its writer back.
        let expires = writer.tallies.lock().expires.max(expiry_after(now.seconds(), self.options.retention));
        let put_away = move || {
            file.mark_sent(expires);
            journals.remove_old(now);
        };
        Ok(spawn_blocking(put_away).await?)
    }

    /// The writer of the first journal in line. Its totals are read only if some shard lacks them.
    async fn load(&self, file: JournalFile) -> anyhow::Result<Arc<Writer>> {
        let writer = retired_writer(file.writer, &file.name, file.width, file.since);
        if file.sent_until.is_some() {
            // With the ledger's clock unknown, this batch says only that the writer owes everything.
            let asked = join_all((0..writer.shards.len()).map(|shard| self.send(&writer, shard, None))).await;
            asked.into_iter().collect::<anyhow::Result<Vec<_>>>()?;
            if writer.tallies.lock().outboxes.iter().all(|outbox| outbox.has_left) {
                return Ok(writer);
            }
        }
        let loading = writer.clone();
        spawn_blocking(move || file.load(&mut loading.tallies.lock())).await??;
        {
            let mut tallies = writer.tallies.lock();
            let size = Size { items: tallies.all.len(), bytes: tallies.bytes };
            if let Some((_, first)) = tallies.all.first_mut() {
                first.room = Some(self.account.take_anyway(Owner::named(["usage", "", ""]), size));
                info!(records = size.items, "sending the usage that the state folder holds");
            }
        }
        if let Some(first) = self.earlier.lock().front_mut() {
            first.writer = Some(writer.clone());
        }
        Ok(writer)
    }

    /// Makes sure that the state folder has all that the ledger may lack. No call should come after this.
    pub async fn save(&self) {
        if self.is_leaving.swap(true, Relaxed) {
            return;
        }
        let is_used = |_: &Writer, tallies: &Tallies| {
            !tallies.all.is_empty()
                || tallies.loss.is_some()
                || self.ledger.is_shared() && self.is_active.load(Relaxed)
        };
        if let Some(writer) = self.retire_if(is_used) {
            if let Some(journal) = writer.journal.as_ref().filter(|journal| !journal.is_whole()) {
                journal.keep_up(&writer);
            }
            close_journal(&writer).await;
        }
        self.save_rosters().await;
    }

    /// Follows [`Self::save`]. Goes on trying until the ledger knows that this replica has stopped, and holds nothing.
    pub async fn leave(&self) {
        let mut backoff = RETRIES;
        while self.deliver_earlier().await.is_err() {
            backoff.wait().await;
        }
    }

    /// Saves and leaves.
    pub async fn stop(&self) {
        self.save().await;
        self.leave().await;
    }

    /// Whether the ledger expects to hear more of it.
    pub fn must_stop(&self) -> bool {
        self.is_active.load(Relaxed) && !self.is_leaving.load(Relaxed)
    }

    pub(super) async fn keep_sweeping(&self) {
        let interval = self.options.retention.clamp(UPKEEP_INTERVAL, PAUSE_BETWEEN_SWEEPS);
        let mut idle_for = Duration::ZERO;
        loop {
            if self.is_active.load(Relaxed) || idle_for >= PAUSE_BETWEEN_IDLE_SWEEPS {
                idle_for = Duration::ZERO;
                // The next sweep makes up for one that fails.
                let _ = self.sweep().await;
            }
            sleep(interval).await;
            idle_for += interval;
        }
    }

    async fn sweep(&self) -> anyhow::Result<()> {
        self.count_records().await?;
        for shard in 0..self.ledger.shards() {
            let mut after = "Z".to_owned();
            while let Some(next) = self.ledger.sweep(shard, after, clock::settled()).await? {
                after = next;
                sleep(PAUSE_BETWEEN_PAGES).await;
            }
        }
        if let Some(journals) = self.journals.clone() {
            let now = self.now().min(clock::settled());
            spawn_blocking(move || journals.remove_old(now)).await?;
        }
        self.count_records().await.map(drop)
    }

    pub(super) async fn count_records(&self) -> anyhow::Result<u64> {
        let mut records = 0;
        for shard in 0..self.ledger.shards() {
            let nothing = Range { after: "r".into(), before: "s".into(), most: 0, wants_writers: false };
            records += self.ledger.read(shard, nothing).await?.roster.records;
        }
        self.records.store(records, Relaxed);
        Ok(records)
    }

    /// Replicas of the last release go on writing version 1 during a rolling update.
    pub async fn keep_moving_version_1(&self) {
        loop {
            if self.is_active.load(Relaxed) {
                let _ = self.move_version_1().await;
            }
            sleep(PAUSE_BETWEEN_MOVES).await;
        }
    }

    pub(super) async fn move_version_1(&self) -> anyhow::Result<()> {
        let mut moved = None;
        while let Some(OldBatch { writer: id, width, records, events }) =
            self.ledger.next_old_batch(moved).await?
        {
            let writer = retired_writer(id, "the last release", width, Moment::default());
            let records = records.iter().filter_map(|line| Some((version_1::record(line, id)?, Vec::new())));
            let events = events.iter().filter_map(|line| version_1::event(line, id));
            // They were written with no retention, and a replica with a short one must not cost everyone theirs.
            let retention = self.options.retention.max(MeterOptions::DEFAULT_RETENTION);
            for (mut record, alerts) in records.chain(events.map(|(record, alert)| (record, vec![alert]))) {
                record.expires = expiry_after(record.end, retention);
                writer.tallies.lock().take_in(record, alerts);
            }
            writer.tallies.lock().is_moved = true;
            self.send_all(&writer, Some(Leaving::First)).await?;
            moved = Some(id);
        }
        Ok(())
    }
}

async fn close_journal(writer: &Arc<Writer>) {
    if writer.journal.is_some() {
        let writer = writer.clone();
        let _ = spawn_blocking(move || writer.journal.as_ref().map(Journal::close)).await;
    }
}
