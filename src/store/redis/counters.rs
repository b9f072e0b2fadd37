//! Packing jobs for `lua/main.lua`, and reading its replies. Numbers travel as doubles, which hold
//! each of them exactly.

use bytes::BufMut;
use redis::Value;
use smallvec::{SmallVec, smallvec};

use super::{
    job::{Job, Task},
    keys::RedisKey,
    lua,
    lua::{Parts, REMOVE},
    marks,
    packed::{Operation, Packed, time},
    quotas::Quotas,
    restrictions,
    restrictions::take,
};
use crate::{
    engine::{
        algorithm::{
            Algorithm, Bucket, FixedWindow, Level, Limit, MAX_HITS, SlidingCounter, SlidingLog, State,
        },
        checks::{Charge, Check, Few, is_charged},
        clock::Moment,
    },
    store::{
        Receipt,
        remote::{Delta, Failure, Group, RemoteCounter, Reported, Reports, RestrictionWrite},
    },
};

/// The scripts' own numbers for the ways to keep a counter.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    GoCount = 1,
    FixedWindow = 2,
    SlidingCounter = 3,
    SlidingLog = 4,
    Bucket = 5,
    /// A calendar's window that an anchor has moved. It has four more parameters.
    MovableWindow = 6,
    Leases = 16,
}

impl Kind {
    fn parts(self) -> Parts {
        match self {
            Self::FixedWindow => Parts::FIXED_WINDOW,
            Self::GoCount | Self::SlidingCounter | Self::MovableWindow => Parts::OTHER_WINDOWS,
            Self::SlidingLog => Parts::LOG,
            Self::Bucket => Parts::BUCKET,
            Self::Leases => Parts::LEASES,
        }
    }
}

