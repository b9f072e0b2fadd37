//! Finding a descriptor's overrides in a few look-ups, however many there are.
//!
//! Each entry of a `match` is hashed, and the sorted hashes are a path in a tree. A descriptor follows only
//! those paths that begin with entries of its own. An override with no `match` lies under its rule's hash.

use std::{
    hash::{BuildHasher, Hash},
    iter,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use dashmap::{DashMap, Entry as MapEntry};
use foldhash::{fast, quality::FixedState};
use ipnet::IpNet;
use smallvec::{SmallVec, smallvec};

use super::{
    Override,
    condition::{Condition, WantedValue, networks_in},
};
use crate::engine::descriptor::KeyValue;

pub type Candidates<T> = SmallVec<[Arc<T>; 2]>;
type Steps = SmallVec<[u64; 8]>;

/// An IPv6 prefix's bit comes after those of IPv4's 33 lengths.
const FIRST_IPV6_BIT: u32 = 33;

/// It holds overrides, or anything that applies where one does.
pub struct OverrideIndex<T> {
    /// By the hash of their path. Callers only look things up, so it need not withstand crafted collisions.
    nodes: DashMap<u64, IndexNode<T>, fast::FixedState>,
    count: AtomicUsize,
    without_match: AtomicUsize,
    /// A bit for each length of prefix that a `match` has ever had.
    prefix_lengths: [AtomicU64; 3],
}

struct IndexNode<T> {
    overrides: SmallVec<[Arc<T>; 1]>,
    /// How many overrides lie here or below.
    users: usize,
}

fn hash(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

/// The hash of each node from the top down to this override's.
fn path_of(definition: &Override) -> Steps {
    let step = |Condition { key, value }: &Condition| match value {
        WantedValue::Text(text) => hash((&**key, &**text)),
        WantedValue::Network(network) => hash((&**key, network)),
    };
    let mut steps: Steps = match &*definition.conditions.0 {
        [] => smallvec![hash(definition.fields.rule.as_deref())],
        conditions => conditions.iter().map(step).collect(),
    };
    steps.sort_unstable();
    let descend = |node: &mut u64, step| {
        *node = hash((*node, step));
        Some(*node)
    };
    steps.into_iter().scan(hash(definition.fields.domain.as_bytes()), descend).collect()
}

impl<T> Default for OverrideIndex<T> {
    fn default() -> Self {
        let prefix_lengths = Default::default();
        Self { nodes: DashMap::default(), count: 0.into(), without_match: 0.into(), prefix_lengths }
    }
}

impl<T: AsRef<Override>> OverrideIndex<T> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count.load(Relaxed) == 0
    }

    /// Makes an override findable.
    pub fn insert(&self, active: &Arc<T>) {
        let definition = T::as_ref(active);
        let conditions = &definition.conditions.0;
        for condition in conditions {
            if let WantedValue::Network(network) = condition.value {
                let bit = first_bit(network) + u32::from(network.prefix_len());
                self.prefix_lengths[bit as usize / 64].fetch_or(1 << (bit % 64), Relaxed);
            }
        }
        for (height, key) in path_of(definition).into_iter().rev().enumerate() {
            let mut node =
                self.nodes.entry(key).or_insert_with(|| IndexNode { overrides: SmallVec::new(), users: 0 });
            node.users += 1;
            node.overrides.extend((height == 0).then(|| active.clone()));
        }
        self.without_match.fetch_add(conditions.is_empty().into(), Relaxed);
        self.count.fetch_add(1, Relaxed);
    }

    /// Takes out an override that was inserted.
    pub fn remove(&self, active: &Arc<T>) {
        let definition = T::as_ref(active);
        for key in path_of(definition) {
            let MapEntry::Occupied(mut entry) = self.nodes.entry(key) else { continue };
            let node = entry.get_mut();
            debug_assert!(node.users > 0, "a node with no users is removed");
            node.users -= 1;
            node.overrides.retain(|other| !Arc::ptr_eq(other, active));
            if node.users == 0 {
                entry.remove();
            }
        }
        self.without_match.fetch_sub(definition.conditions.0.is_empty().into(), Relaxed);
        self.count.fetch_sub(1, Relaxed);
    }

    /// Those whose `domain`, `match` and `rule` hold, whether or not they have ended.
    pub fn find(&self, domain: &[u8], entries: &[impl KeyValue], rule: Option<&str>) -> Candidates<T> {
        let mut found = Candidates::new();
        if self.is_empty() {
            return found;
        }
        self.collect(hash(domain), &self.steps_of(entries, rule), &mut found);
        found.retain(|active| {
            let Override { fields, conditions } = T::as_ref(active);
            fields.domain.as_bytes() == domain
                && fields.rule.as_deref().is_none_or(|wanted| Some(wanted) == rule)
                && conditions.hold_for(entries)
        });
        found
    }

    /// The sorted hashes of all that an override can ask of this descriptor.
    fn steps_of(&self, entries: &[impl KeyValue], rule: Option<&str>) -> Steps {
        let mut steps: Steps = entries.iter().map(|entry| hash((entry.key(), entry.value()))).collect();
        if self.without_match.load(Relaxed) > 0 {
            steps.extend([hash(rule), hash(None::<&str>)]);
        }
        let lengths = self.prefix_lengths.each_ref().map(|bits| bits.load(Relaxed));
        if lengths != [0; 3] {
            for entry in entries {
                let networks = networks_in(entry.value()).flat_map(|inner| around(inner, lengths));
                steps.extend(networks.map(|network| hash((entry.key(), network))));
            }
        }
        steps.sort_unstable();
        steps.dedup();
        steps
    }

    /// Adds the overrides on each path from `parent` that takes only these steps.
    fn collect(&self, parent: u64, steps: &[u64], found: &mut Candidates<T>) {
        for (index, step) in steps.iter().enumerate() {
            let key = hash((parent, step));
            let has_more = self.nodes.view(&key, |_, node| {
                found.extend(node.overrides.iter().cloned());
                node.users > node.overrides.len()
            });
            if has_more == Some(true) {
                self.collect(key, &steps[index + 1..], found);
            }
        }
    }
}

fn first_bit(network: IpNet) -> u32 {
    if network.addr().is_ipv4() { 0 } else { FIRST_IPV6_BIT }
}

/// The networks of these lengths that hold `inner`.
fn around(inner: IpNet, lengths: [u64; 3]) -> impl Iterator<Item = IpNet> {
    let bits = (0..).zip(lengths).flat_map(|(word, bits): (u32, u64)| {
        let remaining = iter::successors(Some(bits), |bits| Some(bits & bits.wrapping_sub(1)));
        remaining.take_while(|bits| *bits != 0).map(move |bits| 64 * word + bits.trailing_zeros())
    });
    bits.filter_map(move |bit| {
        let length =
            bit.checked_sub(first_bit(inner)).filter(|length| *length <= inner.prefix_len().into())?;
        Some(IpNet::new(inner.addr(), length as u8).ok()?.trunc())
    })
}
