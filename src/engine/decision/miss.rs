//! Why a descriptor reaches no limit that it may have been meant for.

use super::{Matched, Matches};
use crate::engine::descriptor::Stage;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Miss {
    UnknownDomain,
    /// It stands for a request, but the domain has no `requests`.
    NoRequests,
    /// It stands for a request, and the gateway is not set up to send a field that the rules need.
    FieldNotSent,
    /// No rule has one of its keys in that place.
    NoRule,
    /// Rules have its keys, but for other values. That is often meant.
    NoRuleForValue,
    /// It stops short, at a rule that has no limit and has rules under it.
    NoLimit,
}

impl Miss {
    pub const ALL: [Self; 6] = [
        Self::UnknownDomain,
        Self::NoRequests,
        Self::FieldNotSent,
        Self::NoRule,
        Self::NoRuleForValue,
        Self::NoLimit,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::UnknownDomain => "unknown_domain",
            Self::NoRequests => "no_requests",
            Self::FieldNotSent => "field_not_sent",
            Self::NoRule => "no_rule",
            Self::NoRuleForValue => "no_rule_for_value",
            Self::NoLimit => "no_limit",
        }
    }
}

impl Matches<'_> {
    /// The descriptors that miss the rules, by their places. One that an override blocks has not missed.
    #[inline]
    pub fn misses(&self) -> impl Iterator<Item = (usize, Miss)> {
        let may_miss = |matched: &Matched<'_>| match matched {
            Matched::Nothing => true,
            Matched::Rule(found) => found.rule.limits.is_empty(),
            Matched::OwnLimit(..) | Matched::Release => false,
        };
        let doubtful = (0..self.matched.len()).filter(move |&place| may_miss(&self.matched[place]));
        // A request's first call has shown its misses.
        let doubtful = doubtful.filter(|&place| self.descriptors[place].stage != Stage::Report);
        doubtful.filter_map(|place| Some((place, self.miss_of(place)?)))
    }

    fn miss_of(&self, place: usize) -> Option<Miss> {
        let descriptor = &self.descriptors[place];
        let Some(domain) = self.rules.domain(descriptor.domain(self.domain)) else {
            return Some(Miss::UnknownDomain);
        };
        match self.matched[place].rule() {
            _ if self.overridden(place).is_some_and(|overridden| overridden.blocked) => None,
            Some(rule) => (!domain.is_an_end(rule)).then_some(Miss::NoLimit),
            None if descriptor.is_request() => Some(Miss::NoRequests),
            None if domain.falls_off_at_a_value(&descriptor.entries) => Some(Miss::NoRuleForValue),
            None => Some(Miss::NoRule),
        }
    }
}
