//! The sections of a summary that have refused callers, and descriptors that reached no limit.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Section, ThisReplica,
    section::{FIVE_MINUTES, ONE_HOUR},
};
use crate::{
    engine::{descriptor::notation, rules::RuleSet},
    server::status::{
        activity,
        activity::{DescriptorSample, EventCounts, Listing, RankedDescriptor, RefusingLimit},
    },
};

/// In the notation that `/api/explain` and `/api/reset` take.
#[derive(Clone, Serialize, Deserialize)]
pub struct CallerView {
    pub domain: String,
    pub descriptor: String,
    pub truncated: bool,
}

impl From<&DescriptorSample> for CallerView {
    fn from(DescriptorSample { domain, descriptor, truncated }: &DescriptorSample) -> Self {
        let domain = notation::write_text(domain);
        let mut text = notation::write(descriptor);
        text.extend(truncated.then_some(notation::CUT));
        Self { domain, descriptor: text, truncated: *truncated }
    }
}

#[derive(Serialize, Deserialize)]
pub struct RefusedSection {
    pub callers: Vec<RefusedCaller>,
    pub rules: Vec<RuleTotal>,
}

#[derive(Serialize, Deserialize)]
pub struct RefusedCaller {
    #[serde(flatten)]
    pub caller: CallerView,
    /// The rule that it reaches now, or else the one that refused it.
    pub rule: Option<String>,
    pub counted_as: Option<String>,
    /// `None` if an override blocked it.
    pub limit: Option<RefusingLimit>,
    pub recent: EventCounts,
    pub hour: EventCounts,
    pub first_at: Timestamp,
    pub last_at: Timestamp,
}

/// Of all of a rule's callers, kept or not.
#[derive(Serialize, Deserialize)]
pub struct RuleTotal {
    pub domain: String,
    pub rule: Option<String>,
    pub recent: EventCounts,
    pub hour: EventCounts,
}

impl Section for RefusedSection {
    const NAME: &str = "refused";
    const COVERS: Duration = ONE_HOUR;

    fn of(this: &ThisReplica, most: usize) -> Self {
        let rules = this.decider.rules();
        let Listing { descriptors, groups } = this.activity.refused(most);
        let rule_of = |group: usize| Some(groups[group].name.clone()).filter(|path| !path.is_empty());
        let caller = |RankedDescriptor { sample, group, limit, recent, whole, first, last, .. }| {
            let DescriptorSample { domain, descriptor, .. } = &sample;
            let domain =
                rules.domain(domain).filter(|_| descriptor.limit.is_none_or(|own| own.unit.is_none()));
            let found = domain.and_then(|domain| domain.find(&descriptor.entries));
            RefusedCaller {
                caller: (&sample).into(),
                rule: found.as_ref().map(|found| found.rule.path.clone()).or_else(|| rule_of(group)),
                counted_as: found.and_then(|found| notation::write_pool(&found.subject)),
                limit,
                recent,
                hour: whole,
                first_at: first.to_timestamp(),
                last_at: last.to_timestamp(),
            }
        };
        let totals = groups.iter().enumerate().map(|(index, group)| RuleTotal {
            domain: notation::write_text(&group.domain),
            rule: rule_of(index),
            recent: group.recent,
            hour: group.whole,
        });
        Self { callers: descriptors.into_iter().map(caller).collect(), rules: totals.collect() }
    }
}

#[derive(Serialize, Deserialize)]
pub struct UnmatchedSection {
    pub groups: Vec<UnmatchedGroup>,
}

#[derive(Serialize, Deserialize)]
pub struct UnmatchedGroup {
    pub domain: String,
    pub keys: String,
    /// Of all its descriptors, kept or not.
    pub calls: u64,
    /// At least one.
    pub descriptors: Vec<UnmatchedDescriptor>,
}

#[derive(Serialize, Deserialize)]
pub struct UnmatchedDescriptor {
    #[serde(flatten)]
    pub caller: CallerView,
    pub calls: u64,
    pub reason: UnmatchedReason,
    /// Only this replica's own have it.
    #[serde(skip)]
    pub sample: Option<DescriptorSample>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UnmatchedReason {
    UnknownDomain,
    NoRule,
    NoLimit,
}

impl UnmatchedReason {
    /// `None` if these rules limit the descriptor, or say that they do not.
    pub fn of(rules: &RuleSet, sample: &DescriptorSample) -> Option<Self> {
        let Some(domain) = rules.domain(&sample.domain) else { return Some(Self::UnknownDomain) };
        match domain.find(&sample.descriptor.entries) {
            _ if sample.truncated => Some(Self::NoRule),
            _ if sample.descriptor.limit.is_some_and(|own| own.unit.is_some()) => None,
            None => Some(Self::NoRule),
            Some(found) => activity::says_nothing(found.rule).then_some(Self::NoLimit),
        }
    }
}

impl Section for UnmatchedSection {
    const NAME: &str = "unmatched";
    const COVERS: Duration = FIVE_MINUTES;

    /// Leaves out those that a reload has given a limit.
    fn of(this: &ThisReplica, most: usize) -> Self {
        let rules = this.decider.rules();
        let Listing { descriptors, groups } = this.activity.unmatched(most);
        let groups = groups.into_iter().map(|group| UnmatchedGroup {
            domain: notation::write_text(&group.domain),
            keys: group.name,
            calls: group.recent[0],
            descriptors: Vec::new(),
        });
        let mut groups: Vec<_> = groups.collect();
        for RankedDescriptor { sample, group, recent: [calls, _], .. } in descriptors {
            let group = &mut groups[group];
            match UnmatchedReason::of(&rules, &sample) {
                Some(reason) => {
                    let caller = (&sample).into();
                    group.descriptors.push(UnmatchedDescriptor {
                        caller,
                        calls,
                        reason,
                        sample: Some(sample),
                    });
                }
                None => group.calls = group.calls.saturating_sub(calls),
            }
        }
        groups.retain(|group| !group.descriptors.is_empty());
        Self { groups }
    }
}
