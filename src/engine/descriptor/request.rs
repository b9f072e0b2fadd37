//! What a caller asks: may these descriptors of this domain pass? The fields are those of Envoy's message.

use std::fmt;

use bytes::Bytes;

use super::notation;
use crate::engine::algorithm::{MAX_HITS, Unit};

/// A descriptor that ends in this key brings back the lease whose token is its value. That frees the lease's slots,
/// and settles what was reserved for the entries before it.
pub const LEASE_KEY: &str = "ratelimitd.lease";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub domain: Bytes,
    pub descriptors: Vec<Descriptor>,
    /// The cost of each descriptor that states none. 0 means 1.
    pub hits_addend: u32,
}

/// A path through the rule tree, such as `tier=free,user=ada`, and what the request costs there.
///
/// ```
/// use ratelimitd::Descriptor;
///
/// let one_request = Descriptor::new([("tier", "free"), ("user", "ada")]);
/// let many_tokens = Descriptor::new([("llm_tokens", "ada")]).with_hits(1_200);
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Descriptor {
    pub(crate) entries: Vec<Entry>,
    pub(crate) limit: Option<OwnLimit>,
    pub(crate) hits_addend: Option<u64>,
    pub(crate) is_negative_hits: bool,
    /// Whether `requests` gave it its cost. A limit that refuses it is then not charged, unless it says so.
    pub(crate) has_known_cost: bool,
    pub(crate) stage: Stage,
    /// The domain that made it, if a route has handed the call's request on. No caller can set this.
    pub(crate) handed_to: Option<Bytes>,
}

/// Which of a request's two calls a descriptor belongs to, if its cost comes from the response.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Stage {
    /// Its hits are charged now.
    #[default]
    Whole,
    /// Its hits are an estimate, so a `postpaid` limit only looks.
    Estimate,
    /// Its hits are what the request cost, and only `postpaid` limits are charged them.
    Report,
}

/// Keys and values are a client's raw bytes, and need not be text.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub key: Bytes,
    pub value: Bytes,
}

/// An entry, whether it owns its bytes or borrows them.
pub trait KeyValue {
    fn key(&self) -> &[u8];
    fn value(&self) -> &[u8];
}

impl KeyValue for Entry {
    #[inline]
    fn key(&self) -> &[u8] {
        &self.key
    }

    #[inline]
    fn value(&self) -> &[u8] {
        &self.value
    }
}

pub type BorrowedEntry<'a> = (&'a [u8], &'a [u8]);

impl KeyValue for BorrowedEntry<'_> {
    #[inline]
    fn key(&self) -> &[u8] {
        self.0
    }

    #[inline]
    fn value(&self) -> &[u8] {
        self.1
    }
}

/// A plain fixed window that a descriptor brings, and that applies in place of the rules.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OwnLimit {
    pub requests_per_unit: u32,
    /// With a unit that we do not know, the rules apply after all.
    pub unit: Option<Unit>,
    pub unit_multiplier: Option<u32>,
}

impl Descriptor {
    /// A descriptor that costs one hit. It has a key and a value for each level of the rules, from the top.
    pub fn new(entries: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>) -> Self {
        let entries = entries.into_iter().map(|(key, value)| Entry {
            key: Bytes::copy_from_slice(key.as_ref()),
            value: Bytes::copy_from_slice(value.as_ref()),
        });
        Self { entries: entries.collect(), ..Self::default() }
    }

    /// Makes it cost this many hits. With 0 it is a peek, which reports the counter and charges nothing.
    #[must_use]
    #[inline]
    pub fn with_hits(self, hits: u64) -> Self {
        Self { hits_addend: Some(hits), is_negative_hits: false, ..self }
    }

    /// Makes it give this many hits back.
    #[must_use]
    pub fn with_refund(self, hits: u64) -> Self {
        Self { hits_addend: Some(hits), is_negative_hits: true, ..self }
    }

    /// Makes it settle what it reserved in the call that gave this [`Verdict::lease`](crate::Verdict::lease).
    #[must_use]
    pub fn settling(mut self, lease: impl AsRef<[u8]>, cost: u64) -> Self {
        self.entries.push(Entry { key: LEASE_KEY.into(), value: Bytes::copy_from_slice(lease.as_ref()) });
        self.with_hits(cost)
    }

    /// The token that it brings back. Such a descriptor is not checked against any limit.
    #[inline]
    pub(crate) fn lease_token(&self) -> Option<&[u8]> {
        match &self.entries[..] {
            [.., Entry { key, value }] if key == LEASE_KEY => Some(value),
            _ => None,
        }
    }

    /// The domain whose rules apply to it, in a call to the domain `of_call`.
    #[inline]
    pub(crate) fn domain<'a>(&'a self, of_call: &'a [u8]) -> &'a [u8] {
        self.handed_to.as_deref().unwrap_or(of_call)
    }

    /// Its cost in a request with this `hits_addend`; negative for a refund.
    #[inline]
    pub(crate) fn hits(&self, of_request: u32) -> i64 {
        let hits = self.hits_addend.unwrap_or(of_request.max(1).into()).min(MAX_HITS) as i64;
        if self.is_negative_hits { -hits } else { hits }
    }
}

impl OwnLimit {
    /// The units that Envoy's message can name.
    pub const UNITS: [Unit; 6] = [Unit::Second, Unit::Minute, Unit::Hour, Unit::Day, Unit::Month, Unit::Year];

    /// As Envoy's message spells it.
    pub fn unit_name(&self) -> String {
        self.unit.map_or("unknown", Unit::name).to_uppercase()
    }
}

/// One line that is safe in a log or on a terminal.
impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&notation::write_short_call(self))
    }
}
