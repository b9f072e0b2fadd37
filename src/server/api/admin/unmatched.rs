//! `/api/unmatched`: the descriptors that reached no limit in the last minutes, and their groups by keys.

use std::{cmp::Reverse, collections::HashMap};

use serde::{Deserialize, Serialize};

use super::{
    refused::DEFAULT_TOP,
    replica::{ListQuery, Replica},
};
use crate::{
    engine::{descriptor::notation, rules::RuleSet},
    server::status::{
        activity::DescriptorSample,
        fleet::{
            CallerView, Coverage, Section, Sections, UnmatchedDescriptor, UnmatchedGroup, UnmatchedReason,
            UnmatchedSection,
        },
    },
};

/// Saying why a descriptor has no rule takes a pass over the rules.
const MAX_TOP: usize = 100;

/// While the summaries of many replicas are added up. Past it, only groups get a first descriptor.
const MAX_DESCRIPTORS: usize = 10_000;

#[derive(Serialize, Deserialize)]
pub struct UnmatchedList {
    total: u64,
    matching: usize,
    pub matching_groups: usize,
    pub groups: Vec<GroupRow>,
    descriptors: Vec<DescriptorRow>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fleet: Option<Coverage>,
}

#[derive(Serialize, Deserialize)]
pub struct GroupRow {
    pub domain: String,
    keys: String,
    pub calls: u64,
    pub descriptors: usize,
    pub example: String,
    reason: UnmatchedReason,
    pub summary: String,
}

#[derive(Serialize, Deserialize)]
struct DescriptorRow {
    #[serde(flatten)]
    caller: CallerView,
    keys: String,
    calls: u64,
    reason: UnmatchedReason,
    summary: String,
}

#[derive(Default)]
struct GroupSum {
    calls: u64,
    descriptors: HashMap<String, UnmatchedDescriptor>,
}

#[derive(Default)]
struct UnmatchedSum {
    /// By domain and keys.
    groups: HashMap<(String, String), GroupSum>,
    descriptors: usize,
}

impl UnmatchedSum {
    fn add(&mut self, section: UnmatchedSection, listing: &ListQuery) {
        for UnmatchedGroup { domain, keys, calls, mut descriptors } in section.groups {
            descriptors.retain(|it| listing.finds([&*domain, &it.caller.descriptor].into_iter()));
            let is_wanted =
                listing.allows_domain(&domain) && listing.keys.as_ref().is_none_or(|it| *it == keys);
            let key = (domain, keys);
            let has_room = self.descriptors < 2 * MAX_DESCRIPTORS || self.groups.contains_key(&key);
            if descriptors.is_empty() || !is_wanted || !has_room {
                continue;
            }
            let group = self.groups.entry(key).or_default();
            group.calls = group.calls.saturating_add(calls);
            for new in descriptors {
                if let Some(known) = group.descriptors.get_mut(&new.caller.descriptor) {
                    known.calls = known.calls.saturating_add(new.calls);
                } else if self.descriptors < MAX_DESCRIPTORS || group.descriptors.is_empty() {
                    self.descriptors += 1;
                    group.descriptors.insert(new.caller.descriptor.clone(), new);
                }
            }
        }
    }
}

fn rank(descriptor: &UnmatchedDescriptor) -> impl Ord {
    (Reverse(descriptor.calls), &descriptor.caller.domain, &descriptor.caller.descriptor)
}

fn summary(
    rules: &RuleSet,
    listing: &ListQuery,
    UnmatchedDescriptor { caller, reason, sample, .. }: &UnmatchedDescriptor,
) -> String {
    // The usual words list the domains that there are.
    if *reason == UnmatchedReason::UnknownDomain && listing.token.confinement.is_confined() {
        return format!("unknown domain {}", caller.domain);
    }
    let read = || {
        let text = caller.descriptor.strip_suffix(notation::CUT).unwrap_or(&caller.descriptor);
        let mut call = notation::read_call(&caller.domain, &[text.to_owned()]).ok()?;
        Some(DescriptorSample {
            descriptor: call.descriptors.pop()?,
            domain: call.domain,
            truncated: caller.truncated,
        })
    };
    match sample.clone().or_else(read) {
        Some(sample) if UnmatchedReason::of(rules, &sample) == Some(*reason) => {
            rules.walk(&sample.domain, &sample.descriptor).summary
        }
        Some(_) => "it reaches no limit on a replica that has other rules".to_owned(),
        None => "it reaches no limit".to_owned(),
    }
}

impl Replica {
    pub(super) fn unmatched(
        &self,
        listing: &ListQuery,
        sections: Sections<UnmatchedSection>,
    ) -> UnmatchedList {
        let mut sum = UnmatchedSum::default();
        if sections.this.is_some() {
            sum.add(UnmatchedSection::of(&self.fleet.this, usize::MAX), listing);
        }
        let fleet = sections.read_others(|_, section| sum.add(section, listing));
        let rules = self.decider.rules();
        let top = listing.top.unwrap_or(DEFAULT_TOP).min(MAX_TOP);

        let mut groups: Vec<_> = sum.groups.iter().collect();
        groups.sort_unstable_by_key(|(key, group)| (Reverse(group.calls), *key));
        let group_rows = groups.iter().take(top).filter_map(|((domain, keys), group)| {
            let example = group.descriptors.values().min_by_key(|it| rank(it))?;
            Some(GroupRow {
                domain: domain.clone(),
                keys: keys.clone(),
                calls: group.calls,
                descriptors: group.descriptors.len(),
                example: example.caller.descriptor.clone(),
                reason: example.reason,
                summary: summary(&rules, listing, example),
            })
        });

        let all =
            groups.iter().flat_map(|((_, keys), group)| group.descriptors.values().map(move |it| (keys, it)));
        let mut descriptors: Vec<_> = all.collect();
        descriptors.sort_unstable_by_key(|(_, descriptor)| rank(descriptor));
        let rows = descriptors.iter().skip(listing.offset).take(top).map(|(keys, it)| DescriptorRow {
            caller: it.caller.clone(),
            keys: (*keys).clone(),
            calls: it.calls,
            reason: it.reason,
            summary: summary(&rules, listing, it),
        });
        UnmatchedList {
            total: groups.iter().fold(0, |total, (_, group)| group.calls.saturating_add(total)),
            matching: descriptors.len(),
            matching_groups: groups.len(),
            groups: group_rows.collect(),
            descriptors: rows.collect(),
            fleet,
        }
    }
}
