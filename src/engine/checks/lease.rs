//! A lease's token. It names the lease's counters, so any replica can free them without a look-up.
//!
//! Version 1 is `1.` and then, in URL-safe Base64, the lease's id of 16 bytes and a line `<slots> <name>` for each
//! counter.
//!
//! Version 2 is that of a call that has reserved. It is `2.` and then the same, followed by a byte that is 1 if the
//! call was decided without its store, and by a SipHash-1-3 with no key of all before it, little-endian.

use std::{collections::HashSet, fmt, fmt::Write};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use siphasher::sip::SipHasher13;

use super::{CheckResult, Checks, name};
use crate::engine::{algorithm::LeaseId, descriptor::Descriptor};

/// Of one token, and of all that one call releases. Slots beyond that are left to expire.
const MAX_COUNTERS: usize = 1_024;

#[derive(Clone, Debug, PartialEq)]
pub struct LeaseToken {
    pub id: LeaseId,
    pub counters: Vec<LeasedCounter>,
    pub has_reserved: bool,
    /// Whether it reserved without its remote store.
    pub is_degraded: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LeasedCounter {
    pub name: String,
    pub slots: u64,
}

impl Checks<'_> {
    /// For the slots that the call took and the estimates that it reserved, if there are any.
    #[inline]
    pub fn lease_token(&self, checked: &CheckResult) -> Option<LeaseToken> {
        let id = self.lease_id?;
        let taken = self.counters.iter().zip(&checked.charged);
        let taken =
            taken.filter(|(counter, charged)| **charged && self.request_on(counter).limit.is_concurrency());
        let counters: Vec<_> = taken
            .map(|(counter, _)| LeasedCounter {
                name: self.counter_name(counter.check),
                slots: counter.hits as u64,
            })
            .take(MAX_COUNTERS)
            .collect();
        let has_reserved = self.has_reserved(checked);
        let is_degraded = has_reserved && checked.degraded;
        (has_reserved || !counters.is_empty()).then_some(LeaseToken {
            id,
            counters,
            has_reserved,
            is_degraded,
        })
    }
}

impl LeaseToken {
    /// Each token that these descriptors bring back, once; `None` where that is no token of ours.
    pub fn all_in(descriptors: &[Descriptor]) -> impl Iterator<Item = Option<Self>> {
        let mut room = MAX_COUNTERS;
        let mut seen = HashSet::with_hasher(foldhash::fast::FixedState::default());
        let texts = descriptors.iter().filter_map(Descriptor::lease_token);
        texts.filter(move |text| seen.insert(*text)).map(move |text| {
            let token = Self::parse(text)?;
            room = room.checked_sub(token.counters.len())?;
            Some(token)
        })
    }

    pub fn has_slots(&self) -> bool {
        !self.counters.is_empty()
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        let (version, encoded) = text.split_first_chunk()?;
        let bytes = URL_SAFE_NO_PAD.decode(encoded).ok()?;
        let (flags, bytes) = match version {
            b"1." => (None, &*bytes),
            b"2." => {
                let (checked, _) =
                    bytes.split_last_chunk().filter(|(bytes, sum)| checksum(bytes) == **sum)?;
                checked.split_last().map(|(flags, bytes)| (Some(*flags), bytes))?
            }
            _ => return None,
        };
        let (&id, lines) = bytes.split_first_chunk()?;
        let counter = |line: &str| {
            let (slots, name) = line
                .strip_suffix('\n')?
                .split_once(' ')
                .filter(|(_, name)| name::is_concurrency_name(name))?;
            Some(LeasedCounter { name: name.to_owned(), slots: slots.parse().ok()? })
        };
        let lines = str::from_utf8(lines).ok()?.split_inclusive('\n').take(MAX_COUNTERS);
        let counters = lines.map(counter).collect::<Option<_>>()?;
        let token =
            Self { id: LeaseId(id), counters, has_reserved: flags.is_some(), is_degraded: flags == Some(1) };
        (token.id != LeaseId::UNKNOWN).then_some(token)
    }
}

impl fmt::Display for LeaseToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = String::new();
        for LeasedCounter { name, slots } in &self.counters {
            writeln!(lines, "{slots} {name}")?;
        }
        let mut bytes = [&self.id.0, lines.as_bytes()].concat();
        if self.has_reserved {
            bytes.push(self.is_degraded.into());
            bytes.extend(checksum(&bytes));
        }
        write!(f, "{}.{}", 1 + u8::from(self.has_reserved), URL_SAFE_NO_PAD.encode(bytes))
    }
}

/// It makes a damaged token do nothing at all, rather than a part of its work. It is no secret, and need not be.
fn checksum(bytes: &[u8]) -> [u8; 8] {
    SipHasher13::new().hash(bytes).to_le_bytes()
}
