//! The rules under one parent, and which of them an entry lands on.

use std::{collections::HashMap, hash::BuildHasher, mem, sync::Arc};

use foldhash::fast::FixedState;
use hashbrown::HashTable;

use super::{
    Matcher, Rule, address,
    address::Networks,
    by_name::ByName,
    patterns::{MIN_INDEXED, PatternIndex},
    regexes::Regexes,
};

const FEW: usize = 3;

/// Holds the places of rules in their domain. The limits on rule files keep those far below 2^32.
pub enum Level {
    /// Most levels are this small, and their rules lie beside their parent. None has a `cidr`.
    Few {
        count: u8,
        indexes: [u32; FEW],
    },
    ByKey(Box<ByName<Siblings>>),
}

/// The rules of a level that have one key, in the order in which they are tried.
#[derive(Default)]
pub struct Siblings {
    exact: HashTable<u32>,
    networks: Option<Box<Networks>>,
    patterns: Vec<u32>,
    pattern_index: Option<Arc<PatternIndex>>,
    any: Option<u32>,
}

impl Default for Level {
    fn default() -> Self {
        Self::Few { count: 0, indexes: [0; FEW] }
    }
}

impl Level {
    /// Returns a sibling that has the same exact value or network, or that like this rule has no matcher.
    pub fn add(&mut self, rules: &[Rule], index: usize) -> Option<usize> {
        let rule = &rules[index];
        match self {
            Self::ByKey(by_key) => by_key.entry(rule.key.as_bytes().into()).or_default().add(rules, rule),
            Self::Few { count, indexes }
                if usize::from(*count) < FEW && !matches!(rule.matcher, Matcher::Cidr(_)) =>
            {
                let rival = with_key(rules, &indexes[..usize::from(*count)], rule.key.as_bytes()).rfind(
                    |other| match (&other.matcher, &rule.matcher) {
                        (Matcher::Exact(theirs), Matcher::Exact(ours)) => theirs == ours,
                        pair => matches!(pair, (Matcher::Any, Matcher::Any)),
                    },
                );
                let rival = rival.map(|rival| rival.place());
                indexes[usize::from(*count)] = index as u32;
                *count += 1;
                rival
            }
            &mut Self::Few { count, indexes } => {
                *self = Self::ByKey(Box::default());
                indexes[..count.into()].iter().for_each(|&earlier| _ = self.add(rules, earlier as usize));
                self.add(rules, index)
            }
        }
    }

    /// The rules that have this key.
    pub fn all_with_key(&self, rules: &[Rule], key: &[u8]) -> Vec<usize> {
        match self {
            Self::ByKey(by_key) => by_key.get(key).map(Siblings::all).unwrap_or_default(),
            Self::Few { count, indexes } => {
                with_key(rules, &indexes[..usize::from(*count)], key).map(|rule| rule.place()).collect()
            }
        }
    }

    pub fn has_key(&self, rules: &[Rule], key: &[u8]) -> bool {
        match self {
            Self::ByKey(by_key) => by_key.contains_key(key),
            Self::Few { count, indexes } => {
                with_key(rules, &indexes[..usize::from(*count)], key).next().is_some()
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Few { count: 0, .. })
    }

    /// `ipv4` is the other spelling of a value that is an IPv4-mapped address.
    #[inline(always)]
    pub fn choose(&self, rules: &[Rule], key: &[u8], value: &[u8], ipv4: Option<&[u8]>) -> Option<usize> {
        let indexes = match self {
            Self::ByKey(by_key) => return by_key.get(key)?.choose(rules, value, ipv4),
            Self::Few { count, indexes } => &indexes[..usize::from(*count)],
        };
        let mut other_spelling = None;
        let mut any = None;
        let mut has_patterns = false;
        for rule in with_key(rules, indexes, key) {
            match &rule.matcher {
                Matcher::Exact(text) if text.as_bytes() == value => return Some(rule.place()),
                Matcher::Exact(text) if Some(text.as_bytes()) == ipv4 => other_spelling = Some(rule.place()),
                Matcher::Any => any = Some(rule.place()),
                Matcher::Pattern(_) | Matcher::Regex(_) => has_patterns = true,
                Matcher::Exact(_) | Matcher::Cidr(_) => {}
            }
        }
        let by_pattern =
            || has_patterns.then(|| first_to_cover(with_key(rules, indexes, key), value, ipv4))?;
        other_spelling.or_else(by_pattern).or(any)
    }
}

impl Siblings {
    fn add(&mut self, rules: &[Rule], rule: &Rule) -> Option<usize> {
        let index = rule.place() as u32;
        match &rule.matcher {
            Matcher::Any => self.any.replace(index).map(|rival| rival as usize),
            Matcher::Exact(value) => self.exact(rules, value.as_bytes()).or_else(|| {
                self.exact
                    .insert_unique(hash(value.as_bytes()), index, |&other| hash(value_of(rules, other)));
                None
            }),
            Matcher::Cidr(list) => {
                let known = self.networks.get_or_insert_default();
                list.networks.iter().filter_map(|network| known.insert(*network, rule.place())).min()
            }
            Matcher::Pattern(_) | Matcher::Regex(_) => {
                self.patterns.push(index);
                None
            }
        }
    }

