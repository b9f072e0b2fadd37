//! The counters that an operator means by some entries, when those are not a call's whole descriptor.
//!
//! `org=acme` chooses the counter of a limit with `count_by: [org]`, whatever else its rule has on its path.
//! The name of a pool, such as `ip=2001:db8::/64`, chooses the pool's counters.

use std::iter;

use bytes::Bytes;
use ipnet::IpNet;

use super::{Match, Matcher, Rule, RuleLimit, RuleSet, address, tree::Domain};
use crate::engine::descriptor::{CountBy, Descriptor, Entry, Part, Pooling, Subject, notation};

/// Entries that choose counters of more rules than this name no one caller, and choose nothing.
const MAX_CHOICES: usize = 64;

/// A rule in which the entries choose counters.
pub struct Choice<'a> {
    pub rule: &'a Rule,
    /// The entries, with those that the rule's path fixes, in the order of that path.
    pub descriptor: Descriptor,
    subject: Subject<'a>,
    /// For each step of the path, where its value comes from.
    sources: Vec<Source>,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Entry,
    /// An entry that names a pool.
    Pool,
    /// The rule, which takes only one value.
    Rule,
    /// Nowhere: each call has its own.
    Open,
}

impl<'a> Choice<'a> {
    pub fn as_match(&self) -> Match<'a> {
        Match { rule: self.rule, subject: self.subject.clone() }
    }

    /// The pool that the entries name or lie in, if any.
    pub fn counted_as(&self) -> Option<String> {
        let known = self.subject.iter().zip(&self.sources).filter(|(_, source)| **source != Source::Open);
        notation::write_pool(&known.map(|(part, _)| part.clone()).collect::<Subject<'_>>())
    }

    /// Whether a call has further entries, which may lead to further counters.
    pub fn is_partial(&self) -> bool {
        self.sources.contains(&Source::Open)
    }

    /// Whether the entries choose the counter of a limit that counts like this.
    pub fn includes(&self, count_by: Option<&CountBy>) -> bool {
        if !self.is_partial() {
            return true;
        }
        let Some(count_by) = count_by else { return false };
        let mut sources = count_by.keys.iter().map(|(_, place)| self.sources[*place]);
        sources.clone().all(|source| source != Source::Open) && sources.any(|source| source != Source::Rule)
    }

    fn limits(&self) -> impl Iterator<Item = &'a RuleLimit> {
        self.rule.all_limits().filter(|limit| self.includes(limit.count_by.as_deref()))
    }

    /// Whether both have the same shared counters, under the same limits.
    fn repeats(&self, other: &Self) -> bool {
        let is_same = |(ours, theirs): (&RuleLimit, &RuleLimit)| {
            let has_same_parts = |keys: &CountBy| keys.parts(&self.subject).eq(keys.parts(&other.subject));
            **ours == **theirs && ours.count_by.as_deref().is_some_and(has_same_parts)
        };
        self.limits().count() == other.limits().count() && self.limits().zip(other.limits()).all(is_same)
    }
}

/// The rules from the top down to this one.
fn path_to<'a>(rule: &'a Rule, parent_of: impl Fn(&Rule) -> Option<&'a Rule>) -> Vec<&'a Rule> {
    let mut path: Vec<_> = iter::successors(Some(rule), |step| parent_of(step)).collect();
    path.reverse();
    path
}

impl RuleSet {
    /// The entries that every descriptor which reaches this rule has.
    pub fn fixed_entries(&self, rule: &Rule) -> Vec<Entry> {
        path_to(rule, |step| self.rules().get(step.parent()?)).into_iter().filter_map(fixed_entry).collect()
    }
}

fn fixed_entry(step: &Rule) -> Option<Entry> {
    let Matcher::Exact(value) = &step.matcher else { return None };
    let key = Bytes::copy_from_slice(step.key.as_bytes());
    Some(Entry { key, value: Bytes::copy_from_slice(value.as_bytes()) })
}

