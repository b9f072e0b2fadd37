//! The memory store as bytes. Version 3, little-endian:
//!
//! ```text
//! preamble  magic, version u32, CRC-32 of those two (the same in every version)
//! header    secret [16], time u64
//! counter   kind u8, key [12], expiry u32, owner u16, fullness u8, and by kind:
//!             1 fixed window     end u64, hits u64
//!             2 sliding counter  end u64, current u64, previous u64
//!             3 bucket           time u64, level u128
//!             4 sliding log      entries u64, and for each: time u64, hits u64
//! restriction kind u8, key [12], and by kind:
//!            16 lockout          offences u64, until u64, forgiven u64, resumed u8
//!            17 lease            slots u64, expiry u64, id [16]
//!            18 fair shares      end, expiry, outside hits, the six numbers of the allotment, callers, and
//!                                for each: id, earlier demand, demand, used (all u64)
//!            19 reservation      estimate, expiry, at, mark, what its counter has refunded (all u64), id [16]
//! end       0 u8, CRC-32 of everything before it
//! ```
//!
//! Version 1 has no restrictions, and version 2 no reservations. They are read, and no longer written.

use std::{
    io::{self, BufRead, Read, Write},
    sync::atomic::Ordering::Relaxed,
    thread,
};

use bytes::BufMut;
use flate2::{CrcReader, CrcWriter};

use super::{
    MemoryStore,
    slot::Slot,
    table,
    table::{SHARDS, Table},
};
use crate::engine::{
    algorithm::{
        Allotment, Bucket, CallerUsage, FairShares, FixedWindow, Lease, LeaseId, Lockout, MAX_HITS,
        Reservation, SlidingCounter, SlidingLog, State,
    },
    budget::MemoryBudget,
    checks::{Key, Owner, Restrictions, Secret},
    clock::{Moment, TimeSource},
};

const MAGIC: &[u8; 20] = b"ratelimitd counters\n";
const VERSION: u32 = 3;

const END: u8 = 0;
const FIXED_WINDOW: u8 = 1;
const SLIDING_COUNTER: u8 = 2;
const BUCKET: u8 = 3;
const SLIDING_LOG: u8 = 4;
const LOCKOUT: u8 = 16;
const LEASE: u8 = 17;
const FAIR_SHARES: u8 = 18;
const RESERVATION: u8 = 19;

const BYTES_WORTH_A_PAUSE: usize = 8 << 10;

/// What a slot has room for.
const MAX_TIME: u64 = (1 << 56) - 1;
const MAX_LEVEL: u128 = (1 << 104) - 1;

#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    #[error("{0}")]
    Damaged(&'static str),
    #[error("it has format version {0}, and this ratelimitd reads up to version {VERSION}")]
    Newer(u32),
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for SnapshotError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof {
            Self::Damaged("it is cut short")
        } else {
            Self::Io(error)
        }
    }
}

impl MemoryStore {
    /// Whether a counter has been written or removed since this was last asked.
    pub(in crate::store) fn take_changed(&self) -> bool {
        self.changed.swap(false, Relaxed)
    }

    /// Holds one shard at a time, and none while it writes.
    pub fn write_snapshot(&self, output: impl Write, now: Moment) -> io::Result<()> {
        let mut output = CrcWriter::new(output);
        let mut bytes = preamble(VERSION);
        bytes.put_slice(&self.secret.0);
        bytes.put_u64_le(now.0);
        for index in 0..SHARDS {
            let shard = self.table.shard(index).read();
            for (key, slot) in table::slots(&shard, 0) {
                put_counter(&mut bytes, key, slot);
            }
            self.restrictions.for_each_in(index, |key, state| put_restrictions(&mut bytes, key, state));
            drop(shard);
            output.write_all(&bytes)?;
            // A request thread may be waiting for this core.
            if bytes.len() > BYTES_WORTH_A_PAUSE {
                thread::yield_now();
            }
            bytes.clear();
        }
        output.write_all(&[END])?;
        let checksum = output.crc().sum();
        output.write_all(&checksum.to_le_bytes())?;
        output.flush()
    }

