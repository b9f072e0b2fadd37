//! Patterns that differ only in one literal in their middle, such as `.*/item1/[0-9]+` and
//! `.*/item2/[0-9]+`. A caller can put all of those literals into one value. Trying each pattern would then
//! read the value once for each, and this reads it three times.

use aho_corasick::AhoCorasick;
use regex_automata::{Anchored, Input, dfa::Automaton, util::primitives::StateID};

use super::{
    bits::Bits,
    literal_search,
    tokens::{Token, Tokenizer},
};
use crate::engine::rules::regexes::{Dfa, Direction, Regexes};

/// What the members of a family have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Frame<'a> {
    before: &'a [Token],
    after: &'a [Token],
    ignores_case: bool,
}

impl<'a> Frame<'a> {
    /// `None` if only some of the literal's letters ignore case.
    pub fn around(before: &'a [Token], literal: &[Token], after: &'a [Token]) -> Option<Self> {
        let ignores_case = literal.iter().any(|token| matches!(token, Token::Letter(_)));
        let minds_case =
            literal.iter().any(|token| matches!(token, Token::Byte(byte) if byte.is_ascii_alphabetic()));
        (!(ignores_case && minds_case)).then_some(Self { before, after, ignores_case })
    }
}

pub struct Family {
    before: Dfa,
    /// Reads backwards.
    after: Dfa,
    literals: AhoCorasick,
    /// For each literal, its pattern's position among the siblings.
    positions: Vec<usize>,
}

impl Family {
    /// `None` if the automata would be too large.
    pub fn new(
        frame: Frame<'_>,
        members: Vec<(usize, Vec<u8>)>,
        tokenizer: &Tokenizer,
        regexes: &mut Regexes,
    ) -> Option<Self> {
        let (positions, literals): (_, Vec<_>) = members.into_iter().unzip();
        Some(Self {
            before: regexes.compile_part(&tokenizer.regex_of(frame.before), Direction::Forwards)?,
            after: regexes.compile_part(&tokenizer.regex_of(frame.after), Direction::Backwards)?,
            literals: literal_search(&literals, frame.ignores_case)?,
            positions,
        })
    }

    /// The position of the first member that covers the value.
    pub fn first_to_cover(&self, value: &[u8]) -> Option<usize> {
        let whole = Input::new(value).anchored(Anchored::Yes);
        let heads =
            matching_lengths(&self.before, self.before.start_state_forward(&whole).ok()?, value.iter());
        let tails =
            matching_lengths(&self.after, self.after.start_state_reverse(&whole).ok()?, value.iter().rev());
        let found = self.literals.find_overlapping_iter(value);
        let framed = found.filter(|found| heads.has(found.start()) && tails.has(value.len() - found.end()));
        framed.map(|found| self.positions[found.pattern()]).min()
    }
}

/// After how many of the bytes the automaton has a match.
fn matching_lengths<'a>(
    automaton: &Dfa,
    mut state: StateID,
    bytes: impl ExactSizeIterator<Item = &'a u8>,
) -> Bits {
    let mut lengths = Bits::new(bytes.len() + 1);
    // A match shows one byte late, so that `\b` and `$` can see what follows it. Here a literal always does.
    for (length, &byte) in bytes.enumerate() {
        state = automaton.next_state(state, byte);
        if automaton.is_match_state(state) {
            lengths.add(length);
        } else if automaton.is_dead_state(state) {
            break;
        }
    }
    lengths
}