/// The job that checks and charges a group. With a receipt and its key, it
/// notes the call's id there when it admits the call, and does nothing if
/// the id is already there.
pub fn check_and_charge(
    group: &Group<'_, '_, RedisKey>,
    receipt: Option<(Receipt<'_>, Vec<u8>)>,
    shared_in: Option<u16>,
) -> Job {
    let Group { checks, counters, recorded, .. } = *group;
    let is_whole = group.is_whole();
    if let ([counter], None) = (counters, &receipt)
        && let Some(job) = single_check(group, counter, shared_in)
    {
        return job;
    }
    let mut numbered: Few<_> = (1..)
        .zip(counters)
        .flat_map(|(number, counter)| checks.checks_on(counter.index).map(move |check| (number, check)))
        .collect();
    numbered.sort_by_key(|(_, check)| check.request.descriptor);
    let quotas = if is_whole { Quotas::of(checks) } else { Quotas::default() };

    let operation = if receipt.is_some() { Operation::CheckAndChargeOnce } else { Operation::CheckAndCharge };
    let mut packed = Packed::new(operation, recorded, [counters.len(), numbered.len(), quotas.count]);
    for counter in counters {
        let limit = checks.limit_on(counter.index);
        let charge = checks.charge_on(counter.index);
        put_counter(&mut packed, &counter.key, limit, charge, LogDetail::wanted(group, counter));
    }
    for &(number, check) in &numbered {
        packed.bytes.put_u32_le(number);
        packed.bytes.put_u32_le(if is_whole { quotas.role(check) } else { 0 });
        packed.bytes.put_u8(policy(check));
        room(check).into_iter().for_each(|number| packed.bytes.put_f64_le(number));
    }
    if counters.iter().any(|counter| counter.key.restrictions.is_some()) {
        for counter in counters {
            restrictions::put_counter(&mut packed, &counter.key, checks.charge_on(counter.index).hits);
        }
        numbered.iter().for_each(|(_, check)| restrictions::put_check(&mut packed, checks, check));
    }
    if let Some((receipt, key)) = receipt {
        packed.bytes.extend(receipt.id.as_bytes());
        packed.keys.push(key);
    } else {
        let refunded = counters.iter().filter(|counter| checks.counters[counter.index].hits < 0);
        refunded.for_each(|counter| marks::put_mark(&mut packed, &counter.key));
    }
    packed.into_job(shared_in)
}

/// A job for `lua/single.lua`, if the counter has one limit and its kind has such a script.
fn single_check(
    group @ &Group { checks, recorded, .. }: &Group<'_, '_, RedisKey>,
    RemoteCounter { index, key, .. }: &RemoteCounter<RedisKey>,
    shared_in: Option<u16>,
) -> Option<Job> {
    let mut on_counter = checks.checks_on(*index);
    let check = on_counter.next().filter(|_| on_counter.next().is_none() && key.restrictions.is_none())?;
    let limit = check.request.limit;
    let Charge { hits, stop_at } = checks.charge_on(*index);
    if hits < 0 && key.has_mark {
        return None;
    }
    let (kind, [first, second, third]) = kind_of(key, limit, &LogDetail::default());
    let script = match kind {
        Kind::FixedWindow => &lua::SINGLE_FIXED_WINDOW,
        Kind::SlidingCounter => &lua::SINGLE_SLIDING_COUNTER,
        Kind::Bucket => &lua::SINGLE_BUCKET,
        _ => return None,
    };
    let [whole, fraction] = room(check);
    let numbers = [
        time(recorded),
        hits as f64,
        limit.period.micros() as f64,
        first,
        second,
        third,
        whole,
        fraction,
        stop(stop_at),
    ];
    let is_admitted_anyway = !group.is_whole() || !check.request.enforced();
    let cases = [(true, true), (false, is_admitted_anyway)];
    let mut packed = Vec::with_capacity(size_of_val(&numbers) + cases.len());
    numbers.into_iter().for_each(|number| packed.put_f64_le(number));
    for (fits, admitted) in cases {
        packed.put_u8((hits != 0 && is_charged(check, fits, admitted)).into());
    }
    Some(Job::on(key.bytes.clone(), Task::Script { script, args: smallvec![packed], shared_in }))
}

pub fn write_restriction(
    key: &RedisKey,
    write: RestrictionWrite,
    recorded: Option<Moment>,
    shared_in: Option<u16>,
) -> Job {
    let start = |operation| Packed::beside(&key.bytes, operation, recorded);
    let mut packed;
    match write {
        RestrictionWrite::Lockout(lockout) => {
            packed = start(Operation::MergeLockout);
            restrictions::put_lockout(&mut packed, lockout);
            packed.keys.extend(key.restriction_keys().next());
        }
        RestrictionWrite::Take(lease) => {
            packed = start(Operation::TakeLease);
            packed.put_numbers(&[lease.expiry.0]);
            restrictions::put_lease(&mut packed, lease.id, lease.slots);
        }
        RestrictionWrite::Release { id, slots } => {
            packed = start(Operation::ReleaseLease);
            restrictions::put_lease(&mut packed, id, slots);
        }
    }
    packed.into_job(shared_in)
}

/// A log takes several commands, and a refund may remove an entry for each of its hits.
fn weight_of(limit: &Limit, hits: i64) -> usize {
    match limit.algorithm {
        Algorithm::SlidingWindowLog => 4 + (hits.min(0).unsigned_abs() / 16).min(1_024) as usize,
        _ => 1,
    }
}

/// `operation` is a write-back, or one that begins with it.
pub fn write_back(
    operation: Operation,
    key: &RedisKey,
    limit: &Limit,
    delta: &Delta,
    recorded: Option<Moment>,
) -> Packed {
    let mut packed = Packed::new(operation, recorded, [1, 0, 0]);
    let refund = -(delta.refund as i64);
    put_counter(&mut packed, key, limit, Charge { hits: refund, stop_at: None }, LogDetail::default());
    let (start, end) = delta.added.window(limit).unwrap_or_default();
    let not_before = if key.is_go_key || delta.added.is_empty() { 0 } else { start.0 };
    let refund_until = if key.is_go_key { u64::MAX } else { delta.refund_until.0 };
    let numbers: Vec<u64> = match &delta.added {
        State::FixedWindow(window) => vec![end.0, window.hits],
        State::SlidingCounter(windows) => vec![end.0, windows.current, windows.previous],
        State::SlidingLog(log) => log.entries().flat_map(|(at, hits)| [at.0, hits]).collect(),
        State::Bucket(bucket) => {
            let [whole, fraction] = split(bucket.level, limit).map(|number| number as u64);
            let (since, recent) =
                delta.recent.map_or((bucket.at, [whole, fraction]), |(since, hits)| (since, [hits, 0]));
            vec![since.0, recent[0], recent[1], bucket.at.0, whole, fraction]
        }
    };
    packed.weight *= if let State::SlidingLog(log) = &delta.added { 1 + log.entry_count() } else { 1 };
    packed.put_numbers(&[not_before, refund_until]);
    packed.put_numbers(&numbers);
    packed
}

/// Takes back the charge that followed `report`.
pub fn undo(key: &RedisKey, limit: &Limit, hits: i64, report: &Reported, recorded: Option<Moment>) -> Packed {
    let mut packed = Packed::new(Operation::Undo, recorded, [1, 0, 0]);
    put_counter(&mut packed, key, limit, Charge { hits, stop_at: None }, LogDetail::default());
    if key.restrictions.is_some() {
        restrictions::put_counter(&mut packed, key, hits);
    }
    let (time, level) = match &report.state {
        State::FixedWindow(FixedWindow { end, .. }) | State::SlidingCounter(SlidingCounter { end, .. }) => {
            (*end, 0)
        }
        State::SlidingLog(log) => (log.newest().unwrap_or_default().max(report.now), 0),
        State::Bucket(Bucket { at, level, .. }) => (*at, *level),
    };
    packed.put_numbers(&[time.0]);
    split(level, limit).into_iter().for_each(|number| packed.bytes.put_f64_le(number));
    if key.restrictions.is_some() {
        let lockout = report.restrictions.as_ref().and_then(|restrictions| restrictions.lockout);
        packed.bytes.put_u8(lockout.is_some_and(|lockout| !lockout.resumed).into());
    }
    packed
}

pub fn probe(key: Vec<u8>) -> Job {
    Packed::beside(&key, Operation::Probe, None).into_job(None)
}

pub fn remove(key: Vec<u8>) -> Job {
    Job::on(key, Task::Script { script: &REMOVE, args: SmallVec::new(), shared_in: None })
}

fn stop(stop_at: Option<u64>) -> f64 {
    stop_at.unwrap_or(MAX_HITS) as f64
}

/// The highest level at which a check fits, or -1 if it fits at none.
fn room(check: &Check<'_>) -> [f64; 2] {
    check.open_room().map_or([-1.0, 0.0], |room| split(room, check.request.limit))
}

/// What a log is to report beside the hits that the verdict depends on.
#[derive(Default)]
pub struct LogDetail {
    /// When more of this capacity will remain.
    capacity: Option<u64>,
    /// The times of hits from all over the log.
    shape: bool,
}

impl LogDetail {
    fn wanted(group: &Group<'_, '_, RedisKey>, counter: &RemoteCounter<RedisKey>) -> Self {
        let checks = group.checks;
        if checks.limit_on(counter.index).algorithm != Algorithm::SlidingWindowLog {
            return Self::default();
        }
        // Of the limits on one counter, clients are told of the smallest.
        let told_of =
            checks.checks_on(counter.index).filter(|check| checks.wants_more_in && check.request.enforced());
        let capacity = told_of.map(|check| check.request.limit.capacity).min();
        Self { capacity, shape: group.recorded.is_none() && group.is_new(counter) }
    }
}

/// How the scripts keep this counter, with the three numbers that the kind's `parameters` name there.
fn kind_of(key: &RedisKey, limit: &Limit, detail: &LogDetail) -> (Kind, [f64; 3]) {
    let period = &limit.period;
    let now = key.now;
    match limit.algorithm {
        Algorithm::FixedWindow if key.is_go_key => {
            // A whole period, as envoyproxy/ratelimit keeps it, covers replicas whose clocks lag.
            let end = period.window_end(now);
            (Kind::GoCount, [end.0, period.micros().max(end.since(now)), 0].map(|number| number as f64))
        }
        Algorithm::FixedWindow if period.follows_calendar() => {
            let end = period.window_end(now);
            let kind =
                if period.anchored_since().is_some() { Kind::MovableWindow } else { Kind::FixedWindow };
            (kind, [period.window_start(now), end, period.window_end(end)].map(|time| time.0 as f64))
        }
        Algorithm::FixedWindow => (Kind::FixedWindow, [0.0; 3]),
        Algorithm::Concurrency => (Kind::Leases, [limit.lease as f64, 0.0, 0.0]),
        Algorithm::SlidingWindowCounter => (Kind::SlidingCounter, [0.0; 3]),
        Algorithm::SlidingWindowLog => (
            Kind::SlidingLog,
            [limit.hits_logged() as f64, detail.capacity.unwrap_or(0) as f64, detail.shape.into()],
        ),
        Algorithm::TokenBucket | Algorithm::LeakyBucket => {
            let [whole, fraction] = split(2 * limit.reach(), limit);
            (Kind::Bucket, [limit.rate as f64, whole, fraction])
        }
    }
}

/// Appends a counter and its key, as `unpack_job` reads them.
pub fn put_counter(packed: &mut Packed, key: &RedisKey, limit: &Limit, charge: Charge, detail: LogDetail) {
    let period = &limit.period;
    let (kind, [first, second, third]) = kind_of(key, limit, &detail);
    packed.needs(kind.parts());
    packed.keys.push(key.bytes.clone());
    packed.weight += weight_of(limit, charge.hits);
    packed.bytes.put_u8(kind as u8);
    for number in [charge.hits as f64, stop(charge.stop_at), period.micros() as f64, first, second, third] {
        packed.bytes.put_f64_le(number);
    }
    if kind == Kind::MovableWindow {
        let moved = period.moved_end().unwrap_or_default();
        let more = [period.anchored_since().unwrap_or_default(), moved.after, moved.end, moved.before];
        packed.put_numbers(&more.map(|time| time.0));
    }
}

/// Whole hits, and the rest in the limit's own steps.
fn split(level: Level, limit: &Limit) -> [f64; 2] {
    let scale = Level::from(limit.scale());
    [(level / scale) as f64, (level % scale) as f64]
}

/// A bit for each case in which the check is charged.
fn policy(check: &Check<'_>) -> u8 {
    let cases = [(true, true), (true, false), (false, true), (false, false)];
    (0..).zip(cases).map(|(bit, (fits, admitted))| u8::from(is_charged(check, fits, admitted)) << bit).sum()
}

/// What it takes to read a job's reply, which may come after its checks are gone.
pub struct ReplyShape(SmallVec<[CounterShape; 1]>);

struct CounterShape {
    algorithm: Algorithm,
    scale: u64,
    /// For a counter that follows this replica's clock.
    own_time: Option<Moment>,
}

impl ReplyShape {
    pub fn of<'a>(counters: impl IntoIterator<Item = (&'a RedisKey, &'a Limit)>) -> Self {
        let shape = |(key, limit): (&RedisKey, &Limit)| CounterShape {
            algorithm: limit.algorithm,
            scale: limit.scale(),
            own_time: key.is_go_key.then_some(key.now),
        };
        Self(counters.into_iter().map(shape).collect())
    }

    /// The first counter's state, from the three numbers of a report. It must not be a log.
    pub fn first_state(&self, numbers: [u64; 3]) -> Option<State> {
        state(self.0.first()?, numbers, &mut &[][..])
    }

    /// A report for each counter, and the server's time.
    pub fn read(&self, reply: &Value) -> Result<(Reports, Moment), Failure> {
        let (mut packed, mut server_time) = match reply {
            Value::BulkString(packed) => (packed.as_slice(), Moment::default()),
            Value::Int(0) => return Err(Failure::ChargedBefore),
            Value::Int(1) => return Err(Failure::NotRun),
            _ => return Err(Failure::Unknown),
        };
        let reports = self.0.iter().map(|shape| {
            let [time, charged, numbers @ ..] = take::<5>(&mut packed)?;
            server_time = Moment(time);
            let state = state(shape, numbers, &mut packed)?;
            Some(Reported {
                restrictions: None,
                state,
                now: shape.own_time.unwrap_or(server_time),
                charged: charged == 1,
            })
        });
        let mut reports: Reports = reports.collect::<Option<_>>().ok_or(Failure::Unknown)?;
        if !packed.is_empty() {
            for report in &mut reports {
                report.restrictions =
                    restrictions::read_report(&mut packed, report.now).ok_or(Failure::Unknown)?;
            }
        }
        Ok((reports, server_time))
    }
}

