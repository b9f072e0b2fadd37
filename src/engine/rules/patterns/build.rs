//! Chooses the literals under which an index files its patterns.

use std::{cmp::Reverse, ops::Range};

use foldhash::HashMap;

use super::{
    Candidate, IndexedLiteral, PatternIndex, Placement,
    family::{Family, Frame},
    literal_search, tokens,
    tokens::{Token, Tokenizer},
};
use crate::engine::rules::{Matcher, regexes::Regexes};

/// If more rows than this have a row's rarest literal, its second rarest must be found too.
const FEW_ROWS: usize = 4;

/// Trying fewer patterns than this is as quick as a family's search.
const MIN_FAMILY: usize = 16;

/// In lower case, since the search ignores case.
type Literal = (Vec<u8>, Placement);

struct Row {
    position: usize,
    tokens: Vec<Token>,
    /// The rarest first, once all have been counted.
    literals: Vec<Range<usize>>,
}

impl Row {
    fn text(&self, range: &Range<usize>) -> Vec<u8> {
        self.tokens[range.clone()].iter().filter_map(|token| token.byte()).collect()
    }

    fn placement(&self, range: &Range<usize>) -> Placement {
        Placement { at_start: range.start == 0, at_end: range.end == self.tokens.len() }
    }

    fn literal(&self, range: &Range<usize>) -> Literal {
        (self.text(range).to_ascii_lowercase(), self.placement(range))
    }

    fn frame(&self) -> Option<Frame<'_>> {
        let range = self.literals.first().filter(|range| self.placement(range).is_free())?;
        Frame::around(&self.tokens[..range.start], &self.tokens[range.clone()], &self.tokens[range.end..])
    }
}

impl PatternIndex {
    /// `None` if the literals are too many to search for.
    pub fn new<'a>(matchers: impl Iterator<Item = &'a Matcher>, regexes: &mut Regexes) -> Option<Self> {
        let mut tokenizer = Tokenizer::default();
        let mut rows = Vec::new();
        for (position, matcher) in matchers.enumerate() {
            let row = |tokens: Vec<_>| Row { position, literals: tokens::literals(&tokens), tokens };
            rows.extend(tokenizer.rows(matcher).into_iter().map(row));
        }
        let counts = put_rarest_first(&mut rows);
        let (families, family_of) = families(&rows, &tokenizer, regexes);

        let mut texts = Vec::new();
        let mut literals = Vec::new();
        let mut without_literal = Vec::new();
        let mut numbers = HashMap::default();
        for (row, family) in rows.iter().zip(family_of) {
            let Some(rarest) = row.literals.first().map(|range| row.literal(range)) else {
                without_literal.push(row.position);
                continue;
            };
            let mut number = |literal| {
                *numbers.entry(literal).or_insert_with_key(|(text, placement): &Literal| {
                    texts.push(text.clone());
                    literals.push(IndexedLiteral { placement: *placement, candidates: Vec::new() });
                    literals.len() - 1
                })
            };
            let second = row.literals.get(1).filter(|_| counts[&rarest] > FEW_ROWS);
            let rarest = number(rarest);
            let also_needs = second.map(|range| number(row.literal(range)) as u32);
            literals[rarest].candidates.push(Candidate { position: row.position as u32, also_needs, family });
        }
        without_literal.dedup();
        literals.iter_mut().for_each(|literal| literal.candidates.shrink_to_fit());
        let has_free_literals = literals.iter().any(|literal| literal.placement.is_free());
        Some(Self {
            search: literal_search(&texts, true)?,
            literals,
            has_free_literals,
            without_literal,
            families,
        })
    }
}

/// Returns how often the rows have each literal.
fn put_rarest_first(rows: &mut [Row]) -> HashMap<Literal, usize> {
    let mut counts = HashMap::default();
    for row in &*rows {
        row.literals.iter().for_each(|range| *counts.entry(row.literal(range)).or_default() += 1);
    }
    for row in rows {
        let mut literals = std::mem::take(&mut row.literals);
        // A value has few literals at its ends, whatever it holds in between.
        literals.sort_by_cached_key(|range| {
            (counts[&row.literal(range)], row.placement(range).is_free(), Reverse(range.len()))
        });
        row.literals = literals;
    }
    counts
}

/// With the number of each row's family.
fn families(rows: &[Row], tokenizer: &Tokenizer, regexes: &mut Regexes) -> (Vec<Family>, Vec<Option<u32>>) {
    let mut by_frame: HashMap<_, Vec<_>> = HashMap::default();
    for (number, row) in rows.iter().enumerate() {
        row.frame().into_iter().for_each(|frame| by_frame.entry(frame).or_default().push(number));
    }
    let mut groups: Vec<_> =
        by_frame.into_iter().filter(|(_, members)| members.len() >= MIN_FAMILY).collect();
    // The room for automata may not be enough for all.
    groups.sort_unstable_by_key(|(_, members)| (Reverse(members.len()), members[0]));

    let mut families = Vec::new();
    let mut family_of = vec![None; rows.len()];
    for (frame, members) in groups {
        let member = |&number: &usize| (rows[number].position, rows[number].text(&rows[number].literals[0]));
        if let Some(family) = Family::new(frame, members.iter().map(member).collect(), tokenizer, regexes) {
            members.iter().for_each(|&number| family_of[number] = Some(families.len() as u32));
            families.push(family);
        }
    }
    (families, family_of)
}
