//! Errors and warnings about rules: where, why, and what to do.

use std::{fmt, ops::Range, sync::Arc};

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::Location;

/// Problems past this many are only counted.
const MAX_SHOWN: usize = 20;

/// How many bytes of a line are kept on each side of a problem.
const EXCERPT_REACH: usize = 300;

/// How many characters of a user's text a message repeats.
const QUOTED_CHARS: usize = 80;

/// Where rules come from. One that is not text has only a name.
#[derive(Default)]
pub struct Source {
    pub name: Arc<str>,
    pub text: String,
    pub embedding: Embedding,
}

/// Where a source's text is in its file.
#[derive(Clone, Copy, Default)]
pub enum Embedding {
    #[default]
    WholeFile,
    /// A YAML block, whose lines are lines of the file.
    Block { lines_before: u32, indent: usize },
    /// Any other YAML text, whose lines are not. All of it is placed at its first line.
    Quoted { line: u32 },
}

impl Source {
    pub fn named(name: impl Into<Arc<str>>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub fn locate(&self, span: Span) -> Location {
        Location { source: self.name.clone(), line: (span.line > 0).then(|| self.file_line(span.line)) }
    }

    pub fn file_line(&self, line: u32) -> u32 {
        match self.embedding {
            Embedding::WholeFile => line,
            Embedding::Block { lines_before, .. } => lines_before + line,
            Embedding::Quoted { line } => line,
        }
    }
}

/// A stretch of a [`Source`]'s text. The default is nowhere in particular.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Span {
    /// From 1.
    pub line: u32,
    pub start: u32,
    pub end: u32,
}

/// A problem whose source the finder does not know.
#[derive(Clone, Debug)]
pub struct Fault {
    pub span: Span,
    pub cause: String,
    pub remedy: String,
}

impl Span {
    pub fn fault(self, cause: impl Into<String>, remedy: impl Into<String>) -> Fault {
        Fault { span: self, cause: cause.into(), remedy: remedy.into() }
    }
}

/// A user's text as a message shows it: short, and on one line.
pub fn quoted(text: &str) -> String {
    let mut shown = String::from("`");
    for character in text.chars().take(QUOTED_CHARS) {
        match character {
            '\\' | '"' | '\'' => shown.push(character),
            _ if character.is_alphanumeric() => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    shown + if text.chars().nth(QUOTED_CHARS).is_some() { "...`" } else { "`" }
}

/// The remedy for a word that is none of `choices`.
pub fn choose_from(word: &str, choices: &[&str]) -> String {
    let list = choices.join(", ");
    match closest(word, choices.iter().copied()) {
        Some(choice) => format!("did you mean `{choice}`? The choices are {list}"),
        None => format!("use one of {list}"),
    }
}

pub fn closest<'a>(word: &str, choices: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.chars().take(QUOTED_CHARS).collect::<String>().to_lowercase();
    let scored = choices.map(|choice| (strsim::jaro_winkler(&word, &choice.to_lowercase()), choice));
    scored.filter(|(score, _)| *score > 0.85).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, choice)| choice)
}

/// What a load has found so far.
pub struct Report {
    pub errors: Problems,
    pub warnings: Problems,
}

impl Default for Report {
    fn default() -> Self {
        Self { errors: Problems::errors(), warnings: Problems::warnings() }
    }
}

/// Either errors or warnings.
#[derive(Clone, Debug)]
pub struct Problems {
    level: Level<'static>,
    shown: Vec<Problem>,
    left_out: usize,
}

#[derive(Clone, Debug)]
struct Problem {
    location: Location,
    fault: Fault,
    /// The line, and the part of it that is at fault.
    excerpt: Option<(String, Range<usize>)>,
}

impl Problems {
    fn new(level: Level<'static>) -> Self {
        Self { level, shown: Vec::new(), left_out: 0 }
    }

    pub fn errors() -> Self {
        Self::new(Level::ERROR)
    }

    pub fn warnings() -> Self {
        Self::new(Level::WARNING)
    }

