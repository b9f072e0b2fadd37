//! Finds the first of many patterns and regexes that covers a value, without trying each.
//!
//! Each is filed under its rarest literal, which is a piece of plain text that it needs. One pass over a value
//! finds all such literals, and only their patterns are tried. One automaton for all patterns would need a
//! state for each set of them that `a*b1*c`, `a*b2*c` and so on have half matched.

mod bits;
mod build;
mod family;
#[cfg(test)]
mod tests;
mod tokens;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input};

use self::{bits::Bits, family::Family, tokens::MAX_LITERAL};

/// Fewer patterns than this are quicker to try one by one.
pub const MIN_INDEXED: usize = 12;

/// After so many candidates have failed, the rest are decided by their families.
const MAX_FAILURES: usize = 8;

/// It knows patterns by their positions among their siblings.
pub struct PatternIndex {
    search: AhoCorasick,
    literals: Vec<IndexedLiteral>,
    has_free_literals: bool,
    without_literal: Vec<usize>,
    families: Vec<Family>,
}

struct IndexedLiteral {
    placement: Placement,
    /// In the order of their positions.
    candidates: Vec<Candidate>,
}

/// Where in a value a literal must be.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Placement {
    at_start: bool,
    at_end: bool,
}

impl Placement {
    fn is_free(self) -> bool {
        !self.at_start && !self.at_end
    }
}

struct Candidate {
    position: u32,
    /// The number of another literal.
    also_needs: Option<u32>,
    family: Option<u32>,
}

impl PatternIndex {
    /// `covers` tries the pattern at a position on the value.
    pub fn first_to_cover(&self, value: &[u8], mut covers: impl FnMut(usize) -> bool) -> Option<usize> {
        let found = self.literals_in(value);
        let mut first = usize::MAX;
        let mut failures = 0;
        let mut searched_families = None;
        for literal in found.iter() {
            for candidate in &self.literals[literal].candidates {
                let position = candidate.position as usize;
                if position >= first {
                    break;
                }
                if candidate.also_needs.is_some_and(|other| !found.has(other as usize)) {
                    continue;
                }
                if let Some(family) = candidate.family.filter(|_| failures >= MAX_FAILURES) {
                    if searched_families
                        .get_or_insert_with(|| Bits::new(self.families.len()))
                        .add(family as usize)
                    {
                        first =
                            first.min(self.families[family as usize].first_to_cover(value).unwrap_or(first));
                    }
                } else if covers(position) {
                    first = position;
                } else {
                    failures += 1;
                }
            }
        }
        let mut earlier = self.without_literal.iter().copied().take_while(|&position| position < first);
        earlier.find(|&position| covers(position)).or((first != usize::MAX).then_some(first))
    }

    fn literals_in(&self, value: &[u8]) -> Bits {
        let mut found = Bits::new(self.literals.len());
        let length = value.len();
        let mut search = |range| {
            for hit in self.search.find_overlapping_iter(Input::new(value).range(range)) {
                let Placement { at_start, at_end } = self.literals[hit.pattern()].placement;
                if (!at_start || hit.start() == 0) && (!at_end || hit.end() == length) {
                    found.add(hit.pattern().as_usize());
                }
            }
        };
        if self.has_free_literals || length <= 2 * MAX_LITERAL {
            search(0..length);
        } else {
            search(0..MAX_LITERAL);
            search(length - MAX_LITERAL..length);
        }
        found
    }
}

/// Of the kind whose memory grows only with the literals' length.
fn literal_search(literals: &[Vec<u8>], ignores_case: bool) -> Option<AhoCorasick> {
    let mut builder = AhoCorasick::builder();
    builder.kind(Some(AhoCorasickKind::ContiguousNFA)).prefilter(false).ascii_case_insensitive(ignores_case);
    builder.build(literals).ok()
}
