//! The operations on the overrides in Redis. `overrides.lua` describes the keys.

use std::time::Duration;

use crate::{
    engine::{
        clock,
        clock::Moment,
        overrides::record::{MAX_WRITES, OverrideRecord},
    },
    storage::lua,
    store::{RedisScripts, Script, ScriptError},
};

static OVERRIDES: Script = Script::optional(lua!("overrides.lua"));

const KEYS: [&str; 5] = [
    "{overrides}:records",
    "{overrides}:changes",
    "{overrides}:removed",
    "{overrides}:writes",
    "{overrides}:restoring",
];

/// Our idea of the server's time lags by as long as a reply takes to reach us.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

/// Where all replicas' overrides are kept. Each operation is atomic, and after an error it may have been done.
pub trait OverrideServer: Send + Sync {
    /// The next records that arrived after `cursor`. A caller that `is_restoring` is about to put some back.
    fn changes(&self, cursor: u64, most: usize, is_restoring: bool) -> impl Reply<ChangePage>;

    fn write(&self, write: &Write<'_>) -> impl Reply<WriteOutcome>;

    /// Stores the records that are newer than those which are there.
    fn put_back(&self, records: &[OverrideRecord]) -> impl Reply<()>;

    /// Removes these overrides, each by its id and when it was written, unless it has been written since.
    fn expire(&self, ended: &[(&str, Moment)]) -> impl Reply<()>;

    /// The record of writes, newest first.
    fn writes(&self, before: Moment, most: usize) -> impl Reply<Vec<String>>;

    /// Adds to the record of writes, each by its time.
    fn add_writes(&self, writes: &[(u64, String)]) -> impl Reply<()>;
}

pub trait Reply<T>: Future<Output = Result<T, ScriptError>> + Send {}

impl<T, F: Future<Output = Result<T, ScriptError>> + Send> Reply<T> for F {}

pub struct ChangePage {
    pub records: Vec<OverrideRecord>,
    pub is_last: bool,
    /// Where to go on from.
    pub cursor: u64,
    pub server: ServerState,
}

#[derive(Clone, Copy, Default)]
pub struct ServerState {
    /// As [`OverrideTable::checksum`](crate::engine::overrides::OverrideTable::checksum) gives it.
    pub checksum: (usize, u32),
    /// Removals up to this time are forgotten.
    pub horizon: u64,
    pub time: Moment,
    /// Whether a replica is putting overrides back.
    pub is_restoring: bool,
}

impl ServerState {
    /// Whether it has no record, not even of a removal.
    pub fn is_empty(&self) -> bool {
        self.checksum.0 == 0
    }
}

pub struct Write<'a> {
    pub rows: Vec<WriteRow<'a>>,
    /// The server's time, as of its last reply.
    pub now: Moment,
    /// The newest time in the writer's table. Each row gets a later one.
    pub newest: Moment,
    pub token: &'a str,
    /// Whether to write nothing if the server has a newer record than the writer holds.
    pub is_conditional: bool,
}

pub struct WriteRow<'a> {
    pub id: &'a str,
    pub value: String,
    pub held: Option<OverrideRecord>,
}

pub enum WriteOutcome {
    /// When each row was written, unless it had nothing to remove.
    Written(Vec<Option<Moment>>),
    /// The server stalled, and the writer may have been told of an error.
    Late,
    Overtaken,
}

impl OverrideServer for RedisScripts {
    fn changes(&self, cursor: u64, most: usize, is_restoring: bool) -> impl Reply<ChangePage> {
        type Page = (Vec<String>, Vec<Option<String>>, u64, usize, u32, u64, u64, bool);
        let reply = self.call::<Page>(&OVERRIDES, &KEYS, ("changes", cursor, most, is_restoring));
        async move {
            let (ids, stored, cursor, count, checksum, horizon, time, is_restoring) = reply.await?;
            let is_last = ids.len() < most;
            let records = ids.into_iter().zip(stored).filter_map(|(id, stored)| record_of(id, &stored?));
            let server =
                ServerState { checksum: (count, checksum), horizon, time: Moment(time), is_restoring };
            Ok(ChangePage { records: records.collect(), is_last, cursor, server })
        }
    }

    fn write(&self, write: &Write<'_>) -> impl Reply<WriteOutcome> {
        let rows = write.rows.iter().map(|WriteRow { id, value, held }| {
            (id, value, held.as_ref().map_or((0, ""), |held| (held.written.0, &*held.value)))
        });
        let not_after = write.now.plus(clock::micros(self.timeout() + CLOCK_SLACK));
        let head = ("write", not_after.0, write.newest.0, write.token, MAX_WRITES, write.is_conditional);
        let reply = self.call::<(String, Vec<u64>)>(&OVERRIDES, &KEYS, (head, rows.collect::<Vec<_>>()));
        async move {
            let (outcome, times) = reply.await?;
            Ok(match &*outcome {
                "late" => WriteOutcome::Late,
                "overtaken" => WriteOutcome::Overtaken,
                _ => WriteOutcome::Written(
                    times.into_iter().map(|time| (time > 0).then_some(Moment(time))).collect(),
                ),
            })
        }
    }

    fn put_back(&self, records: &[OverrideRecord]) -> impl Reply<()> {
        let rows: Vec<_> =
            records.iter().map(|record| (&record.id, record.written.0, &record.value)).collect();
        self.call(&OVERRIDES, &KEYS, ("put_back", rows))
    }

    fn expire(&self, ended: &[(&str, Moment)]) -> impl Reply<()> {
        let rows: Vec<_> = ended.iter().map(|(id, written)| (id, written.0)).collect();
        self.call(&OVERRIDES, &KEYS, ("expire", rows))
    }

    fn writes(&self, before: Moment, most: usize) -> impl Reply<Vec<String>> {
        self.call(&OVERRIDES, &KEYS, ("writes", before.0, most))
    }

    fn add_writes(&self, writes: &[(u64, String)]) -> impl Reply<()> {
        self.call(&OVERRIDES, &KEYS, ("add_writes", writes))
    }
}

fn record_of(id: String, stored: &str) -> Option<OverrideRecord> {
    let (written, value) = stored.split_once(' ')?;
    Some(OverrideRecord { id, written: Moment(written.parse().ok()?), value: value.to_owned() })
}
