//! Counts by the minute, for the last hour at most.

use super::sketch::{EventCounts, add_counts};

/// In minutes: the running one, and so many whole ones before it.
pub const RECENT: u64 = 1 + 5;
pub const HOUR: u64 = 1 + 60;

/// Only the minutes in which something happened, the oldest first.
#[derive(Default)]
pub struct Timeline(Vec<(u64, EventCounts)>);

impl Timeline {
    pub fn add(&mut self, minute: u64, counts: EventCounts) {
        match self.0.last_mut() {
            Some((newest, sum)) if *newest >= minute => add_counts(sum, counts),
            _ => {
                self.0.reserve_exact(1);
                self.0.push((minute, counts));
            }
        }
    }

    pub fn sum(&self, minute: u64, span: u64) -> EventCounts {
        let mut sum = [0; 2];
        let within = self.0.iter().rev().take_while(|(at, _)| at + span > minute);
        within.for_each(|(_, counts)| add_counts(&mut sum, *counts));
        sum
    }

    /// Returns whether anything is left.
    pub fn keep(&mut self, minute: u64, span: u64) -> bool {
        self.0.retain(|(at, _)| at + span > minute);
        !self.0.is_empty()
    }
}
