//! The descriptors that all threads together saw most, with an even share of the room for each domain, and within
//! that for each group.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    mem,
    sync::Arc,
    time::Instant,
};

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use thread_local::ThreadLocal;

use super::{
    cause::{KeptCause, RefusingLimit},
    sketch::{DescriptorSample, EventCounts, REFUSED, Sighting, SketchSlot, TopSketch, total},
    timeline::{RECENT, Timeline},
};
use crate::engine::{clock, clock::Moment};

const MAX_IN_GROUP: usize = 1_024;

/// A domain, and a name within it.
type GroupKey = Arc<(Bytes, String)>;

type GroupNamer = fn(&DescriptorSample, &KeptCause) -> String;

pub struct Ranking {
    /// Only the collector ever wants another thread's lock, and only to swap a pointer.
    sketches: ThreadLocal<Mutex<Box<TopSketch>>>,
    collected: Mutex<Collected>,
    minutes: u64,
    max_kept: usize,
    name_group: GroupNamer,
}

#[derive(Default)]
struct Collected {
    spare: Box<TopSketch>,
    minute: u64,
    descriptors: HashMap<u64, Tracked>,
    /// Their counts include those of descriptors that were not kept.
    groups: HashMap<GroupKey, Timeline>,
}

struct Tracked {
    sample: DescriptorSample,
    group: GroupKey,
    limit: Option<RefusingLimit>,
    timeline: Timeline,
    first: Moment,
    last: Moment,
}

pub struct Listing {
    /// Each group's first, then each group's second, and so on. The domains take turns.
    pub descriptors: Vec<RankedDescriptor>,
    /// Those of these descriptors.
    pub groups: Vec<RankedGroup>,
}

pub struct RankedDescriptor {
    pub sample: DescriptorSample,
    /// Its place in `Listing::groups`.
    pub group: usize,
    /// The one behind its latest refusal.
    pub limit: Option<RefusingLimit>,
    pub recent: EventCounts,
    /// For as long as the ranking keeps counts.
    pub whole: EventCounts,
    pub first: Moment,
    pub last: Moment,
}

pub struct RankedGroup {
    pub domain: Bytes,
    pub name: String,
    pub recent: EventCounts,
    pub whole: EventCounts,
}

impl Ranking {
    pub(super) fn new(minutes: u64, max_kept: usize, name_group: GroupNamer) -> Self {
        Self { sketches: ThreadLocal::new(), collected: Mutex::default(), minutes, max_kept, name_group }
    }

    /// Never waits, and seldom allocates.
    pub(super) fn add(&self, seen: &Sighting<'_>, group: impl FnOnce() -> u64) {
        if seen.counts != [0; 2]
            && let Some(mut sketch) = self.sketches.get_or_default().try_lock()
        {
            sketch.add(seen, group);
        }
    }

    pub(super) fn collect(&self, minute: u64) {
        drop(self.collected_until(minute));
    }

    fn collected_until(&self, minute: u64) -> MutexGuard<'_, Collected> {
        let mut collected = self.collected.lock();
        let Collected { spare, minute: newest, descriptors, groups } = &mut *collected;
        if minute > *newest {
            *newest = minute;
            descriptors.retain(|_, tracked| tracked.timeline.keep(minute, self.minutes));
            groups.retain(|_, timeline| timeline.keep(minute, self.minutes));
        }
        let minute = *newest;
        let now = (Instant::now(), clock::wall());
        let mut has_news = false;
        for sketch in &self.sketches {
            mem::swap(spare, &mut sketch.lock());
            spare.drain(|id, slot| {
                let sample = slot.sample();
                let group = Arc::new((sample.domain.clone(), (self.name_group)(&sample, &slot.cause)));
                let entry = groups.entry(group);
                let group = entry.key().clone();
                let timeline = entry.or_default();
                [slot.counts, slot.others].into_iter().for_each(|counts| timeline.add(minute, counts));
                let tracked = descriptors.entry(id).or_insert_with(|| Tracked::new(sample, group.clone()));
                tracked.group = group;
                tracked.add(slot, minute, now);
                has_news = true;
            });
        }
        if has_news {
            collected.prune(self.max_kept);
        }
        collected
    }

    pub(super) fn list(&self, minute: u64, most: usize) -> Listing {
        let collected = self.collected_until(minute);
        let sums =
            |timeline: &Timeline| [RECENT, self.minutes].map(|span| timeline.sum(collected.minute, span));
        let mut groups = Vec::new();
        let mut places = HashMap::new();
        let descriptors = collected.in_order().into_iter().take(most).map(|id| {
            let Tracked { sample, group, limit, timeline, first, last } = &collected.descriptors[&id];
            let group = *places.entry(group).or_insert_with(|| {
                let [recent, whole] = collected.groups.get(group).map(sums).unwrap_or_default();
                groups.push(RankedGroup { domain: group.0.clone(), name: group.1.clone(), recent, whole });
                groups.len() - 1
            });
            let [recent, whole] = sums(timeline);
            let sample = sample.clone();
            let limit = limit.clone();
            RankedDescriptor { sample, group, limit, recent, whole, first: *first, last: *last }
        });
        Listing { descriptors: descriptors.collect(), groups }
    }
}

