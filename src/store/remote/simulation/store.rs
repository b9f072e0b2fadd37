//! A remote store on paused time, whose shards misbehave when they are told to.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use smallvec::smallvec;
use tokio::time::{Instant, sleep};

use crate::{
    engine::{
        algorithm::{Algorithm, Bucket, Limit, SlidingLog, State},
        checks::{Checks, is_charged},
        clock,
        clock::Moment,
    },
    store::{
        RemoteStats,
        remote::{
            Delta, Failure, Group, Mark, Reachability, Reading, RemoteCounter, RemoteReply, RemoteStore,
            Repair, Reported, Reports, RestrictionWrite, StoreKey, Trouble,
        },
        testing::START,
    },
};

pub const SHARDS: usize = 2;
/// After this long, a reply that has not come is given up on.
pub const GIVE_UP_AFTER: Duration = Duration::from_millis(250);
/// As in the Lua script, a state that is dated further ahead is brought back.
const MAX_LEAD: u64 = 60 * clock::MICROS_PER_SECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Behaviour {
    /// With this round trip, in milliseconds.
    Answers(u64),
    Down,
    /// It refuses whatever would write.
    Full,
    DropsRequests,
    DropsReplies,
}

pub struct Shard {
    pub behaviour: Behaviour,
    pub states: HashMap<String, State>,
    pub marks: HashMap<String, Mark>,
    /// All hits that each counter has been charged, less those that were given back.
    pub charged: HashMap<String, i64>,
}

pub struct Server {
    pub shards: [Mutex<Shard>; SHARDS],
    /// By how many microseconds its clock is wrong.
    pub ahead: Mutex<u64>,
    started: Instant,
    last_run: Mutex<Moment>,
    random: Mutex<fastrand::Rng>,
}

/// One replica's way to the server.
pub struct Client {
    pub server: Arc<Server>,
    pub stats: Arc<RemoteStats>,
}

impl Server {
    pub fn new(seed: u64, behaviour: Behaviour) -> Arc<Self> {
        let shard = |()| {
            Mutex::new(Shard {
                behaviour,
                states: HashMap::new(),
                marks: HashMap::new(),
                charged: HashMap::new(),
            })
        };
        Arc::new(Self {
            shards: [(); SHARDS].map(shard),
            ahead: Mutex::default(),
            started: Instant::now(),
            last_run: Mutex::default(),
            random: fastrand::Rng::with_seed(seed).into(),
        })
    }

    pub fn now(&self) -> Moment {
        self.true_time().plus(*self.ahead.lock())
    }

    fn true_time(&self) -> Moment {
        START.plus(clock::micros(self.started.elapsed())).max(*self.last_run.lock())
    }

    /// The time of a script, which is later than that of the last one.
    fn tick(&self) -> Moment {
        let now = self.true_time().plus(1);
        *self.last_run.lock() = now;
        self.now()
    }

    pub fn set_all(&self, behaviour: Behaviour) {
        self.shards.iter().for_each(|shard| shard.lock().behaviour = behaviour);
    }

    /// A user's last digit picks the shard.
    pub fn shard_of(&self, user: &str) -> &Mutex<Shard> {
        &self.shards[usize::from(user.as_bytes()[user.len() - 1]) % SHARDS]
    }

