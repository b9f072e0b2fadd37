//! One domain's tree of rules, and the walk that a descriptor takes through it.

use std::{
    borrow::Cow,
    ptr,
    sync::{Arc, OnceLock},
};

use super::{
    Matcher, Rule, address,
    forward_auth::ForwardAuth,
    level::{Level, index_patterns},
    regexes::Regexes,
};
use crate::engine::{
    descriptor::{Entry, KeyValue, Part, Pooling, Subject},
    requests::Requests,
};

pub struct Tree {
    name: Arc<str>,
    top: Level,
    /// A parent comes before its children, and siblings are in file order.
    rules: Vec<Rule>,
    /// The level under each rule.
    children: Vec<Level>,
    pub(super) requests: Option<Requests>,
    pub(super) forward_auth: Option<ForwardAuth>,
    keep_mapped_addresses: bool,
    digest: OnceLock<u64>,
}

/// The next free index of a rule, and of a limit.
#[derive(Default)]
pub(super) struct Numbering {
    rules: usize,
    limits: usize,
}

#[derive(Clone, Copy)]
pub struct Domain<'a> {
    tree: &'a Tree,
}

pub struct Match<'a> {
    pub rule: &'a Rule,
    pub subject: Subject<'a>,
}

impl Tree {
    pub(super) fn new(name: Arc<str>, keep_mapped_addresses: bool) -> Self {
        Self {
            name,
            top: Level::default(),
            rules: Vec::new(),
            children: Vec::new(),
            requests: None,
            forward_auth: None,
            keep_mapped_addresses,
            digest: OnceLock::new(),
        }
    }

    pub(super) fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub(super) fn rules(&self) -> &[Rule] {
        &self.rules
    }

    pub(super) fn rules_mut(&mut self) -> &mut [Rule] {
        self.digest.take();
        &mut self.rules
    }

    #[inline]
    pub(super) fn as_domain(&self) -> Domain<'_> {
        Domain { tree: self }
    }

    /// Adds a rule under its parent, or at the top. Returns a sibling that has the same exact
    /// value or network, or that like this rule has no matcher.
    pub(super) fn add(&mut self, rule: Rule) -> Option<usize> {
        let level = rule.parent_place().map_or(&mut self.top, |parent| &mut self.children[parent]);
        let place = rule.place();
        self.rules.push(rule);
        let rival = level.add(&self.rules, place);
        self.children.push(Level::default());
        rival
    }

    /// For when all rules have been added.
    pub(super) fn index_patterns(&mut self, regexes: &mut Regexes) {
        index_patterns([&mut self.top].into_iter().chain(&mut self.children), &self.rules, regexes);
    }

    pub(super) fn reserve(&mut self, rules: usize) {
        self.rules.reserve(rules);
        self.children.reserve(rules);
    }

    /// Gives its rules and limits the next free indexes, in their order.
    pub(super) fn number(&mut self, next: &mut Numbering) {
        for rule in &mut self.rules {
            rule.index = next.rules;
            next.rules += 1;
            for limit in rule.limit_lists_mut().flatten() {
                limit.index = next.limits;
                next.limits += 1;
            }
        }
    }
}

