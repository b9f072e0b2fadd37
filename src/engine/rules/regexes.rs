//! Regexes as automata that are built in full on load. A match then takes one step a byte and no
//! memory, whatever value a caller chooses.

use std::{collections::HashMap, sync::Arc};

use regex_automata::{
    Anchored, Input, MatchKind,
    dfa::{Automaton, StartKind, dense},
    nfa::thompson::{self, WhichCaptures},
    util::syntax,
};
use regex_syntax::hir::Hir;

use super::{
    problem::{Fault, quoted},
    spec::At,
};

const MAX_TEXT: usize = 16 << 10;
const MAX_COMPILED: usize = 1 << 20;
const MAX_COMPILED_IN_ALL: usize = 32 << 20;

/// A few characters can take long to compile, so regexes past this size are also counted.
const LARGE: usize = 32 << 10;
const MAX_LARGE: usize = 100;

#[derive(Clone, Debug)]
pub struct Regex(Arc<Compiled>);

#[derive(Debug)]
struct Compiled {
    text: String,
    automaton: Dfa,
}

pub type Dfa = dense::DFA<Vec<u32>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Forwards,
    Backwards,
}

impl Regex {
    pub(super) fn parsed(&self) -> Hir {
        parse(self.text()).expect("it has been compiled")
    }

    pub fn text(&self) -> &str {
        &self.0.text
    }

    pub fn covers(&self, value: &[u8]) -> bool {
        let longest = self.0.automaton.try_search_fwd(&Input::new(value).anchored(Anchored::Yes));
        matches!(longest, Ok(Some(end)) if end.offset() == value.len())
    }
}

/// The regexes of one load, each compiled once.
#[derive(Default)]
pub struct Regexes {
    compiled: HashMap<String, Regex>,
    large: usize,
    bytes: usize,
}

impl Regexes {
    /// Whether a limit on all of them together has been passed, and reported.
    pub fn are_too_many(&self) -> bool {
        self.large > MAX_LARGE || self.bytes > MAX_COMPILED_IN_ALL
    }

    pub fn compile(&mut self, text: &At<String>) -> Result<Regex, Fault> {
        if let Some(regex) = self.compiled.get(text.as_str()) {
            return Ok(regex.clone());
        }
        let automaton = self.automaton(text)?;
        self.bytes += size_in_memory(&automaton);
        if self.bytes > MAX_COMPILED_IN_ALL {
            let mebibytes = MAX_COMPILED_IN_ALL >> 20;
            let cause = format!("all regexes together are limited to {mebibytes} MiB once compiled");
            return Err(text.span.fault(cause, "use exact values or `*` patterns for some of them"));
        }
        let regex = Regex(Compiled { text: text.value.clone(), automaton }.into());
        self.compiled.insert(text.value.clone(), regex.clone());
        Ok(regex)
    }

    /// An automaton that only makes a search faster, if it is small and the regexes have left room for it.
    pub fn compile_part(&mut self, part: &Hir, direction: Direction) -> Option<Dfa> {
        if self.bytes + 2 * LARGE > MAX_COMPILED_IN_ALL {
            return None;
        }
        let automaton = build(part, direction, LARGE);
        // A failure counts too, which bounds the time that they take.
        self.bytes += automaton.as_ref().map_or(LARGE, size_in_memory);
        automaton
    }

    fn automaton(&mut self, text: &At<String>) -> Result<Dfa, Fault> {
        let too_large = |cause| {
            text.span.fault(cause, "shorten it, or lower its counts such as {1000}, above all after `.*`")
        };
        if text.len() > MAX_TEXT {
            return Err(too_large(format!("a regex is limited to {} KiB of text", MAX_TEXT >> 10)));
        }
        let parsed = parse(text).map_err(|message| syntax_fault(text, &message))?;
        if parsed.properties().look_set().contains_word_unicode() {
            return Err(text.span.fault("word boundaries cover only ASCII", "move `\\b` out of (?u:...)"));
        }
        let build = |size| build(&parsed, Direction::Forwards, size);
        if let Some(automaton) = build(LARGE) {
            return Ok(automaton);
        }
        self.large += 1;
        if self.large > MAX_LARGE {
            let size = LARGE >> 10;
            return Err(too_large(format!(
                "regexes that compile to over {size} KiB are limited to {MAX_LARGE}"
            )));
        }
        build(MAX_COMPILED).ok_or_else(|| {
            too_large(format!("a regex is limited to {} MiB once compiled", MAX_COMPILED >> 20))
        })
    }
}

fn parse(text: &str) -> Result<Hir, String> {
    // `.` and `[^/]` match any byte, or a caller could dodge the rule with one that is not text.
    let bytewise = syntax::Config::new().unicode(false).utf8(false).dot_matches_new_line(true);
    syntax::parse_with(text, &bytewise).map_err(|error| error.to_string())
}

/// `None` if it takes more than `size` bytes.
fn build(parsed: &Hir, direction: Direction, size: usize) -> Option<Dfa> {
    let limit = Some(size);
    let steps = thompson::Config::new().utf8(false).which_captures(WhichCaptures::None);
    let steps = steps.reverse(direction == Direction::Backwards).nfa_size_limit(limit);
    let steps = thompson::Compiler::new().configure(steps).build_from_hir(parsed).ok()?;
    // Of `a|ab` the longest match is wanted, not the first.
    let table = dense::Config::new().match_kind(MatchKind::All).start_kind(StartKind::Anchored);
    let table = table.dfa_size_limit(limit).determinize_size_limit(limit);
    dense::Builder::new().configure(table).build_from_nfa(&steps).ok()
}

fn size_in_memory(automaton: &Dfa) -> usize {
    size_of_val(automaton) + automaton.memory_usage()
}

fn syntax_fault(text: &At<String>, message: &str) -> Fault {
    let reason = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
    let remedy = if reason.contains("Unicode") {
        "values are bytes, so put a class of other characters in (?u:...), as in (?u:[à-ü])"
    } else {
        "use RE2 syntax, in single quotes, with \\ before a literal ( [ * + or ?"
    };
    text.span.fault(format!("{} is not a regex: {reason}", quoted(text)), remedy)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::rules::problem::Span;

    #[test]
    fn agrees_with_the_regex_crate_on_whole_values() {
        let texts = [
            "a|ab|",
            "a*?b??",
            "^(?i)A+$",
            r".*\bab\b.*",
            "(?m)a$.^b",
            r"(?u:\w{1,2})",
            "[^/]*/?",
            r".*/[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(/.*)?",
        ];
        let pieces: [&[u8]; 7] = [b"", b"a", b"b", b"/", b"\n", b"\xff", "é".as_bytes()];
        for text in texts {
            let ours = Regexes::default().compile(&At { value: text.into(), span: Span::default() }).unwrap();
            let theirs = regex::bytes::Regex::new(&format!(r"(?s-u)\A(?:{text})\z")).unwrap();
            for number in 0..7_usize.pow(3) {
                let value = [number, number / 7, number / 49].map(|digit| pieces[digit % 7]).concat();
                assert_eq!(ours.covers(&value), theirs.is_match(&value), "{text} on {value:?}");
            }
        }
    }
}