    /// `work` changes a copy of the counter and its mark, and returns the hits that it charged.
    fn run<T: Send + 'static>(
        self: &Arc<Self>,
        user: &str,
        limit: &Limit,
        work: impl FnOnce(&mut State, &mut Mark, &Limit, Moment) -> (T, i64) + Send + 'static,
    ) -> RemoteReply<T> {
        let server = self.clone();
        let user = user.to_owned();
        let limit = limit.clone();
        Box::pin(async move {
            let behaviour = server.shard_of(&user).lock().behaviour;
            // Each way takes its own time, so replies overtake each other.
            let one_way = || {
                let round_trip = if let Behaviour::Answers(millis) = behaviour { millis } else { 2 };
                Duration::from_millis(round_trip / 2 + server.random.lock().u64(..=round_trip / 10 + 1))
            };
            if behaviour == Behaviour::Down {
                return Err(Failure::NotRun);
            }
            sleep(one_way()).await;
            let mut reply = None;
            if behaviour != Behaviour::DropsRequests {
                let mut shard = server.shard_of(&user).lock();
                let mut state = shard.states.get(&user).cloned().unwrap_or(State::empty(limit.algorithm));
                let mut mark = shard.marks.get(&user).cloned().unwrap_or_default();
                let stamp = mark.stamp;
                let now = server.tick();
                if state.charged_since(&limit) > now.plus(MAX_LEAD) {
                    state.bring_back(&limit, now);
                }
                let (value, hits) = work(&mut state, &mut mark, &limit, now);
                if behaviour == Behaviour::Full && (hits != 0 || mark.stamp != stamp) {
                    return Err(Failure::NotRun);
                }
                shard.marks.insert(user.clone(), mark);
                shard.states.insert(user.clone(), state);
                *shard.charged.entry(user).or_default() += hits;
                reply = Some(value).filter(|_| behaviour != Behaviour::DropsReplies);
            }
            sleep(if reply.is_some() { one_way() } else { GIVE_UP_AFTER }).await;
            reply.ok_or(Failure::Unknown)
        })
    }
}

/// Redis reports a log as if all of its hits were as new as the newest.
fn abridged(state: &State) -> State {
    let State::SlidingLog(log) = state else { return state.clone() };
    let mut abridged = SlidingLog::default();
    abridged.resize(log.total(), log.newest().unwrap_or_default());
    State::SlidingLog(abridged.into())
}

/// What the Lua script does with a write-back.
fn add(state: &mut State, limit: &Limit, mut delta: Delta, now: Moment) {
    if now < delta.refund_until {
        state.advance(limit, now);
        state.charge(limit, -(delta.refund as i64), now);
    }
    match (&mut *state, &delta.added) {
        (State::Bucket(bucket), &State::Bucket(own)) if own.level > 0 || delta.recent.is_some() => {
            let (since, hits) =
                delta.recent.map_or((own.at, own.level), |(since, hits)| (since, limit.level(hits)));
            let mut joined = State::Bucket(*bucket);
            joined.advance(limit, since);
            *bucket = Bucket::new(joined.time_reached(since), joined.amounts()[0] + hits);
            let mut left = state.clone();
            left.advance(limit, now);
            delta.added.advance(limit, now);
            if delta.added.amounts() > left.amounts() {
                *state = delta.added;
            }
        }
        (State::Bucket(_), _) => {}
        _ => {
            state.advance(limit, now);
            delta.added.advance(limit, now);
            state.add(limit, &delta.added);
        }
    }
}

/// Marks a counter that has been lowered from `before`, as the Lua script does.
fn mark_lowered(mark: &mut Mark, before: &State, after: &State, limit: &Limit, now: Moment) {
    if !before.is_empty() {
        let left = (limit.algorithm != Algorithm::SlidingWindowLog).then(|| after.clone());
        *mark = Mark { stamp: now, lowered_at: now, left, ..*mark };
    }
}

/// Returns the report, and the hits that it has charged.
fn write_back(
    state: &mut State,
    mark: &mut Mark,
    limit: &Limit,
    delta: Delta,
    now: Moment,
) -> (Reported, i64) {
    let refund = delta.refund;
    let hits = limit.hits(delta.added.amounts().iter().sum()) as i64 - refund as i64;
    let before = state.clone();
    add(state, limit, delta, now);
    let mut after = state.clone();
    after.advance(limit, now);
    if refund > 0 {
        mark_lowered(mark, &before, &after, limit, now);
    }
    (Reported { restrictions: None, state: abridged(&after), now, charged: false }, hits)
}

impl StoreKey for String {
    fn len(&self) -> usize {
        self.capacity()
    }

    fn has_mark(&self) -> bool {
        true
    }
}

impl RemoteStore for Client {
    const KIND: &str = "simulated";
    const TITLE: &str = "the store";

    type Key = String;

    fn locate(&self, checks: &Checks<'_>, index: usize, _: Option<Moment>) -> RemoteCounter<String> {
        let user = &checks.request_on(&checks.counters[index]).subject[0].value;
        RemoteCounter { index, key: String::from_utf8_lossy(user).into(), now: self.server.now() }
    }

    fn locate_leases(&self, name: &str) -> String {
        name.to_owned()
    }

