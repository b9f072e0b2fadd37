//! What one call asks of a store: the counters that it touches, and the limits that apply to them.

use std::{
    hash::Hasher,
    iter,
    ops::{Deref, DerefMut},
};

use siphasher::sip::SipHasher13;
use smallvec::SmallVec;

use super::key::{Key, Secret, Stem};
use crate::engine::{
    algorithm::{CountRejected, LeaseId, Level, Limit, LockoutPolicy, MAX_HITS},
    descriptor::{CountBy, Part},
};

/// As many limits as a call usually has.
pub type Few<T> = SmallVec<[T; 4]>;

/// Tells one rule's counters from another's when room has to be made. It is a hash of the rule's
/// name, so that it outlives a reload and a restart. Its last bits depend only on the domain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Owner(pub u16);

impl Owner {
    /// Owners from here on are pinned: their counters are never evicted.
    const FIRST_PINNED: u16 = 0xf000;

    /// Domains whose names hash to the same of these slots share their room as the rules of one domain do.
    pub const DOMAIN_SLOTS: u16 = 32;

    /// The first name is the domain's.
    pub fn named(names: [&str; 3]) -> Self {
        let mut hasher = SipHasher13::new();
        let [domain, _, whole] = names.map(|name| {
            hasher.write(name.as_bytes());
            hasher.write_u8(0xff);
            hasher.finish() as u16
        });
        Self(whole - whole % Self::DOMAIN_SLOTS + domain % Self::DOMAIN_SLOTS).unpinned()
    }

    pub fn domain_slot(self) -> usize {
        usize::from(self.0 % Self::DOMAIN_SLOTS)
    }

    /// The owner for a rule whose counters must never be evicted, such as a metered one.
    pub fn pinned(self) -> Self {
        Self(self.0 | Self::FIRST_PINNED)
    }

    pub fn unpinned(self) -> Self {
        Self(self.0 % Self::FIRST_PINNED)
    }

    pub fn is_pinned(self) -> bool {
        self.0 >= Self::FIRST_PINNED
    }
}

/// The domain of a descriptor, or `None` for the call's own.
pub type HandedTo<'a> = Option<&'a [u8]>;

/// One limit of one descriptor.
#[derive(Clone, Copy)]
pub struct LimitRequest<'a> {
    /// The descriptor's place in the call.
    pub descriptor: usize,
    /// The limit's place in its rule.
    pub position: u8,
    pub handed_to: HandedTo<'a>,
    pub subject: &'a [Part<'a>],
    pub count_by: Option<&'a CountBy>,
    pub limit: &'a Limit,
    pub lockout: Option<&'a LockoutPolicy>,
    /// The place in the subject of the part whose values share the limit.
    pub fair_by: Option<u8>,
    /// The descriptor's own hits; negative for a refund.
    pub hits: i64,
    pub owner: Owner,
    pub count_rejected: CountRejected,
    /// Whether a fixed window counts its own refusals without end, as the Go service does.
    pub counts_as_go: bool,
    pub postpaid: bool,
    pub dry_run: bool,
    pub shadow: bool,
    pub quota: bool,
    /// Whether its rule has no other limit, dry runs aside.
    pub sole_limit: bool,
    /// Whether its limit says `on_reject: enqueue`.
    pub enqueue: bool,
}

impl<'a> LimitRequest<'a> {
    /// The only limit of its descriptor, with none of the options that a rule can give it.
    #[inline]
    pub fn plain(
        descriptor: usize,
        subject: &'a [Part<'a>],
        limit: &'a Limit,
        hits: i64,
        owner: Owner,
    ) -> Self {
        Self {
            descriptor,
            position: 0,
            handed_to: None,
            subject,
            count_by: None,
            lockout: None,
            fair_by: None,
            limit,
            hits,
            owner,
            count_rejected: CountRejected::Never,
            counts_as_go: false,
            postpaid: false,
            dry_run: false,
            shadow: false,
            quota: false,
            sole_limit: true,
            enqueue: false,
        }
    }

    /// Whether its counter needs more than its algorithm's state.
    #[inline]
    pub fn has_restrictions(&self) -> bool {
        self.lockout.is_some()
            || self.fair_by.is_some()
            || self.limit.is_concurrency()
            || self.limit.reserves()
    }

    /// Whether not fitting makes its descriptor OVER_LIMIT.
    #[inline]
    pub fn enforced(&self) -> bool {
        !self.shadow && !self.dry_run
    }
}

pub struct Check<'a> {
    pub request: LimitRequest<'a>,
    /// Its place in [`Checks::counters`].
    pub counter: usize,
    /// The hits that are checked: all that reach the counter.
    pub hits: i64,
    /// The highest level at which they fit.
    pub room: Option<Level>,
    /// Earlier calls wait for its counter, so it does not fit, whatever the level.
    pub held_back: bool,
    /// A refusal is not final, and so charges nothing, whatever the limit says, and is no offence.
    pub provisional: bool,
    /// The next check on the same counter.
    next: Option<usize>,
}