/// Builds a state from the three numbers of a report, and for a log from the marks that follow.
fn state(shape: &CounterShape, numbers: [u64; 3], rest: &mut &[u8]) -> Option<State> {
    Some(match (shape.algorithm, numbers) {
        (Algorithm::FixedWindow | Algorithm::Concurrency, [end, hits, _]) => {
            State::FixedWindow(FixedWindow { end: Moment(end), hits })
        }
        (Algorithm::SlidingWindowCounter, [end, current, previous]) => {
            State::SlidingCounter(SlidingCounter { end: Moment(end), current, previous })
        }
        (Algorithm::SlidingWindowLog, [total, marks, _]) => {
            let marks = (0..marks).map(|_| take(rest)).collect::<Option<_>>()?;
            State::SlidingLog(abridged_log(total, marks)?.into())
        }
        (Algorithm::TokenBucket | Algorithm::LeakyBucket, [at, whole, fraction]) => State::Bucket(
            Bucket::new(Moment(at), Level::from(whole) * Level::from(shape.scale) + Level::from(fraction)),
        ),
    })
}

/// `marks` are pairs: the nth newest hit, and its time. Every other hit takes the time of the next
/// newer mark, so that this log never forgets a hit sooner than the true one.
fn abridged_log(total: u64, mut marks: Vec<[u64; 2]>) -> Option<SlidingLog> {
    marks.sort_unstable();
    marks.dedup();
    let mut log = SlidingLog::default();
    let mut older = total + 1;
    for [nth, time] in marks.into_iter().rev() {
        log.append(Moment(time), older.checked_sub(nth)?);
        older = nth;
    }
    Some(log)
}
