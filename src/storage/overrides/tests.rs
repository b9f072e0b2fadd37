//! Replicas that follow a played Redis, on paused time.

use std::{collections::BTreeMap, future::ready, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{
    precondition::{Precondition, Versions},
    redis::{ChangePage, OverrideServer, Reply, ServerState, Write, WriteOutcome},
    sync::{Completeness, CopyState, OverrideSync},
};
use crate::{
    engine::{
        clock::Moment,
        overrides::{Override, OverrideCause, OverrideChange, OverrideTable, record::OverrideRecord},
    },
    store::ScriptError,
};

const SECOND: Duration = Duration::from_secs(1);

/// 2027-01-01T00:00:00Z.
const START: Moment = Moment(1_798_761_600_000_000);

#[derive(Clone)]
struct Played(Arc<Mutex<PlayedState>>);

struct PlayedState {
    started: Instant,
    /// By id: when it arrived, when it was written, and its value.
    records: BTreeMap<String, (u64, Moment, String)>,
    clock: u64,
    horizon: u64,
    restoring_until: Instant,
    is_down: bool,
    is_forbidden: bool,
    /// Another writer changes this id just before the next write.
    rival: Option<&'static str>,
    calls: usize,
}

impl PlayedState {
    fn now(&self) -> Moment {
        START.plus(self.started.elapsed().as_micros() as u64)
    }

    fn tick(&mut self, after: Moment) -> Moment {
        self.clock = self.now().0.max(self.clock + 1).max(after.0 + 1);
        Moment(self.clock)
    }

    fn written(&self, id: &str) -> Option<Moment> {
        self.records.get(id).map(|(_, written, _)| *written)
    }

    fn store(&mut self, id: &str, value: &str, after: Moment) -> Moment {
        let written = self.tick(after);
        self.records.insert(id.to_owned(), (written.0, written, value.to_owned()));
        written
    }
}

impl Played {
    fn new() -> Self {
        Self(Arc::new(Mutex::new(PlayedState {
            started: Instant::now(),
            records: BTreeMap::new(),
            clock: 0,
            horizon: 0,
            restoring_until: Instant::now(),
            is_down: false,
            is_forbidden: false,
            rival: None,
            calls: 0,
        })))
    }

    fn run<T>(&self, operation: impl FnOnce(&mut PlayedState) -> T) -> Result<T, ScriptError> {
        let mut state = self.0.lock();
        state.calls += 1;
        if state.is_down || state.is_forbidden {
            return Err(ScriptError::Unavailable { cause: String::new(), is_forbidden: state.is_forbidden });
        }
        Ok(operation(&mut state))
    }

    fn active(&self) -> Vec<String> {
        let state = self.0.lock();
        state.records.iter().filter(|(_, (.., value))| !value.is_empty()).map(|(id, _)| id.clone()).collect()
    }
}

impl OverrideServer for Played {
    fn changes(&self, cursor: u64, most: usize, is_restoring: bool) -> impl Reply<ChangePage> {
        ready(self.run(|state| {
            if is_restoring {
                state.restoring_until = Instant::now() + 2 * SECOND;
            }
            let mut later: Vec<_> =
                state.records.iter().filter(|(_, (arrived, ..))| *arrived > cursor).collect();
            later.sort_by_key(|(_, (arrived, ..))| *arrived);
            later.truncate(most);
            let sum =
                state.records.values().fold(0_u32, |sum, (_, written, _)| sum.wrapping_add(written.0 as u32));
            let records = later.iter().map(|(id, (_, written, value))| OverrideRecord {
                id: id.to_string(),
                written: *written,
                value: value.clone(),
            });
            ChangePage {
                records: records.collect(),
                is_last: later.len() < most,
                cursor: later.last().map_or(cursor, |(_, (arrived, ..))| *arrived),
                server: ServerState {
                    checksum: (state.records.len(), sum),
                    horizon: state.horizon,
                    time: state.now(),
                    is_restoring: Instant::now() < state.restoring_until,
                },
            }
        }))
    }

    fn write(&self, write: &Write<'_>) -> impl Reply<WriteOutcome> {
        ready(self.run(|state| {
            if let Some(id) = state.rival.take() {
                let value = state.records[id].2.clone();
                state.store(id, &value, write.newest);
            }
            let is_overtaken = write
                .rows
                .iter()
                .any(|row| state.written(row.id) > row.held.as_ref().map(|held| held.written));
            if write.is_conditional && is_overtaken {
                return WriteOutcome::Overtaken;
            }
            let times = write.rows.iter().map(|row| Some(state.store(row.id, &row.value, write.newest)));
            WriteOutcome::Written(times.collect())
        }))
    }

    /// It is slow, so that a test can look on.
    fn put_back(&self, records: &[OverrideRecord]) -> impl Reply<()> {
        async move {
            sleep(SECOND).await;
            self.run(|state| {
                state.restoring_until = Instant::now() + 2 * SECOND;
                for OverrideRecord { id, written, value } in records {
                    if state.written(id) < Some(*written) {
                        let arrived = state.tick(*written).0;
                        state.records.insert(id.clone(), (arrived, *written, value.clone()));
                    }
                }
            })
        }
    }

    fn expire(&self, ended: &[(&str, Moment)]) -> impl Reply<()> {
        ready(self.run(|state| {
            for (id, written) in ended {
                state.store(id, "", *written);
            }
        }))
    }

    fn writes(&self, _: Moment, _: usize) -> impl Reply<Vec<String>> {
        ready(self.run(|_| Vec::new()))
    }

    fn add_writes(&self, _: &[(u64, String)]) -> impl Reply<()> {
        ready(self.run(|_| ()))
    }
}

struct Replica {
    sync: Arc<OverrideSync<Played>>,
    table: Arc<OverrideTable>,
    _following: AbortOnDropHandle<()>,
}

impl Replica {
    async fn start(redis: &Played) -> Self {
        Self::from_copy(redis, Arc::default(), CopyState::default()).await
    }

    async fn from_copy(redis: &Played, table: Arc<OverrideTable>, copy: CopyState) -> Self {
        let sync = Arc::new(OverrideSync::new(redis.clone(), table.clone(), Some(copy)));
        sync.first_sync().await;
        let followed = sync.clone();
        Self {
            sync,
            table,
            _following: AbortOnDropHandle::new(tokio::spawn(async move { followed.follow().await })),
        }
    }

    /// Its table and state, as its copy would give them back.
    fn stop(self) -> (Arc<OverrideTable>, CopyState) {
        let agreed_at = self.sync.take_unsaved().agreed_at.unwrap();
        (self.table, CopyState { agreed_at, is_complete: true, is_foreign: false })
    }

    async fn write(&self, changes: &[OverrideChange]) {
        self.sync.write(changes, "").await.unwrap();
    }

    fn ids(&self) -> Vec<String> {
        self.table.list("", usize::MAX, |_| true).iter().map(|active| active.id.clone()).collect()
    }

    fn completeness(&self) -> Completeness {
        *self.sync.completeness().borrow()
    }
}

fn block_with(id: &str, more: &str) -> OverrideChange {
    let json = format!(r#"{{"domain": "d", "match": "key={id}", "mode": "block"{more}}}"#);
    (id.to_owned(), Some(Override::from_json(&json).unwrap()))
}

fn block(id: &str) -> OverrideChange {
    block_with(id, "")
}

fn removal(id: &str) -> OverrideChange {
    (id.to_owned(), None)
}

#[tokio::test(start_paused = true)]
async fn a_write_reaches_another_replica_by_itself_or_at_once_when_that_one_asks() {
    let redis = Played::new();
    let one = Replica::start(&redis).await;
    let other = Replica::start(&redis).await;
    one.write(&[block("a")]).await;
    assert!(other.ids().is_empty());
    sleep(SECOND / 2).await;
    assert_eq!(other.ids(), ["a"]);
    one.write(&[removal("a"), block("b")]).await;
    other.sync.refresh().await.unwrap();
    assert_eq!(other.ids(), ["b"]);
    assert_eq!(other.sync.take_unsaved().ids, ["a", "b"].map(String::from).into());
}

#[tokio::test(start_paused = true)]
async fn an_old_copy_puts_back_nothing_that_was_removed() {
    let redis = Played::new();
    let one = Replica::start(&redis).await;
    let other = Replica::start(&redis).await;
    one.write(&[block("kept"), block("removed")]).await;
    sleep(SECOND).await;
    let (table, copy) = other.stop();
    one.write(&[removal("removed")]).await;

    redis.0.lock().records.clear();
    let other = Replica::from_copy(&redis, table, copy).await;
    sleep(10 * SECOND).await;
    assert_eq!([one.ids(), other.ids(), redis.active()], [["kept"]; 3]);
    assert!(one.sync.is_current() && other.sync.is_current());
}

#[tokio::test(start_paused = true)]
async fn nor_what_redis_has_forgotten_the_removal_of() {
    let redis = Played::new();
    let replica = Replica::start(&redis).await;
    replica.write(&[block("kept"), block("removed")]).await;
    sleep(SECOND).await;
    let (table, copy) = replica.stop();
    {
        let mut state = redis.0.lock();
        state.records.remove("removed");
        state.horizon = state.now().0;
    }
    let replica = Replica::from_copy(&redis, table, copy).await;
    assert_eq!([replica.ids(), redis.active()], [["kept"]; 2]);
    assert!(replica.sync.take_unsaved().ids.contains("removed"));
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_is_not_complete_until_the_others_have_put_everything_back() {
    let redis = Played::new();
    let old = Replica::start(&redis).await;
    old.write(&Vec::from_iter((0..450).map(|number| block(&number.to_string())))).await;
    sleep(SECOND).await;

    redis.0.lock().records.clear();
    let new = Replica::start(&redis).await;
    assert!(new.completeness() == Completeness::Awaited && !new.table.is_complete());
    new.sync.completeness().wait_for(|state| *state == Completeness::Complete).await.unwrap();
    assert_eq!(new.ids().len(), 450);
}

#[tokio::test(start_paused = true)]
async fn only_a_replica_without_a_copy_waits_for_a_redis_that_is_down() {
    let redis = Played::new();
    let first = Replica::start(&redis).await;
    first.write(&[block("a")]).await;
    sleep(SECOND).await;
    assert_eq!(Replica::start(&redis).await.completeness(), Completeness::Complete);

    redis.0.lock().is_down = true;
    let (table, copy) = first.stop();
    let with_copy = Replica::from_copy(&redis, table, copy).await;
    let without = Replica::start(&redis).await;
    sleep(600 * SECOND).await;
    assert_eq!(
        [with_copy.completeness(), without.completeness()],
        [Completeness::Complete, Completeness::Unknown]
    );
    assert!(!with_copy.sync.is_current());

    redis.0.lock().is_down = false;
    sleep(2 * SECOND).await;
    assert_eq!((without.completeness(), without.ids()), (Completeness::Complete, vec!["a".to_owned()]));
}

#[tokio::test(start_paused = true)]
async fn a_user_who_may_not_read_them_delays_nothing_and_asks_seldom() {
    let redis = Played::new();
    redis.0.lock().is_forbidden = true;
    let replica = Replica::start(&redis).await;
    assert_eq!(replica.completeness(), Completeness::Complete);
    sleep(60 * SECOND).await;
    assert!((20..50).contains(&redis.0.lock().calls));
    assert!(replica.sync.take_unsaved().is_empty(), "a copy of nothing must not pass for complete");
}

#[tokio::test(start_paused = true)]
async fn a_copy_follows_to_an_empty_redis_and_gives_way_in_one_that_has_overrides() {
    for (theirs, wanted) in [(None, "ours"), (Some("theirs"), "theirs")] {
        let first = Replica::start(&Played::new()).await;
        first.write(&[block("ours")]).await;
        sleep(SECOND).await;
        let (table, copy) = first.stop();
        let redis = Played::new();
        Replica::start(&redis).await.write(&Vec::from_iter(theirs.map(block))).await;
        let moved = Replica::from_copy(&redis, table, CopyState { is_foreign: true, ..copy }).await;
        assert_eq!([moved.ids(), redis.active()], [[wanted]; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_conditional_write_that_is_overtaken_looks_at_its_precondition_again() {
    let redis = Played::new();
    let replica = Replica::start(&redis).await;
    replica.write(&[block("a")]).await;
    let seen = Versions::Listed(vec![replica.table.newest()]);
    for (versions, is_written) in [(seen, false), (Versions::Any, true)] {
        redis.0.lock().rival = Some("a");
        let precondition = Precondition { if_match: Some(versions), ..Precondition::default() };
        let written = replica.sync.write_if(&[removal("a")], "", &precondition).await;
        assert!(matches!(written, Ok(_) | Err(OverrideCause::Changed)));
        assert_eq!([written.is_ok(), redis.active().is_empty()], [is_written; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_override_is_removed_ten_minutes_after_its_end() {
    let redis = Played::new();
    let replica = Replica::start(&redis).await;
    replica.write(&[block("open"), block_with("ending", r#", "until": "2027-01-01T00:01:00Z""#)]).await;
    sleep(600 * SECOND).await;
    assert_eq!(redis.active(), ["ending", "open"]);
    sleep(180 * SECOND).await;
    assert_eq!([replica.ids(), redis.active()], [["open"]; 2]);
}
