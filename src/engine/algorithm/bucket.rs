//! A level that rises by each call and drains steadily. The token bucket and the leaky bucket
//! share it, and differ only in when a call fits and how long it waits: see [`Limit`].

use super::{Counting, Level, Limit};
use crate::engine::clock::Moment;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bucket {
    /// When the level was last brought up to date.
    pub at: Moment,
    /// As the limit in hand sees it, which is twice its reach at most.
    pub level: Level,
    /// What a larger limit has left above that. It is stored as part of the level.
    pub excess: Level,
}

impl Bucket {
    pub fn new(at: Moment, level: Level) -> Self {
        Self { at, level, excess: 0 }
    }

    pub fn whole_level(&self) -> Level {
        self.level + self.excess
    }

    fn set(&mut self, level: Level, whole_level: Level) {
        (self.level, self.excess) = (level, whole_level.saturating_sub(level));
    }
}

impl Counting for Bucket {
    #[inline]
    fn advance(&mut self, limit: &Limit, now: Moment) {
        // Without the cap, a limit that a reload has lowered would take ages to drain the old level.
        let capped = self.level.min(2 * limit.reach());
        let drained = limit.drained_in(now.since(self.at));
        self.set(capped.saturating_sub(drained), self.whole_level().saturating_sub(drained));
        self.at = self.at.max(now);
    }

    #[inline]
    fn used(&self, _: &Limit, _: Moment) -> Level {
        self.level
    }

    #[inline]
    fn charge(&mut self, limit: &Limit, hits: i64, _: Moment) {
        let amount = limit.level(hits.unsigned_abs());
        if hits < 0 {
            self.set(self.level.saturating_sub(amount), self.whole_level().saturating_sub(amount));
        } else {
            let level = (self.level + amount).min(2 * limit.reach());
            // A call that fits shows that this limit has had the time to drain all that it could hold.
            self.set(level, if level <= limit.reach() && level > 0 { level } else { self.whole_level() });
        }
    }

    #[inline]
    fn falls_to(&self, limit: &Limit, target: Level) -> Moment {
        self.at.plus(limit.time_to_drain(self.level.saturating_sub(target)))
    }
}
