//! Freeing counters: expired ones in the background, and live ones when the store is full.

use std::{
    cmp::Reverse,
    sync::atomic::Ordering::Relaxed,
    thread,
    time::{Duration, Instant},
};

use super::{
    MemoryStore,
    slot::{LOG_ENTRIES_PER_COUNTER, Slot},
    table,
    table::{SHARDS, Table},
};
use crate::engine::{
    algorithm::State,
    checks::{Counter, Key},
    clock::{MICROS_PER_SECOND, Moment},
};

/// A rule that holds half of the counters is missing from one sample in four billion.
const SAMPLE: usize = 32;
const SAMPLE_PER_SHARD: usize = 4;

/// A call reads the clock before it takes its locks, so it may still need what has just expired.
const SWEEP_GRACE: u64 = MICROS_PER_SECOND;

/// A sweep in the background works for about this long at a time.
const SWEEP_STEP: Duration = Duration::from_micros(200);
/// A step seems long when other threads have had the core, and must not then hold up the sweep much more.
const MAX_SWEEP_PAUSE: Duration = Duration::from_millis(5);

/// One log may take this share of the store at most.
const LOG_SHARE: usize = 16;
/// A log that is no longer than this is always exact.
const SHORT_LOG_ENTRIES: usize = 128;

impl MemoryStore {
    /// How many entries a log can have in a store of this size before neighbouring ones are joined.
    pub fn max_log_entries(max_counters: usize) -> usize {
        (max_counters / LOG_SHARE).saturating_mul(LOG_ENTRIES_PER_COUNTER).max(SHORT_LOG_ENTRIES)
    }

    /// Halves a log that has outgrown its share, or that would grow at the cost of other counters.
    #[inline]
    pub(super) fn keep_to_its_share(&self, state: &mut State) {
        if let State::SlidingLog(log) = state
            && log.entry_count() > SHORT_LOG_ENTRIES
            && (log.entry_count() > Self::max_log_entries(self.occupancy.max_counters)
                || self.occupancy.is_over_with(1))
        {
            log.coarsen(log.entry_count() / 2);
        }
    }

    /// Whether it was a long log, which makes room without losing a hit.
    fn halve_log(&self, key: Key) -> bool {
        let mut shard = self.table.shard(Table::index_of(key)).write();
        let Some(slot) = table::find(&mut shard, key).filter(|slot| slot.log_entries() > SHORT_LOG_ENTRIES)
        else {
            return false;
        };
        let old = slot.footprint();
        let mut state = slot.take_state();
        if let State::SlidingLog(log) = &mut state {
            log.coarsen(log.entry_count() / 2);
        }
        *slot = Slot::new(state, Moment::from_seconds(slot.expiry.into()), slot.owner, slot.fullness);
        self.occupancy.replace(Some(old), Some(slot.footprint()));
        true
    }

    /// Frees the expired counters, holding one shard at a time.
    pub fn sweep_at(&self, now: Moment) {
        (0..SHARDS).for_each(|index| self.sweep_shard(index, now));
    }

    /// The same on a tenth of a core. A thread that does not pause gets half of a core that it shares with
    /// calls, which then pile up for as long as the sweep takes.
    pub fn sweep_with_pauses(&self, now: Moment) {
        let mut resumed = Instant::now();
        for index in 0..SHARDS {
            self.sweep_shard(index, now);
            let worked = resumed.elapsed();
            if worked >= SWEEP_STEP {
                thread::sleep(MAX_SWEEP_PAUSE.min(9 * worked));
                resumed = Instant::now();
            }
        }
    }

    /// For a program with no thread to sweep on, which calls this now and then. Counters expire on whole seconds, so
    /// a shard is swept only once in each.
    pub fn sweep_any_shard(&self, now: Moment) {
        let index = fastrand::usize(..SHARDS);
        let second = now.seconds() as u32;
        if self.swept_in[index].load(Relaxed) != second {
            self.swept_in[index].store(second, Relaxed);
            self.sweep_shard(index, self.time.settled());
        }
    }

