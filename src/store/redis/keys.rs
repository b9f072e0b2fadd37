//! The keys of counters in Redis. Released keys never change: see docs/redis.md.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

use crate::{
    engine::{
        checks::{LimitRequest, RestrictionNeeds, name},
        clock::Moment,
    },
    store::remote::StoreKey,
};

const MAX_GO_KEY_BYTES: usize = 1_024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KeyLayout {
    #[default]
    Native,
    Go,
}

/// Where a counter lives.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "SavedKey", into = "SavedKey")]
pub struct RedisKey {
    pub bytes: Vec<u8>,
    /// Which of the store's installations has it.
    pub server: usize,
    /// Whether the key is envoyproxy/ratelimit's, and so on this replica's clock.
    pub is_go_key: bool,
    /// Whether it is put back when Redis loses it.
    pub has_mark: bool,
    /// The best guess at the time that will count.
    pub now: Moment,
    pub restrictions: Option<Box<RestrictionNeeds>>,
}

/// A key as the state folder has it.
#[derive(Serialize, Deserialize)]
struct SavedKey {
    /// Percent-encoded.
    name: String,
    server: usize,
    is_go_key: bool,
    has_mark: bool,
    has_lockout: bool,
    time: u64,
}

impl From<RedisKey> for SavedKey {
    fn from(RedisKey { bytes, server, is_go_key, has_mark, now, restrictions }: RedisKey) -> Self {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
        let name = percent_encode(&bytes, ESCAPED).to_string();
        let has_lockout = restrictions.is_some_and(|needs| needs.lockout);
        Self { name, server, is_go_key, has_mark, has_lockout, time: now.0 }
    }
}

impl From<SavedKey> for RedisKey {
    fn from(SavedKey { name, server, is_go_key, has_mark, has_lockout, time }: SavedKey) -> Self {
        let restrictions =
            has_lockout.then(|| RestrictionNeeds { lockout: true, ..Default::default() }.into());
        let bytes = percent_decode_str(&name).collect();
        Self { bytes, server, is_go_key, has_mark, now: Moment(time), restrictions }
    }
}

impl StoreKey for RedisKey {
    fn len(&self) -> usize {
        self.bytes.capacity() + self.restrictions.as_deref().map_or(0, size_of_val)
    }

    fn has_mark(&self) -> bool {
        self.has_mark
    }
}

impl RedisKey {
    /// The suffix of the key of its reservations.
    pub const HELD: &str = ":held";

    /// The keys of its restrictions. They are in the same slot.
    pub fn restriction_keys(&self) -> impl Iterator<Item = Vec<u8>> {
        let suffixes = self.restrictions.iter().flat_map(|needs| {
            [
                (needs.lockout, ":lockout"),
                (needs.caller.is_some(), ":shares"),
                (needs.reservations.is_some(), Self::HELD),
            ]
        });
        suffixes.filter(|(is_needed, _)| *is_needed).map(|(_, suffix)| self.beside(suffix))
    }

    pub fn beside(&self, suffix: &str) -> Vec<u8> {
        [&self.bytes, suffix.as_bytes()].concat()
    }
}

#[derive(Clone)]
pub struct KeySpace {
    pub prefix: String,
    pub layout: KeyLayout,
}

impl KeySpace {
    pub fn native(&self, domain: &[u8], request: &LimitRequest<'_>) -> Vec<u8> {
        let mut key = Vec::with_capacity(self.prefix.len() + 64);
        key.extend_from_slice(self.prefix.as_bytes());
        name::write_name(&mut key, domain, request);
        key
    }

    /// The key that envoyproxy/ratelimit uses, if that layout is on and it could have this limit.
    pub fn go_key(&self, domain: &[u8], request: &LimitRequest<'_>, now: Moment) -> Option<Vec<u8>> {
        if self.layout != KeyLayout::Go {
            return None;
        }
        name::go_key(&self.prefix, domain, request, now).filter(|key| key.len() <= MAX_GO_KEY_BYTES)
    }

    pub fn receipt(&self, counter_name: &str) -> Vec<u8> {
        [&self.prefix, counter_name, ":paid"].concat().into_bytes()
    }

    pub fn probe(&self, number: u32) -> Vec<u8> {
        self.own(&format!("probe:{number}"))
    }

    /// A key in our own part of the key space.
    pub fn own(&self, name: &str) -> Vec<u8> {
        [&self.prefix, name::VERSION_PREFIX, name].concat().into_bytes()
    }
}
