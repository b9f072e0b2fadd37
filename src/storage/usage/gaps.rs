//! Whether the ledger has every hit of a span of time, and why not.

use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    ledger::{Page, Range},
    meter::Meter,
    roster::Loss,
};
use crate::engine::clock::{self, Moment};

/// An export waits for a writer that has reported within this time.
pub const SILENT_AFTER: Duration = Duration::from_secs(5);

/// A writer that is cut off looks just like one that was killed. So either may have served for this long.
const SILENT_SERVES_FOR: Duration = Duration::from_secs(86_400);

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A shard has one for each writer that has lost hits.
const MAX_LOSSES: usize = 10_000;

/// The causes that a message names.
const MAX_CAUSES: usize = 3;

/// From a time, and up to but not including another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub from: Moment,
    pub until: Moment,
}

struct Gap {
    hits: Loss,
    /// Whether waiting a moment may mend it.
    may_close: bool,
}

/// What is known of an export before it is read.
pub struct Completeness {
    /// By the ledger's clock.
    pub now: Moment,
    /// Why it may lack hits. `None` if it is complete.
    pub warning: Option<String>,
}

impl Span {
    pub const ALL: Self = Self { from: Moment(0), until: Moment(u64::MAX) };
}

impl Gap {
    fn new(from: Moment, until: Moment, cause: String, may_close: bool) -> Self {
        Self { hits: Loss { from, until, cause }, may_close }
    }
}

fn in_words(time: Moment) -> jiff::Timestamp {
    Moment::from_seconds(time.seconds()).to_timestamp()
}

impl Meter {
    /// Waits a few seconds at most for all writers to report what they have served so far. `span_at` gives the
    /// export's span of time, given the ledger's time. With `is_continued`, an earlier page has already waited.
    pub async fn completeness(
        &self,
        span_at: impl Fn(Moment) -> Span,
        is_continued: bool,
    ) -> anyhow::Result<Completeness> {
        let give_up_at = Instant::now() + SILENT_AFTER;
        let mut asked_at = Vec::new();
        loop {
            let mut gaps = self.own_gaps(give_up_at).await;
            let losses =
                || Range { after: "l".into(), before: "m".into(), most: MAX_LOSSES, wants_writers: true };
            let pages =
                try_join_all((0..self.ledger.shards()).map(|shard| self.ledger.read(shard, losses())))
                    .await?;
            if asked_at.is_empty() {
                let allowance = if is_continued { clock::micros(SILENT_AFTER) } else { 0 };
                asked_at =
                    pages.iter().map(|page| Moment(page.roster.now.0.saturating_sub(allowance))).collect();
            }
            for (page, asked_at) in pages.iter().zip(&asked_at) {
                self.add_gaps_of(page, *asked_at, &mut gaps);
            }
            let now = pages[0].roster.now;
            let span = if gaps.is_empty() { Span::ALL } else { span_at(now) };
            gaps.retain(|gap| gap.hits.from < span.until && gap.hits.until >= span.from);
            if !gaps.iter().any(|gap| gap.may_close) || Instant::now() + POLL_INTERVAL >= give_up_at {
                return Ok(Completeness { now, warning: warning_of(gaps) });
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Sends what this replica has, and says what is left.
    async fn own_gaps(&self, give_up_at: Instant) -> Vec<Gap> {
        let all_time = |cause: &str| Gap::new(Span::ALL.from, Span::ALL.until, cause.to_owned(), false);
        let mut gaps = Vec::from_iter(self.unmoved.clone().map(|hits| Gap { hits, may_close: false }));
        let give_up_at = give_up_at.max(Instant::now() + SILENT_AFTER / 2);
        let is_flushed = timeout_at(give_up_at, self.flush()).await == Ok(true);
        let holds = |from, may_close| {
            let cause = format!("{} has hits that it has not been able to store yet", self.options.name);
            Gap::new(from, Span::ALL.until, cause, may_close)
        };
        self.with_writer(|_, tallies| {
            // A shard that could not be reached may have lost what it had.
            if !is_flushed && (!tallies.all.is_empty() || self.ledger.is_shared()) {
                let is_sure =
                    |outbox: &&super::writer::Outbox| !self.ledger.is_shared() || !outbox.is_failing;
                let through =
                    tallies.outboxes.iter().map(|it| Some(it).filter(is_sure)?.through).min().flatten();
                gaps.push(holds(through.unwrap_or(tallies.since), false));
            }
            gaps.extend(tallies.loss.clone().map(|hits| Gap { hits, may_close: false }));
        });
        let delivery = *self.delivery.borrow();
        gaps.extend(delivery.since.map(|since| holds(since, !delivery.is_failing)));
        if !matches!(timeout_at(give_up_at, self.move_version_1()).await, Ok(Ok(()))) {
            gaps.push(all_time("records of the last release may still have to be moved"));
        }
        gaps
    }

    fn add_gaps_of(&self, Page { entries, roster }: &Page, asked_at: Moment, gaps: &mut Vec<Gap>) {
        let is_recent = |time| roster.now.since(time) < clock::micros(SILENT_AFTER);
        if roster.left < roster.expected {
            let cause = format!(
                "by {}, Redis had lost records of replicas that have stopped",
                in_words(roster.lost_at)
            );
            gaps.push(Gap::new(Span::ALL.from, roster.lost_at, cause, is_recent(roster.lost_at)));
        }
        let own = self.writer.load().id;
        for writer in roster.writers.iter().filter(|it| it.through < asked_at) {
            // The present writer has just been flushed.
            if writer.id == own && !writer.owes_records() {
                continue;
            }
            let name = &writer.name;
            let cause = if roster.now.since(writer.seen) < clock::micros(SILENT_AFTER / 2) {
                format!("{name} still holds hits")
            } else if writer.owes_records() {
                format!("{name} has been silent since {}, and Redis has lost its hits", in_words(writer.seen))
            } else {
                format!("{name} has been silent since {}, and may hold hits", in_words(writer.seen))
            };
            let until = writer.seen.plus(clock::micros(SILENT_SERVES_FOR)).min(roster.now);
            gaps.push(Gap::new(writer.through, until, cause, is_recent(writer.seen)));
        }
        let losses = entries.iter().filter_map(|(_, value)| Loss::decode(value.split_once(' ')?.1));
        gaps.extend(losses.map(|hits| Gap { hits, may_close: false }));
    }
}

fn warning_of(gaps: Vec<Gap>) -> Option<String> {
    let mut causes: Vec<_> = gaps.into_iter().map(|gap| gap.hits.cause).collect();
    causes.sort();
    // Each shard says much the same of a writer.
    causes.dedup_by(|a, b| a.split(' ').take(3).eq(b.split(' ').take(3)));
    let more = causes.len().saturating_sub(MAX_CAUSES);
    causes.truncate(MAX_CAUSES);
    if more > 0 {
        causes.push(format!("and {more} more"));
    }
    (!causes.is_empty()).then(|| format!("usage may be too low: {}", causes.join("; ")))
}
