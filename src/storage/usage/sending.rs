//! Sending a writer's totals to the ledger.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::{join_all, join4};
use tokio::time::{Instant, sleep, timeout};
use tracing::{error, info, warn};

use super::{
    ledger::{Batch, Leaving, Receipt, Verdict},
    meter::Meter,
    record::expiry_after,
    roster::Roster,
    writer::{Taken, Tallies, Writer},
};
use crate::{
    engine::clock::{self, Moment},
    net::Backoff,
};

/// How often a writer reports to a shared ledger when no call makes it. An export waits for this.
const HEARTBEAT: Duration = Duration::from_millis(500);
/// How often the folder's own ledger is written. The journal has the hits meanwhile.
const FILE_INTERVAL: Duration = Duration::from_secs(1);

pub const RETRIES: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_millis(500));

/// What is known of a writer outlasts the longest window of the calendar by its retention.
const WRITER_KEPT_FOR: u64 = 400 * 86_400;

/// A window that starts later than this after the ledger's time was opened by a clock that was ahead.
const CLOCK_MARGIN: Duration = Duration::from_secs(5);

impl Meter {
    /// Does all of the meter's work in the background, for good. `is_metering` says whether any rule is metered.
    pub async fn run(&self, is_metering: impl Fn() -> bool + Sync) {
        let shards = (0..self.ledger.width()).map(|shard| self.keep_sending(shard, &is_metering));
        join4(join_all(shards), self.keep_delivering(), self.keep_journal(), self.keep_sweeping()).await;
    }

    async fn keep_sending(&self, shard: usize, is_metering: &(impl Fn() -> bool + Sync)) {
        let interval = if self.ledger.is_shared() { HEARTBEAT } else { FILE_INTERVAL };
        let mut backoff = RETRIES;
        loop {
            if is_metering() {
                self.is_active.store(true, Relaxed);
            }
            let writer = self.writer.load_full();
            let is_unused = || !writer.tallies.lock().outboxes[shard].has_work();
            if !self.is_active.load(Relaxed) || self.is_leaving.load(Relaxed) && is_unused() {
                drop(writer);
                let _ = timeout(interval, self.wake_shards[shard].notified()).await;
                continue;
            }
            let sent = self.send(&writer, shard, None).await;
            drop(writer);
            match sent {
                Ok(has_more) => {
                    backoff.reset();
                    if !has_more {
                        self.wait_for_work(shard, interval).await;
                    }
                }
                Err(_) => backoff.wait().await,
            }
        }
    }

    /// Calls that came while a batch was being made are in it, though they have left their signal.
    async fn wait_for_work(&self, shard: usize, interval: Duration) {
        let has_work = || self.with_writer(|_, tallies| tallies.outboxes[shard].has_urgent_work());
        let woken = async {
            while !has_work() {
                self.wake_shards[shard].notified().await;
            }
        };
        let _ = timeout(interval, woken).await;
    }

    /// Sends one batch. With `leaving`, the writer leaves the shard if that is its last. Returns whether another
    /// should follow at once.
    pub(super) async fn send(
        &self,
        writer: &Arc<Writer>,
        shard: usize,
        leaving: Option<Leaving>,
    ) -> anyhow::Result<bool> {
        let link = &writer.shards[shard];
        let _sending = link.sending.lock().await;
        let Some((batch, taken)) = self.next_batch(writer, shard, leaving) else { return Ok(false) };
        let sent_at = Instant::now();
        let receipt = match self.ledger.put(shard, &batch).await {
            Ok(receipt) => receipt,
            Err(cause) => {
                let mut tallies = writer.tallies.lock();
                let is_news = tallies.outboxes.iter().all(|outbox| !outbox.is_failing);
                tallies.failed(shard);
                link.progress.send_modify(|progress| progress.is_failing = true);
                if is_news {
                    warn!(error = format!("{cause:#}"), "usage cannot be stored, and waits in this replica");
                }
                return Err(cause);
            }
        };
        let has_more = self.take_receipt(writer, shard, &batch, &taken, &receipt, sent_at);
        match receipt.verdict {
            Verdict::Behind => self.take_on_journals(|file| file.sent_until.is_some()),
            _ if batch.wants_writers || receipt.verdict == Verdict::Left => {
                self.remember(shard, receipt.roster)
            }
            _ => {}
        }
        if batch.items.iter().any(|item| !item.alerts.is_empty()) {
            self.new_alerts.notify_one();
        }
        Ok(has_more)
    }