    pub(super) fn error(source: &Source, fault: Fault) -> Self {
        let mut errors = Self::errors();
        errors.add(source, fault);
        errors
    }

    pub fn add(&mut self, source: &Source, fault: Fault) {
        // An alias repeats its anchor's problems.
        let location = source.locate(fault.span);
        let is_same = |old: &Problem| {
            (old.fault.span, &old.fault.cause, &old.location) == (fault.span, &fault.cause, &location)
        };
        if self.shown.iter().any(is_same) {
            return;
        }
        if self.shown.len() == MAX_SHOWN {
            self.left_out += 1;
            return;
        }
        let excerpt = excerpt(source, fault.span);
        self.shown.push(Problem { location, fault, excerpt });
    }

    /// Adds all of `others` after its own.
    pub fn extend(&mut self, others: &Self) {
        let room = MAX_SHOWN - self.shown.len();
        self.shown.extend(others.shown.iter().take(room).cloned());
        self.left_out += others.count() - others.shown.len().min(room);
    }

    /// For a problem of which only the line is still known.
    pub(super) fn add_at(&mut self, location: &Location, cause: String, remedy: &str) {
        let span = Span { line: location.line.unwrap_or(0), ..Span::default() };
        self.add(&Source::named(location.source.clone()), span.fault(cause, remedy));
    }

    /// Adds `advice` to the remedy of the problem with this index, if it is shown.
    pub(super) fn advise(&mut self, index: usize, advice: &str) {
        if let Some(problem) = self.shown.get_mut(index) {
            problem.fault.remedy = format!("{advice}. Else {}", problem.fault.remedy);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.shown.is_empty()
    }

    pub fn count(&self) -> usize {
        self.shown.len() + self.left_out
    }

    /// One line for each, as `file:line: cause; remedy`.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.shown.iter().map(Problem::line).chain(self.remainder())
    }

    fn remainder(&self) -> Option<String> {
        (self.left_out > 0).then(|| format!("and {} more", self.left_out))
    }
}

fn excerpt(Source { text, embedding, .. }: &Source, span: Span) -> Option<(String, Range<usize>)> {
    if span.line == 0 || text.is_empty() {
        return None;
    }
    let (before, after) = text.split_at(text.floor_char_boundary(span.start as usize));
    let before = &before[before.floor_char_boundary(before.len().saturating_sub(EXCERPT_REACH))..];
    let before = before.rsplit(['\n', '\r']).next()?;
    let after = after[..after.floor_char_boundary(EXCERPT_REACH)].split(['\n', '\r']).next()?;
    let length = after.floor_char_boundary(span.end.saturating_sub(span.start) as usize);
    let before = match *embedding {
        Embedding::Block { indent, .. } => " ".repeat(indent.min(EXCERPT_REACH)) + before,
        _ => before.to_owned(),
    };
    Some((format!("{before}{after}\n"), before.len()..before.len() + length))
}

impl Problem {
    fn line(&self) -> String {
        format!("{}: {}; {}", self.location, self.fault.cause, self.fault.remedy)
    }

    fn render(&self, level: Level<'static>) -> String {
        let group = match &self.excerpt {
            None => Group::with_title(level.primary_title(self.line())),
            Some((line, range)) => {
                let snippet = Snippet::source(line)
                    .path(&*self.location.source)
                    .line_start(self.location.line.unwrap_or(1) as usize)
                    .annotation(AnnotationKind::Primary.span(range.clone()));
                let remedy = Level::HELP.message(&self.fault.remedy);
                level.primary_title(&self.fault.cause).element(snippet).element(remedy)
            }
        };
        Renderer::plain().render(&[group])
    }
}

/// As a compiler shows them, each under its own `error:` or `warning:`.
impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.shown.iter().map(|problem| problem.render(self.level.clone()));
        f.write_str(&shown.chain(self.remainder()).collect::<Vec<_>>().join("\n\n"))
    }
}

impl std::error::Error for Problems {}
