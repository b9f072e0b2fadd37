//! This replica's view of each counter: what the remote store last reported, plus the hits that the store has
//! not seen. No report lowers a view below that.

use std::{
    mem,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{task::JoinHandle, time::Instant};

use super::{
    interface::{Failure, OwnedCounter, RemoteCounter, RemoteReply, Reported, RestrictionWrite, StoreKey},
    pending,
    pending::{Bounds, PendingHits},
    pending_restrictions::PendingRestrictions,
    pending_table::{PendingCounter, PendingTable},
    reservations::PendingReservations,
    sharers::Sharers,
    sightings::Sightings,
};
use crate::{
    engine::{
        algorithm::{Lease, Level, Limit, Reservation, Settled, State},
        checks::{Basis, CheckResult, Checks, Few, Key, LoadedCounter, Settlement, check_and_charge},
        clock::{MICROS_PER_SECOND, Moment},
    },
    store::{MemoryStore, RemoteStats, Store},
};

/// A counter with pending hits takes about as much memory as six without.
const VIEWS_PER_PENDING_COUNTER: usize = 8;
const VIEWS_PER_SIGHTING: usize = 16;
/// However few views there may be.
const MIN_COUNTERS: usize = 4_096;
const REPORT_STRIPES: usize = 16_384;
/// A view that is further ahead than this was kept on a guess of the store's clock that proved wrong.
const MAX_CLOCK_ERROR: u64 = MICROS_PER_SECOND;

pub struct LocalView<K> {
    pub memory: MemoryStore,
    pub pending: PendingTable<K>,
    pub pending_restrictions: PendingRestrictions<K>,
    pub reservations: PendingReservations<K>,
    pub sharers: Sharers,
    pub sightings: Sightings<K>,
    /// The time of the newest report, for a stripe of counters. Replies overtake each other between threads.
    report_times: Box<[AtomicU64]>,
}

/// How counters without a report are decided.
#[derive(Clone, Copy)]
pub struct LocalMode {
    /// Whether each hit counts in the view for the replicas that we cannot hear from, too.
    pub is_divided: bool,
    /// If the store was not asked because counters are synchronised in the background: after how long a
    /// counter that has not been synchronised counts as decided without the store.
    pub overdue_after: Option<Duration>,
}

/// Hits that a call was charged while its reply was late.
pub struct InFlight {
    hits: i64,
    /// A state that holds only these hits.
    state: State,
    mark: Level,
}

impl<K: StoreKey> LocalView<K> {
    pub fn new(memory: MemoryStore, stats: Arc<RemoteStats>, expected_replicas: Option<u16>) -> Self {
        let pending_restrictions = PendingRestrictions::new(stats.clone());
        let one_for = |views: usize| (memory.status().max_counters / views).max(MIN_COUNTERS);
        Self {
            reservations: PendingReservations::new(memory.budget()),
            pending: PendingTable::new(memory.budget(), one_for(VIEWS_PER_PENDING_COUNTER), stats.clone()),
            sightings: Sightings::new(memory.budget(), one_for(VIEWS_PER_SIGHTING), stats),
            sharers: Sharers::new(expected_replicas),
            memory,
            pending_restrictions,
            report_times: (0..REPORT_STRIPES).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    /// Decides a call from the replies that it has, and from the view for the rest. `counters` and `replies`
    /// are in the order of the call's counters. Also returns the hits that are now in flight, by counter.
    pub fn decide(
        &self,
        checks: &Checks<'_>,
        counters: &[RemoteCounter<K>],
        replies: &[Result<Reported, Failure>],
        mode: LocalMode,
    ) -> (CheckResult, Vec<(usize, InFlight)>) {
        debug_assert!(counters.len() == checks.counters.len() && replies.len() == counters.len());
        let mut in_flight = Vec::new();
        let checked = self.memory.with_counters(checks, counters[0].now, |loaded| {
            let before: Few<_> = (counters.iter().zip(replies).zip(&mut *loaded))
                .map(|((counter, reply), view)| {
                    self.prepare(checks, counter, reply.as_ref().ok(), view, mode)
                })
                .collect();
            let mut checked = check_and_charge(checks, loaded);
            for (((counter, reply), view), before) in counters.iter().zip(replies).zip(loaded).zip(before) {
                if let Some((kept, is_newest)) = before.set_aside {
                    let charged = mem::replace(&mut view.state, kept);
                    merge(
                        checks.limit_on(counter.index),
                        &mut view.state,
                        charged,
                        view.now,
                        is_newest,
                        None,
                    );
                    let hits =
                        if view.charged { checks.charge_on(counter.index).hits_at(before.level) } else { 0 };
                    let id = checks.counters[counter.index].key;
                    self.sharers.note(
                        id,
                        checks.limit_on(counter.index),
                        [before.own_level, level_of(view)],
                        hits,
                    );
                }
                self.pending_restrictions.note(checks, counter, view, reply);
                let failure = match reply {
                    _ if checks.limit_on(counter.index).is_concurrency() => continue,
                    Ok(report) if report.charged => continue,
                    Ok(_) => Failure::NotRun,
                    Err(failure) => *failure,
                };
                if view.charged || mode.overdue_after.is_some() {
                    let (hits, waited) = self.note(checks, counter, view, before.level, failure, mode);
                    in_flight.extend(hits.map(|hits| (counter.index, hits)));
                    checked.degraded |= mode.overdue_after.is_some_and(|overdue| waited > overdue);
                }
            }
            checked
        });
        (checked, in_flight)
    }

    /// Puts in `view` the state that the call is to be checked against.
    fn prepare(
        &self,
        checks: &Checks<'_>,
        counter: &RemoteCounter<K>,
        report: Option<&Reported>,
        view: &mut LoadedCounter,
        mode: LocalMode,
    ) -> Before {
        let id = checks.counters[counter.index].key;
        let limit = checks.limit_on(counter.index);
        let mut set_aside = None;
        view.now = report.map_or(counter.now, |report| report.now);
        let mut own_level = 0;
        if let Some(report) = report {
            if !view.state.is_empty() {
                view.state.advance(limit, view.now);
            }
            own_level = level_of(view);
            view.changed = true;
            if let Some((restrictions, reported)) =
                view.restrictions.as_mut().zip(report.restrictions.as_ref())
            {
                restrictions.take_report(reported);
                self.pending_restrictions.apply(id, &mut restrictions.state);
            }
            let is_newest = self.is_newest(id, report.now);
            let merged = self.pending.get(id, |entry| {
                merge(
                    limit,
                    &mut view.state,
                    report.state.clone(),
                    view.now,
                    is_newest,
                    Some((&mut entry.hits, 0)),
                );
            });
            // With nothing pending the report is exact, and the view only follows it.
            if merged.is_none() {
                set_aside = Some((mem::replace(&mut view.state, report.state.clone()), is_newest));
            }
        } else {
            view.basis = Basis::Counted { weight: if mode.is_divided { self.sharers.of(id) } else { 1 } };
        }
        view.state.advance(limit, view.now);
        Before { level: view.state.amounts()[0], own_level, set_aside }
    }

    /// Notes a charge that the store may not have made. Also returns how long the counter has been due.
    fn note(
        &self,
        checks: &Checks<'_>,
        counter: &RemoteCounter<K>,
        view: &LoadedCounter,
        level_before: Level,
        failure: Failure,
        mode: LocalMode,
    ) -> (Option<InFlight>, Duration) {
        let limit = checks.limit_on(counter.index);
        let at = view.state.time_reached(view.now);
        let in_background = mode.overdue_after.is_some();
        let hits = match checks.charge_on(counter.index).hits_at(level_before) {
            _ if !view.charged => 0,
            // More than that would also take away hits that reach the store before the refund does.
            hits if hits < 0 && !in_background => hits.max(-(limit.hits(level_before) as i64)),
            hits => hits,
        };
        let mut charge = InFlight::new(limit, hits, at);
        self.pending.get_or_insert(
            checks.counters[counter.index].key,
            || counter.to_owned(checks),
            |entry| {
                // Some keys name their window, and a reload can change the limit.
                if counter.now > entry.counter.now {
                    entry.counter = counter.to_owned(checks);
                }
                entry.hits.advance(limit, at, level_before);
                if failure == Failure::Late {
                    charge.mark = entry.hits.begin_flight(charge.level(limit));
                    entry.last_used = Instant::now();
                    return (Some(charge), Duration::ZERO);
                }
                if in_background && hits > 0 && limit.algorithm.is_bucket() {
                    entry.hits.add_to_recent(hits.unsigned_abs(), at);
                }
                (None, charge.end(entry, at, failure))
            },
        )
    }

    /// Takes in a reply that came after its call was answered. `after` is the counter as the store now has
    /// it, and `failure` says why the store did not charge the hits that are `in_flight`, if it did not.
    pub fn take_late_reply(
        &self,
        counter: &OwnedCounter<K>,
        now: Moment,
        after: Option<Reported>,
        in_flight: Option<(InFlight, Option<Failure>)>,
    ) {
        self.update(counter, now, after, |entry, at, level| {
            let Some((mut charge, failure)) = in_flight else { return 0 };
            let sent_later = entry.hits.end_flight(charge.level(&counter.limit), charge.mark);
            pending::advance(&mut charge.state, &counter.limit, at, level);
            failure.inspect(|&failure| _ = charge.end(entry, at, failure));
            sent_later
        });
    }

    /// Settles a reservation that the store has never seen. The difference is written back like any other hits.
    pub fn settle_alone(
        &self,
        counter: &OwnedCounter<K>,
        reservation: Reservation,
        settlement: Settlement,
    ) -> Option<Settled> {
        let OwnedCounter { id, ref limit, owner, now, .. } = *counter;
        self.memory.with_reservations(id, limit, owner, now, |reservations, view| {
            reservations.insert(reservation);
            view.advance(limit, now);
            let level = view.amounts()[0];
            let settled = reservations.settle(reservation.id, settlement.cost, limit, view, now)?;
            let hits = settled.hits;
            if hits != 0 {
                view.charge(limit, hits.saturating_mul(i64::from(self.sharers.of(id)) - 1), now);
                let at = view.time_reached(now);
                let charge = InFlight::new(limit, hits, at);
                let note = |entry: &mut PendingCounter<K>| {
                    entry.hits.advance(limit, at, level);
                    charge.end(entry, at, Failure::NotRun)
                };
                self.pending.get_or_insert(id, || counter.clone(), note);
            }
            Some(Settled { used: None, ..settled })
        })
    }

    /// Settles this replica's copy of a reservation that the store has, so that the view is right while the store
    /// does not answer. The store's next report has the last word.
    pub fn settle_copy(&self, counter: &OwnedCounter<K>, settlement: Settlement) {
        let OwnedCounter { id, ref limit, owner, now, .. } = *counter;
        self.memory.with_reservations(id, limit, owner, now, |reservations, view| {
            reservations.settle(settlement.id, settlement.cost, limit, view, now)
        });
    }

    /// If the undoing of a charge fails, its lease is released later, or it would hold its slots to its end.
    pub fn follow_undo(
        self: &Arc<Self>,
        undoing: RemoteReply<()>,
        id: Key,
        key: &K,
        lease: Option<Lease>,
    ) -> JoinHandle<()> {
        let taken = lease.map(|lease| (self.clone(), key.clone(), lease));
        tokio::spawn(async move {
            if let (Err(_), Some((view, key, lease))) = (undoing.await, taken) {
                view.pending_restrictions.add(id, &key, RestrictionWrite::release_of(lease));
            }
        })
    }

    /// Brings a view and its pending hits up to `now`, lets `change` work on those hits, and then takes in the
    /// report. `change` gets the view's time and level, and returns what was sent later than the report.
    /// Returns the view's level before and after.
    pub fn update(
        &self,
        counter: &OwnedCounter<K>,
        now: Moment,
        report: Option<Reported>,
        change: impl FnOnce(&mut PendingCounter<K>, Moment, Level) -> Level,
    ) -> [Level; 2] {
        let mut levels = [0; 2];
        let id = counter.id;
        let limit = &counter.limit;
        self.memory.update(id, limit, counter.owner, now, |view| {
            view.advance(limit, now);
            let at = view.time_reached(now);
            let level = view.amounts()[0];
            let mut report = report.map(|report| (self.is_newest(id, report.now), report));
            let mut take_in = |view: &mut State, pending: Option<(&mut PendingHits, Level)>| {
                if let Some((is_newest, report)) = report.take() {
                    merge(limit, view, report.state, report.now.max(now), is_newest, pending);
                }
            };
            self.pending.get(id, |entry| {
                entry.hits.advance(limit, at, level);
                let sent_later = change(entry, at, level);
                take_in(view, Some((&mut entry.hits, sent_later)));
            });
            take_in(view, None);
            levels = [level, view.amounts()[0]];
        });
        levels
    }

    /// Whether the store has all that was decided without it.
    pub fn is_written(&self) -> bool {
        self.pending.is_written() && self.pending_restrictions.is_written() && self.reservations.is_written()
    }

    /// Notes the time of a report, and returns whether it is later than all before it.
    fn is_newest(&self, id: Key, reported_at: Moment) -> bool {
        self.report_times[id.stripe(REPORT_STRIPES)].fetch_max(reported_at.0, Relaxed) < reported_at.0
    }
}

/// A counter before the call was charged to it.
struct Before {
    level: Level,
    /// What the view had before the report.
    own_level: Level,
    /// The view, while the call is checked against the report alone; and whether that report is the newest.
    set_aside: Option<(State, bool)>,
}

/// What a view holds, be it hits or slots.
fn level_of(view: &LoadedCounter) -> Level {
    let slots = view.restrictions.as_ref().map_or(0, |restrictions| restrictions.state.leases.slots());
    view.state.amounts()[0] + Level::from(slots)
}

impl InFlight {
    fn new(limit: &Limit, hits: i64, at: Moment) -> Self {
        let mut state = State::empty(limit.algorithm);
        state.advance(limit, at);
        state.charge(limit, hits.max(0), at);
        Self { hits, state, mark: 0 }
    }

    fn level(&self, limit: &Limit) -> Level {
        limit.level(self.hits.max(0).unsigned_abs())
    }

    /// Files hits that the store did not charge, or may not have. Returns how long the counter has been due.
    fn end<K>(&self, entry: &mut PendingCounter<K>, at: Moment, failure: Failure) -> Duration {
        let limit = &entry.counter.limit;
        let now = Instant::now();
        entry.last_used = now;
        match failure {
            Failure::Unknown => {
                entry.hits.add_lost(limit, &self.state);
                return Duration::ZERO;
            }
            _ if self.hits < 0 => entry.hits.refund(limit, self.hits.unsigned_abs(), at),
            _ => entry.hits.add_unsent(limit, &self.state),
        }
        if entry.due_since.is_none() {
            entry.next_visit = now;
        }
        now - *entry.due_since.get_or_insert(now)
    }
}

/// Brings `view` within the bounds that the report and the pending hits give. Between them it stays as it is,
/// since it has counted each of this replica's hits exactly once. A report that may be older than the last one
/// never lowers it.
fn merge(
    limit: &Limit,
    view: &mut State,
    mut reported: State,
    now: Moment,
    is_newest: bool,
    mut pending: Option<(&mut PendingHits, Level)>,
) {
    if is_newest && pending.is_none() && !matches!(view, State::SlidingLog(_)) {
        *view = reported;
        return;
    }
    let too_far = now.plus(MAX_CLOCK_ERROR);
    match view {
        State::Bucket(bucket) if bucket.at > too_far => bucket.at = now,
        _ if is_newest && view.window(limit).is_some_and(|(start, _)| start > too_far) => {
            *view = State::empty(limit.algorithm);
            pending.iter_mut().for_each(|(hits, _)| **hits = PendingHits::new(limit));
        }
        _ => {}
    }
    reported.advance(limit, now);
    view.advance(limit, reported.time_reached(now));
    let at = view.time_reached(now);
    let own = view.amounts();
    reported.advance(limit, at);

    let Bounds { least, most } = match pending {
        Some((hits, sent_later)) => {
            hits.advance(limit, at, own[0]);
            hits.bounds(limit, reported.amounts(), sent_later)
        }
        None => Bounds { least: reported.amounts(), most: reported.amounts() },
    };
    let within = |part: usize| if is_newest { own[part].min(most[part]) } else { own[part] }.max(least[part]);
    // A log keeps its own times, which are truer than the few in a report.
    let mut newest = at;
    if let State::SlidingLog(log) = &reported {
        newest = log.newest().unwrap_or(at);
        if view.is_empty() {
            *view = reported;
        }
    }
    view.set_amounts(limit, [within(0), within(1)], newest);
}
