//! The time of every hit within the last period.

use std::collections::VecDeque;

use super::{Counting, Level, Limit};
use crate::engine::clock::Moment;

/// Hits are numbered as they come, so that both the total and the time of any one hit are found
/// without a walk through the log. The numbers wrap.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SlidingLog {
    /// The number of the oldest hit that is kept.
    first: u64,
    entries: VecDeque<LogEntry>,
}

/// The hits of one instant.
#[derive(Clone, Copy, Debug, PartialEq)]
struct LogEntry {
    at: Moment,
    /// The number after that of its last hit.
    end: u64,
}

impl SlidingLog {
    pub fn entry_count(&self) -> usize {
        self.entries.len()
    }

    /// Each instant with its hits, oldest first.
    pub fn entries(&self) -> impl Iterator<Item = (Moment, u64)> {
        let starts = [self.first].into_iter().chain(self.entries.iter().map(|entry| entry.end));
        self.entries.iter().zip(starts).map(|(entry, start)| (entry.at, entry.end.wrapping_sub(start)))
    }

    pub fn newest(&self) -> Option<Moment> {
        self.entries.back().map(|entry| entry.at)
    }

    /// Adds hits at `at`, or to the newest entry if that is no older.
    pub fn append(&mut self, at: Moment, hits: u64) {
        let end = self.first.wrapping_add(self.total()).wrapping_add(hits);
        match self.entries.back_mut() {
            Some(newest) if newest.at >= at => newest.end = end,
            Some(_) => self.entries.push_back(LogEntry { at, end }),
            // Most callers of a flood come once: they get no room to grow.
            None => self.entries = VecDeque::from([LogEntry { at, end }]),
        }
    }

    /// Makes it hold `total` hits, by adding some at `at` or by dropping the oldest.
    pub fn resize(&mut self, total: u64, at: Moment) {
        match total.checked_sub(self.total()) {
            Some(0) => {}
            Some(more) => self.append(at, more),
            None => self.drop_oldest(self.total() - total),
        }
    }

    /// Adds another log's hits at their own times, and keeps the newest `kept` of all.
    pub fn merge(&mut self, other: &Self, kept: u64) {
        let mut entries: Vec<_> = other.entries().collect();
        if entries.first().is_some_and(|&(oldest, _)| self.newest() > Some(oldest)) {
            entries.extend(std::mem::take(self).entries());
            entries.sort_unstable();
        }
        entries.into_iter().for_each(|(at, hits)| self.append(at, hits));
        self.drop_oldest(self.total().saturating_sub(kept));
    }

    /// Joins neighbouring entries until about `most` are left, evenly spread in time. Joined hits take the
    /// later time, so the log can only refuse a little early.
    pub fn coarsen(&mut self, most: usize) {
        let (Some(oldest), Some(newest)) = (self.entries.front(), self.newest()) else { return };
        if self.entry_count() <= most {
            return;
        }
        // Steps of a power of two nest, so coarsening again does not move a hit further and further.
        let step = (newest.since(oldest.at) / most as u64).next_power_of_two();
        let mut later =
            self.entries.iter().skip(1).map(|entry| entry.at.0 / step).collect::<Vec<_>>().into_iter();
        self.entries.retain(|entry| later.next() != Some(entry.at.0 / step));
        self.entries.shrink_to_fit();
    }

    pub fn total(&self) -> u64 {
        self.entries.back().map_or(0, |newest| self.hits_through(newest))
    }

    fn hits_through(&self, entry: &LogEntry) -> u64 {
        entry.end.wrapping_sub(self.first)
    }

    fn drop_oldest(&mut self, hits: u64) {
        let emptied = self.entries.partition_point(|entry| self.hits_through(entry) <= hits);
        self.entries.drain(..emptied);
        self.first = self.first.wrapping_add(hits);
    }

    fn drop_newest(&mut self, hits: u64) {
        let left = self.total().saturating_sub(hits);
        let whole = self.entries.partition_point(|entry| self.hits_through(entry) < left);
        self.entries.truncate(if left == 0 { 0 } else { whole + 1 });
        if let Some(newest) = self.entries.back_mut() {
            newest.end = self.first.wrapping_add(left);
        }
    }
}

impl Counting for SlidingLog {
    fn advance(&mut self, limit: &Limit, now: Moment) {
        let expired = self.entries.partition_point(|entry| entry.at.plus(limit.period.micros()) <= now);
        if let Some(last_expired) = self.entries.drain(..expired).next_back() {
            self.first = last_expired.end;
        }
        if self.entries.len() < self.entries.capacity() / 4 {
            self.entries.shrink_to(2 * self.entries.len());
        }
    }

    fn used(&self, _: &Limit, _: Moment) -> Level {
        self.total().into()
    }

    fn charge(&mut self, limit: &Limit, hits: i64, now: Moment) {
        if hits < 0 {
            self.drop_newest(hits.unsigned_abs());
        } else if hits > 0 {
            // A larger limit that shares the log may have left more than this one keeps.
            let kept = limit.hits_logged().max(self.total());
            self.append(now, hits.unsigned_abs().min(limit.hits_logged()));
            self.drop_oldest(self.total().saturating_sub(kept));
        }
    }

    fn falls_to(&self, limit: &Limit, target: Level) -> Moment {
        let excess = Level::from(self.total()).saturating_sub(target);
        let last_to_go = self.entries.partition_point(|entry| Level::from(self.hits_through(entry)) < excess);
        self.entries.get(last_to_go).map_or(Moment(0), |entry| entry.at.plus(limit.period.micros()))
    }
}
