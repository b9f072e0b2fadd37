//! Restrictions: lockouts, leases, fair shares and reservations. They can refuse a call for which the count has room, and
//! have state of their own beside it. Calls without such a limit never come here.

use std::mem;

use super::{
    key::caller_id,
    list::{Check, Checks},
    outcome::Outcome,
};
use crate::engine::{
    algorithm::{
        FairShares, FixedWindow, Lease, LeaseId, Leases, Lockout, Reservation, Reservations, ShareCheck,
        ShareRequest, State,
    },
    clock::{MICROS_PER_SECOND, Moment},
};

#[derive(Clone, Default)]
pub struct Restrictions {
    pub lockout: Lockout,
    pub leases: Leases,
    pub shares: Option<Box<FairShares>>,
    pub reservations: Reservations,
}

/// Which parts of one counter's restrictions a call works on.
#[derive(Clone, Default, PartialEq)]
pub struct RestrictionNeeds {
    pub lockout: bool,
    /// The id under which it takes slots.
    pub lease: Option<LeaseId>,
    /// The caller whose fair share it uses.
    pub caller: Option<u64>,
    /// On a counter that has reservations, those that it makes if it is charged. Their times count from 0.
    pub reservations: Option<Vec<Reservation>>,
    /// Whether it asks for the sum of the estimates that can still be settled.
    pub held: bool,
}

/// The parts that a call needs, as a remote store found them.
#[derive(Clone, Default)]
pub struct RestrictionReport {
    pub lockout: Option<Lockout>,
    /// Only the newest have their true id.
    pub leases: Option<Leases>,
    /// The shares themselves are too many to report.
    pub share: Option<ShareCheck>,
    /// So are the reservations.
    pub held: Option<u64>,
}

/// The restrictions while a call works on it.
#[derive(Default)]
pub struct LoadedRestrictions {
    pub state: Restrictions,
    /// The parts that memory has no room for.
    pub no_room: NoRoom,
    /// Whether a remote store has it, so that memory needs no room for it.
    pub is_reported: bool,
    /// Whether the call started a lockout, or was the first use after one.
    pub lockout_changed: bool,
    /// What the caller's share makes of the call, once that is known.
    pub share: Option<ShareCheck>,
    /// The sum of the open estimates, once that is known.
    pub held: Option<u64>,
}

#[derive(Clone, Copy, Default)]
pub struct NoRoom {
    pub for_lockout: bool,
    pub for_leases: bool,
    pub for_callers: bool,
    pub for_shares: bool,
    pub for_reservations: bool,
    /// For copies of the reservations that a remote store has. They leave room for those of an outage.
    pub for_copies: bool,
}

impl Checks<'_> {
    /// `None` for a counter that has no restrictions.
    pub fn restriction_needs(&self, counter: usize) -> Option<RestrictionNeeds> {
        if !self.has_restrictions {
            return None;
        }
        let reserves = self.reserves_on(counter);
        let needs = RestrictionNeeds {
            reservations: reserves.then(|| self.reservations_on(counter, Moment(0))),
            held: reserves && self.wants_held,
            lockout: self.checks_on(counter).any(|check| check.request.lockout.is_some()),
            caller: self.fair_check(counter).map(|(_, caller)| caller),
            lease: self.lease_id.filter(|_| self.limit_on(counter).is_concurrency()),
        };
        (needs != RestrictionNeeds::default()).then_some(needs)
    }

    /// The first check on a counter that has `fair_by`, and its caller. All of the call's hits are that caller's.
    pub fn fair_check(&self, counter: usize) -> Option<(&Check<'_>, u64)> {
        self.checks_on(counter).find_map(|check| {
            let part = check.request.subject.get(usize::from(check.request.fair_by?))?;
            Some((check, caller_id(part)))
        })
    }

    /// What the call takes on a counter of requests in flight, if it is charged.
    pub fn lease_on(&self, counter: usize, now: Moment) -> Option<Lease> {
        let limit = self.limit_on(counter);
        let slots = self.counters[counter].hits.unsigned_abs();
        let id = self.lease_id.filter(|_| limit.is_concurrency() && slots > 0)?;
        Some(Lease { id, slots, expiry: now.plus(limit.lease) })
    }

    /// Whether not fitting this check is an offence. On a postpaid limit, that holds only for a peek.
    pub fn may_offend(&self, check: &Check<'_>) -> bool {
        let hits = self.counters[check.counter].hits;
        !check.provisional && if check.request.postpaid { hits == 0 } else { hits > 0 }
    }

    /// For a report to a postpaid limit: with so many hits in use before it, or more, it leaves no room for
    /// another, and so is an offence.
    pub fn report_offends_from(&self, check: &Check<'_>) -> Option<u64> {
        let hits = self.counters[check.counter].hits;
        let is_report = check.request.postpaid && hits > 0;
        is_report.then(|| check.request.limit.ceiling.saturating_sub(hits.unsigned_abs()))
    }
}

impl Restrictions {
    pub fn is_empty(&self) -> bool {
        self.lockout.offences == 0
            && self.leases.slots() == 0
            && self.reservations.is_empty()
            && self.shares.as_ref().is_none_or(|shares| shares.size() == 0)
    }

    pub fn advance(&mut self, now: Moment) {
        self.lockout.advance(now);
        self.leases.advance(now);
        self.reservations.advance(now);
        self.shares.take_if(|shares| now >= shares.expiry);
    }
}

impl LoadedRestrictions {
    pub fn reported(report: &RestrictionReport) -> Self {
        let mut restrictions = Self::default();
        restrictions.take_report(report);
        restrictions
    }