    fn all(&self) -> Vec<usize> {
        let others = self.exact.iter().chain(&self.patterns).chain(&self.any).map(|&index| index as usize);
        let mut all: Vec<_> =
            self.networks.iter().flat_map(|networks| networks.rules()).chain(others).collect();
        all.sort_unstable();
        all.dedup();
        all
    }

    fn choose(&self, rules: &[Rule], value: &[u8], ipv4: Option<&[u8]>) -> Option<usize> {
        let exact = self.exact(rules, value).or_else(|| self.exact(rules, ipv4?));
        let by_network = || self.networks.as_ref()?.longest_match(address::parse(value)?.to_canonical());
        let by_pattern = || self.by_pattern(rules, value, ipv4);
        exact.or_else(by_network).or_else(by_pattern).or(self.any.map(|index| index as usize))
    }

    fn by_pattern(&self, rules: &[Rule], value: &[u8], ipv4: Option<&[u8]>) -> Option<usize> {
        let rule_at = |position: usize| &rules[self.patterns[position] as usize];
        let Some(index) = &self.pattern_index else {
            return first_to_cover((0..self.patterns.len()).map(rule_at), value, ipv4);
        };
        let first = |value| index.first_to_cover(value, |position| rule_at(position).matcher.covers(value));
        [value].into_iter().chain(ipv4).filter_map(first).min().map(|position| rule_at(position).place())
    }

    fn exact(&self, rules: &[Rule], value: &[u8]) -> Option<usize> {
        if self.exact.is_empty() {
            return None;
        }
        self.exact.find(hash(value), |&index| value_of(rules, index) == value).map(|&index| index as usize)
    }
}

/// Lists with the same patterns, such as one under each tenant, share an index.
pub fn index_patterns<'a>(
    levels: impl Iterator<Item = &'a mut Level>,
    rules: &[Rule],
    regexes: &mut Regexes,
) {
    let mut built = HashMap::new();
    for level in levels {
        let Level::ByKey(by_key) = level else { continue };
        for siblings in by_key.values_mut().filter(|siblings| siblings.patterns.len() >= MIN_INDEXED) {
            let matchers = || siblings.patterns.iter().map(|&index| &rules[index as usize].matcher);
            let texts: Vec<_> =
                matchers().map(|matcher| (mem::discriminant(matcher), matcher.text())).collect();
            let index =
                built.entry(texts).or_insert_with(|| PatternIndex::new(matchers(), regexes).map(Arc::new));
            siblings.pattern_index = index.clone();
        }
    }
}

fn with_key<'a>(rules: &'a [Rule], indexes: &[u32], key: &[u8]) -> impl DoubleEndedIterator<Item = &'a Rule> {
    indexes.iter().map(|&index| &rules[index as usize]).filter(move |rule| rule.key.as_bytes() == key)
}

fn first_to_cover<'a>(
    mut rules: impl Iterator<Item = &'a Rule>,
    value: &[u8],
    ipv4: Option<&[u8]>,
) -> Option<usize> {
    let covers =
        |rule: &&Rule| rule.matcher.covers(value) || ipv4.is_some_and(|ipv4| rule.matcher.covers(ipv4));
    rules.find(covers).map(|rule| rule.place())
}

fn value_of(rules: &[Rule], index: u32) -> &[u8] {
    rules[index as usize].matcher.text().as_bytes()
}

/// As for [`ByName`], a fixed seed is enough.
fn hash(value: &[u8]) -> u64 {
    FixedState::default().hash_one(value)
}
