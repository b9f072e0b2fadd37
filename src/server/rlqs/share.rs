//! One bucket's share of one divided limit, as its stream sees it.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use super::{
    demand::{DemandMeter, FILL_INTERVAL, Rate, ReportedUsage},
    inbox::{ShareChange, ShareUpdate},
};

pub struct BucketShare {
    pub counter: Arc<str>,
    pub holder: u64,
    pub meter: DemandMeter,
    /// The limit's place in its rule, its rate and its burst.
    pub position: u8,
    pub limit: Rate,
    pub limit_burst: u64,
    pub is_enforced: bool,
    /// Whether `count_by` lets buckets with other limits have shares of it too.
    pub has_count_by: bool,
    /// `None` until the coordinator has given one.
    pub rate: Option<Rate>,
    /// For a limit that is not enforced, how far a token bucket of this share would be from full.
    spent_tokens: f64,
}

impl BucketShare {
    pub fn new(counter: Arc<str>) -> Self {
        static HOLDERS: AtomicU64 = AtomicU64::new(0);
        Self {
            counter,
            holder: HOLDERS.fetch_add(1, Relaxed),
            meter: DemandMeter::default(),
            position: 0,
            limit: 0,
            limit_burst: 0,
            is_enforced: false,
            has_count_by: false,
            rate: None,
            spent_tokens: 0.0,
        }
    }

    /// The same part of the limit's burst as it has of its rate.
    pub fn burst(&self) -> u64 {
        self.part_of(self.limit_burst)
    }

    pub fn part_of(&self, burst: u64) -> u64 {
        let rate = self.rate.unwrap_or(0).min(self.limit);
        let part = u128::from(burst) * u128::from(rate) / u128::from(self.limit.max(1));
        (part as u64).max(burst.min(1))
    }

    pub fn seconds_to_refill(&self) -> u64 {
        self.limit_burst.saturating_mul(FILL_INTERVAL.as_secs()).checked_div(self.limit).unwrap_or(0)
    }

    /// How many of the allowed requests the share would have refused, had they come evenly.
    pub fn would_refuse(&mut self, usage: ReportedUsage) -> u64 {
        let Some(rate) = self.rate else { return 0 };
        let spent = (self.spent_tokens + usage.allowed as f64 - usage.allowance(rate)).max(0.0);
        let refused = ((spent - self.burst() as f64).ceil() as u64).min(usage.allowed);
        self.spent_tokens = spent - refused as f64;
        refused
    }

    pub fn update(&self, change: ShareChange) -> ShareUpdate {
        ShareUpdate { counter: self.counter.clone(), holder: self.holder, change }
    }
}
