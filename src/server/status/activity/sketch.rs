//! One thread's count of the descriptors that it sees most, in bounded memory.
//!
//! Each descriptor belongs to a group, such as its rule. The domains in a full set share its slots evenly, and
//! the groups of a domain share that domain's.
//! Within a group, a new descriptor takes the lightest slot with a chance of 1 in its weight, and inherits
//! that weight. A flood of one-off keys therefore seldom costs a copy, and leaves alone both heavy slots and
//! other groups.

use std::{hash::BuildHasher, time::Instant};

use bytes::{Buf, Bytes};
use foldhash::fast::FixedState;

use super::cause::{Cause, KeptCause};
use crate::engine::descriptor::{Descriptor, Entry, OwnLimit};

/// Enough for the thousand callers that a rule may keep, even if they all come between two collections.
const SETS: usize = 256;
const WAYS: usize = 8;

/// The bits of a group's number that come from its domain. No address has them.
const DOMAIN_BITS: u64 = 0xffff << 48;

/// Of the domain and entries together, with two bytes for the length of each field.
const MAX_BYTES: usize = 2048;

/// How often a descriptor was refused, and how often it would have been. Other events use the first.
pub type EventCounts = [u64; 2];
pub const REFUSED: usize = 0;
pub const SHADOWED: usize = 1;

pub fn add_counts(sum: &mut EventCounts, counts: EventCounts) {
    *sum = [REFUSED, SHADOWED].map(|column| sum[column].saturating_add(counts[column]));
}

pub fn total(counts: EventCounts) -> u64 {
    counts[REFUSED].saturating_add(counts[SHADOWED])
}

pub struct Sighting<'a> {
    pub id: u64,
    pub domain: &'a [u8],
    pub descriptor: &'a Descriptor,
    pub counts: EventCounts,
    pub at: Instant,
    /// Only a refusal has one.
    pub cause: Option<&'a Cause<'a>>,
}

#[derive(Clone)]
pub struct DescriptorSample {
    pub domain: Bytes,
    pub descriptor: Descriptor,
    pub truncated: bool,
}

pub struct TopSketch {
    /// An id and a weight for each slot, apart from the slots so that a look-up reads little memory.
    index: Vec<[(u64, u64); WAYS]>,
    groups: Vec<[u64; WAYS]>,
    slots: Vec<SketchSlot>,
    random: fastrand::Rng,
}

pub struct SketchSlot {
    /// Since it took the slot, so never too many.
    pub counts: EventCounts,
    /// Of the descriptors in its group that have no slot.
    pub others: EventCounts,
    pub first: Instant,
    pub last: Instant,
    pub cause: KeptCause,
    fields: Vec<u8>,
    limit: Option<OwnLimit>,
    truncated: bool,
}

impl Default for TopSketch {
    fn default() -> Self {
        let now = Instant::now();
        let slot = |_| SketchSlot {
            counts: [0; 2],
            others: [0; 2],
            first: now,
            last: now,
            cause: KeptCause::default(),
            fields: Vec::new(),
            limit: None,
            truncated: false,
        };
        Self {
            index: vec![Default::default(); SETS],
            groups: vec![Default::default(); SETS],
            slots: (0..SETS * WAYS).map(slot).collect(),
            random: fastrand::Rng::with_seed(0),
        }
    }
}

impl TopSketch {
    /// `group` is asked for only if the descriptor has no slot.
    pub fn add(&mut self, seen: &Sighting<'_>, group: impl FnOnce() -> u64) {
        let set = seen.id as usize % SETS;
        let known = self.index[set].iter().position(|&(held, weight)| held == seen.id && weight > 0);
        let group = || group() & !DOMAIN_BITS | FixedState::default().hash_one(seen.domain) & DOMAIN_BITS;
        let Some(way) = known.or_else(|| self.take_slot(set, group(), seen)) else { return };
        let (id, weight) = &mut self.index[set][way];
        let slot = &mut self.slots[set * WAYS + way];
        (*id, *weight, slot.last) = (seen.id, weight.saturating_add(total(seen.counts)), seen.at);
        add_counts(&mut slot.counts, seen.counts);
        // A real refusal says more than a dry run's.
        if let Some(cause) = seen.cause.filter(|_| seen.counts[REFUSED] > 0 || slot.counts[REFUSED] == 0) {
            slot.cause.update(cause, known.is_none());
        }
    }

