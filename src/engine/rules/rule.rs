//! One validated rule, and its limits.

use std::{fmt, ops::Deref, sync::Arc};

use smallvec::SmallVec;

use super::{Matcher, Metadata, address::Prefixes, metering::Metering, sizing::LimitSize};
use crate::engine::{
    algorithm::{CountRejected, Limit, LockoutPolicy},
    descriptor::CountBy,
};

// Among many rules, each cache line of one is a miss. A new field belongs in `RuleSettings`.
const _: () = assert!(size_of::<Rule>() <= 128);

#[derive(Debug)]
pub struct Rule {
    /// What `RuleSet::rules` finds it by. The rules of a set that was built at once are numbered from 0, in their
    /// order. After a reload there are gaps, since the domains that have not changed keep their indexes.
    pub index: usize,
    pub(super) place: u32,
    /// How many places before it its parent is, or 0 at the top.
    pub(super) parent_distance: u32,
    pub matcher: Matcher,
    /// The matchers from the root down, such as `path=/login,user`. Unique in its domain.
    pub path: String,
    pub location: Location,
    pub limits: SmallVec<[RuleLimit; 1]>,
    pub(super) settings: Arc<RuleSettings>,
}

/// The part of a rule that many rules have in common, and share.
#[derive(Clone, Debug, PartialEq)]
pub struct RuleSettings {
    pub domain: Arc<str>,
    pub key: String,
    pub prefixes: Prefixes,
    pub plans: Vec<RulePlan>,
    pub exempt: bool,
    pub shadow_mode: bool,
    pub quota_mode: bool,
    pub share_threshold: bool,
    pub detailed_metric: bool,
    pub value_to_metric: bool,
    pub metadata: Option<Metadata>,
}

impl Deref for Rule {
    type Target = RuleSettings;

    fn deref(&self) -> &RuleSettings {
        &self.settings
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct RulePlan {
    pub name: String,
    pub limits: Vec<RuleLimit>,
}

impl Rule {
    pub fn counts_by_network(&self) -> bool {
        self.prefixes.any()
    }

    /// The index of the rule one level up.
    pub fn parent(&self) -> Option<usize> {
        (self.parent_distance > 0).then(|| self.index - self.parent_distance as usize)
    }

    /// Its place in `Domain::rules`.
    #[inline]
    pub fn place(&self) -> usize {
        self.place as usize
    }

    /// The place of the rule one level up.
    pub fn parent_place(&self) -> Option<usize> {
        (self.parent_distance > 0).then(|| (self.place - self.parent_distance) as usize)
    }

    /// Dry runs aside. With plans it would depend on the plan, and a counter's key must not. A metered
    /// limit needs a key that can follow an anchor.
    #[inline]
    pub fn has_sole_limit(&self) -> bool {
        let mut enforced = 0;
        let mut is_metered = false;
        for rule_limit in &self.limits {
            enforced += usize::from(!rule_limit.dry_run);
            is_metered |= rule_limit.metering.is_some();
        }
        self.plans.is_empty() && !is_metered && enforced == 1
    }

    /// Its own limits and then those of each plan, in the order of their indexes.
    pub fn all_limits(&self) -> impl Iterator<Item = &RuleLimit> + Clone {
        self.limits.iter().chain(self.plans.iter().flat_map(|plan| &plan.limits))
    }

    /// Its own list of limits, and then each plan's with its name.
    pub fn limit_lists(&self) -> impl Iterator<Item = (Option<&str>, &[RuleLimit])> {
        let plans = self.plans.iter().map(|plan| (Some(&*plan.name), &*plan.limits));
        [(None, &*self.limits)].into_iter().chain(plans)
    }

    pub(super) fn limit_lists_mut(&mut self) -> impl Iterator<Item = &mut [RuleLimit]> {
        let plans = (!self.plans.is_empty()).then(|| &mut Arc::make_mut(&mut self.settings).plans);
        [&mut *self.limits].into_iter().chain(plans.into_iter().flatten().map(|plan| &mut *plan.limits))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct RuleLimit {
    /// Numbers the limits of a `RuleSet` as `Rule::index` does its rules.
    pub index: usize,
    pub(super) settings: Arc<LimitSettings>,
}

impl Deref for RuleLimit {
    type Target = LimitSettings;

    fn deref(&self) -> &LimitSettings {
        &self.settings
    }
}

/// All that a rule says of a limit. Equal limits share it.
#[derive(Clone, Debug, PartialEq)]
pub struct LimitSettings {
    /// Empty if it has none. Safe to send in a header.
    pub name: String,
    pub replaces: Vec<String>,
    /// `None` is `unlimited`.
    pub limit: Option<Limit>,
    /// As written. `limit` has it worked in.
    pub size: LimitSize,
    /// `None` leaves it to the algorithm and the settings.
    pub count_rejected: Option<CountRejected>,
    pub postpaid: bool,
    pub dry_run: bool,
    /// `on_reject: enqueue`.
    pub enqueue: bool,
    pub metering: Option<Metering>,
    pub count_by: Option<Box<CountBy>>,
    /// The key whose values share the limit, and its place in the subject.
    pub fair_by: Option<Box<(String, u8)>>,
    pub lockout: Option<Box<LockoutPolicy>>,
}

impl LimitSettings {
    /// `reserve: true`.
    pub fn reserves(&self) -> bool {
        self.limit.as_ref().is_some_and(Limit::reserves)
    }
}

/// Where something is defined.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// A file's path, or the name of another source.
    pub source: Arc<str>,
    /// From 1; `None` if the source has no lines.
    pub line: Option<u32>,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}