    fn sweep_shard(&self, index: usize, now: Moment) {
        let cutoff = Moment(now.0.saturating_sub(SWEEP_GRACE));
        let mut shard = self.table.shard(index).write();
        self.restrictions.sweep_shard(index, cutoff);
        let expired = table::slots(&shard, 0).filter(|(_, slot)| slot.has_expired(cutoff));
        let expired: Vec<_> = expired.map(|(key, _)| key).collect();
        let freed: Vec<_> = expired.into_iter().filter_map(|key| table::remove(&mut shard, key)).collect();
        freed.iter().for_each(|slot| self.occupancy.replace(Some(slot.footprint()), None));
        table::shrink(&mut shard);
        // Logs are freed after the lock is let go.
        drop(shard);
    }

    /// Evicts after a call rather than refusing to store, which would leave newcomers unlimited.
    #[inline]
    pub(super) fn make_room(&self, counters: &[Counter], now: Moment) {
        if self.occupancy.is_over_with(0) {
            self.evict_for(counters, now);
        }
    }

    fn evict_for(&self, counters: &[Counter], now: Moment) {
        // A call so large that sparing all of it would push out everyone else is spared only in part.
        let spared = &counters[..counters.len().min(self.occupancy.max_counters.div_ceil(4))];
        let is_spared = |key| spared.binary_search_by_key(&key, |counter| counter.key).is_ok();
        // A call adds one for each counter at most; the rest is for those who lost a race.
        for _ in 0..2 * counters.len() {
            if !self.occupancy.is_over_with(0) || !self.evict_one(is_spared, now) {
                return;
            }
        }
    }

    /// Whether there was any counter to pick.
    pub(super) fn evict_one(&self, is_spared: impl Fn(Key) -> bool, now: Moment) -> bool {
        let Some(victim) = self.pick_victim(is_spared, now) else { return false };
        if !self.halve_log(victim) && self.take(victim).is_some_and(|slot| !slot.has_expired(now)) {
            self.evictions.fetch_add(1, Relaxed);
        }
        true
    }

    fn pick_victim(&self, is_spared: impl Fn(Key) -> bool, now: Moment) -> Option<Key> {
        // An odd stride reaches every shard once.
        let first = fastrand::usize(..SHARDS);
        let stride = fastrand::usize(..SHARDS) | 1;
        let mut victim = None;
        let mut sampled = 0;
        for step in 0..SHARDS {
            let shard = self.table.shard((first + step * stride) % SHARDS).read();
            let candidates = table::slots(&shard, fastrand::usize(..))
                .filter(|(key, slot)| !slot.owner.is_pinned() && !is_spared(*key));
            for (key, slot) in candidates.take(SAMPLE_PER_SHARD) {
                // Ties go to the fuller shard. Left to chance, some shards would run out of the
                // flood's keys, and a sample of them would hold only counters worth keeping.
                let rank = (self.worth(slot, now), Reverse(shard.len()));
                if victim.as_ref().is_none_or(|(least, _)| rank < *least) {
                    victim = Some((rank, key));
                }
                sampled += 1;
            }
            if sampled >= SAMPLE {
                break;
            }
        }
        victim.map(|(_, key)| key)
    }

    /// The counter of least worth goes first.
    fn worth(&self, slot: &Slot, now: Moment) -> impl Ord + use<> {
        let held_by_rule = self.occupancy.of(slot.owner);
        let held_by_domain = self.occupancy.of_domain(slot.owner);
        // Without these exceptions, a flood that exhausts each of its keys would push out all others.
        let rule_crowds_others_out = held_by_rule > self.counters() / 4 * 3;
        let domain_crowds_others_out = held_by_domain > self.counters() / 4 * 3;
        let shielded = slot.fullness == Slot::EXHAUSTED && !rule_crowds_others_out;
        (
            !slot.has_expired(now),
            slot.log_entries() <= SHORT_LOG_ENTRIES,
            !domain_crowds_others_out,
            shielded,
            Reverse(held_by_domain),
            Reverse(held_by_rule),
            slot.fullness,
        )
    }
}
