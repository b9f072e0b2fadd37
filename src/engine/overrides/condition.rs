//! An override's `match`: the entries that a descriptor must have.

use anyhow::ensure;
use bytes::Bytes;
use ipnet::IpNet;

use crate::engine::{
    descriptor::{Entry, KeyValue, notation},
    rules::{behind_nat64, parse_network},
};

const MAX_ENTRIES: usize = 8;

/// The longest text of an address, and `/128`.
const MAX_NETWORK_TEXT: usize = 49;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Conditions(pub(super) Box<[Condition]>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Condition {
    pub key: Bytes,
    pub value: WantedValue,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum WantedValue {
    Text(Bytes),
    /// An address is a network of one, so that each of its spellings matches.
    Network(IpNet),
}

/// The network or the address that a value spells, if it does. Through NAT64 it is an IPv4 one too, which comes first.
pub(super) fn networks_in(value: &[u8]) -> impl Iterator<Item = IpNet> + use<> {
    let text = str::from_utf8(value).ok().filter(|text| text.len() <= MAX_NETWORK_TEXT);
    let network = text.and_then(parse_network).map(|network| network.trunc());
    network.and_then(behind_nat64).into_iter().chain(network)
}

impl Conditions {
    /// From `key=value,key=value`.
    pub fn read(text: &str) -> anyhow::Result<Self> {
        let descriptor = notation::read(text)?;
        ensure!(descriptor.limit.is_none(), "it takes only entries, as key=value,key=value");
        ensure!(descriptor.entries.len() <= MAX_ENTRIES, "it is limited to {MAX_ENTRIES} entries");
        ensure!(descriptor.entries.iter().all(|entry| !entry.key.is_empty()), "an entry has no key");
        let condition = |Entry { key, value }| Condition {
            key,
            value: networks_in(&value).next().map_or(WantedValue::Text(value), WantedValue::Network),
        };
        let mut conditions: Vec<_> = descriptor.entries.into_iter().map(condition).collect();
        conditions.sort_unstable();
        conditions.dedup();
        Ok(Self(conditions.into()))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// These entries, spelt the same for all ways to write them.
    pub(super) fn in_one_spelling(&self) -> Vec<[String; 2]> {
        let spell = |Condition { key, value }: &Condition| match value {
            WantedValue::Text(text) => [notation::write_text(key), notation::write_text(text)],
            WantedValue::Network(network) => [notation::write_text(key), network.to_string()],
        };
        self.0.iter().map(spell).collect()
    }

    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(|condition| &*condition.key)
    }

    /// The keys and values of the entries that are no networks.
    pub fn texts(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.0.iter().filter_map(|Condition { key, value }| match value {
            WantedValue::Text(text) => Some((&**key, &**text)),
            WantedValue::Network(_) => None,
        })
    }

    /// The keys and values of the other entries.
    pub(super) fn networks(&self) -> impl Iterator<Item = (&Bytes, IpNet)> {
        self.0.iter().filter_map(|Condition { key, value }| match value {
            WantedValue::Text(_) => None,
            WantedValue::Network(network) => Some((key, *network)),
        })
    }

    /// Whether a descriptor with these entries meets all of them.
    pub fn hold_for(&self, entries: &[impl KeyValue]) -> bool {
        self.0.iter().all(|Condition { key, value }| {
            entries.iter().filter(|entry| entry.key() == key).any(|entry| match value {
                WantedValue::Text(text) => entry.value() == text,
                WantedValue::Network(network) => {
                    networks_in(entry.value()).any(|inner| network.contains(&inner))
                }
            })
        })
    }

    /// Whether each of `asked` is among these, or is in one of their networks.
    pub fn include(&self, asked: &Self) -> bool {
        asked.0.iter().all(|asked| {
            self.0.iter().filter(|own| own.key == asked.key).any(|own| match (&own.value, &asked.value) {
                (WantedValue::Network(outer), WantedValue::Network(inner)) => outer.contains(inner),
                (own, asked) => own == asked,
            })
        })
    }
}
