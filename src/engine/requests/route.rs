//! One of a domain's routes: which requests it matches, and what it does with them.

use smallvec::SmallVec;

use super::{Cost, FieldId, RequestTemplate, spelling::Target};
use crate::engine::{rules::Location, wildcard};

#[derive(Debug)]
pub struct Route {
    /// Its place among the domain's routes, from 0.
    pub number: usize,
    /// Its conditions in words, such as `method POST, path /login`.
    pub name: String,
    /// Its file and line.
    pub location: Location,
    /// Empty if any path matches.
    pub paths: Vec<PathPattern>,
    /// On all fields but the path.
    pub conditions: Vec<Condition>,
    pub action: Action,
    /// For each descriptor that has no cost of its own.
    pub cost: Option<Cost>,
    /// Those beside the domain's.
    pub templates: Vec<RequestTemplate>,
    /// The domain whose `requests` apply too. It is looked up for each request, since it loads by itself.
    pub domain: Option<String>,
}

/// In the order of their strictness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Exempt,
    Limit,
    Refuse,
}

/// The request must have this field, with a value that one of the patterns covers.
#[derive(Debug)]
pub struct Condition {
    pub field: FieldId,
    pub patterns: Vec<Box<[u8]>>,
}

#[derive(Debug)]
pub struct PathPattern {
    pub written: String,
    /// In the one spelling of paths.
    pub(super) spelt: Box<[u8]>,
    /// The same in lower case.
    pub(super) folded: Box<[u8]>,
}

/// A request's path, as routes compare it.
pub(super) struct RoutedPath<'a> {
    /// In lower case, and with a final slash.
    pub folded: SmallVec<[u8; 128]>,
    /// `None` if it may not be exempt.
    as_sent: Option<&'a [u8]>,
}

impl<'a> RoutedPath<'a> {
    pub fn new(path: &[u8], as_sent: Option<&'a [u8]>) -> Self {
        let mut folded = SmallVec::from_slice(path);
        folded.make_ascii_lowercase();
        if !path.ends_with(b"/") {
            folded.push(b'/');
        }
        Self { folded, as_sent }
    }
}

impl PathPattern {
    /// `written` starts with `/` or `*`.
    pub fn new(written: &str) -> Self {
        let path = Target::read(written.as_bytes()).path;
        // The slash that a path is given at its start would stand before the `*`.
        let spelt = path.strip_prefix(b"/").filter(|_| written.starts_with('*')).unwrap_or(&path);
        Self { written: written.to_owned(), spelt: spelt.into(), folded: spelt.to_ascii_lowercase().into() }
    }

    /// Whatever the path's letter case or final slash.
    fn covers(&self, path: &RoutedPath<'_>) -> bool {
        let without_slash = &path.folded[..path.folded.len() - 1];
        wildcard::covers(&self.folded, without_slash) || wildcard::covers(&self.folded, &path.folded)
    }

    fn covers_exactly(&self, path: &RoutedPath<'_>) -> bool {
        path.as_sent.is_some_and(|sent| {
            wildcard::covers(&self.spelt, sent) || wildcard::covers(self.written.as_bytes(), sent)
        })
    }

    /// Whether a path can match both this and a rule's value or pattern.
    pub fn overlaps(&self, pattern: &[u8]) -> bool {
        let pattern = pattern.to_ascii_lowercase();
        let [own, other] = [&self.folded[..], &pattern].map(|text| text.strip_suffix(b"/").unwrap_or(text));
        wildcard::overlap(&self.folded, &pattern) || wildcard::overlap(own, other)
    }
}

impl Condition {
    pub(super) fn is_met_by(&self, value: Option<&[u8]>) -> bool {
        value.is_some_and(|value| self.patterns.iter().any(|pattern| wildcard::covers(pattern, value)))
    }
}

impl Route {
    pub(super) fn matches<'a>(
        &self,
        path: Option<&RoutedPath<'_>>,
        value_of: &impl Fn(FieldId) -> Option<&'a [u8]>,
    ) -> bool {
        self.conditions.iter().all(|it| it.is_met_by(value_of(it.field))) && self.matches_path(path)
    }

    pub(super) fn matches_path(&self, path: Option<&RoutedPath<'_>>) -> bool {
        let covers_path = |path| match self.action {
            Action::Exempt => self.paths.iter().any(|pattern| pattern.covers_exactly(path)),
            Action::Limit | Action::Refuse => self.paths.iter().any(|pattern| pattern.covers(path)),
        };
        self.paths.is_empty() || path.is_some_and(covers_path)
    }

    /// What it does, in words.
    pub fn effects(&self) -> String {
        let mut words = Vec::new();
        match self.action {
            Action::Exempt => words.push("exempt".to_owned()),
            Action::Refuse => words.push("refuse".to_owned()),
            Action::Limit => {}
        }
        words.extend(self.cost.as_ref().map(|cost| format!("cost {cost}")));
        words.extend(self.templates.iter().map(|template| format!("descriptor {template}")));
        words.extend(self.domain.iter().map(|domain| format!("hand on to {domain}")));
        if words.is_empty() { "no change".to_owned() } else { words.join(", ") }
    }
}
