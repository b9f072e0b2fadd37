//! The rule tree, and the walk that a descriptor takes through it.

use std::{borrow::Cow, sync::Arc};

use super::{
    Matcher, Rule, address,
    by_name::ByName,
    forward_auth::ForwardAuth,
    level::{Level, index_patterns},
    regexes::Regexes,
};
use crate::engine::{
    descriptor::{Entry, Part, Pooling, Subject},
    requests::Requests,
};

#[derive(Default)]
pub struct RuleSet {
    /// A parent comes before its children, and siblings are in file order.
    rules: Vec<Rule>,
    /// The level under each rule.
    children: Vec<Level>,
    domains: ByName<Root>,
    pub(super) keep_mapped_addresses: bool,
}

struct Root {
    name: Arc<str>,
    level: Level,
    requests: Option<Requests>,
    forward_auth: Option<ForwardAuth>,
}

#[derive(Clone, Copy)]
pub struct Domain<'a> {
    set: &'a RuleSet,
    root: &'a Root,
}

pub struct Match<'a> {
    pub rule: &'a Rule,
    pub subject: Subject<'a>,
}

impl RuleSet {
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    pub(super) fn rules_mut(&mut self) -> &mut [Rule] {
        &mut self.rules
    }

    pub fn domain_count(&self) -> usize {
        self.domains.len()
    }

    /// In the order of their names, those without rules too.
    pub fn domains(&self) -> impl Iterator<Item = Domain<'_>> {
        let mut roots: Vec<_> = self.domains.values().collect();
        roots.sort_unstable_by_key(|root| &root.name);
        roots.into_iter().map(|root| Domain { set: self, root })
    }

    pub fn domain(&self, name: &[u8]) -> Option<Domain<'_>> {
        self.domains.get(name).map(|root| Domain { set: self, root })
    }

    pub(super) fn add_domain(&mut self, name: &Arc<str>) {
        let root =
            || Root { name: name.clone(), level: Level::default(), requests: None, forward_auth: None };
        self.domains.entry(name.as_bytes().into()).or_insert_with(root);
    }

    pub(super) fn requests_mut(&mut self, domain: &str) -> &mut Option<Requests> {
        &mut self.domains.get_mut(domain.as_bytes()).expect("the domain was added").requests
    }

    pub(super) fn forward_auth_mut(&mut self, domain: &str) -> &mut Option<ForwardAuth> {
        &mut self.domains.get_mut(domain.as_bytes()).expect("the domain was added").forward_auth
    }

    /// Adds a rule under its parent, or to its domain. Returns a sibling that has the same exact
    /// value or network, or that like this rule has no matcher.
    pub(super) fn add(&mut self, rule: Rule) -> Option<usize> {
        let level = match rule.parent() {
            Some(parent) => &mut self.children[parent],
            None => &mut self.domains.get_mut(rule.domain.as_bytes()).expect("the domain was added").level,
        };
        let index = rule.index;
        self.rules.push(rule);
        let rival = level.add(&self.rules, index);
        self.children.push(Level::default());
        rival
    }

    /// For when all rules have been added.
    pub(super) fn index_patterns(&mut self, regexes: &mut Regexes) {
        let roots = self.domains.values_mut().map(|root| &mut root.level);
        index_patterns(roots.chain(&mut self.children), &self.rules, regexes);
    }

    pub(super) fn reserve(&mut self, rules: usize) {
        self.rules.reserve(rules);
        self.children.reserve(rules);
    }
}

