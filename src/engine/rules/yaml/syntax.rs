//! Turns the parser's errors into a place, a cause and a remedy.

use libyaml_safer::{Error, Mark};

use crate::engine::rules::problem::{Fault, Source, Span};

pub fn span(start: Mark, end: Mark) -> Span {
    Span { line: start.line as u32 + 1, start: start.index as u32, end: end.index as u32 }
}

/// Returns a copy of `text` in which each `!` that a comma follows in the same word is a backquote, if there is one.
///
/// The parser panics on a tag that a comma ends, as in `[!a, b]`. A backquote is plain text wherever `!` is, and an
/// error where `!` would start a tag. So if the copy can be read, the text has no such tag.
pub fn mask_tags_before_commas(text: &str) -> Option<String> {
    if !text.contains('!') {
        return None;
    }
    let mut masked = String::with_capacity(text.len());
    for word in text.split_inclusive(char::is_whitespace) {
        // A whole tag such as `!<tag:yaml.org,2002:str>` has commas of its own.
        let whole_tag =
            word.rfind("!<").filter(|at| word[*at..].find('>') == Some(word[*at..].trim_end().len() - 1));
        let last_comma = word[..whole_tag.unwrap_or(word.len())].rfind(',');
        let (before, after) = word.split_at(last_comma.unwrap_or(0));
        masked.extend(before.chars().map(|character| if character == '!' { '`' } else { character }));
        masked.push_str(after);
    }
    (masked != text).then_some(masked)
}

/// `last` is where the last good event ended.
pub fn fault(source: &Source, error: &Error, last: Mark) -> Fault {
    let text = &source.text;
    let found = error.problem_mark().unwrap_or(last);
    let opened = error.context_mark().unwrap_or(found);
    // What was left open is noticed only at the end of the file, or on the next line.
    let is_unfinished = found.index as usize >= text.len() || error.problem().contains("expected ':'");
    let mut at = span(if is_unfinished { opened } else { found }, Mark::default());
    if at.start as usize >= text.len() {
        let text = text.trim_end();
        at = Span { line: text.lines().count().max(1) as u32, start: text.len() as u32, end: 0 };
    }
    let context = error.context().filter(|_| opened != found);
    let context =
        context.map(|context| format!(" {context} from line {}", source.file_line(opened.line as u32 + 1)));
    let cause = format!("invalid YAML: {}{}", error.problem(), context.unwrap_or_default());
    at.fault(cause, remedy(source, error.problem(), at))
}

fn remedy(source: &Source, problem: &str, at: Span) -> String {
    let text = &source.text;
    let (before, after) = text.split_at(text.floor_char_boundary(at.start as usize));
    let pasted_space = text.lines().take(at.line as usize).position(|line| line.contains('\u{a0}'));
    match pasted_space {
        _ if after.starts_with('\t') => "indent with spaces, not tabs".into(),
        _ if after.starts_with("```") => "remove the Markdown code fence".into(),
        _ if after.starts_with('!') => "quote text that starts with `!`".into(),
        _ if before.ends_with('*') => "quote a pattern that starts with `*`".into(),
        _ if problem.contains("escape") => "put text that has a backslash in single quotes".into(),
        Some(index) => format!(
            "line {} has a no-break space (U+00A0); make it a plain one",
            source.file_line(index as u32 + 1)
        ),
        None => "check the indentation, brackets and quotes; quote text that holds `: `".into(),
    }
}