    fn group(&self, _: &String) -> Option<u32> {
        None
    }

    fn check_and_charge(&self, group: Group<'_, '_, String>) -> RemoteReply<Reports> {
        let counter = group.counters[0];
        let is_whole = group.checks.counters.len() == 1;
        let check = group.checks.checks_on(counter.index).next().unwrap();
        let room = check.room;
        let hits = check.hits;
        let [if_over, if_fits] = [false, true].map(|fits| is_charged(check, fits, fits || !is_whole));
        let is_new = group.is_new(counter);
        self.server.run(&counter.key, check.request.limit, move |state, mark, limit, now| {
            state.advance(limit, now);
            let charged = hits != 0 && if room >= Some(state.used(limit, now)) { if_fits } else { if_over };
            let report = Reported {
                restrictions: None,
                state: if is_new { state.clone() } else { abridged(state) },
                now,
                charged,
            };
            let hits = if charged { hits } else { 0 };
            state.charge(limit, hits, now);
            if hits < 0 {
                mark_lowered(mark, &report.state, state, limit, now);
            }
            (smallvec![report], hits)
        })
    }

    fn undo(
        &self,
        user: &String,
        limit: &Limit,
        hits: i64,
        report: &Reported,
        _: Option<Moment>,
    ) -> RemoteReply<()> {
        let window = report.state.window(limit);
        self.server.run(user, limit, move |state, mark, limit, now| {
            state.advance(limit, now);
            let before = state.clone();
            if state.window(limit) == window {
                state.charge(limit, -hits, now);
            }
            mark_lowered(mark, &before, state, limit, now);
            ((), -hits)
        })
    }

    fn write_back(
        &self,
        user: &String,
        limit: &Limit,
        delta: &Delta,
        _: Option<Moment>,
    ) -> RemoteReply<Reported> {
        let delta = delta.clone();
        self.server
            .run(user, limit, move |state, mark, limit, now| write_back(state, mark, limit, delta, now))
    }

    fn read_marked(&self, user: &String, limit: &Limit, repair: Option<&Repair>) -> RemoteReply<Reading> {
        let repair = repair.map(|repair| (repair.stamp, repair.delta.clone(), repair.restoration));
        let reading = self.server.run(user, limit, move |state, mark, limit, now| {
            if repair.as_ref().is_some_and(|(stamp, ..)| *stamp != mark.stamp) {
                return (None, 0);
            }
            let delta = repair.as_ref().map_or_else(|| Delta::empty(limit), |(_, delta, _)| delta.clone());
            let charged_at = state.charged_since(limit);
            let (report, hits) = write_back(state, mark, limit, delta, now);
            if let Some((_, _, restoration)) = repair {
                mark.stamp = now;
                mark.restoration = restoration;
            }
            (Some(Reading { report, mark: mark.clone(), charged_at }), hits)
        });
        Box::pin(async { reading.await?.ok_or(Failure::ChargedBefore) })
    }

    fn write_restriction(&self, _: &String, _: RestrictionWrite, _: Option<Moment>) -> RemoteReply<bool> {
        unreachable!("no simulated limit has restrictions")
    }

    fn remove(&self, user: &String, limit: &Limit) -> RemoteReply<bool> {
        self.server.run(user, limit, |state, mark, limit, now| {
            *mark = Mark { stamp: now, reset_at: now, lowered_at: now, ..Mark::default() };
            (!std::mem::replace(state, State::empty(limit.algorithm)).is_empty(), 0)
        })
    }

    fn now(&self, _: Option<&String>) -> Moment {
        self.server.now()
    }

    fn is_up(&self, user: &String) -> bool {
        self.server.shard_of(user).lock().behaviour != Behaviour::Down
    }

    fn last_error(&self) -> Option<Trouble> {
        None
    }

    fn reachability(&self) -> Reachability {
        if self.server.shards.iter().any(|shard| shard.lock().behaviour == Behaviour::Down) {
            Reachability::Down(Trouble {
                cause: "a shard is down".into(),
                remedy: "wait".into(),
                needs_operator: false,
            })
        } else {
            Reachability::Up(String::new())
        }
    }

    fn stats(&self) -> &Arc<RemoteStats> {
        &self.stats
    }
}
