//! Comparing and adding states of one counter, which a replica needs when the store has not seen all of its hits.

use super::{Bucket, FixedWindow, Level, Limit, MAX_HITS, SlidingCounter, State};
use crate::engine::clock::Moment;

/// What a state holds. Only a sliding counter has a second number, for its previous window.
pub type Amounts = [Level; 2];

impl State {
    pub fn amounts(&self) -> Amounts {
        match self {
            Self::FixedWindow(window) => [window.hits.into(), 0],
            Self::SlidingCounter(windows) => [windows.current.into(), windows.previous.into()],
            Self::SlidingLog(log) => [log.total().into(), 0],
            Self::Bucket(bucket) => [bucket.level, 0],
        }
    }

    pub fn is_empty(&self) -> bool {
        self.amounts() == [0, 0]
    }

    /// A log gains hits at `at` and loses its oldest, so that it never forgets a hit too soon.
    pub fn set_amounts(&mut self, limit: &Limit, [first, second]: Amounts, at: Moment) {
        let hits = |level: Level| level.min(MAX_HITS.into()) as u64;
        match self {
            Self::FixedWindow(window) => window.hits = hits(first),
            Self::SlidingCounter(windows) => {
                (windows.current, windows.previous) = (hits(first), hits(second))
            }
            Self::SlidingLog(log) => log.resize(hits(first).min(limit.hits_logged()), at),
            Self::Bucket(bucket) => *bucket = Bucket::new(bucket.at, first.min(2 * limit.reach())),
        }
    }

    /// Adds the hits of a state that has been advanced to the same time.
    pub fn add(&mut self, limit: &Limit, other: &Self) {
        if let (Self::SlidingLog(log), Self::SlidingLog(other)) = (&mut *self, other) {
            return log.merge(other, limit.hits_logged());
        }
        let own = self.amounts();
        let more = other.amounts();
        self.set_amounts(limit, [own[0] + more[0], own[1] + more[1]], Moment::default());
    }

    /// The time that brings another state of this counter level with this one, which has been advanced to `now`.
    pub fn time_reached(&self, now: Moment) -> Moment {
        match self {
            Self::FixedWindow(FixedWindow { end, .. }) | Self::SlidingCounter(SlidingCounter { end, .. }) => {
                Moment(end.0.saturating_sub(1))
            }
            Self::SlidingLog(_) => now,
            Self::Bucket(bucket) => bucket.at,
        }
    }

    /// The start and the end of its window, if it has windows.
    pub fn window(&self, limit: &Limit) -> Option<(Moment, Moment)> {
        let (Self::FixedWindow(FixedWindow { end, .. }) | Self::SlidingCounter(SlidingCounter { end, .. })) =
            self
        else {
            return None;
        };
        Some((limit.period.window_start(self.time_reached(*end)), *end))
    }
}
