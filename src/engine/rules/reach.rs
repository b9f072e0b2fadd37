//! Which rules a descriptor can reach when only some of its values are known.

use bytes::Bytes;

use super::{Domain, Matcher, Rule, RuleLimit};
use crate::engine::{
    descriptor::{Entry, Piece},
    wildcard,
};

impl<'a> Domain<'a> {
    /// The rules on which a descriptor can end, in the order of the files. A field stands for any value.
    pub fn reach<F>(&self, entries: &[(Bytes, Vec<Piece<F>>)]) -> Vec<&'a Rule> {
        self.reach_counting(entries, &mut 0)
    }

    /// The same, and adds to `steps` how many rules it has looked at.
    pub(super) fn reach_counting<F>(
        &self,
        entries: &[(Bytes, Vec<Piece<F>>)],
        steps: &mut usize,
    ) -> Vec<&'a Rule> {
        let mut parents = vec![None];
        for (key, pieces) in entries {
            let is_known = pieces.iter().all(|piece| matches!(piece, Piece::Text(_)));
            let entry = Entry { key: key.clone(), value: as_pattern(pieces).into() };
            let mut children = Vec::new();
            for parent in parents {
                if is_known {
                    children.extend(self.child_for(parent, &entry));
                } else {
                    children.extend(self.children_with_key(parent, key));
                }
                *steps += 1;
            }
            *steps += children.len();
            children.retain(|rule| is_known || may_match(&rule.matcher, &entry.value));
            parents = children.into_iter().map(Some).collect();
        }
        let mut reached: Vec<_> = parents.into_iter().flatten().collect();
        reached.sort_unstable_by_key(|rule| rule.index);
        reached
    }
}

impl Rule {
    /// Whether it limits or exempts.
    pub fn has_effect(&self) -> bool {
        self.exempt || self.all_limits().next().is_some()
    }

    /// A limit that refuses this cost even when it is empty, with the name of its plan. A limit of 0 is meant to,
    /// and credit is filled by grants.
    pub fn limit_too_small_for(&self, cost: u64) -> Option<(Option<&str>, &RuleLimit)> {
        let refuses = |rule_limit: &&RuleLimit| {
            let is_enforced = !(rule_limit.dry_run || rule_limit.postpaid || self.shadow_mode || self.exempt);
            let limit = rule_limit
                .limit
                .as_ref()
                .filter(|limit| is_enforced && limit.rate > 0 && !rule_limit.is_credit());
            limit.is_some_and(|limit| limit.room_for(cost.try_into().unwrap_or(i64::MAX), None).is_none())
        };
        self.limit_lists().find_map(|(plan, limits)| Some((plan, limits.iter().find(refuses)?)))
    }
}

/// A value's text, with a `*` for each field.
fn as_pattern<F>(pieces: &[Piece<F>]) -> Vec<u8> {
    let texts = pieces.iter().map(|piece| match piece {
        Piece::Text(text) => &text[..],
        Piece::Field(_) => b"*",
    });
    texts.collect::<Vec<_>>().concat()
}

fn may_match(matcher: &Matcher, pattern: &[u8]) -> bool {
    match matcher {
        Matcher::Exact(text) | Matcher::Pattern(text) => wildcard::overlap(text.as_bytes(), pattern),
        Matcher::Any | Matcher::Regex(_) | Matcher::Cidr(_) => true,
    }
}
