//! A counter's identity within this process.

use std::{
    hash::{BuildHasher, Hasher, RandomState},
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use siphasher::sip128::{Hasher128, SipHasher13, SipHasher24};

use super::LimitRequest;
use crate::engine::{
    algorithm::LeaseId,
    clock,
    descriptor::{CountBy, Part},
};

/// An id begins with so many bytes of the time in milliseconds, so that reservations sort by their age.
const TIME_BYTES: usize = 6;

/// 96 bits of a keyed hash. Among ten million live counters, a new one meets another's key once
/// in 10^22 times; and without the secret, nobody can do better on purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub [u32; 3]);

impl Key {
    /// A number below `stripes`, evenly spread.
    pub fn stripe(self, stripes: usize) -> usize {
        self.0[2] as usize % stripes
    }
}

#[derive(Clone, Copy)]
pub struct Secret(pub [u8; 16]);

impl Secret {
    /// The standard library draws its hash keys from the operating system.
    pub fn random() -> Self {
        let keyed = RandomState::new();
        Self((u128::from(keyed.hash_one(0)) << 64 | u128::from(keyed.hash_one(1))).to_le_bytes())
    }

    /// The time, and a keyed hash of a running number, which nobody can tell from the earlier ones.
    pub fn new_lease_id() -> LeaseId {
        static SECRET: LazyLock<Secret> = LazyLock::new(Secret::random);
        static ISSUED: AtomicU64 = AtomicU64::new(0);
        let number = ISSUED.fetch_add(1, Relaxed).to_le_bytes();
        let mut id = SipHasher24::new_with_key(&SECRET.0).hash(&number).as_bytes();
        id[..TIME_BYTES].copy_from_slice(&(clock::now().0 / 1_000).to_be_bytes()[8 - TIME_BYTES..]);
        LeaseId(id)
    }

    #[inline(always)]
    fn hasher(&self) -> SipHasher13 {
        let key = u128::from_le_bytes(self.0);
        SipHasher13::new_with_keys(key as u64, (key >> 64) as u64)
    }

    /// Hashes what the counters of one descriptor have in common.
    #[inline(always)]
    pub fn stem(&self, domain: &[u8], subject: &[Part<'_>]) -> Stem {
        let mut hasher = self.hasher();
        hasher.write_u64(((domain.len() as u64) << 32 | subject.len() as u64).to_le());
        write_bytes(&mut hasher, domain);
        for part in subject {
            write_part(&mut hasher, part);
        }
        Stem(hasher)
    }

    /// The key of a counter that must be found again from its name alone.
    pub fn key_of_name(&self, name: &[u8]) -> Key {
        let mut hasher = self.hasher();
        hasher.write_u64(u64::MAX - 1);
        hasher.write(name);
        Stem(hasher).finish()
    }

    /// The stem of a limit with `count_by`.
    pub fn named_stem(&self, domain: &[u8], count_by: &CountBy, subject: &[Part<'_>]) -> Stem {
        let mut hasher = self.hasher();
        // No other stem starts like this, since no domain is that long.
        hasher.write_u64(u64::MAX);
        for length in [domain.len(), count_by.name.len(), count_by.keys.len()] {
            hasher.write_u64((length as u64).to_le());
        }
        hasher.write(domain);
        hasher.write(count_by.name.as_bytes());
        count_by.parts(subject).for_each(|part| write_part(&mut hasher, part));
        Stem(hasher)
    }
}

/// Tells apart the callers who share a counter. All replicas agree on it.
pub fn caller_id(part: &Part<'_>) -> u64 {
    let mut hasher = SipHasher13::new();
    write_part(&mut hasher, part);
    hasher.finish()
}

/// The id of what a call reserved for one descriptor. `repeat` counts the equal descriptors before it.
pub(super) fn reservation_id(lease: LeaseId, subject: &[Part<'_>], repeat: u32) -> LeaseId {
    let mut hasher = SipHasher13::new_with_key(&lease.0);
    hasher.write_u32(repeat.to_le());
    subject.iter().for_each(|part| write_part(&mut hasher, part));
    let mut id = hasher.finish128().as_bytes();
    id[..TIME_BYTES].copy_from_slice(&lease.0[..TIME_BYTES]);
    LeaseId(id)
}

#[inline(always)]
fn write_part(hasher: &mut SipHasher13, part: &Part<'_>) {
    hasher.write_u64(((part.key.len() as u64) << 32 | part.value.len() as u64).to_le());
    hasher.write_u8(part.pooling as u8);
    write_bytes(hasher, part.key);
    write_bytes(hasher, &part.value);
}

/// The same as `Hasher::write`, which is not inlined and so keeps the hasher out of registers.
#[inline(always)]
fn write_bytes(hasher: &mut SipHasher13, bytes: &[u8]) {
    let (words, mut rest) = bytes.as_chunks();
    for &word in words {
        hasher.write_u64(u64::from_ne_bytes(word));
    }
    if let Some((&half, after)) = rest.split_first_chunk() {
        hasher.write_u32(u32::from_ne_bytes(half));
        rest = after;
    }
    for &byte in rest {
        hasher.write_u8(byte);
    }
}

#[derive(Clone, Copy)]
pub struct Stem(SipHasher13);

impl Stem {
    #[inline(always)]
    pub fn key(mut self, &LimitRequest { limit, dry_run, .. }: &LimitRequest<'_>) -> Key {
        let kind = limit.period.micros() << 8 | (limit.algorithm as u64) << 1 | u64::from(dry_run);
        self.0.write_u64(kind.to_le());
        if let Some(timezone) = limit.period.timezone_name() {
            write_bytes(&mut self.0, timezone.as_bytes());
        }
        self.finish()
    }

    #[inline(always)]
    fn finish(self) -> Key {
        let hash = self.0.finish128();
        Key([hash.h1 as u32, (hash.h1 >> 32) as u32, hash.h2 as u32])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Snapshots hold the keys, so these may never change.
    #[test]
    fn bytes_hash_as_one_stream_whatever_their_lengths() {
        let secret = Secret(*b"0123456789abcdef");
        let text: Vec<u8> = (1..=40).collect();
        for (cut, end) in (0..=40).flat_map(|end| (0..=end).map(move |cut| (cut, end))) {
            let mut hasher = secret.hasher();
            write_bytes(&mut hasher, &text[..cut]);
            write_bytes(&mut hasher, &text[cut..end]);
            assert_eq!(hasher.finish128(), SipHasher13::new_with_key(&secret.0).hash(&text[..end]));
        }
    }
}
