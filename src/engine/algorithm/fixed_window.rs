//! One count, which starts afresh when its window ends.

use super::{Counting, Level, Limit, add_hits};
use crate::engine::clock::Moment;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FixedWindow {
    pub end: Moment,
    pub hits: u64,
}

impl Counting for FixedWindow {
    #[inline]
    fn advance(&mut self, limit: &Limit, now: Moment) {
        self.end = limit.period.end_at(self.end, now);
        if now >= self.end {
            *self = Self { end: limit.period.window_end(now), hits: 0 };
        }
    }

    #[inline]
    fn used(&self, _: &Limit, _: Moment) -> Level {
        self.hits.into()
    }

    #[inline]
    fn charge(&mut self, _: &Limit, hits: i64, _: Moment) {
        self.hits = add_hits(self.hits, hits);
    }

    #[inline]
    fn falls_to(&self, _: &Limit, _: Level) -> Moment {
        self.end
    }
}