    /// `None` if the writer has left the shard.
    fn next_batch(&self, writer: &Writer, shard: usize, leaving: Option<Leaving>) -> Option<(Batch, Taken)> {
        let mut tallies = writer.tallies.lock();
        if tallies.outboxes[shard].has_left {
            return None;
        }
        let is_shared = self.ledger.is_shared();
        if let Some(journal) =
            writer.journal.as_ref().filter(|_| is_shared && tallies.outboxes[shard].highest == 0)
        {
            journal.begin();
        }
        let mut taken = tallies.take(shard, self.ledger.batch_size());
        let outbox = &tallies.outboxes[shard];
        let reached = taken.reaches.and_then(|checkpoint| checkpoint.time);
        let mut since = tallies.since;
        let mut through = reached.or(outbox.through).unwrap_or(since);
        // The ledger may not know of the earlier writers, so the present one answers for them.
        if let Some(earlier) = self.delivery.borrow().since.filter(|_| !tallies.is_retired) {
            since = since.min(earlier);
            through = through.min(earlier);
        }
        // Only the present writer reports often enough to notice every loss by itself.
        let witnesses = !outbox.has_witnessed || tallies.is_retired;
        let max_records = if tallies.is_moved { u32::MAX.into() } else { self.options.max_records };
        let batch = Batch {
            writer: writer.id,
            name: writer.name.clone(),
            items: std::mem::take(&mut taken.items),
            stored: outbox.stored,
            highest: outbox.highest,
            since,
            through,
            leaving: leaving.filter(|_| taken.is_last),
            loss: tallies.loss.clone(),
            witness: self.rosters.lock().0[shard].as_witness(witnesses).to_owned(),
            wants_writers: witnesses || outbox.roster_at.is_none_or(|at| at.elapsed() >= HEARTBEAT / 2),
            max_records: max_records.div_ceil(writer.shards.len() as u64),
            expires: expiry_after(tallies.now().seconds() + WRITER_KEPT_FOR, self.options.retention)
                .max(tallies.expires),
        };
        Some((batch, taken))
    }

    /// Returns whether another batch should follow at once.
    fn take_receipt(
        &self,
        writer: &Writer,
        shard: usize,
        batch: &Batch,
        taken: &Taken,
        receipt: &Receipt,
        sent_at: Instant,
    ) -> bool {
        let mut tallies = writer.tallies.lock();
        let now = receipt.roster.now;
        let outbox = &mut tallies.outboxes[shard];
        let is_first = outbox.clock.replace((now, Instant::now())).is_none();
        let was_failing = std::mem::take(&mut outbox.is_failing);
        if was_failing && tallies.outboxes.iter().all(|outbox| !outbox.is_failing) {
            info!("usage is stored again");
        }
        tallies.since = tallies.since.min(now);
        let progress = &writer.shards[shard].progress;
        if receipt.verdict == Verdict::Behind {
            warn!(shard, "Redis has lost usage that it had stored, so this replica sends its part again");
            tallies.roll_back(shard, receipt.sequence);
            progress.send_modify(|progress| progress.is_failing = false);
            return true;
        }

        if let Some((hits, from, until)) = tallies.stored(shard, receipt.sequence, &receipt.refused) {
            self.count_unmetered(hits, "--usage-max-records or --max-memory");
            writer.lose(&mut tallies, from, until, "found no room for some callers' records");
        }
        if receipt.verdict == Verdict::Left && !tallies.is_retired {
            self.give_up_on(writer, &mut tallies, batch.through, now);
        }
        let outbox = &mut tallies.outboxes[shard];
        outbox.stored = receipt.sequence;
        outbox.highest = outbox.highest.max(receipt.sequence);
        outbox.has_left = receipt.verdict == Verdict::Left;
        outbox.has_witnessed = true;
        if batch.wants_writers {
            outbox.roster_at = Some(sent_at);
        }
        let reached = taken.reaches.filter(|_| receipt.refused.is_empty());
        if let Some(time) = reached.and_then(|checkpoint| checkpoint.time)
            && outbox.through.replace(time).is_none()
        {
            // Whatever the shard had lost is back, and the counters may have been lost with it.
            self.compared.lock().clear();
        }
        progress.send_modify(|progress| {
            progress.is_failing = false;
            progress.answered = taken.answers;
            progress.caught_up = reached.map_or(progress.caught_up, |checkpoint| checkpoint.ticket);
        });
        let is_last = taken.is_last && receipt.refused.is_empty();
        let has_more = !outbox.has_left && (!is_last || is_first && self.ledger.is_shared());

        let latest_time = now.plus(clock::micros(sent_at.elapsed()));
        for place in tallies.bring_back(latest_time, CLOCK_MARGIN, self.options.retention) {
            writer.changed(&mut tallies, place);
        }
        has_more
    }