    /// The store without what has expired by `now`, and the time at which it was saved.
    pub fn read_snapshot(
        input: impl BufRead,
        max_counters: usize,
        budget: &MemoryBudget,
        now: Moment,
    ) -> Result<(Self, Moment), SnapshotError> {
        let mut input = FieldReader(CrcReader::new(input));
        let found: [u8; MAGIC.len() + 8] = input.bytes()?;
        let version = u32::from_le_bytes(std::array::from_fn(|index| found[MAGIC.len() + index]));
        match version {
            _ if preamble(version) != found => {
                return Err(SnapshotError::Damaged("it does not start like a snapshot"));
            }
            1..=VERSION => {}
            _ => return Err(SnapshotError::Newer(version)),
        }
        let store = Self::new(Secret(input.bytes()?), max_counters, budget, TimeSource::default());
        let saved_at = input.time()?;
        while let Some((kind, key)) = input.next_record()? {
            if kind >= LOCKOUT {
                store
                    .restrictions
                    .update(key, |state| input.restrictions(kind, state).map(|()| state.advance(now)))?;
            } else if let Some(slot) = Some(input.slot(kind)?).filter(|slot| !slot.has_expired(now)) {
                store.restore(key, slot, now);
            }
        }
        let checksum = input.0.crc().sum();
        if u32::from_le_bytes(input.bytes()?) != checksum || !input.0.fill_buf()?.is_empty() {
            return Err(SnapshotError::Damaged("its checksum is wrong"));
        }
        Ok((store, saved_at))
    }

    fn restore(&self, key: Key, slot: Slot, now: Moment) {
        let mut shard = self.table.shard(Table::index_of(key)).write();
        let old = table::find(&mut shard, key).map(|old| old.footprint());
        self.write(&mut shard, key, old, Some(slot));
        drop(shard);
        // The cap may have been lowered since.
        while self.occupancy.is_over_with(0) && self.evict_one(|_| false, now) {}
    }
}

fn preamble(version: u32) -> Vec<u8> {
    let mut bytes = [MAGIC.as_slice(), &version.to_le_bytes()].concat();
    let mut checksum = flate2::Crc::new();
    checksum.update(&bytes);
    bytes.put_u32_le(checksum.sum());
    bytes
}

fn put_counter(bytes: &mut Vec<u8>, key: Key, slot: &Slot) {
    let mut start = |kind, numbers: &[u64]| {
        bytes.put_u8(kind);
        key.0.iter().for_each(|&word| bytes.put_u32_le(word));
        bytes.put_u32_le(slot.expiry);
        bytes.put_u16_le(slot.owner.0);
        bytes.put_u8(slot.fullness);
        numbers.iter().for_each(|&number| bytes.put_u64_le(number));
    };
    match slot.state() {
        State::FixedWindow(FixedWindow { end, hits }) => start(FIXED_WINDOW, &[end.0, hits]),
        State::SlidingCounter(SlidingCounter { end, current, previous }) => {
            start(SLIDING_COUNTER, &[end.0, current, previous]);
        }
        State::Bucket(Bucket { at, level, .. }) => {
            start(BUCKET, &[at.0]);
            bytes.put_u128_le(level);
        }
        State::SlidingLog(log) => {
            start(SLIDING_LOG, &[log.entry_count() as u64]);
            log.entries().flat_map(|(at, hits)| [at.0, hits]).for_each(|number| bytes.put_u64_le(number));
        }
    }
}