    fn take_slot(&mut self, set: usize, group: u64, seen: &Sighting<'_>) -> Option<usize> {
        let ways = &mut self.index[set];
        let groups = &mut self.groups[set];
        let slots = &mut self.slots[set * WAYS..][..WAYS];
        let is_full = ways[WAYS - 1].1 > 0;
        let giver = if is_full { giving_group(groups, group) } else { None };
        let keeps_to_domain = is_full && groups.iter().any(|held| share_a_domain(*held, group));
        let may_take =
            |held: u64| giver.map_or(!keeps_to_domain || share_a_domain(held, group), |giver| held == giver);
        let candidates = (0..WAYS).filter(|&way| may_take(groups[way]));
        let way = candidates.min_by_key(|&way| ways[way].1)?;
        let weight = ways[way].1;
        let events = total(seen.counts);
        let is_own = giver == Some(group);
        if giver.is_some() && !is_own {
            ways[way].1 = 0;
        } else if self.random.u64(..weight.saturating_add(events)) >= events {
            if is_own {
                add_counts(&mut slots[way].others, seen.counts);
            }
            return None;
        }
        let mut left = std::mem::take(&mut slots[way].others);
        add_counts(&mut left, slots[way].counts);
        groups[way] = group;
        if let Some(heir) = groups.iter().position(|held| Some(*held) == giver) {
            add_counts(&mut slots[heir].others, left);
        }
        slots[way].store(seen);
        Some(way)
    }

    /// Hands over each slot that is in use with its id, and starts afresh.
    pub fn drain(&mut self, mut take: impl FnMut(u64, &SketchSlot)) {
        let held = self.index.as_flattened().iter().zip(&self.slots);
        held.filter(|((_, weight), _)| *weight > 0).for_each(|((id, _), slot)| take(*id, slot));
        self.index.fill(Default::default());
    }
}

/// Whose slot a new descriptor of `group` may get in a full set. `None` is any of its domain or, if that has
/// none, anyone's.
fn giving_group(groups: &[u64; WAYS], group: u64) -> Option<u64> {
    let size = |group: u64| groups.iter().filter(|held| **held == group).count();
    let domain_size = |group: u64| groups.iter().filter(|held| share_a_domain(**held, group)).count();
    let of_own_domain = domain_size(group);
    if of_own_domain < WAYS / 2 {
        let richest = groups.iter().copied().max_by_key(|held| (domain_size(*held), size(*held)));
        if let Some(richest) = richest.filter(|richest| domain_size(*richest) > of_own_domain + 1) {
            return Some(richest);
        }
    }
    let own = size(group);
    let neighbours = groups.iter().copied().filter(|held| share_a_domain(*held, group));
    let largest = (own < WAYS / 2).then(|| neighbours.max_by_key(|held| size(*held))).flatten();
    largest.filter(|largest| size(*largest) > own + 1).or((own > 0).then_some(group))
}

fn share_a_domain(group: u64, other: u64) -> bool {
    (group ^ other) & DOMAIN_BITS == 0
}

impl SketchSlot {
    fn store(&mut self, &Sighting { domain, descriptor, at, .. }: &Sighting<'_>) {
        self.fields.clear();
        (self.counts, self.limit, self.first) = ([0; 2], descriptor.limit, at);
        let entries = descriptor.entries.iter().flat_map(|entry| [&entry.key[..], &entry.value]);
        self.truncated = ![domain].into_iter().chain(entries).all(|field| {
            let Some(room) = MAX_BYTES.checked_sub(self.fields.len() + 2) else { return false };
            let kept = &field[..field.len().min(room)];
            self.fields.extend((kept.len() as u16).to_be_bytes());
            self.fields.extend(kept);
            kept.len() == field.len()
        });
    }

