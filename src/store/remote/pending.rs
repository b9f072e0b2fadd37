//! The hits on one counter that this replica has decided without the remote store.
//!
//! A hit is in one of four conditions. It is `unsent` if the store has certainly not seen it. It is `in_flight`
//! while its call's reply is late, and `sending` while it is being written back. It is `lost` if that reply
//! never came, so that the store may or may not have it; a lost hit is never sent again.

use std::mem;

use super::interface::Delta;
use crate::engine::{
    algorithm::{Amounts, Bucket, Level, Limit, MAX_HITS, State},
    clock::Moment,
};

/// A log of pending hits is kept to about twice this many entries, and is sent with this many.
pub const LOG_ENTRIES: usize = 64;

pub struct PendingHits {
    unsent: Delta,
    sending: Option<Box<Delta>>,
    lost: State,
    in_flight: Level,
    /// All that have ever been in flight. A late call notes it, and so knows how many came after it.
    timed_out: Level,
}

/// The least and the most that a counter can hold, given a report of it.
pub struct Bounds {
    pub least: Amounts,
    pub most: Amounts,
}

impl PendingHits {
    pub fn new(limit: &Limit) -> Self {
        Self {
            unsent: Delta::empty(limit),
            sending: None,
            lost: State::empty(limit.algorithm),
            in_flight: 0,
            timed_out: 0,
        }
    }

    /// Lets go of what has expired. `at` is the time that the replica's view has reached, and `level` what
    /// that view holds.
    pub fn advance(&mut self, limit: &Limit, at: Moment, level: Level) {
        advance(&mut self.lost, limit, at, level);
        for delta in [&mut self.unsent].into_iter().chain(self.sending.as_deref_mut()) {
            advance(&mut delta.added, limit, at, level);
            if at >= delta.refund_until {
                delta.refund = 0;
            }
        }
    }

    /// `hits` is a state that holds only the new hits.
    pub fn add_unsent(&mut self, limit: &Limit, hits: &State) {
        add(&mut self.unsent.added, limit, hits);
    }

    /// Also notes a bucket's hits undrained, since the replicas share one drain.
    pub fn add_to_recent(&mut self, hits: u64, at: Moment) {
        let (_, recent) = self.unsent.recent.get_or_insert((at, 0));
        *recent = (*recent + hits).min(MAX_HITS);
    }

    /// Takes a refund from the unsent hits, and keeps the rest of it for the store.
    pub fn refund(&mut self, limit: &Limit, hits: u64, at: Moment) {
        let Delta { added, refund, refund_until, recent } = &mut self.unsent;
        let rest = hits.saturating_sub(limit.hits(added.amounts()[0]));
        added.charge(limit, -(hits as i64), at);
        if let Some((_, recent)) = recent {
            *recent = recent.saturating_sub(hits - rest);
        }
        *refund = (*refund + rest).min(MAX_HITS);
        *refund_until = added.window(limit).map_or(at.plus(limit.period.micros()), |(_, end)| end);
    }

    /// For hits that a reset has overtaken.
    pub fn drop_unsent(&mut self, limit: &Limit) {
        self.unsent = Delta::empty(limit);
    }

    pub fn add_lost(&mut self, limit: &Limit, hits: &State) {
        add(&mut self.lost, limit, hits);
    }

    /// Returns a mark for [`Self::end_flight`].
    pub fn begin_flight(&mut self, level: Level) -> Level {
        self.in_flight = self.in_flight.saturating_add(level);
        self.timed_out = self.timed_out.saturating_add(level);
        self.timed_out
    }

    /// Returns how much of what is still in flight was sent later, and so is not in this call's report.
    pub fn end_flight(&mut self, level: Level, mark: Level) -> Level {
        self.in_flight = self.in_flight.saturating_sub(level);
        self.timed_out.saturating_sub(mark).min(self.in_flight)
    }