fn put_restrictions(bytes: &mut Vec<u8>, key: Key, state: &Restrictions) {
    let start = |bytes: &mut Vec<u8>, kind, numbers: &[u64]| {
        bytes.put_u8(kind);
        key.0.iter().for_each(|&word| bytes.put_u32_le(word));
        numbers.iter().for_each(|&number| bytes.put_u64_le(number));
    };
    let Lockout { offences, until, forgiven_at, resumed } = state.lockout;
    if offences > 0 {
        start(bytes, LOCKOUT, &[offences, until.0, forgiven_at.0]);
        bytes.put_u8(resumed.into());
    }
    if let Some(shares) = &state.shares {
        let Allotment { first_limited_class, level, share, spare, headroom, reserve } = shares.allotment;
        start(bytes, FAIR_SHARES, &[shares.end.0, shares.expiry.0, shares.outside_hits]);
        let head =
            [first_limited_class, level, share, spare, headroom, reserve, shares.callers().count() as u64];
        let callers =
            shares.callers().flat_map(|(id, earlier, usage)| [id, earlier, usage.demand, usage.used]);
        head.into_iter().chain(callers).for_each(|number| bytes.put_u64_le(number));
    }
    for lease in state.leases.iter() {
        start(bytes, LEASE, &[lease.slots, lease.expiry.0]);
        bytes.put_slice(&lease.id.0);
    }
    for &Reservation { id, estimate, expiry, at, mark } in state.reservations.iter() {
        start(bytes, RESERVATION, &[estimate, expiry.0, at.0, mark, state.reservations.refunded]);
        bytes.put_slice(&id.0);
    }
}

struct FieldReader<R>(CrcReader<R>);

impl<R: Read> FieldReader<R> {
    fn bytes<const N: usize>(&mut self) -> Result<[u8; N], SnapshotError> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn number(&mut self, max: u64) -> Result<u64, SnapshotError> {
        within(u64::from_le_bytes(self.bytes()?), max)
    }

    fn word(&mut self) -> Result<u32, SnapshotError> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn time(&mut self) -> Result<Moment, SnapshotError> {
        self.number(MAX_TIME).map(Moment)
    }

    fn next_record(&mut self) -> Result<Option<(u8, Key)>, SnapshotError> {
        let [kind] = self.bytes()?;
        if kind == END {
            return Ok(None);
        }
        Ok(Some((kind, Key([self.word()?, self.word()?, self.word()?]))))
    }

    fn restrictions(&mut self, kind: u8, state: &mut Restrictions) -> Result<(), SnapshotError> {
        match kind {
            FAIR_SHARES => state.shares = Some(self.fair_shares()?.into()),
            LEASE => {
                let slots = self.number(MAX_HITS)?;
                let expiry = self.time()?;
                state.leases.take(Lease { id: LeaseId(self.bytes()?), slots, expiry });
            }
            RESERVATION => {
                let estimate = self.number(MAX_HITS)?;
                let expiry = self.time()?;
                let at = self.number(u64::MAX).map(Moment)?;
                let mark = self.number(MAX_HITS)?;
                state.reservations.refunded = self.number(MAX_HITS)?;
                state.reservations.insert(Reservation {
                    id: LeaseId(self.bytes()?),
                    estimate,
                    expiry,
                    at,
                    mark,
                });
            }
            LOCKOUT => {
                state.lockout = Lockout {
                    offences: self.number(MAX_HITS)?,
                    until: self.time()?,
                    forgiven_at: self.time()?,
                    resumed: self.bytes()? != [0],
                };
            }
            _ => return Err(SnapshotError::Damaged("a counter is of no known kind")),
        }
        Ok(())
    }

    fn fair_shares(&mut self) -> Result<FairShares, SnapshotError> {
        let mut shares = FairShares::default();
        (shares.end, shares.expiry, shares.outside_hits) =
            (self.time()?, self.time()?, self.number(MAX_HITS)?);
        let Allotment { first_limited_class, level, share, spare, headroom, reserve } = &mut shares.allotment;
        for number in [first_limited_class, level, share, spare, headroom, reserve] {
            *number = self.number(MAX_HITS)?;
        }
        for _ in 0..self.number(MAX_HITS)? {
            let id = self.number(u64::MAX)?;
            let earlier = self.number(MAX_HITS)?;
            shares.restore(
                id,
                earlier,
                CallerUsage { demand: self.number(MAX_HITS)?, used: self.number(MAX_HITS)? },
            );
        }
        Ok(shares)
    }

    fn slot(&mut self, kind: u8) -> Result<Slot, SnapshotError> {
        let expiry = Moment::from_seconds(self.word()?.into());
        let owner = Owner(u16::from_le_bytes(self.bytes()?));
        let [fullness] = self.bytes()?;
        Ok(Slot::new(self.state(kind)?, expiry, owner, fullness))
    }