impl Tracked {
    fn new(sample: DescriptorSample, group: GroupKey) -> Self {
        let first = Moment(u64::MAX);
        let last = Moment(0);
        Self { sample, group, limit: None, timeline: Timeline::default(), first, last }
    }

    fn add(&mut self, slot: &SketchSlot, minute: u64, (now, wall): (Instant, Moment)) {
        let [first, last] =
            [slot.first, slot.last].map(|at| Moment(wall.0.saturating_sub(clock::micros(now - at))));
        let was_refused = self.timeline.sum(minute, u64::from(u32::MAX))[REFUSED] > 0;
        let is_refused = slot.counts[REFUSED] > 0;
        if (is_refused, last) >= (was_refused, self.last) {
            self.limit = slot.cause.limit();
        }
        (self.first, self.last) = (self.first.min(first), self.last.max(last));
        self.timeline.add(minute, slot.counts);
    }
}

impl Collected {
    fn prune(&mut self, max_kept: usize) {
        if self.descriptors.len() > max_kept.min(MAX_IN_GROUP) {
            let kept: HashSet<_> = self.in_order().into_iter().take(max_kept).collect();
            self.descriptors.retain(|id, _| kept.contains(id));
        }
        self.groups.retain(|group, _| Arc::strong_count(group) > 1);
    }

    /// The ids, as [`Listing`] orders them, up to [`MAX_IN_GROUP`] of each group. Within a group, the most seen
    /// lately take turns with the most seen in all, so that an earlier flood keeps no present caller out.
    fn in_order(&self) -> Vec<u64> {
        struct Row {
            id: u64,
            group: usize,
            /// Of equals the latest comes first, so that a flood does not keep a new, steady caller out.
            ranks: [Reverse<(u64, Moment)>; 2],
            place: usize,
        }
        let rows = self.descriptors.iter().map(|(id, tracked)| {
            let rank = |span| Reverse((total(tracked.timeline.sum(self.minute, span)), tracked.last));
            let group = Arc::as_ptr(&tracked.group).addr();
            Row { id: *id, group, ranks: [RECENT, u64::from(u32::MAX)].map(rank), place: usize::MAX }
        });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_unstable_by_key(|row| row.group);
        for group in rows.chunk_by_mut(|a, b| a.group == b.group) {
            for turn in 0..2 {
                group.sort_unstable_by_key(|row| (row.ranks[turn], row.id));
                group
                    .iter_mut()
                    .zip(0..)
                    .for_each(|(row, place)| row.place = row.place.min(2 * place + turn));
            }
            group.sort_unstable_by_key(|row| row.place);
            group.iter_mut().zip(0..).for_each(|(row, place)| row.place = place);
        }
        rows.retain(|row| row.place < MAX_IN_GROUP);
        rows.sort_unstable_by_key(|row| (row.place, row.ranks, row.id));
        let mut turns: HashMap<&Bytes, usize> = HashMap::new();
        for row in &mut rows {
            let turn = turns.entry(&self.descriptors[&row.id].group.0).or_default();
            row.place = *turn;
            *turn += 1;
        }
        rows.sort_by_key(|row| row.place);
        rows.into_iter().map(|row| row.id).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        engine::descriptor::{Descriptor, Entry},
        server::status::activity::HOUR,
    };

    /// Each domain is a group.
    fn ranking(max_kept: usize) -> Ranking {
        Ranking::new(HOUR, max_kept, |_, _| String::new())
    }

