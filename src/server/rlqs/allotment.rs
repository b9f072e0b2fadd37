//! The part of one limit that this replica holds in Redis, and when to ask for it again.

use std::time::{Duration, Instant};

use super::{
    demand::Rate,
    shares::{Budget, DivisionSummary},
};
use crate::engine::algorithm::max_min::DemandGroup;

/// After this, other replicas take an allotment that was not renewed.
pub const ALLOTMENT_TIME: Duration = Duration::from_secs(10);
const RENEW_AFTER: Duration = Duration::from_secs(3);

/// Time for all replicas to write their allotments again, after Redis was away or lost them.
const RELEARN_TIME: Duration = Duration::from_secs(6);

pub struct AllotmentRequest {
    pub limit: Rate,
    /// It is granted in any case, since gateways have it.
    pub assigned: Rate,
    pub wanted: Rate,
    /// Empty to give the allotment up.
    pub demands: Vec<DemandGroup>,
    /// Whether other replicas should look at this limit now.
    pub announce: bool,
}

pub struct AllotmentReply {
    pub granted: Rate,
    /// Whether Redis had our last allotment.
    pub was_known: bool,
    pub elsewhere: Vec<DemandGroup>,
}

#[derive(Default)]
pub struct Allotment {
    granted: Option<Rate>,
    /// When we last asked, and what was then wanted and assigned.
    asked: Option<(Instant, Rate, Rate)>,
    has_failed: bool,
    holders_elsewhere: u64,
    /// Whether that has changed since we asked. A new one may be waiting for even a small part of our allotment.
    holders_changed: bool,
    /// Until then the allotment does not grow.
    relearn_until: Option<Instant>,
}

impl Allotment {
    pub fn budget(&self, replicas: u16) -> Budget {
        match self.granted {
            None | Some(0) if self.has_failed => Budget::Alone { replicas },
            None => Budget::Asking { replicas },
            Some(granted) => Budget::Allotted(granted),
        }
    }

    pub fn needs_renewal(&self, now: Instant) -> bool {
        self.asked.is_none_or(|(at, ..)| now >= at + RENEW_AFTER)
    }

    /// Whether we want another part of the limit than Redis knows of, or have some to give back.
    pub fn is_outdated(&self, summary: &DivisionSummary) -> bool {
        let differ = |a: Rate, b: Rate| a.abs_diff(b) > a.max(b) / 50;
        self.holders_changed
            || self.asked.is_none_or(|(_, wanted, assigned)| {
                differ(wanted, summary.wanted)
                    || differ(wanted.max(assigned), summary.wanted.max(summary.assigned))
            })
    }

    pub fn request(&mut self, summary: &DivisionSummary, now: Instant) -> AllotmentRequest {
        let DivisionSummary { limit, wanted, assigned, .. } = *summary;
        let announce = self.is_outdated(summary) || self.has_failed;
        (self.asked, self.holders_changed) = (Some((now, wanted, assigned)), false);
        // From now on another replica may be given the rest.
        self.granted = self.granted.map(|granted| granted.min(wanted.max(assigned)));
        let is_relearning = self.has_failed || self.relearn_until.is_some_and(|until| now < until);
        let wanted = if is_relearning { wanted.min(self.granted.unwrap_or(0).max(assigned)) } else { wanted };
        AllotmentRequest { limit, assigned, wanted, demands: summary.demands.clone(), announce }
    }

    pub fn succeeded(&mut self, reply: &AllotmentReply, now: Instant) {
        if self.has_failed || self.granted.is_some() && !reply.was_known {
            self.relearn_until = Some(now + RELEARN_TIME);
        }
        let holders = reply.elsewhere.iter().map(|group| group.callers).sum();
        self.holders_changed |= holders != std::mem::replace(&mut self.holders_elsewhere, holders);
        (self.granted, self.has_failed) = (Some(reply.granted), false);
    }

    pub fn failed(&mut self) {
        self.has_failed = true;
    }
}
