//! A counter as it lies in the table. With its key it takes 40 bytes: tables have room to
//! spare, so each byte here costs nearly two.

use std::mem;

use crate::engine::{
    algorithm::{Bucket, FixedWindow, Limit, SlidingCounter, SlidingLog, State},
    checks::{Key, Owner},
    clock::{MICROS_PER_SECOND, Moment},
};

const _: () = assert!(size_of::<(Key, Slot)>() == 40);

/// A log counts as one more counter for every so many entries, which take about as much memory.
pub const LOG_ENTRIES_PER_COUNTER: usize = 8;

pub(super) struct Slot {
    /// Unix seconds, rounded up. The largest value never comes.
    pub expiry: u32,
    pub owner: Owner,
    /// How much of its limit was used when it was last seen.
    pub fullness: u8,
    packed: Packed,
}

/// Numbers are cut to the bytes they can need: 5 for seconds, 7 for hits and microseconds, and
/// 13 for a bucket's level.
enum Packed {
    FixedWindow {
        end: [u8; 5],
        hits: [u8; 7],
    },
    SlidingCounter {
        end: [u8; 5],
        current: [u8; 7],
        previous: [u8; 7],
    },
    Bucket {
        at: [u8; 7],
        level: [u8; 13],
    },
    SlidingLog(Unaligned),
    /// Its log is with the call that holds the shard's lock.
    Taken,
}

#[repr(Rust, packed)]
struct Unaligned(Box<SlidingLog>);

impl Slot {
    /// The `fullness` of a caller who came back and is at the limit.
    pub const EXHAUSTED: u8 = u8::MAX;

    #[inline(always)]
    pub fn new(state: State, expiry: Moment, owner: Owner, fullness: u8) -> Self {
        let packed = match state {
            State::FixedWindow(FixedWindow { end, hits }) => {
                Packed::FixedWindow { end: cut(end.seconds()), hits: cut(hits) }
            }
            State::SlidingCounter(SlidingCounter { end, current, previous }) => Packed::SlidingCounter {
                end: cut(end.seconds()),
                current: cut(current),
                previous: cut(previous),
            },
            State::Bucket(bucket) => {
                Packed::Bucket { at: cut(bucket.at.0), level: cut(bucket.whole_level()) }
            }
            State::SlidingLog(log) => Packed::SlidingLog(Unaligned(log)),
        };
        let expiry = expiry.0.div_ceil(MICROS_PER_SECOND).try_into().unwrap_or(u32::MAX);
        Self { expiry, owner, fullness, packed }
    }

    /// Copies the state out, but moves a log: the slot must then be written again or removed.
    #[inline(always)]
    pub fn take_state(&mut self) -> State {
        if let Packed::SlidingLog(_) = self.packed
            && let Packed::SlidingLog(Unaligned(log)) = mem::replace(&mut self.packed, Packed::Taken)
        {
            return State::SlidingLog(log);
        }
        self.state()
    }

    #[inline(always)]
    pub fn state(&self) -> State {
        let number = |bytes: &[u8]| widen(bytes) as u64;
        match &self.packed {
            Packed::FixedWindow { end, hits } => {
                State::FixedWindow(FixedWindow { end: Moment::from_seconds(number(end)), hits: number(hits) })
            }
            Packed::SlidingCounter { end, current, previous } => State::SlidingCounter(SlidingCounter {
                end: Moment::from_seconds(number(end)),
                current: number(current),
                previous: number(previous),
            }),
            Packed::Bucket { at, level } => State::Bucket(Bucket::new(Moment(number(at)), widen(level))),
            Packed::SlidingLog(log) => State::SlidingLog(Box::new((*log.0).clone())),
            Packed::Taken => State::SlidingLog(Box::default()),
        }
    }

    /// As [`State::charged_since`], without a copy of a log.
    pub fn charged_since(&self, limit: &Limit) -> Moment {
        match &self.packed {
            Packed::SlidingLog(log) => (*log.0).newest().unwrap_or_default(),
            _ => self.state().charged_since(limit),
        }
    }

    /// How many entries it has, if it is a log.
    #[inline]
    pub fn log_entries(&self) -> usize {
        if let Packed::SlidingLog(log) = &self.packed { (*log.0).entry_count() } else { 0 }
    }

    pub fn is_taken(&self) -> bool {
        matches!(self.packed, Packed::Taken)
    }

    pub fn has_expired(&self, now: Moment) -> bool {
        self.expiry != u32::MAX && u64::from(self.expiry) <= now.seconds()
    }

    /// How many counters it counts as.
    #[inline]
    pub fn weight(&self) -> usize {
        1 + self.log_entries() / LOG_ENTRIES_PER_COUNTER
    }
}

#[inline]
fn cut<const N: usize>(number: impl Into<u128>) -> [u8; N] {
    let bytes = number.into().to_le_bytes();
    std::array::from_fn(|index| bytes[index])
}

#[inline]
fn widen(bytes: &[u8]) -> u128 {
    let mut wide = [0; 16];
    wide[..bytes.len()].copy_from_slice(bytes);
    u128::from_le_bytes(wide)
}
