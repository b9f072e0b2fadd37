//! Whom a counter counts: a descriptor's entries, after pooling.

use std::{borrow::Cow, ops::Deref};

use arrayvec::ArrayVec;

/// One [`Part`] for each entry of a descriptor. A `SmallVec` would not let its lifetime be shortened.
#[derive(Clone, Debug, PartialEq)]
pub enum Subject<'a> {
    Short(ArrayVec<Part<'a>, 3>),
    Long(Vec<Part<'a>>),
}

impl<'a> Subject<'a> {
    #[inline]
    pub fn new() -> Self {
        Self::Short(ArrayVec::new())
    }

    #[inline(always)]
    pub fn push(&mut self, part: Part<'a>) {
        match self {
            Self::Short(parts) if !parts.is_full() => parts.push(part),
            _ => self.push_to_long(part),
        }
    }

    fn push_to_long(&mut self, part: Part<'a>) {
        match self {
            Self::Short(parts) => *self = Self::Long(parts.drain(..).chain([part]).collect()),
            Self::Long(parts) => parts.push(part),
        }
    }
}

impl Default for Subject<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> Deref for Subject<'a> {
    type Target = [Part<'a>];

    #[inline]
    fn deref(&self) -> &Self::Target {
        match self {
            Self::Short(parts) => parts,
            Self::Long(parts) => parts,
        }
    }
}

impl<'a> FromIterator<Part<'a>> for Subject<'a> {
    fn from_iter<I: IntoIterator<Item = Part<'a>>>(parts: I) -> Self {
        let mut subject = Self::new();
        parts.into_iter().for_each(|part| subject.push(part));
        subject
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part<'a> {
    pub key: &'a [u8],
    pub value: Cow<'a, [u8]>,
    pub pooling: Pooling,
}

/// What a [`Part`]'s value stands for. It keeps a pool apart from a caller who sends its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// The caller's own value.
    None,
    /// The network that `ipv4_prefix` or `ipv6_prefix` puts the caller in, as `address/length`.
    Network,
    /// A `share_threshold` rule's pattern.
    Pattern,
    /// A `share_threshold` rule's regex.
    Regex,
    /// A `share_threshold` rule's networks, sorted and joined by commas.
    Cidr,
}

/// A limit's `count_by`: its counter is that of a name and of some of a subject's parts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CountBy {
    pub name: String,
    /// Each key with its place in the subject, sorted by key.
    pub keys: Vec<(String, usize)>,
}

impl CountBy {
    /// The parts of a subject that name the counter.
    pub fn parts<'a, 'b>(&'a self, subject: &'a [Part<'b>]) -> impl Iterator<Item = &'a Part<'b>> {
        self.keys.iter().filter_map(|(_, place)| subject.get(*place))
    }

    pub fn key_names(&self) -> Vec<&str> {
        self.keys.iter().map(|(key, _)| key.as_str()).collect()
    }
}