impl Check<'_> {
    /// The hits of all descriptors that reach its counter.
    pub fn hits(&self) -> i64 {
        self.hits
    }

    /// Whether a call that does not fit here may wait for room. A peek or a refund does not.
    pub fn queues(&self) -> bool {
        self.request.enqueue && self.request.enforced() && self.hits > 0
    }

    /// The highest level at which it passes now.
    #[inline]
    pub fn open_room(&self) -> Option<Level> {
        self.room.filter(|_| !self.held_back)
    }

    /// Whether it would fit an empty counter.
    pub fn can_ever_fit(&self) -> bool {
        self.request.limit.room_for(self.hits, None).is_some()
    }

    pub fn hold_back(&mut self) {
        self.held_back = true;
    }

    /// Makes it fit only if so many more calls of its size would fit too.
    pub fn leave_room_for(&mut self, calls: u64) {
        let hits = self.hits.unsigned_abs().saturating_mul(calls.saturating_add(1)).min(MAX_HITS);
        self.room = self.room.min(self.request.limit.room_for(hits as i64, None));
        self.held_back |= self.room.is_none();
    }
}

pub struct Counter {
    pub key: Key,
    /// The check whose limit says how this counter drains.
    pub check: usize,
    /// The hits of all descriptors that reach it.
    pub hits: i64,
}

/// One call's checks, and the counters that they touch. It derefs to the checks.
pub struct Checks<'a> {
    /// The call's. A check may belong to another.
    domain: &'a [u8],
    /// In the order of the call's descriptors.
    pub(super) list: Few<Check<'a>>,
    /// Sorted by key, which is the order to lock them in.
    pub counters: Few<Counter>,
    /// Whether to work out `Outcome::more_in_seconds`, which only the `RateLimit` header needs.
    pub wants_more_in: bool,
    /// Whether any of its limits has restrictions.
    pub has_restrictions: bool,
    /// Whether to work out `Outcome::held`, which takes a look at every reservation.
    pub wants_held: bool,
    /// For the slots that it may take, and the estimates that it may reserve.
    pub lease_id: Option<LeaseId>,
}

impl<'a> Deref for Checks<'a> {
    type Target = [Check<'a>];

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.list
    }
}

impl DerefMut for Checks<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.list
    }
}

