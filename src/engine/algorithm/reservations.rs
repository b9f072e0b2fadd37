//! The estimates that one counter has been charged, and that can still be settled.

use std::{collections::BTreeMap, mem};

use super::{LeaseId, Level, Limit, State, add_hits};
use crate::engine::clock::Moment;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reservation {
    pub id: LeaseId,
    pub estimate: u64,
    pub expiry: Moment,
    /// The end of the window that took the estimate, or the time at which a bucket did.
    pub at: Moment,
    /// For a bucket, its whole hits after the charge, plus all that settlements had given back by then.
    /// For a fixed window, 1 if it has been reset since, or else 0.
    pub mark: u64,
}

/// What settling a reservation did.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settled {
    pub estimate: u64,
    /// For a fixed window, the end of the one that took the estimate.
    pub window_end: Moment,
    /// What it added to the counter. It is negative if hits went back.
    pub hits: i64,
    /// The counter's hits afterwards. `None` if the window has ended, or if the counter's store has yet to hear.
    pub used: Option<u64>,
    /// Whether a reset has taken the estimate from the counter, which then gets none of the cost either.
    pub was_reset: bool,
}

#[derive(Clone, Default)]
pub struct Reservations {
    /// Ids begin with the time, so the oldest come first.
    open: BTreeMap<LeaseId, Reservation>,
    /// All that settlements have given back to a bucket.
    pub refunded: u64,
    /// Those that have expired, until they are counted.
    expired: u64,
}

impl Reservation {
    /// One whose counter is not at hand.
    pub fn new(id: LeaseId, estimate: u64, limit: &Limit, now: Moment) -> Self {
        let at = if limit.algorithm.is_bucket() { now } else { limit.period.window_end(now) };
        Self { id, estimate, expiry: now.plus(limit.lease), at, mark: 0 }
    }

    /// Notes that its counter is emptied, and returns whether to keep it. A window's is kept, since a record of
    /// usage may still need its cost.
    pub fn outlive_reset(&mut self, limit: &Limit) -> bool {
        self.mark = 1;
        !limit.algorithm.is_bucket()
    }
}

impl Reservations {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Reservation> {
        self.open.values()
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// The sum of the estimates that can still be settled, without those of a window that has ended or was reset.
    pub fn held(&self, limit: &Limit, now: Moment) -> u64 {
        let is_held = |it: &&Reservation| {
            now < it.expiry && (limit.algorithm.is_bucket() || now < it.at && it.mark == 0)
        };
        self.iter().filter(is_held).fold(0, |sum, it| add_hits(sum, it.estimate as i64))
    }

    /// Lets go of the oldest, as far as they have expired. Their estimates stand.
    pub fn advance(&mut self, now: Moment) {
        while let Some(oldest) = self.open.first_entry().filter(|oldest| oldest.get().expiry <= now) {
            oldest.remove();
            self.expired += 1;
        }
    }

    /// Follows a reset of the counter.
    pub fn reset(&mut self, limit: &Limit) {
        self.open.retain(|_, reservation| reservation.outlive_reset(limit));
        self.refunded = 0;
    }

    /// How many have expired since this was last asked.
    pub fn take_expired(&mut self) -> u64 {
        mem::take(&mut self.expired)
    }

    /// Inserting the same one again changes nothing.
    pub fn insert(&mut self, reservation: Reservation) {
        self.open.entry(reservation.id).or_insert(reservation);
    }

    /// Notes an estimate that `state` has just been charged.
    pub fn reserve(&mut self, mut reservation: Reservation, limit: &Limit, state: &State) {
        if let State::Bucket(bucket) = state {
            reservation.at = bucket.at;
            reservation.mark = add_hits(self.refunded, whole_hits(bucket.level, limit) as i64);
        } else if let State::FixedWindow(window) = state {
            reservation.at = window.end;
        }
        self.insert(reservation);
    }

    /// Ends a reservation, and charges its cost in place of its estimate. `None` if it is not open.
    pub fn settle(
        &mut self,
        id: LeaseId,
        cost: Option<u64>,
        limit: &Limit,
        state: &mut State,
        now: Moment,
    ) -> Option<Settled> {
        let Reservation { estimate, at, mark, .. } = *self.open.get(&id).filter(|it| now < it.expiry)?;
        self.open.remove(&id);
        state.advance(limit, now);
        let window_end = limit.period.end_of(at);
        let mut hits = cost.unwrap_or(estimate) as i64 - estimate as i64;
        match state {
            State::FixedWindow(window) if window.end != window_end || mark > 0 => {
                return Some(Settled { estimate, window_end, hits: 0, used: None, was_reset: mark > 0 });
            }
            // What has drained of the estimate has come back already, and others may have spent it since.
            State::Bucket(bucket) if hits < 0 => {
                let drained = whole_hits(limit.drained_in(bucket.at.since(at)), limit);
                let left = estimate.max(mark.saturating_sub(self.refunded)).saturating_sub(drained);
                hits = hits.max(-(left as i64));
                self.refunded = add_hits(self.refunded, -hits);
            }
            _ => {}
        }
        if hits != 0 {
            state.charge(limit, hits, now);
        }
        let used = Some(limit.hits(state.used(limit, now)));
        Some(Settled { estimate, window_end, hits, used, was_reset: false })
    }
}

/// Rounded down.
fn whole_hits(level: Level, limit: &Limit) -> u64 {
    (level / Level::from(limit.scale())).try_into().unwrap_or(u64::MAX)
}
