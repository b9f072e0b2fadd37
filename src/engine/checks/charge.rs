//! Checking and charging a call, given its counters' states.

use smallvec::SmallVec;

use super::{
    list::{Check, Checks, Counter, Few, HandedTo},
    outcome::Outcome,
    restrictions::LoadedRestrictions,
};
use crate::engine::{
    algorithm::{Algorithm, CountRejected, Lease, Level, Limit, MAX_HITS, State},
    clock::Moment,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CheckResult {
    pub admitted: bool,
    /// Whether a remote store gave no answer for some counter.
    pub degraded: bool,
    /// One for each check.
    pub outcomes: Few<Outcome>,
    /// One for each of the call's counters.
    pub charged: Few<bool>,
}

impl CheckResult {
    #[inline(always)]
    pub fn empty() -> Self {
        Self { admitted: false, degraded: false, outcomes: Few::new(), charged: Few::new() }
    }

    /// Keeps each verdict, but shows the counters as a later charge of the same call left them.
    pub fn with_figures_of(mut self, later: &[Outcome]) -> Self {
        for (outcome, &Outcome { used, remaining, reset_seconds, more_in_seconds, .. }) in
            self.outcomes.iter_mut().zip(later)
        {
            *outcome = Outcome { used, remaining, reset_seconds, more_in_seconds, ..*outcome };
        }
        self
    }
}

/// What a call adds to a counter, if it is charged.
#[derive(Clone, Copy)]
pub struct Charge {
    /// Negative for a refund.
    pub hits: i64,
    /// The count that these hits do not take a fixed window beyond. Refused calls stop one past the ceiling, so
    /// that a peek finds the limit spent, but a raised limit is not used up by retries.
    pub stop_at: Option<u64>,
}

impl Charge {
    /// The hits that a counter which holds `level` really takes.
    #[inline]
    pub fn hits_at(self, level: Level) -> i64 {
        let Some(stop_at) = self.stop_at else { return self.hits };
        self.hits.min(Level::from(stop_at).saturating_sub(level) as i64)
    }

    /// The hits that a counter in this state really takes.
    #[inline]
    pub fn hits_on(self, state: &State) -> i64 {
        self.hits_at(state.amounts()[0])
    }
}

/// How a counter's state is to be taken.
#[derive(Clone, Copy, PartialEq)]
pub enum Basis {
    /// Each hit counts `weight` times, for the replicas that we cannot hear from.
    Counted { weight: u16 },
    /// Nothing is known of it, and the verdict is given.
    Assumed { fits: bool },
}

/// A counter while a call works on it.
pub struct LoadedCounter {
    pub state: State,
    pub restrictions: Option<Box<LoadedRestrictions>>,
    pub now: Moment,
    pub basis: Basis,
    pub charged: bool,
    /// Whether its state differs from the stored one for another reason than a charge.
    pub changed: bool,
    /// Some limit had no room for the call, or has none left after it.
    pub exhausted: bool,
}

impl LoadedCounter {
    #[inline]
    pub fn new(state: State, now: Moment) -> Self {
        Self {
            state,
            restrictions: None,
            now,
            basis: Basis::Counted { weight: 1 },
            charged: false,
            changed: false,
            exhausted: false,
        }
    }

    pub fn assumed(state: State, now: Moment, fits: bool) -> Self {
        Self { basis: Basis::Assumed { fits }, ..Self::new(state, now) }
    }

    /// Adds the hits to its state. Leases are taken later, with the other restrictions.
    #[inline(always)]
    fn charge(&mut self, limit: &Limit, charge: Charge) {
        if !limit.is_concurrency() {
            let hits = Charge { hits: self.weighted(charge.hits), ..charge }.hits_on(&self.state);
            self.state.charge(limit, hits, self.now);
        }
        self.charged = true;
    }

    /// The hits of all replicas that these stand for.
    #[inline]
    fn weighted(&self, hits: i64) -> i64 {
        let weight = if let Basis::Counted { weight } = self.basis { weight.into() } else { 1 };
        hits.saturating_mul(weight).clamp(-(MAX_HITS as i64), MAX_HITS as i64)
    }
}

/// Decides a call, charges the counters that its verdict says, and works out each limit's figures.
pub fn check_and_charge(checks: &Checks<'_>, loaded: &mut [LoadedCounter]) -> CheckResult {
    let mut checked = CheckResult::empty();
    check_and_charge_into(&mut checked, checks, checks.len(), loaded);
    checked
}

/// The same into an empty result, which is too large to move cheaply. `count` is the number of checks: where
/// that is a constant, the compiler makes a copy with no loops.
#[inline(always)]
pub fn check_and_charge_into(
    checked: &mut CheckResult,
    checks: &Checks<'_>,
    count: usize,
    loaded: &mut [LoadedCounter],
) {
    debug_assert_eq!((count, loaded.len()), (checks.len(), checks.counters.len()));
    let (list, counters) = (&checks[..count], &checks.counters[..loaded.len()]);
    let limit_of = |counter: &Counter| list[counter.check].request.limit;
    for (counter, current) in counters.iter().zip(&mut *loaded) {
        current.state.advance(limit_of(counter), current.now);
    }
    for check in list {
        checked.outcomes.push(check_one(check, &loaded[check.counter]));
    }
    let outcomes = &mut checked.outcomes[..count];
    if checks.has_restrictions {
        check_restrictions(checks, loaded, outcomes);
    }
    let admitted =
        outcomes.iter().all(|outcome| outcome.fits) || checks.is_admitted(|check| outcomes[check].fits);

    for (check, outcome) in list.iter().zip(&*outcomes) {
        let counter = &counters[check.counter];
        let current = &mut loaded[check.counter];
        let is_locked_out = outcome.locked && !check.request.postpaid && check.hits >= 0;
        if counter.hits != 0
            && !current.charged
            && !is_locked_out
            && is_charged(check, outcome.fits, admitted)
        {
            // Hits that fit stay below any stop, so the usual call does not look for one.
            let stop_at = if outcome.fits { None } else { checks.charge_on(check.counter).stop_at };
            current.charge(limit_of(counter), Charge { hits: counter.hits, stop_at });
        }
    }
    for (check, outcome) in list.iter().zip(&mut *outcomes) {
        let limit = check.request.limit;
        let current = &mut loaded[check.counter];
        outcome.used = limit.hits(current.state.used(limit, current.now));
        outcome.remaining = limit.capacity.saturating_sub(outcome.used);
        outcome.reset_seconds = current.state.reset(limit, outcome.fits, check.room, current.now);
        if let State::FixedWindow(window) = &current.state {
            outcome.window_end = window.end;
        }
        if current.basis == (Basis::Assumed { fits: false }) {
            (outcome.remaining, outcome.reset_seconds) = (0, 1);
        }
        if checks.wants_more_in {
            let more_in = current.state.seconds_until_more(limit, current.now);
            outcome.more_in_seconds = more_in.unwrap_or(u64::MAX).min(outcome.reset_seconds);
        }
        current.exhausted |= !outcome.fits || outcome.remaining == 0;
    }
    if checks.has_restrictions {
        update_restrictions(checks, loaded, outcomes);
    }
    checked.admitted = admitted;
    for current in loaded {
        checked.charged.push(current.charged);
    }
}

/// Lets lockouts, leases and fair shares refuse checks for which the count had room.
fn check_restrictions(checks: &Checks<'_>, loaded: &mut [LoadedCounter], outcomes: &mut [Outcome]) {
    for (index, current) in loaded.iter_mut().enumerate() {
        let LoadedCounter { restrictions: Some(restrictions), state, now, .. } = current else { continue };
        restrictions.state.advance(*now);
        if let State::FixedWindow(window) = state {
            restrictions.check_share(checks, index, *window, *now);
        }
    }
    for (check, outcome) in checks.iter().zip(outcomes) {
        if let LoadedCounter { restrictions: Some(restrictions), now, .. } = &loaded[check.counter] {
            restrictions.check(check, *now, outcome);
        }
    }
}

/// After the charge, notes demand, takes leases, reserves, starts lockouts, and corrects the figures for them.
fn update_restrictions(checks: &Checks<'_>, loaded: &mut [LoadedCounter], outcomes: &mut [Outcome]) {
    for (index, current) in loaded.iter_mut().enumerate() {
        let hits = current.weighted(checks.counters[index].hits);
        let LoadedCounter { restrictions: Some(restrictions), state, now, charged, .. } = current else {
            continue;
        };
        restrictions.note_demand(checks, index, hits, *charged);
        restrictions.reserve(checks, index, charged.then_some(state), *now);
        if let Some(lease) = checks.lease_on(index, *now).filter(|_| *charged) {
            restrictions.state.leases.take(Lease { slots: hits.unsigned_abs(), ..lease });
        }
    }
    for (check, outcome) in checks.iter().zip(&mut *outcomes) {
        if let LoadedCounter { restrictions: Some(restrictions), now, charged, .. } =
            &mut loaded[check.counter]
        {
            restrictions.update_lockout(checks, check, *charged, *now, outcome);
        }
    }
    for (check, outcome) in checks.iter().zip(outcomes) {
        if let LoadedCounter { restrictions: Some(restrictions), now, .. } = &loaded[check.counter] {
            restrictions.show(check, *now, outcome);
        }
    }
}

/// Judges one limit by its counter's level before the charge.
#[inline(always)]
fn check_one(check: &Check<'_>, current: &LoadedCounter) -> Outcome {
    if let Basis::Assumed { fits } = current.basis {
        return Outcome { fits: fits && !check.held_back, ..Outcome::default() };
    }
    let limit = check.request.limit;
    let used = current.state.used(limit, current.now);
    let within = |room: Option<Level>| room.is_some_and(|room| used <= room);
    let fits = within(check.open_room());
    let lacking = check.room.filter(|&room| check.provisional && used > room);
    Outcome {
        fits,
        is_over_count: !fits,
        too_late: !fits && !check.held_back && within(limit.room_for(check.hits, None)),
        used_before: limit.hits(used),
        delay: if fits { limit.delay(used, check.hits) } else { 0 },
        room_in: lacking.map_or(0, |room| current.state.falls_to(limit, room).since(current.now)),
        ..Outcome::default()
    }
}

impl Checks<'_> {
    /// What the call adds to a counter, if it is charged.
    pub fn charge_on(&self, counter: usize) -> Charge {
        let hits = self.counters[counter].hits;
        let requests = || self.checks_on(counter).map(|check| &check.request);
        let stops = hits > 0
            && self.limit_on(counter).algorithm == Algorithm::FixedWindow
            && requests().any(|request| request.count_rejected == CountRejected::Own)
            && !requests().any(|request| {
                request.count_rejected == CountRejected::Always || request.postpaid || request.counts_as_go
            });
        let stop_at = requests().filter(|_| stops).map(|request| request.limit.ceiling + 1).max();
        Charge { hits, stop_at }
    }

    /// The verdict, given which checks fit. Any ordinary descriptor that is over refuses the call;
    /// a domain's quotas do so only all together.
    pub fn is_admitted(&self, fits: impl Fn(usize) -> bool) -> bool {
        let mut indices = 0..;
        let mut quotas = QuotaRoom::default();
        for descriptor in self.list.chunk_by(|a, b| a.request.descriptor == b.request.descriptor) {
            let mut over = false;
            let mut quota = false;
            for (check, index) in descriptor.iter().zip(&mut indices) {
                over |= check.request.enforced() && !fits(index);
                quota |= check.request.quota;
            }
            if over && !quota {
                return false;
            }
            if quota {
                quotas.note(descriptor[0].request.handed_to, !over);
            }
        }
        quotas.0.iter().all(|&(_, has_room)| has_room)
    }

    /// The checks because of which the call was refused, in order.
    pub fn refusers(&self, outcomes: &[Outcome]) -> Few<usize> {
        let is_quota = |check: usize| self.list[check].request.quota;
        let handed_to = |check: usize| self.list[check].request.handed_to;
        let mut known = None;
        let mut has_quota_left = |domain| match known {
            Some((last, has_room)) if last == domain => has_room,
            _ => {
                let fits = |check| !is_quota(check) || handed_to(check) != domain || outcomes[check].fits;
                known.insert((domain, self.is_admitted(fits))).1
            }
        };
        let is_over = |&check: &usize| self.list[check].request.enforced() && !outcomes[check].fits;
        (0..self.list.len())
            .filter(is_over)
            .filter(|&check| !(is_quota(check) && has_quota_left(handed_to(check))))
            .collect()
    }

    /// Whether some limit charges for this refusal, or takes it for an offence, once it is final.
    pub fn charges_refusal(&self, outcomes: &[Outcome]) -> bool {
        let mut checks = self.list.iter().zip(outcomes);
        checks.any(|(check, outcome)| {
            is_finally_charged(check, outcome.fits, false) || check.request.lockout.is_some() && !outcome.fits
        })
    }
}

