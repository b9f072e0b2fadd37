//! Two fixed windows, of which the older counts for less and less.

use super::{Counting, Level, Limit, add_hits};
use crate::engine::clock::Moment;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SlidingCounter {
    /// The end of the current window.
    pub end: Moment,
    pub current: u64,
    pub previous: u64,
}

impl Counting for SlidingCounter {
    fn advance(&mut self, limit: &Limit, now: Moment) {
        if now >= self.end {
            let adjoins = now.since(self.end) < limit.period.micros();
            let previous = if adjoins { self.current } else { 0 };
            *self = Self { end: limit.period.window_end(now), current: 0, previous };
        }
    }

    fn used(&self, limit: &Limit, now: Moment) -> Level {
        let period = limit.period.micros();
        let still_to_run = self.end.since(now).min(period);
        Level::from(self.current)
            + Level::from(self.previous) * Level::from(still_to_run) / Level::from(period)
    }

    fn charge(&mut self, _: &Limit, hits: i64, _: Moment) {
        self.current = add_hits(self.current, hits);
    }

    fn falls_to(&self, limit: &Limit, target: Level) -> Moment {
        let period = limit.period.micros();
        let (fading, allowed, gone_at) = match target.checked_sub(self.current.into()) {
            Some(allowed) => (self.previous, allowed, self.end),
            None => (self.current, target, self.end.plus(period)),
        };
        // The longest time to run for which floor(fading × time / period) is at most `allowed`.
        let to_run = ((allowed + 1) * Level::from(period) - 1) / Level::from(fading.max(1));
        Moment(gone_at.0.saturating_sub(to_run.try_into().unwrap_or(u64::MAX)))
    }
}