    /// What to write back. `None` while an earlier write is under way. Undrained hits from before
    /// `recent_from` are left out: after an outage, they would all land on the bucket at once.
    pub fn begin_sending(&mut self, limit: &Limit, recent_from: Moment) -> Option<&Delta> {
        if self.sending.is_some() {
            return None;
        }
        let mut delta = mem::replace(&mut self.unsent, Delta::empty(limit));
        delta.recent.take_if(|(since, _)| *since < recent_from);
        if let State::SlidingLog(log) = &mut delta.added {
            log.coarsen(LOG_ENTRIES);
        }
        Some(self.sending.insert(delta.into()))
    }

    pub fn end_sending(&mut self) -> Option<Delta> {
        self.sending.take().map(|delta| *delta)
    }

    /// Takes back what the store did not run.
    pub fn restore(&mut self, limit: &Limit, delta: &Delta) {
        self.add_unsent(limit, &delta.added);
        // The recent hits are no longer all that is unsent, so they are dated too early to be sent.
        self.unsent.recent = Some((Moment::default(), 0));
        self.unsent.refund = (self.unsent.refund + delta.refund).min(MAX_HITS);
        self.unsent.refund_until = self.unsent.refund_until.max(delta.refund_until);
    }

    /// `sent_later` is in flight, and certainly not in the report.
    pub fn bounds(&self, limit: &Limit, reported: Amounts, sent_later: Level) -> Bounds {
        let sending = self.sending.as_deref();
        let unsent = self.unsent.added.amounts();
        let lost = self.lost.amounts();
        let on_its_way = sending.map_or([0, 0], |delta| delta.added.amounts());
        let refunded = reported[0].saturating_sub(limit.level(self.unsent.refund));
        let perhaps_refunded = refunded.saturating_sub(limit.level(sending.map_or(0, |delta| delta.refund)));
        Bounds {
            least: [perhaps_refunded.saturating_add(sent_later) + unsent[0], reported[1] + unsent[1]],
            most: [
                self.in_flight.saturating_add(refunded + unsent[0] + lost[0] + on_its_way[0]),
                reported[1] + unsent[1] + lost[1] + on_its_way[1],
            ],
        }
    }

    #[cfg(feature = "server")]
    pub fn unsent(&self) -> &Delta {
        &self.unsent
    }

    /// Starts from what an earlier process has left.
    #[cfg(feature = "server")]
    pub fn load(&mut self, unsent: Delta) {
        self.unsent = unsent;
    }

    pub fn is_sending(&self) -> bool {
        self.sending.as_deref().is_some_and(|delta| !delta.is_empty())
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Whether the write-back has nothing left to do for them.
    pub fn are_written(&self) -> bool {
        self.unsent.is_empty() && !self.is_sending()
    }

    /// Whether none can still reach the store.
    pub fn have_arrived(&self) -> bool {
        self.are_written() && self.in_flight == 0
    }

    pub fn is_empty(&self) -> bool {
        !self.has_unsent() && self.sending.is_none() && self.lost.is_empty() && self.in_flight == 0
    }

    /// The share of its limit that it holds.
    pub fn worth(&self, limit: &Limit) -> f64 {
        let most = self.bounds(limit, [0, 0], 0).most;
        (most[0] as f64 + most[1] as f64) / limit.level(limit.ceiling.max(1)) as f64
    }
}

/// A bucket's pending hits are the last to drain, since there is only one drain for them and for the rest.
pub fn advance(hits: &mut State, limit: &Limit, at: Moment, level: Level) {
    match hits {
        State::Bucket(bucket) => *bucket = Bucket::new(at, bucket.level.min(level)),
        _ => hits.advance(limit, at),
    }
}

fn add(sum: &mut State, limit: &Limit, hits: &State) {
    sum.add(limit, hits);
    if let State::SlidingLog(log) = sum
        && log.entry_count() > 2 * LOG_ENTRIES
    {
        log.coarsen(LOG_ENTRIES);
    }
}
