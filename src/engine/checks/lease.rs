//! A lease's token. It names the lease's counters, so any replica can free them without a look-up.
//!
//! Version 1 is `1.` and then, in URL-safe Base64, the lease's id of 16 bytes and a line `<slots> <name>` for each
//! counter.

use std::{fmt, fmt::Write};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

use super::{CheckResult, Checks, name};
use crate::engine::{algorithm::LeaseId, descriptor::Descriptor};

const VERSION_PREFIX: &str = "1.";

/// Of one token, and of all that one call releases. Slots beyond that are left to expire.
const MAX_COUNTERS: usize = 1_024;

#[derive(Clone, Debug, PartialEq)]
pub struct LeaseToken {
    pub id: LeaseId,
    pub counters: Vec<LeasedCounter>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LeasedCounter {
    pub name: String,
    pub slots: u64,
}

impl Checks<'_> {
    /// For the slots that the call took, if it took any.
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
        (!counters.is_empty()).then_some(LeaseToken { id, counters })
    }
}

impl LeaseToken {
    /// One for each descriptor that releases a lease; `None` where that is no token of ours.
    pub fn all_in(descriptors: &[Descriptor]) -> impl Iterator<Item = Option<Self>> {
        let mut room = MAX_COUNTERS;
        descriptors.iter().filter_map(Descriptor::lease_token).map(move |text| {
            let token = Self::parse(text)?;
            room = room.checked_sub(token.counters.len())?;
            Some(token)
        })
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(text.strip_prefix(VERSION_PREFIX.as_bytes())?).ok()?;
        let (&id, lines) = bytes.split_first_chunk()?;
        let counter = |line: &str| {
            let (slots, name) = line
                .strip_suffix('\n')?
                .split_once(' ')
                .filter(|(_, name)| name::is_concurrency_name(name))?;
            Some(LeasedCounter { name: name.to_owned(), slots: slots.parse().ok()? })
        };
        let lines = str::from_utf8(lines).ok()?.split_inclusive('\n').take(MAX_COUNTERS);
        let token = Self { id: LeaseId(id), counters: lines.map(counter).collect::<Option<_>>()? };
        (token.id != LeaseId::UNKNOWN).then_some(token)
    }
}

impl fmt::Display for LeaseToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = String::new();
        for LeasedCounter { name, slots } in &self.counters {
            writeln!(lines, "{slots} {name}")?;
        }
        write!(f, "{VERSION_PREFIX}{}", URL_SAFE_NO_PAD.encode([&self.id.0, lines.as_bytes()].concat()))
    }
}
