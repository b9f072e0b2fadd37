//! Counts for each caller: whoever has a counter of their own.

use std::cmp::Reverse;

use foldhash::HashMap;
use serde::Serialize;
use smallvec::SmallVec;

use crate::engine::descriptor::{Part, notation};

#[derive(Clone, Copy, Default)]
pub struct RequestCounts {
    pub requests: u64,
    pub refused: u64,
}

impl RequestCounts {
    pub fn add(&mut self, refused: bool) {
        self.requests += 1;
        self.refused += u64::from(refused);
    }
}

/// A caller's keys and values, each after its length.
#[derive(Clone, Default)]
pub struct CallerKey(KeyBytes);

/// A usual key lies beside its counts, which saves a cache miss for each line.
type KeyBytes = SmallVec<[u8; 36]>;

impl CallerKey {
    pub fn set(&mut self, subject: &[Part<'_>]) {
        self.0.clear();
        for text in subject.iter().flat_map(|part| [part.key, &part.value]) {
            self.0.extend_from_slice(&(text.len() as u32).to_le_bytes());
            self.0.extend_from_slice(text);
        }
    }
}

#[derive(Serialize)]
pub struct CallerName {
    /// As `key=value,key=value`, with nothing escaped.
    caller: String,
    /// As the status page writes it, and as `explain` reads it.
    #[serde(skip)]
    pub descriptor: String,
}

#[derive(Default)]
pub struct CallerCounts(HashMap<KeyBytes, RequestCounts>);

impl CallerCounts {
    pub fn add(&mut self, CallerKey(key): &CallerKey, refused: bool) {
        match self.0.get_mut(key.as_slice()) {
            Some(counts) => counts.add(refused),
            None => self.0.entry(SmallVec::from_slice(key)).or_default().add(refused),
        }
    }

    pub fn all(&self) -> usize {
        self.0.len()
    }

    pub fn refused(&self) -> usize {
        self.0.values().filter(|counts| counts.refused > 0).count()
    }

    pub fn most_refused(&self, most: usize) -> impl Iterator<Item = (CallerName, RequestCounts)> {
        let mut refused: Vec<_> = self.0.iter().filter(|(_, counts)| counts.refused > 0).collect();
        refused.sort_unstable_by(|(key, counts), (other_key, other)| {
            let by_count = Reverse(counts.refused).cmp(&Reverse(other.refused));
            by_count.then_with(|| entries(key).cmp(entries(other_key)))
        });
        refused.into_iter().take(most).map(|(key, counts)| (name(key), *counts))
    }
}

fn entries(mut key: &[u8]) -> impl Iterator<Item = [&[u8]; 2]> {
    let mut next = move || {
        let (length, rest) = key.split_first_chunk()?;
        let text;
        (text, key) = rest.split_at(u32::from_le_bytes(*length) as usize);
        Some(text)
    };
    std::iter::from_fn(move || Some([next()?, next()?]))
}

fn name(key: &[u8]) -> CallerName {
    let plain: Vec<_> = entries(key).map(|entry| entry.map(String::from_utf8_lossy).join("=")).collect();
    let escaped = entries(key).map(|[key, value]| notation::write_short_entry(key, value));
    CallerName { caller: plain.join(","), descriptor: escaped.collect::<Vec<_>>().join(",") }
}