impl<'a> Domain<'a> {
    pub fn name(&self) -> &'a str {
        &self.root.name
    }

    pub fn requests(&self) -> Option<&'a Requests> {
        self.root.requests.as_ref()
    }

    pub fn forward_auth(&self) -> Option<&'a ForwardAuth> {
        self.root.forward_auth.as_ref()
    }

    /// The rule on which the last entry lands, which may have no limits.
    pub fn find(&self, entries: &'a [Entry]) -> Option<Match<'a>> {
        let mut level = &self.root.level;
        let mut reached = None;
        let mut subject = Subject::new();
        for entry in entries {
            let (index, part) = self.step(level, entry)?;
            let rule = &self.set.rules[index];
            subject.push(pooled(part, rule));
            level = &self.set.children[index];
            reached = Some(rule);
        }
        Some(Match { rule: reached?, subject })
    }

    /// Whether a descriptor is meant to end on this rule. A leaf with no limit is how a caller is let off.
    pub fn is_an_end(&self, rule: &Rule) -> bool {
        rule.has_effect() || self.set.children[rule.index].is_empty()
    }

    /// Whether the first entry that lands on no rule has a key that rules have there, for other values.
    pub fn falls_off_at_a_value(&self, entries: &[Entry]) -> bool {
        let mut level = &self.root.level;
        for entry in entries {
            let Some((index, _)) = self.step(level, entry) else {
                return level.has_key(&self.set.rules, &entry.key);
            };
            level = &self.set.children[index];
        }
        false
    }

    pub(super) fn parent_of(&self, rule: &Rule) -> Option<&'a Rule> {
        rule.parent().map(|parent| &self.set.rules[parent])
    }

    /// The rule that an entry lands on under `parent`, or at the top.
    pub(super) fn child_for(&self, parent: Option<&Rule>, entry: &Entry) -> Option<&'a Rule> {
        self.step(self.level_under(parent), entry).map(|(index, _)| &self.set.rules[index])
    }

    pub(super) fn children_with_key(&self, parent: Option<&Rule>, key: &[u8]) -> Vec<&'a Rule> {
        let indexes = self.level_under(parent).all_with_key(&self.set.rules, key);
        indexes.into_iter().map(|index| &self.set.rules[index]).collect()
    }

    fn level_under(&self, parent: Option<&Rule>) -> &'a Level {
        parent.map_or(&self.root.level, |parent| &self.set.children[parent.index])
    }

    /// Puts entries that came in no order into one that reaches a rule, if there is one. A rule that says
    /// something comes before one that only has rules under it, and then the first in the file.
    pub fn put_in_order(&self, entries: &mut Vec<Entry>) {
        let mut best: Option<((bool, usize), Vec<usize>)> = None;
        // One path leads to each rule, so none is visited twice.
        let mut open = vec![(&self.root.level, Vec::new())];
        while let Some((level, taken)) = open.pop().filter(|_| entries.len() > 1) {
            for (place, entry) in entries.iter().enumerate().filter(|(place, _)| !taken.contains(place)) {
                let Some((index, _)) = self.step(level, entry) else { continue };
                let rule = &self.set.rules[index];
                let taken = [&taken[..], &[place]].concat();
                let rank = (!rule.has_effect(), index);
                if taken.len() < entries.len() {
                    open.push((&self.set.children[index], taken));
                } else if best.as_ref().is_none_or(|(best, _)| rank < *best) {
                    best = Some((rank, taken));
                }
            }
        }
        if let Some((_, order)) = best {
            *entries = order.into_iter().map(|place| entries[place].clone()).collect();
        }
    }

    pub(super) fn rule_set(&self) -> &'a RuleSet {
        self.set
    }

    /// What an entry is counted as, if among this rule's siblings it lands on this rule.
    pub(super) fn part_on<'e>(&self, rule: &'e Rule, entry: &'e Entry) -> Option<Part<'e>> {
        let level = rule.parent().map_or(&self.root.level, |parent| &self.set.children[parent]);
        let (index, part) = self.step(level, entry)?;
        (index == rule.index).then(|| pooled(part, rule))
    }

    /// The rule of this level that an entry lands on.
    #[inline]
    fn step<'e>(&self, level: &Level, entry: &'e Entry) -> Option<(usize, Part<'e>)> {
        let part = self.plain_part(entry);
        let ipv4 = matches!(part.value, Cow::Owned(_)).then_some(&*part.value);
        Some((level.choose(&self.set.rules, &entry.key, &entry.value, ipv4)?, part))
    }

    /// What a descriptor that brings its own limit is counted under.
    pub fn plain_subject(&self, entries: &'a [Entry]) -> Subject<'a> {
        entries.iter().map(|entry| self.plain_part(entry)).collect()
    }

    fn plain_part<'e>(&self, entry: &'e Entry) -> Part<'e> {
        let value = if self.set.keep_mapped_addresses {
            Cow::Borrowed(&*entry.value)
        } else {
            address::unmapped(&entry.value)
        };
        Part { key: &entry.key, value, pooling: Pooling::None }
    }
}

fn pooled<'a>(part: Part<'a>, rule: &'a Rule) -> Part<'a> {
    let key = part.key;
    let shared = |pooling| Part { key, value: rule.matcher.text().as_bytes().into(), pooling };
    let spelt = |text: String, pooling| Part { key, value: text.into_bytes().into(), pooling };
    match &rule.matcher {
        Matcher::Pattern(_) if rule.share_threshold => return shared(Pooling::Pattern),
        Matcher::Regex(_) if rule.share_threshold => return shared(Pooling::Regex),
        Matcher::Cidr(_) if rule.share_threshold => return shared(Pooling::Cidr),
        Matcher::Cidr(_) => {}
        // Most values are IPv4 addresses, which an IPv6 prefix need not parse.
        _ if rule.prefixes.ipv4.is_some() || rule.prefixes.any() && part.value.contains(&b':') => {}
        _ => return part,
    }
    let Some(address) = address::parse(&part.value) else {
        return part;
    };
    let client = rule.prefixes.client_of(address);
    match rule.prefixes.network_of(client) {
        Some(network) => spelt(network.to_string(), Pooling::Network),
        // An IPv4 address that parses has one spelling already.
        None if address.is_ipv4() => part,
        None => spelt(client.to_string(), Pooling::None),
    }
}