    pub fn sample(&self) -> DescriptorSample {
        let mut rest = Bytes::copy_from_slice(&self.fields);
        let mut field = || rest.try_get_u16().ok().map(|length| rest.split_to(length.into()));
        let domain = field().unwrap_or_default();
        let entries =
            std::iter::from_fn(|| Some(Entry { key: field()?, value: field().unwrap_or_default() }));
        let descriptor =
            Descriptor { entries: entries.collect(), limit: self.limit, ..Descriptor::default() };
        DescriptorSample { domain, descriptor, truncated: self.truncated }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl TopSketch {
        fn count(&mut self, id: u64, group: u64, domain: &[u8], descriptor: &Descriptor) {
            let seen = Sighting { id, domain, descriptor, counts: [1, 0], at: Instant::now(), cause: None };
            self.add(&seen, || group);
        }
    }

    fn user(value: impl Into<Bytes>) -> Descriptor {
        Descriptor { entries: vec![Entry { key: "user".into(), value: value.into() }], ..Default::default() }
    }

    #[test]
    fn callers_with_a_thousandth_of_a_flood_are_found_even_if_they_come_late() {
        let mut sketch = TopSketch::default();
        let mut random = fastrand::Rng::with_seed(1);
        let one_off = user("one-off");
        let heavy = user("heavy");
        for call in 0..400_000 {
            sketch.count(random.u64(..), 0, b"d", &one_off);
            if call >= 100_000 && call % 1_000 < 10 {
                sketch.count(call % 1_000, 0, b"d", &heavy);
            }
        }
        let mut found = Vec::new();
        sketch.drain(|_, slot| found.push((slot.counts[0], slot.sample().descriptor)));
        found.sort_by_key(|(count, _)| std::cmp::Reverse(*count));
        assert!(found[..10].iter().all(|(count, who)| *who == heavy && (2..=300).contains(count)));
        sketch.drain(|_, _| panic!("it was drained"));
    }

    #[test]
    fn a_flood_keeps_no_other_group_out_and_each_group_has_its_exact_total() {
        let mut sketch = TopSketch::default();
        let mut random = fastrand::Rng::with_seed(1);
        let flood = user("flood");
        let rare = user("rare");
        for call in 0..100_000 {
            sketch.count(random.u64(..), 1, b"d", &flood);
            if call % 2_000 == 1_999 {
                sketch.count(call / 2_000, 2, b"d", &rare);
            }
        }
        let mut totals = [0; 2];
        let mut rare_ones = 0;
        sketch.drain(|_, slot| {
            let is_rare = slot.sample().descriptor == rare;
            totals[usize::from(is_rare)] += slot.counts[0] + slot.others[0];
            rare_ones += usize::from(is_rare);
        });
        assert_eq!((totals, rare_ones), ([100_000, 50], 50));
    }

    #[test]
    fn a_burst_of_five_hundred_callers_is_kept_whole() {
        let mut sketch = TopSketch::default();
        let mut random = fastrand::Rng::with_seed(1);
        let mut kept = 0;
        (0..500).for_each(|_| sketch.count(random.u64(..), 0, b"d", &user("one")));
        sketch.drain(|_, _| kept += 1);
        assert_eq!(kept, 500);
    }

    #[test]
    fn a_long_descriptor_is_cut() {
        let whole = MAX_BYTES - "duser".len() - 6;
        for (length, truncated) in [(whole, false), (whole + 1, true), (1 << 20, true)] {
            let mut sketch = TopSketch::default();
            sketch.count(0, 0, b"d", &user("x".repeat(length)));
            let sample = sketch.slots[0].sample();
            assert_eq!((sample.descriptor, sample.truncated), (user("x".repeat(whole)), truncated));
            assert_eq!(sketch.slots[0].fields.len(), MAX_BYTES);
        }
    }
}
