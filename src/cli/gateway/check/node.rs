//! A place in a gateway's file, read as Envoy reads it.

use std::time::Duration;

use crate::engine::{
    duration,
    rules::{Fault, Source, YamlNode, YamlValue},
};

#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub source: &'a Source,
    yaml: &'a YamlNode,
}

impl<'a> Node<'a> {
    pub fn new(source: &'a Source, yaml: &'a YamlNode) -> Self {
        Self { source, yaml }
    }

    /// A field by its name in snake case. Dumps and manifests may have it in camel case. A null is absent.
    pub fn field(self, name: &str) -> Option<Self> {
        let found = self.pairs().find(|(key, _)| letters(key).eq(letters(name)));
        found.map(|(_, node)| node).filter(|node| !matches!(node.yaml.value, YamlValue::Null))
    }

    /// The keys and values of a map.
    pub fn pairs(self) -> impl Iterator<Item = (&'a str, Self)> {
        let pairs = if let YamlValue::Map(pairs) = &self.yaml.value { &pairs[..] } else { &[] };
        pairs.iter().map(move |pair| (&*pair.key, Self::new(self.source, &pair.node)))
    }

    /// The items of a list.
    pub fn items(self) -> impl Iterator<Item = Self> {
        let items = if let YamlValue::List(items) = &self.yaml.value { &items[..] } else { &[] };
        items.iter().map(move |item| Self::new(self.source, item))
    }

    /// The items of a field that is a list. Envoy takes a lone map for a list of one.
    pub fn list(self, name: &str) -> Vec<Self> {
        match self.field(name) {
            Some(node) if node.pairs().next().is_some() => vec![node],
            Some(node) => node.items().collect(),
            None => Vec::new(),
        }
    }

    /// The text of a field, unless it is empty, which protobuf does not tell from absent.
    pub fn text(self, name: &str) -> Option<&'a str> {
        self.field(name)?.yaml.text().filter(|text| !text.is_empty())
    }

    pub fn number(self, name: &str) -> Option<u64> {
        self.text(name)?.trim().parse().ok()
    }

    pub fn is_on(self, name: &str) -> bool {
        let is_true =
            |text: &str| ["true", "yes", "on", "y"].iter().any(|word| text.eq_ignore_ascii_case(word));
        self.text(name).is_some_and(is_true)
    }

    /// A field such as `0.25s` or `{seconds: 1, nanos: 5}`.
    pub fn duration(self, name: &str) -> Option<Duration> {
        if let Some(text) = self.text(name) {
            return duration::parse(text);
        }
        let parts = self.field(name)?;
        let part = |name| parts.number(name).unwrap_or(0);
        Duration::from_secs(part("seconds")).checked_add(Duration::from_nanos(part("nanos")))
    }

    /// The type's name and the fields of an `Any`, which may be wrapped in a `TypedStruct`.
    pub fn unpacked(self) -> (&'a str, Self) {
        match self.text("type_url") {
            Some(name) => (name, self.field("value").unwrap_or(self)),
            None => (self.text("@type").unwrap_or_default(), self),
        }
    }

    /// Tells this node from every other.
    pub fn id(self) -> *const YamlNode {
        self.yaml
    }

    /// A problem here. A map is marked at its first key, which for JSON and for YAML starts a line.
    pub fn fault(self, cause: impl Into<String>, remedy: impl Into<String>) -> Fault {
        let first_key = if let YamlValue::Map(pairs) = &self.yaml.value { pairs.first() } else { None };
        first_key.map_or(self.yaml.span, |pair| pair.key_span).fault(cause, remedy)
    }
}

fn letters(name: &str) -> impl Iterator<Item = u8> {
    name.bytes().filter(|byte| *byte != b'_').map(|byte| byte.to_ascii_lowercase())
}