impl<'a> Domain<'a> {
    /// Empty if the entries are best taken as a call's descriptor. `only_rule` is the one path to look in.
    pub fn chosen_by(&self, entries: &[Entry], only_rule: Option<&str>) -> Vec<Choice<'a>> {
        let is_searched = |rule: &Rule| only_rule.is_none_or(|path| rule.path == path);
        let is_a_call = self.find(entries).is_some_and(|Match { rule, .. }| {
            is_searched(rule) && (rule.exempt || rule.all_limits().next().is_some())
        });
        let rules = self.rules().iter();
        let mut choices: Vec<Choice<'a>> = Vec::new();
        for rule in rules.filter(|rule| is_searched(rule) && rule.all_limits().next().is_some()) {
            let Some(choice) = self.choice_in(rule, entries) else { continue };
            let is_whole_pool = choice.sources.iter().all(|it| matches!(it, Source::Entry | Source::Pool))
                && choice.sources.contains(&Source::Pool);
            if (is_whole_pool || !is_a_call) && !choices.iter().any(|known| known.repeats(&choice)) {
                choices.push(choice);
            }
            if choices.len() > MAX_CHOICES {
                return Vec::new();
            }
        }
        choices
    }

    /// `None` unless each entry has a place on the rule's path, and together they choose a counter.
    fn choice_in(&self, rule: &'a Rule, entries: &[Entry]) -> Option<Choice<'a>> {
        let mut unplaced: Vec<_> = entries.iter().collect();
        let mut choice =
            Choice { rule, descriptor: Descriptor::default(), subject: Subject::new(), sources: Vec::new() };
        for step in path_to(rule, |step| self.parent_of(step)) {
            let given = unplaced.iter().position(|entry| entry.key == step.key.as_bytes());
            let entry = given.map(|place| unplaced.remove(place).clone()).or_else(|| fixed_entry(step));
            let (source, part) = match &entry {
                // No pattern is empty, so this is nobody's counter.
                None => (Source::Open, owned_part(step, b"", Pooling::Pattern)),
                Some(entry) => match self.pool_named_by(step, entry) {
                    Some(pool) => (Source::Pool, pool),
                    None if given.is_some() => (Source::Entry, self.owned_part_on(step, entry)?),
                    None => (Source::Rule, self.owned_part_on(step, entry)?),
                },
            };
            choice.descriptor.entries.extend(entry);
            choice.subject.push(part);
            choice.sources.push(source);
        }
        let has_counter = choice.limits().next().is_some();
        (unplaced.is_empty() && has_counter).then_some(choice)
    }

    /// The pool of this step that the entry's value is the name of, as `counted_as` writes it.
    fn pool_named_by(&self, step: &'a Rule, entry: &Entry) -> Option<Part<'a>> {
        if step.share_threshold && entry.value == step.matcher.text().as_bytes() {
            match step.matcher {
                Matcher::Regex(_) => return Some(owned_part(step, &entry.value, Pooling::Regex)),
                Matcher::Cidr(_) => return Some(owned_part(step, &entry.value, Pooling::Cidr)),
                // A pattern covers its own text, and so needs no help.
                _ => {}
            }
        }
        let text = str::from_utf8(&entry.value).ok().filter(|text| text.contains('/'))?;
        let network = address::parse_network(text)?.trunc();
        (self.network_on(step, network)? == network)
            .then(|| owned_part(step, network.to_string().as_bytes(), Pooling::Network))
    }

    /// The network in which this step counts the first of these addresses, if it counts by networks.
    pub fn network_on(&self, step: &'a Rule, addresses: IpNet) -> Option<IpNet> {
        let key = Bytes::copy_from_slice(step.key.as_bytes());
        let first = Entry { key, value: addresses.addr().to_string().into() };
        let part = self.owned_part_on(step, &first).filter(|part| part.pooling == Pooling::Network)?;
        str::from_utf8(&part.value).ok()?.parse().ok()
    }

    fn owned_part_on(&self, step: &'a Rule, entry: &Entry) -> Option<Part<'a>> {
        let part = self.part_on(step, entry)?;
        Some(owned_part(step, &part.value, part.pooling))
    }
}

fn owned_part<'a>(step: &'a Rule, value: &[u8], pooling: Pooling) -> Part<'a> {
    Part { key: step.key.as_bytes(), value: value.to_vec().into(), pooling }
}