/// For each domain of a call that has quotas, whether any of them has room.
#[derive(Default)]
struct QuotaRoom<'a>(SmallVec<[(HandedTo<'a>, bool); 1]>);

impl<'a> QuotaRoom<'a> {
    fn note(&mut self, handed_to: HandedTo<'a>, has_room: bool) {
        match self.0.iter_mut().find(|(domain, _)| *domain == handed_to) {
            Some((_, any_has_room)) => *any_has_room |= has_room,
            None => self.0.push((handed_to, has_room)),
        }
    }
}

/// Whether a limit is charged for a call, given whether it fits that limit and whether it is admitted.
#[inline]
pub fn is_charged(check: &Check<'_>, fits: bool, admitted: bool) -> bool {
    (admitted || !check.provisional) && is_finally_charged(check, fits, admitted)
}

/// Likewise, once the verdict is final.
#[inline]
fn is_finally_charged(check: &Check<'_>, fits: bool, admitted: bool) -> bool {
    let by_policy = match check.request.count_rejected {
        CountRejected::Never => fits && admitted,
        CountRejected::Own => !fits || admitted,
        CountRejected::Always => true,
    };
    // A limit in shadow mode lets the request run, and its cost can be settled only on an estimate.
    let reserves_in_shadow = admitted && check.request.shadow && check.request.limit.reserves();
    by_policy || reserves_in_shadow || check.request.postpaid || check.hits < 0
}