    /// Replaces the parts that a remote store has reported.
    pub fn take_report(&mut self, report: &RestrictionReport) {
        self.state.lockout = report.lockout.unwrap_or(self.state.lockout);
        report.leases.iter().for_each(|leases| self.state.leases.clone_from(leases));
        self.share = report.share;
        self.held = report.held;
        self.is_reported = true;
    }

    /// Works out the caller's share, for [`Self::check`]. Even
    /// beside a remote store, memory divides the window among the callers whom
    /// this replica sees, and so is ready to decide alone.
    pub fn check_share(&mut self, checks: &Checks<'_>, counter: usize, window: FixedWindow, now: Moment) {
        let Some((check, request)) = self.share_request(checks, counter) else { return };
        let shares = self.state.shares.get_or_insert_default();
        shares.advance(request.limit, window.end, window.hits);
        self.share.get_or_insert_with(|| shares.check(request, check.hits, window.hits, now));
    }

    /// Adds the call to its caller's demand. A call that only another
    /// limit refused is no demand, since its caller could not use a share for it.
    pub fn note_demand(&mut self, checks: &Checks<'_>, counter: usize, hits: i64, charged: bool) {
        let is_refused_here = self.share.is_some_and(|share| !share.fits);
        if hits != 0
            && (charged || is_refused_here)
            && let Some(((_, request), shares)) =
                self.share_request(checks, counter).zip(self.state.shares.as_mut())
        {
            shares.note(request, hits, charged);
            let taken = if charged { hits } else { 0 };
            self.share.iter_mut().for_each(|share| share.left = share.left.saturating_add_signed(-taken));
        }
    }

    /// Notes the call's estimates, if they have been `charged` to this state.
    pub fn reserve(&mut self, checks: &Checks<'_>, counter: usize, charged: Option<&State>, now: Moment) {
        let reservations = &mut self.state.reservations;
        if let Some(state) = charged.filter(|_| !(self.is_reported && self.no_room.for_copies)) {
            for reservation in checks.reservations_on(counter, now) {
                reservations.reserve(reservation, checks.limit_on(counter), state);
            }
        }
        if checks.wants_held {
            self.held.get_or_insert_with(|| reservations.held(checks.limit_on(counter), now));
        }
    }

    fn share_request<'a>(
        &self,
        checks: &'a Checks<'_>,
        counter: usize,
    ) -> Option<(&'a Check<'a>, ShareRequest<'a>)> {
        let (check, caller) = checks.fair_check(counter)?;
        Some((
            check,
            ShareRequest { limit: check.request.limit, caller, may_add_caller: !self.no_room.for_callers },
        ))
    }

    /// Adds to what the algorithm made of a check.
    pub fn check(&self, check: &Check<'_>, now: Moment, outcome: &mut Outcome) {
        if check.request.limit.is_concurrency() {
            let has_room = self.is_reported || !self.no_room.for_leases || check.hits <= 0;
            outcome.used_before = self.state.leases.slots();
            outcome.fits =
                has_room && check.open_room().is_some_and(|room| room >= outcome.used_before.into());
        }
        // An estimate that could not be settled would let a request cost less than it did.
        if check.request.limit.reserves() && check.hits > 0 && !self.is_reported {
            outcome.fits &= !self.no_room.for_reservations;
        }
        if check.request.fair_by.is_some() && self.share.is_some_and(|share| !share.fits) {
            outcome.is_over_share = mem::take(&mut outcome.fits);
        }
        outcome.locked = check.request.lockout.is_some() && self.state.lockout.is_locked(now);
        outcome.fits &= !outcome.locked || check.hits < 0;
    }

    /// Notes that the caller has used the limit again, and starts a lockout if the call is an offence.
    pub fn update_lockout(
        &mut self,
        checks: &Checks<'_>,
        check: &Check<'_>,
        charged: bool,
        now: Moment,
        outcome: &mut Outcome,
    ) {
        let Some(policy) = check.request.lockout.filter(|_| !outcome.locked) else { return };
        let before = self.state.lockout;
        let lockout = &mut self.state.lockout;
        if charged && check.hits > 0 && (outcome.fits || check.request.postpaid) {
            lockout.resume(now);
        }
        let leaves_no_room =
            checks.report_offends_from(check).is_some_and(|used| outcome.used_before >= used);
        if !outcome.fits && checks.may_offend(check) || charged && leaves_no_room {
            outcome.starts_lockout =
                (self.is_reported || !self.no_room.for_lockout) && lockout.offend(policy, now);
        }
        self.lockout_changed |= *lockout != before;
    }

    /// Corrects the figures that the algorithm gave.
    pub fn show(&self, check: &Check<'_>, now: Moment, outcome: &mut Outcome) {
        if check.request.limit.is_concurrency() {
            outcome.used = self.state.leases.slots();
            outcome.remaining = check.request.limit.capacity.saturating_sub(outcome.used);
            // There is no telling when a request will end.
            (outcome.reset_seconds, outcome.more_in_seconds) = ((!outcome.fits).into(), 1);
        }
        if let Some(share) = self.share.filter(|_| check.request.fair_by.is_some()) {
            outcome.remaining = outcome.remaining.min(share.left);
        }
        outcome.held = self.held.unwrap_or(0);
        let lockout = &self.state.lockout;
        if check.request.lockout.is_some() {
            outcome.offences = lockout.offences.try_into().unwrap_or(u16::MAX);
            outcome.locked = lockout.is_locked(now);
        }
        if outcome.locked {
            let usual = if outcome.is_over_count { outcome.reset_seconds } else { 0 };
            outcome.reset_seconds = lockout.until.since(now).div_ceil(MICROS_PER_SECOND).max(usual);
            (outcome.remaining, outcome.more_in_seconds) = (0, outcome.reset_seconds);
        }
    }
}
