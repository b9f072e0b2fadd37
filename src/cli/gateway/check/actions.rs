//! The descriptor that one item of Envoy's `rate_limits` makes.

use std::fmt;

use bytes::Bytes;

use super::node::Node;
use crate::engine::{
    descriptor::{LEASE_KEY, Piece, TemplateEntries},
    requests::{REQUEST_KEY, is_key},
};

/// With more entries that may be absent, only the descriptor's beginnings are tried, and not every combination.
const MAX_OPTIONAL_ENTRIES: usize = 8;

pub struct SentDescriptor<'a> {
    /// The item.
    pub node: Node<'a>,
    pub entries: Vec<SentEntry<'a>>,
    /// Envoy reads an item's `hits_addend` only in the filter's own and per-route settings.
    pub may_have_cost: bool,
}

pub struct SentEntry<'a> {
    /// The action's fields.
    pub node: Node<'a>,
    pub key: &'a str,
    /// `None` if it comes from the request.
    pub value: Option<&'a str>,
    /// Whether the descriptor is also sent without it.
    pub is_optional: bool,
}

impl<'a> SentDescriptor<'a> {
    /// Fails with the action that it does not know.
    pub fn of_item(node: Node<'a>, may_have_cost: bool) -> Result<Self, Node<'a>> {
        let entries =
            node.list("actions").into_iter().map(|action| SentEntry::of_action(action).ok_or(action));
        Ok(Self { node, entries: entries.collect::<Result<_, _>>()?, may_have_cost })
    }

    /// One of the network filter's `descriptors`, which are written out.
    pub fn of_connection(node: Node<'a>) -> Self {
        let entry = |node: Node<'a>| SentEntry {
            node,
            key: node.text("key").unwrap_or_default(),
            value: fixed(node.text("value")),
            is_optional: false,
        };
        Self { node, entries: node.list("entries").into_iter().map(entry).collect(), may_have_cost: false }
    }

    /// The fields that it says it sends, if it stands for a whole request.
    pub fn field_list(&self) -> Option<&'a str> {
        self.entries
            .first()
            .filter(|entry| entry.key == REQUEST_KEY)
            .map(|entry| entry.value.unwrap_or_default())
    }

    /// The entry that sends a lease's token back.
    pub fn release(&self) -> Option<&SentEntry<'a>> {
        self.entries.iter().find(|entry| entry.key == LEASE_KEY)
    }

    pub fn sends(&self, key: &str) -> bool {
        self.entries.iter().any(|entry| is_key(entry.key.as_bytes(), key))
    }

    pub fn is_sent_at_end(&self) -> bool {
        self.node.is_on("apply_on_stream_done")
    }

    /// What it is charged before the request, if that is a fixed number.
    pub fn cost(&self) -> Option<u64> {
        let cost = self.node.field("hits_addend").filter(|_| self.may_have_cost && !self.is_sent_at_end())?;
        let number = cost.number("number").or_else(|| cost.number("format"));
        number.filter(|_| !cost.is_on("is_negative_hits"))
    }

    /// Each list of entries that it can be sent as.
    pub fn forms(&self) -> Vec<TemplateEntries<()>> {
        let has_few_optional =
            self.entries.iter().filter(|it| it.is_optional).count() <= MAX_OPTIONAL_ENTRIES;
        let mut growing = vec![Vec::new()];
        let mut ended = Vec::new();
        for entry in &self.entries {
            let without = if entry.is_optional { growing.clone() } else { Vec::new() };
            let value = entry.value.map_or(Piece::Field(()), |text| Piece::Text(text.to_owned().into()));
            for form in &mut growing {
                form.push((Bytes::from(entry.key.to_owned()), vec![value.clone()]));
            }
            if has_few_optional {
                growing.extend(without);
            } else if ended.len() <= MAX_OPTIONAL_ENTRIES {
                ended.extend(without);
            }
        }
        growing.extend(ended);
        growing
    }
}

/// As `key=value,key=*`, with a `?` after an entry that may be absent.
impl fmt::Display for SentDescriptor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, entry) in self.entries.iter().enumerate() {
            let separator = if index == 0 { "" } else { "," };
            let mark = if entry.is_optional { "?" } else { "" };
            write!(f, "{separator}{}={}{mark}", entry.key, entry.value.unwrap_or("*"))?;
        }
        Ok(())
    }
}

impl<'a> SentEntry<'a> {
    fn of_action(action: Node<'a>) -> Option<Self> {
        let of_kind = |kind| action.field(kind);
        for key in ["remote_address", "masked_remote_address", "source_cluster", "destination_cluster"] {
            if let Some(node) = of_kind(key) {
                return Some(Self { node, key, value: None, is_optional: false });
            }
        }
        for (kind, default_key) in [
            ("generic_key", "generic_key"),
            ("header_value_match", "header_match"),
            ("query_parameter_value_match", "query_match"),
            ("remote_address_match", "remote_address_match"),
        ] {
            if let Some(node) = of_kind(kind) {
                let key = node.text("descriptor_key").unwrap_or(default_key);
                return Some(Self {
                    node,
                    key,
                    value: fixed(node.text("descriptor_value")),
                    is_optional: false,
                });
            }
        }
        for kind in ["request_headers", "query_parameters", "metadata", "dynamic_metadata"] {
            if let Some(node) = of_kind(kind) {
                let is_optional = node.is_on("skip_if_absent") && node.text("default_value").is_none();
                return Some(Self { node, key: node.text("descriptor_key")?, value: None, is_optional });
            }
        }
        Self::of_extension(of_kind("extension")?)
    }

    /// An expression has a key of its own. A matcher's input takes the extension's name, and is left out if empty.
    fn of_extension(extension: Node<'a>) -> Option<Self> {
        let (_, node) = extension.field("typed_config")?.unpacked();
        Some(match node.text("descriptor_key") {
            Some(key) => Self { node, key, value: None, is_optional: node.is_on("skip_if_error") },
            None => Self { node, key: extension.text("name")?, value: None, is_optional: true },
        })
    }

    /// The namespace of the metadata that it reads.
    pub fn metadata_namespace(&self) -> Option<&'a str> {
        self.node.field("metadata_key")?.text("key")
    }
}

/// A value, unless Envoy may fill it in, as it does `%REQ(x-user)%`.
fn fixed(value: Option<&str>) -> Option<&str> {
    let starts_command = |rest: &str| rest.bytes().take(3).filter(u8::is_ascii_uppercase).count() == 3;
    value.filter(|text| text.matches('%').count() < 2 || !text.split('%').skip(1).any(starts_command))
}
