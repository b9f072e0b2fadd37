//! Keeping a metered counter from falling below its record.
//!
//! Before a process first charges a counter, it reads the record and raises the counter to it. It does so again
//! whenever either may have been lost. Raising is harmless: every hit that counts here was in the counter first.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use futures_util::future::{BoxFuture, join_all};
use smallvec::SmallVec;
use tokio::time::{Instant, timeout};

use super::{
    gaps::SILENT_AFTER,
    meter::{Meter, Metered, Tickets},
    record::{Record, Totals},
    roster::Roster,
    writer::TallyId,
};
use crate::engine::{
    algorithm::FixedWindow,
    checks::Checks,
    clock::{self, Moment},
    decision::Matches,
};

/// A ledger that is too far away to answer in time must not slow every call.
const MAX_ATTEMPTS: u8 = 8;
const DONE: u8 = u8::MAX;

/// So many bytes of a writer's memory allow for one counter that is known to have been compared.
const BYTES_PER_COMPARED: usize = 128;

/// The hits of a record that its counter certainly had. A writer's pending hits may still be on their way there.
fn in_counter(record: &Record, roster: &Roster) -> u64 {
    let is_present = |id| roster.writers.iter().any(|writer| writer.id == id);
    let mut hits = 0_i64;
    for part in &record.parts {
        let on_their_way = if is_present(part.writer) { part.totals.pending.max(0) } else { 0 };
        hits = hits.saturating_add(part.totals.counted - on_their_way);
    }
    hits.max(0).unsigned_abs()
}

/// Whether a living writer is still putting back its totals, which may hold a reset or a refund.
fn is_healing(roster: &Roster) -> bool {
    let is_alive = |seen| roster.now.since(seen) < clock::micros(SILENT_AFTER);
    roster.writers.iter().any(|writer| writer.owes_records() && is_alive(writer.seen))
}

impl Meter {
    /// Raises those of a call's counters that may be below their records. The charge should wait for the future,
    /// which gives what is then left of `time_left`.
    pub fn restore<'a>(
        &'a self,
        matches: &'a Matches<'_>,
        checks: &'a Checks<'_>,
        time_left: Option<Duration>,
    ) -> Option<BoxFuture<'a, Duration>> {
        if !self.compares.load(Relaxed) {
            return None;
        }
        let mut doubtful = SmallVec::<[_; 1]>::new();
        for check in checks.iter() {
            if let Some(metered) = Metered::of(matches, checks, check)
                && self.compared.lock().get(&metered.counter).is_none_or(|attempts| *attempts < MAX_ATTEMPTS)
            {
                doubtful.push((check.counter, metered));
            }
        }
        let is_failing = || self.with_writer(|_, tallies| tallies.outboxes.iter().all(|it| it.is_failing));
        if doubtful.is_empty() || self.ledger.is_shared() && is_failing() {
            return None;
        }
        let time_left = self.timeout_within(time_left);
        // In Redis, the charge and the record need their trips too.
        let share = if self.ledger.is_shared() { time_left / 3 } else { time_left };
        let started = Instant::now();
        Some(Box::pin(async move {
            let compare = |(index, metered)| async move {
                let raised = timeout(share, self.raise(checks, index, &metered)).await;
                let mut compared = self.compared.lock();
                if compared.len() >= self.bytes_of_one_writer() / BYTES_PER_COMPARED {
                    compared.clear();
                }
                let attempts = compared.entry(metered.counter).or_default();
                match raised {
                    Ok(Ok(true)) => *attempts = DONE,
                    Ok(Ok(false)) => {}
                    _ => *attempts = attempts.saturating_add(1),
                }
            };
            join_all(doubtful.into_iter().map(compare)).await;
            time_left.saturating_sub(started.elapsed())
        }))
    }

    /// False if the record is not whole yet, or some of its hits are still on their way to the counter.
    async fn raise(
        &self,
        checks: &Checks<'_>,
        counter: usize,
        metered: &Metered<'_>,
    ) -> anyhow::Result<bool> {
        let was_delivering = self.is_delivering_journals();
        let is_written = self.options.counts_later || self.clear_pending(checks, counter, metered);
        let (record, roster) = self.open_record(metered).await?;
        if was_delivering || is_healing(&roster) {
            return Ok(false);
        }
        if let Some(record) = record {
            let window =
                FixedWindow { end: Moment::from_seconds(record.end), hits: in_counter(&record, &roster) };
            if window.hits > 0 {
                self.store.raise(checks, counter, window).await?;
            }
        }
        Ok(is_written)
    }

    /// Notes in the record that this writer's pending hits have reached the counter, where they would otherwise pass
    /// for those that a killed process took with it. False if they have not yet.
    fn clear_pending(&self, checks: &Checks<'_>, counter: usize, metered: &Metered<'_>) -> bool {
        let end = metered.period().window_end(self.now());
        let id = TallyId::new(metered.counter, metered.name, end.seconds());
        self.with_writer(|writer, tallies| {
            let Some((place, _, tally)) = tallies.all.get_full_mut(&id) else { return true };
            let pending = tally.record.totals().pending;
            if pending <= 0 {
                return true;
            }
            let is_written = self.store.is_written(checks, counter);
            if is_written {
                tally.add(Totals { pending: -pending, ..Totals::default() });
                let shard = tally.shard;
                writer.changed(tallies, place);
                self.wake_shards[shard].notify_one();
            }
            is_written
        })
    }

    /// Notes in their records that these counters are about to be emptied, so that they are not put back.
    pub async fn note_reset(&self, matches: &Matches<'_>, checks: &Checks<'_>) -> anyhow::Result<()> {
        let all: Vec<_> = checks.iter().filter_map(|check| Metered::of(matches, checks, check)).collect();
        if all.is_empty() {
            return Ok(());
        }
        // A ledger that cannot be written must not keep anyone locked out. It gets the reset later, like any hit.
        let _ = self.deliver_earlier().await;
        self.flush().await;
        for metered in all {
            if let (Some(record), _) = self.open_record(&metered).await? {
                let totals = Totals { counted: -record.totals().counted, ..Totals::default() };
                self.add(&metered, Moment::from_seconds(record.end), totals, None, &mut Tickets::default());
            }
        }
        self.flush().await;
        Ok(())
    }

    /// The record of the counter's present window, with what this writer has not sent yet.
    async fn open_record(&self, metered: &Metered<'_>) -> anyhow::Result<(Option<Record>, Roster)> {
        let period = metered.period();
        let ends_after = self.now().seconds().saturating_sub(Moment(period.kept_for()).seconds() + 1);
        let (mut records, roster) = self.records_of(&metered.key(), ends_after, self.ledger.width()).await?;
        self.with_writer(|_, tallies| {
            for record in &mut records {
                if let Some(own) = tallies.all.get(&TallyId::new(metered.counter, metered.name, record.end)) {
                    record.merge(own.record.clone());
                }
            }
        });
        let now = roster.now;
        for record in &mut records {
            record.end = period.end_of(Moment::from_seconds(record.end)).seconds();
        }
        let open = super::reading::Windows::of(records).into_iter().find(|it| now.seconds() < it.record.end);
        Ok((open.map(|it| it.record).filter(|record| record.window.start <= now.seconds()), roster))
    }
}