    /// Another process has sent this writer's journal as if it had ended, so the ledger takes no more of it.
    fn give_up_on(&self, writer: &Writer, tallies: &mut Tallies, through: Moment, now: Moment) {
        error!(
            "another process runs on a copy of this state folder, so some hits are lost; give each its own"
        );
        let next = self.retire(writer, tallies);
        let cause = "lost hits to another process, which ran on a copy of its state folder";
        next.lose(&mut next.tallies.lock(), through.min(tallies.since), now, cause);
    }

    fn remember(&self, shard: usize, roster: Roster) {
        let mut rosters = self.rosters.lock();
        let (all, is_unsaved) = &mut *rosters;
        *is_unsaved |= self.ledger.is_shared() && !roster.has_members_of(&all[shard]);
        let left = roster.left.cmp(&all[shard].left);
        all[shard] = roster;
        drop(rosters);
        if left.is_ne() {
            self.compared.lock().clear();
        }
        if left.is_lt() {
            self.take_on_journals(|file| file.sent_until.is_some());
        }
    }

    /// Sends all that a writer has, and then makes it leave if `leaving` says so.
    pub(super) async fn send_all(
        &self,
        writer: &Arc<Writer>,
        leaving: Option<Leaving>,
    ) -> anyhow::Result<()> {
        let send_to = |shard| async move {
            while self.send(writer, shard, leaving).await? {}
            Ok(())
        };
        join_all((0..writer.shards.len()).map(send_to)).await.into_iter().collect()
    }

    /// Waits until the ledger has all hits so far, and has heard what this replica knows. False if it fails instead.
    pub async fn flush(&self) -> bool {
        let ask = |writer: &Arc<Writer>, tallies: &mut Tallies| {
            // The writer that takes over at a stop must stay unknown, or exports would wait for it.
            let outboxes = tallies.outboxes.iter_mut().filter(|_| self.must_stop());
            (writer.clone(), outboxes.map(|outbox| outbox.ask()).collect::<Vec<_>>())
        };
        let (writer, tickets) = self.with_writer(ask);
        let catch_up = |(shard, ticket): (usize, u64)| {
            let writer = &writer;
            async move {
                while writer.shards[shard].progress.borrow().caught_up < ticket {
                    match self.send(writer, shard, None).await {
                        Err(_) => return false,
                        Ok(false) if writer.tallies.lock().outboxes[shard].has_left => break,
                        Ok(_) => {}
                    }
                }
                true
            }
        };
        join_all(tickets.into_iter().enumerate().map(catch_up)).await.into_iter().all(|is_stored| is_stored)
    }

    /// Reports to the ledger, and sends what earlier processes have left. That comes before the first call, so
    /// that exports know of this replica and counters can be compared with whole records. It gives up on a failure.
    pub async fn join(&self, is_metering: bool) {
        self.is_active.fetch_or(is_metering, Relaxed);
        if self.deliver_earlier().await.is_ok() && self.flush().await && !self.ledger.is_shared() {
            let has_records = self.count_records().await.is_ok_and(|records| records > 0);
            self.compares.store(has_records, Relaxed);
        }
    }

    /// Goes on trying until the ledger has every hit that this replica holds. It needs no other task.
    pub async fn send_the_rest(&self) {
        let mut backoff = RETRIES;
        while self.holds_hits() && !(self.deliver_earlier().await.is_ok() && self.flush().await) {
            sleep(backoff.next_pause()).await;
        }
    }

    /// Whether it has hits that the ledger has never had, or is known to have lost.
    pub fn holds_hits(&self) -> bool {
        self.with_writer(|_, tallies| tallies.outboxes.iter().any(|outbox| outbox.holds_hits()))
            || self.earlier.lock().iter().any(|earlier| !earlier.has_left_before())
    }
}
