//! Patterns and regexes as rows of tokens, in which their plain text can be found.

use std::{collections::HashMap, ops::Range};

use regex_syntax::hir::{Class, Dot, Hir, HirKind, Look, Repetition};

use crate::engine::rules::Matcher;

/// A longer stretch of plain text is cut into literals of this length.
pub const MAX_LITERAL: usize = 64;

/// Choices such as `(a|b)` are written out for as long as a regex has no more rows than this.
const MAX_ROWS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Token {
    Byte(u8),
    /// In either case.
    Letter(u8),
    /// Any other part of a regex, by its number in the [`Tokenizer`].
    Other(u32),
}

impl Token {
    pub fn byte(self) -> Option<u8> {
        match self {
            Self::Byte(byte) | Self::Letter(byte) => Some(byte),
            Self::Other(_) => None,
        }
    }
}

#[derive(Default)]
pub struct Tokenizer {
    others: Vec<Hir>,
    /// By their debug text, since a `Hir` has no hash.
    numbers: HashMap<String, u32>,
}

impl Tokenizer {
    /// The matcher covers a value if one of the rows does.
    pub fn rows(&mut self, matcher: &Matcher) -> Vec<Vec<Token>> {
        let Matcher::Regex(regex) = matcher else {
            let sub = Hir::dot(Dot::AnyByte).into();
            let star = self.other(&Hir::repetition(Repetition { min: 0, max: None, greedy: true, sub }));
            let token = |byte| if byte == b'*' { star } else { Token::Byte(byte) };
            return vec![matcher.text().bytes().map(token).collect()];
        };
        let [start, end] = [Look::Start, Look::End].map(|look| self.other(&Hir::look(look)));
        let mut rows = self.rows_of(&regex.parsed());
        // The whole value must match in any case.
        for row in &mut rows {
            row.pop_if(|last| *last == end);
            if row.first() == Some(&start) {
                row.remove(0);
            }
        }
        rows
    }

    pub fn regex_of(&self, tokens: &[Token]) -> Hir {
        let part = |token: &Token| match *token {
            Token::Byte(byte) => Hir::literal([byte]),
            Token::Letter(byte) => {
                Hir::alternation(vec![Hir::literal([byte]), Hir::literal([byte.to_ascii_uppercase()])])
            }
            Token::Other(number) => self.others[number as usize].clone(),
        };
        Hir::concat(tokens.iter().map(part).collect())
    }

    fn rows_of(&mut self, regex: &Hir) -> Vec<Vec<Token>> {
        let mut rows = vec![Vec::new()];
        self.append(regex, &mut rows);
        rows
    }

    fn append(&mut self, part: &Hir, rows: &mut Vec<Vec<Token>>) {
        let endings = match part.kind() {
            HirKind::Empty => return,
            HirKind::Capture(group) => return self.append(&group.sub, rows),
            HirKind::Concat(parts) => return parts.iter().for_each(|part| self.append(part, rows)),
            HirKind::Literal(text) => vec![text.0.iter().copied().map(Token::Byte).collect()],
            HirKind::Class(class) => {
                Vec::from_iter(letter_of(class).map(|letter| vec![Token::Letter(letter)]))
            }
            HirKind::Alternation(choices) => choices.iter().flat_map(|choice| self.rows_of(choice)).collect(),
            HirKind::Look(_) | HirKind::Repetition(_) => Vec::new(),
        };
        match &endings[..] {
            [only] => rows.iter_mut().for_each(|row| row.extend(only)),
            [_, ..] if rows.len() * endings.len() <= MAX_ROWS => {
                *rows = rows
                    .iter()
                    .flat_map(|row| endings.iter().map(move |end| [&row[..], end].concat()))
                    .collect();
            }
            _ => {
                let token = self.other(part);
                rows.iter_mut().for_each(|row| row.push(token));
            }
        }
    }

    fn other(&mut self, part: &Hir) -> Token {
        Token::Other(*self.numbers.entry(format!("{part:?}")).or_insert_with(|| {
            self.others.push(part.clone());
            self.others.len() as u32 - 1
        }))
    }
}

/// What `(?i)` makes of a letter, in lower case.
fn letter_of(class: &Class) -> Option<u8> {
    let Class::Bytes(class) = class else { return None };
    let [upper, lower] = class.ranges() else { return None };
    let letter = lower.start();
    let is_pair = letter.is_ascii_lowercase() && upper.start() == letter.to_ascii_uppercase();
    (is_pair && upper.len() == 1 && lower.len() == 1).then_some(letter)
}

/// Where a row has plain text, which every value that it covers must contain.
pub fn literals(row: &[Token]) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut end = 0;
    for stretch in row.chunk_by(|a, b| a.byte().is_some() && b.byte().is_some()) {
        let start = end;
        end += stretch.len();
        if stretch[0].byte().is_some() {
            let length = stretch.len().min(MAX_LITERAL);
            found.extend(
                (start..end)
                    .step_by(length)
                    .map(|from| from.min(end - length))
                    .map(|from| from..from + length),
            );
        }
    }
    found
}