impl<'a> Domain<'a> {
    pub fn name(&self) -> &'a str {
        &self.tree.name
    }

    /// A parent comes before its children, and siblings are in file order.
    pub fn rules(&self) -> &'a [Rule] {
        &self.tree.rules
    }

    pub fn requests(&self) -> Option<&'a Requests> {
        self.tree.requests.as_ref()
    }

    pub fn forward_auth(&self) -> Option<&'a ForwardAuth> {
        self.tree.forward_auth.as_ref()
    }

    /// A digest of what it means, which is worked out only once.
    pub fn digest(self, work_out: fn(Self) -> u64) -> u64 {
        *self.tree.digest.get_or_init(|| work_out(self))
    }

    pub(super) fn is(self, other: Domain<'_>) -> bool {
        ptr::eq(self.tree, other.tree)
    }

    /// The rule on which the last entry lands, which may have no limits.
    pub fn find(&self, entries: &'a [Entry]) -> Option<Match<'a>> {
        let mut subject = Subject::new();
        Some(Match { rule: self.walk(entries, &mut subject)?, subject })
    }

    /// The same, for a subject that is built where it will stay.
    #[inline]
    pub fn walk(&self, entries: &'a [impl KeyValue], subject: &mut Subject<'a>) -> Option<&'a Rule> {
        let mut level = &self.tree.top;
        let mut reached = None;
        for entry in entries {
            let (index, part) = self.step(level, entry)?;
            let rule = &self.tree.rules[index];
            if may_pool(rule) {
                subject.push(pooled(part, rule));
            } else {
                subject.push(part);
            }
            level = &self.tree.children[index];
            reached = Some(rule);
        }
        reached
    }

    /// Whether a descriptor is meant to end on this rule. A leaf with no limit is how a caller is let off.
    pub fn is_an_end(&self, rule: &Rule) -> bool {
        rule.has_effect() || self.tree.children[rule.place()].is_empty()
    }

    /// Whether the first entry that lands on no rule has a key that rules have there, for other values.
    pub fn falls_off_at_a_value(&self, entries: &[Entry]) -> bool {
        let mut level = &self.tree.top;
        for entry in entries {
            let Some((index, _)) = self.step(level, entry) else {
                return level.has_key(&self.tree.rules, &entry.key);
            };
            level = &self.tree.children[index];
        }
        false
    }

    pub(super) fn parent_of(&self, rule: &Rule) -> Option<&'a Rule> {
        rule.parent_place().map(|parent| &self.tree.rules[parent])
    }

    /// The rule that an entry lands on under `parent`, or at the top.
    pub(super) fn child_for(&self, parent: Option<&Rule>, entry: &Entry) -> Option<&'a Rule> {
        self.step(self.level_under(parent), entry).map(|(index, _)| &self.tree.rules[index])
    }

    pub(super) fn children_with_key(&self, parent: Option<&Rule>, key: &[u8]) -> Vec<&'a Rule> {
        let indexes = self.level_under(parent).all_with_key(&self.tree.rules, key);
        indexes.into_iter().map(|index| &self.tree.rules[index]).collect()
    }

    fn level_under(&self, parent: Option<&Rule>) -> &'a Level {
        parent.map_or(&self.tree.top, |parent| &self.tree.children[parent.place()])
    }

    /// Puts entries that came in no order into one that reaches a rule, if there is one. A rule that says
    /// something comes before one that only has rules under it, and then the first in the file.
    pub fn put_in_order(&self, entries: &mut Vec<Entry>) {
        let mut best: Option<((bool, usize), Vec<usize>)> = None;
        // One path leads to each rule, so none is visited twice.
        let mut open = vec![(&self.tree.top, Vec::new())];
        while let Some((level, taken)) = open.pop().filter(|_| entries.len() > 1) {
            for (place, entry) in entries.iter().enumerate().filter(|(place, _)| !taken.contains(place)) {
                let Some((index, _)) = self.step(level, entry) else { continue };
                let rule = &self.tree.rules[index];
                let taken = [&taken[..], &[place]].concat();
                let rank = (!rule.has_effect(), index);
                if taken.len() < entries.len() {
                    open.push((&self.tree.children[index], taken));
                } else if best.as_ref().is_none_or(|(best, _)| rank < *best) {
                    best = Some((rank, taken));
                }
            }
        }
        if let Some((_, order)) = best {
            *entries = order.into_iter().map(|place| entries[place].clone()).collect();
        }
    }

    /// What an entry is counted as, if among this rule's siblings it lands on this rule.
    pub(super) fn part_on<'e>(&self, rule: &'e Rule, entry: &'e Entry) -> Option<Part<'e>> {
        let (index, part) = self.step(self.level_under(self.parent_of(rule)), entry)?;
        (index == rule.place()).then(|| pooled(part, rule))
    }

    /// The rule of this level that an entry lands on.
    #[inline(always)]
    fn step<'e>(&self, level: &Level, entry: &'e impl KeyValue) -> Option<(usize, Part<'e>)> {
        let part = self.plain_part(entry);
        let ipv4 = matches!(part.value, Cow::Owned(_)).then_some(&*part.value);
        Some((level.choose(&self.tree.rules, entry.key(), entry.value(), ipv4)?, part))
    }

    /// What a descriptor that brings its own limit is counted under.
    pub fn plain_subject(&self, entries: &'a [Entry]) -> Subject<'a> {
        entries.iter().map(|entry| self.plain_part(entry)).collect()
    }

    #[inline(always)]
    fn plain_part<'e>(&self, entry: &'e impl KeyValue) -> Part<'e> {
        let value = if self.tree.keep_mapped_addresses {
            Cow::Borrowed(entry.value())
        } else {
            address::unmapped(entry.value())
        };
        Part { key: entry.key(), value, pooling: Pooling::None }
    }
}

/// Whether [`pooled`] can change a part at all.
#[inline]
fn may_pool(rule: &Rule) -> bool {
    rule.share_threshold || rule.prefixes.any() || matches!(rule.matcher, Matcher::Cidr(_))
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