    fn state(&mut self, kind: u8) -> Result<State, SnapshotError> {
        Ok(match kind {
            FIXED_WINDOW => {
                State::FixedWindow(FixedWindow { end: self.time()?, hits: self.number(MAX_HITS)? })
            }
            SLIDING_COUNTER => State::SlidingCounter(SlidingCounter {
                end: self.time()?,
                current: self.number(MAX_HITS)?,
                previous: self.number(MAX_HITS)?,
            }),
            BUCKET => State::Bucket(Bucket::new(
                self.time()?,
                within(u128::from_le_bytes(self.bytes()?), MAX_LEVEL)?,
            )),
            SLIDING_LOG => {
                let mut log = SlidingLog::default();
                let mut room = MAX_HITS;
                for _ in 0..self.number(MAX_HITS)? {
                    let at = self.time()?;
                    let hits = self.number(room)?;
                    log.append(at, hits);
                    room -= hits;
                }
                State::SlidingLog(log.into())
            }
            _ => return Err(SnapshotError::Damaged("a counter is of no known kind")),
        })
    }
}

fn within<T: PartialOrd>(number: T, max: T) -> Result<T, SnapshotError> {
    if number <= max { Ok(number) } else { Err(SnapshotError::Damaged("a number is out of range")) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        engine::algorithm::Algorithm,
        store::testing::{START, hourly, store_of},
    };

    const VERSION_1: &[u8] = include_bytes!("../../../tests/fixtures/counters-v1.snapshot");

    fn read(bytes: &[u8]) -> Result<MemoryStore, SnapshotError> {
        MemoryStore::read_snapshot(bytes, 100, &MemoryBudget::default(), START).map(|(store, _)| store)
    }

    /// `ada` has used 3 and then 4 of 10 an hour, under each algorithm.
    fn assert_holds_the_sample(store: &MemoryStore) {
        for algorithm in Algorithm::ALL {
            assert_eq!(store.hit(&hourly(algorithm, 10), "ada", 0, START.plus(1)).used, 7, "{algorithm:?}");
        }
        let log = hourly(Algorithm::SlidingWindowLog, 10);
        assert_eq!(store.hit(&log, "ada", 0, START.plus(log.period.micros())).used, 4);
    }

    #[test]
    fn every_algorithm_comes_back_as_it_was_saved() {
        let store = store_of(100);
        let mut bytes = Vec::new();
        for algorithm in Algorithm::ALL {
            store.hit(&hourly(algorithm, 10), "ada", 3, START);
            store.hit(&hourly(algorithm, 10), "ada", 4, START.plus(1));
        }
        store.write_snapshot(&mut bytes, START.plus(1)).unwrap();
        assert_holds_the_sample(&read(&bytes).unwrap());
    }

    #[test]
    fn version_1_opens_whole() {
        assert_holds_the_sample(&read(VERSION_1).unwrap());
    }

    #[test]
    fn any_flipped_byte_cut_or_addition_is_seen_as_damage() {
        let is_damaged = |bytes: &[u8]| matches!(read(bytes), Err(SnapshotError::Damaged(_)));
        for index in 0..VERSION_1.len() {
            let mut flipped = VERSION_1.to_vec();
            flipped[index] ^= 0x10;
            assert!(is_damaged(&flipped) && is_damaged(&VERSION_1[..index]), "byte {index}");
        }
        assert!(is_damaged(&[VERSION_1, b"\n"].concat()));
    }

    #[test]
    fn a_later_version_is_not_mistaken_for_damage() {
        assert!(matches!(read(&preamble(4)), Err(SnapshotError::Newer(4))));
    }

    #[test]
    fn loading_keeps_to_a_lower_cap_and_leaves_out_what_has_expired() {
        assert_eq!(
            MemoryStore::read_snapshot(VERSION_1, 2, &MemoryBudget::default(), START).unwrap().0.counters(),
            2
        );
        let next_day = Moment::from_seconds(START.seconds() + 86_400);
        assert_eq!(
            MemoryStore::read_snapshot(VERSION_1, 100, &MemoryBudget::default(), next_day)
                .unwrap()
                .0
                .counters(),
            0
        );
    }
}