    fn count(ranking: &Ranking, id: u64, domain: &str, counts: EventCounts) {
        let descriptor = &Descriptor::default();
        let at = Instant::now();
        let group = domain.bytes().fold(0_u64, |hash, byte| hash.wrapping_mul(31) + u64::from(byte));
        ranking
            .add(&Sighting { id, domain: domain.as_bytes(), descriptor, counts, at, cause: None }, || group);
    }

    #[test]
    fn threads_add_up_and_counts_are_recent_for_five_whole_minutes_and_kept_for_sixty() {
        let ranking = ranking(10);
        let counts = |minute| ranking.list(minute, 1).descriptors.pop().map(|it| [it.recent, it.whole]);
        count(&ranking, 1, "d", [1, 0]);
        std::thread::scope(|scope| drop(scope.spawn(|| count(&ranking, 1, "d", [1, 0]))));
        assert_eq!(counts(0), Some([[2, 0], [2, 0]]));
        count(&ranking, 1, "d", [0, 1]);
        assert_eq!(counts(5), Some([[2, 1], [2, 1]]));
        assert_eq!(counts(6), Some([[0, 1], [2, 1]]));
        assert_eq!(counts(60), Some([[0, 0], [2, 1]]));
        assert_eq!(counts(61), Some([[0, 0], [0, 1]]));
        assert_eq!(counts(66), None);
        assert!(ranking.collected_until(66).groups.is_empty());
    }

    #[test]
    fn a_slow_caller_rises_above_a_flood_in_bounded_memory() {
        let ranking = ranking(4_096);
        let mut random = fastrand::Rng::with_seed(2);
        for round in 0..40 {
            if round >= 20 {
                count(&ranking, 1, "d", [0, 1]);
            }
            (0..200).for_each(|_| count(&ranking, random.u64(..), "d", [1, 0]));
            ranking.collect(0);
        }
        let Listing { descriptors, groups } = ranking.list(0, usize::MAX);
        assert_eq!((descriptors.len(), groups[0].whole), (1_024, [8_000, 20]));
        assert!(matches!(descriptors[0].whole, [0, 10..=20]));
    }

    #[test]
    fn heavy_callers_keep_out_neither_another_group_nor_those_who_come_later() {
        let ranking = ranking(100);
        count(&ranking, 1_000, "quiet", [1, 0]);
        (0..200).for_each(|id| count(&ranking, id, "flood", [500, 0]));
        ranking.collect(0);
        count(&ranking, 1_001, "flood", [2, 0]);
        let listed = ranking.list(30, usize::MAX).descriptors;
        assert_eq!(listed.len(), 100);
        assert_eq!([0, 1, 2].map(|place| listed[place].whole[REFUSED]), [2, 1, 500]);
    }

    #[test]
    fn heavy_callers_on_many_rules_of_one_domain_keep_no_other_domain_out() {
        let ranking = Ranking::new(HOUR, 100, |sample, _| super::super::keys_of(&sample.descriptor));
        let mut random = fastrand::Rng::with_seed(3);
        let mut count = |domain: &str, rule: u64, calls| {
            let entries = vec![Entry { key: rule.to_string().into(), value: Bytes::new() }];
            let descriptor = &Descriptor { entries, ..Descriptor::default() };
            let id = random.u64(..);
            let seen = Sighting {
                id,
                domain: domain.as_bytes(),
                descriptor,
                counts: [calls, 0],
                at: Instant::now(),
                cause: None,
            };
            ranking.add(&seen, || rule);
        };
        for rule in 0..40_000 {
            count("search", rule, 500);
            if rule % 1_000 == 999 {
                count("payments", 0, 1);
            }
        }
        let listed = ranking.list(0, usize::MAX).descriptors;
        assert_eq!(
            (listed.len(), listed.iter().filter(|it| it.sample.domain == "payments").count()),
            (100, 40)
        );
    }

    #[test]
    fn a_hundred_thousand_groups_take_no_more_room_than_one() {
        let ranking = ranking(100);
        for id in 0..100_000 {
            count(&ranking, id, &id.to_string(), [1, 0]);
            if id % 5_000 == 0 {
                ranking.collect(0);
            }
        }
        let collected = ranking.collected_until(0);
        assert_eq!((collected.descriptors.len(), collected.groups.len()), (100, 100));
    }
}