impl<'a> Checks<'a> {
    /// Finds the counter of each limit, and adds up the hits of limits that share one.
    /// `requests` come in the order of their descriptors; `deadline` is in microseconds.
    pub fn new(
        secret: &Secret,
        domain: &'a [u8],
        requests: &[LimitRequest<'a>],
        deadline: Option<u64>,
    ) -> Self {
        let mut checks = Self::empty(domain);
        requests.iter().for_each(|&request| checks.add(request));
        checks.find_counters(secret, deadline);
        checks
    }

    /// For a call to this domain. Once its limits are [added](Self::add), it must [find their
    /// counters](Self::find_counters).
    #[inline(always)]
    pub fn empty(domain: &'a [u8]) -> Self {
        Self {
            domain,
            list: Few::new(),
            counters: Few::new(),
            wants_more_in: false,
            has_restrictions: false,
            wants_held: false,
            lease_id: None,
        }
    }

    #[inline(always)]
    pub fn add(&mut self, request: LimitRequest<'a>) {
        self.list.push(Check {
            request,
            counter: 0,
            hits: 0,
            room: None,
            held_back: false,
            provisional: false,
            next: None,
        });
    }

    /// Takes added limits out again.
    pub fn retain(&mut self, keep: impl Fn(&LimitRequest<'a>) -> bool) {
        debug_assert!(self.counters.is_empty(), "counters refer to checks by their places");
        self.list.retain(|check| keep(&check.request));
    }

    /// Gives each check its counter, its hits and its room.
    pub fn find_counters(&mut self, secret: &Secret, deadline: Option<u64>) {
        debug_assert!(self.list.is_sorted_by_key(|check| check.request.descriptor));
        // Most calls have one limit. Given that number, the compiler makes a copy with no loops.
        match self.list.len() {
            1 => self.find_counters_of(1, secret, deadline),
            count => self.find_counters_of(count, secret, deadline),
        }
    }

    #[inline(always)]
    fn find_counters_of(&mut self, count: usize, secret: &Secret, deadline: Option<u64>) {
        let list = &mut self.list[..count];
        let mut last_stem = None;
        for (place, Check { request, .. }) in list.iter().enumerate() {
            let domain = request.handed_to.unwrap_or(self.domain);
            let key = match (request.count_by, &last_stem) {
                _ if request.limit.is_concurrency() => secret.concurrency_key(domain, request),
                (Some(count_by), _) => secret.named_stem(domain, count_by, request.subject).key(request),
                (None, Some((descriptor, stem))) if *descriptor == request.descriptor => {
                    Stem::key(*stem, request)
                }
                _ => {
                    let stem = secret.stem(domain, request.subject);
                    if place + 1 < list.len() {
                        last_stem = Some((request.descriptor, stem));
                    }
                    stem.key(request)
                }
            };
            if request.limit.is_concurrency() || request.limit.reserves() {
                self.lease_id.get_or_insert_with(Secret::new_lease_id);
            }
            self.has_restrictions |= request.has_restrictions();
            self.counters.push(Counter { key, check: place, hits: 0 });
        }
        if list.len() > 1 {
            join_counters(&mut self.counters, list);
        }
        for (index, counter) in self.counters.iter_mut().take(count).enumerate() {
            add_up_hits(counter, index, list);
        }
        set_rooms(list, deadline);
    }

    /// Works out each check's room. A call fits only with a delay
    /// that ends this many microseconds from now, less a margin.
    pub fn set_deadline(&mut self, deadline: Option<u64>) {
        set_rooms(&mut self.list, deadline);
    }

    /// Makes the call a trial: its hits are checked, but not charged.
    pub fn charge_nothing(&mut self) {
        self.counters.iter_mut().for_each(|counter| counter.hits = 0);
        self.wants_held = true;
        // A call that is charged nothing must not start a lockout either.
        self.list.iter_mut().for_each(|check| check.provisional |= check.request.lockout.is_some());
    }

    /// While it is set, a refusal charges nothing.
    pub fn set_provisional(&mut self, provisional: bool) {
        self.list.iter_mut().for_each(|check| check.provisional = provisional);
    }

    /// Whether any limit could make the caller wait.
    pub fn may_delay(&self) -> bool {
        self.list.iter().any(|check| check.request.enforced() && check.request.limit.max_delay > 0)
    }

    /// All checks that share a counter.
    pub fn checks_on(&self, counter: usize) -> impl Iterator<Item = &Check<'a>> {
        let first = &self.list[self.counters[counter].check];
        iter::successors(Some(first), |check| check.next.map(|next| &self.list[next]))
    }

    /// The places of those checks.
    pub(super) fn places_on(&self, counter: usize) -> impl Iterator<Item = usize> {
        iter::successors(Some(self.counters[counter].check), |&place| self.list[place].next)
    }

    /// The domain whose limit this is.
    pub fn domain_of<'s>(&'s self, request: &LimitRequest<'s>) -> &'s [u8] {
        request.handed_to.unwrap_or(self.domain)
    }

    /// The limit that says how a counter drains.
    #[inline]
    pub fn limit_on(&self, counter: usize) -> &'a Limit {
        self.request_on(&self.counters[counter]).limit
    }

    #[inline]
    pub fn request_on(&self, counter: &Counter) -> &LimitRequest<'a> {
        &self.list[counter.check].request
    }
}

/// Sorts the counters, of which each check has its own so far, and leaves one for the checks that share a key.
fn join_counters(counters: &mut Few<Counter>, list: &mut [Check<'_>]) {
    counters.sort_unstable_by_key(|counter| (counter.key, counter.check));
    for pair in counters.windows(2).filter(|pair| pair[0].key == pair[1].key) {
        list[pair[0].check].next = Some(pair[1].check);
    }
    counters.dedup_by_key(|counter| counter.key);
}

/// Adds up the hits of the counter at `index`, and tells its checks.
#[inline(always)]
fn add_up_hits(counter: &mut Counter, index: usize, list: &mut [Check<'_>]) {
    // Only a lease's token frees slots, and a refund does not.
    let is_concurrency = list[counter.check].request.limit.is_concurrency();
    let least = if is_concurrency { 0 } else { i64::MIN };
    let sharing = iter::successors(Some(&list[counter.check]), |check| check.next.map(|next| &list[next]));
    let sum: i128 = sharing.map(|check| i128::from(check.request.hits.max(least))).sum();
    counter.hits = sum.clamp(-i128::from(MAX_HITS), MAX_HITS.into()) as i64;
    let mut next = Some(counter.check);
    while let Some(place) = next {
        let check = &mut list[place];
        check.counter = index;
        check.hits = match counter.hits {
            0 if check.request.postpaid => 1,
            0 if is_concurrency => check.request.hits,
            hits => hits,
        };
        next = check.next;
    }
}

#[inline(always)]
fn set_rooms(list: &mut [Check<'_>], deadline: Option<u64>) {
    for check in list {
        check.room = check.request.limit.room_for(check.hits, deadline);
    }
}
