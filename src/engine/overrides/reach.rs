//! Which rules an override can apply to, without a pass over all of them.

use std::{
    collections::{HashMap, HashSet},
    ptr,
};

use bytes::Bytes;

use super::Override;
use crate::engine::{
    descriptor::Piece,
    rules::{LimitSettings, Matcher, Rule, RuleSet},
};

/// The rules, grouped by their domain and by their keys from the top down.
pub(super) struct RuleGroups<'a> {
    rules: &'a RuleSet,
    by_domain: HashMap<&'a str, Vec<RuleGroup<'a>>>,
}

#[derive(Default)]
struct RuleGroup<'a> {
    keys: Vec<&'a str>,
    /// One rule for each different set of limits. A large group has few.
    samples: Vec<&'a Rule>,
    /// Whether one of its rules takes any value.
    is_open: bool,
}

impl<'a> RuleGroups<'a> {
    pub fn of(rules: &'a RuleSet) -> Self {
        let mut by_domain: HashMap<_, Vec<RuleGroup<'_>>> = HashMap::new();
        let mut places = HashMap::new();
        let mut place_of_rule = Vec::new();
        let mut sampled = HashSet::new();
        for rule in rules.rules() {
            let groups = by_domain.entry(&*rule.domain).or_default();
            place_of_rule.truncate(rule.place());
            let above: Option<usize> = rule.parent_place().map(|parent| place_of_rule[parent]);
            let place = *places.entry((&*rule.domain, above, &*rule.key)).or_insert_with(|| {
                let mut keys = above.map_or_else(Vec::new, |above| groups[above].keys.clone());
                keys.push(&rule.key);
                groups.push(RuleGroup { keys, ..RuleGroup::default() });
                groups.len() - 1
            });
            place_of_rule.push(place);
            groups[place].is_open |= matches!(rule.matcher, Matcher::Any);
            // Equal limits share their settings.
            let lists = rule.limit_lists().map(|(plan, list)| {
                (plan, list.iter().map(|it| ptr::from_ref::<LimitSettings>(it)).collect::<Vec<_>>())
            });
            if sampled.insert((&*rule.domain, place, lists.collect::<Vec<_>>())) {
                groups[place].samples.push(rule);
            }
        }
        Self { rules, by_domain }
    }

    /// A rule with such limits that a descriptor with the override's entries can end on. `wanted` may look only
    /// at a rule's limits and plans.
    pub fn find(&self, definition: &Override, wanted: impl Fn(&Rule) -> bool) -> Option<&'a Rule> {
        let Override { fields, conditions } = definition;
        let domain = self.rules.domain(fields.domain.as_bytes())?;
        let has_keys = |group: &&RuleGroup<'_>| {
            conditions.keys().all(|key| group.keys.iter().any(|own| own.as_bytes() == key))
        };
        self.by_domain.get(domain.name())?.iter().filter(has_keys).find_map(|group| {
            let sample = *group.samples.iter().find(|rule| wanted(rule))?;
            if fields.rule.is_none() && group.is_open && group.samples.iter().all(|rule| wanted(rule)) {
                return Some(sample);
            }
            let entry = |key: &&str| {
                // Which of two levels with one key an entry is for is not known.
                let is_once = group.keys.iter().filter(|other| *other == key).count() == 1;
                let known = conditions.texts().find(|(named, _)| is_once && *named == key.as_bytes());
                let piece =
                    known.map_or(Piece::Field(()), |(_, value)| Piece::Text(Bytes::copy_from_slice(value)));
                (Bytes::copy_from_slice(key.as_bytes()), vec![piece])
            };
            let reached = domain.reach(&group.keys.iter().map(entry).collect::<Vec<_>>());
            let is_named = |rule: &Rule| fields.rule.as_ref().is_none_or(|path| *path == rule.path);
            reached.into_iter().find(|rule| is_named(rule) && wanted(rule))
        })
    }
}
