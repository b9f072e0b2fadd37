//! The ledger in Redis, shared by all replicas. `usage.lua` describes a shard's keys.

use anyhow::{Context, bail};
use futures_util::{FutureExt, TryFutureExt};
use redis::{FromRedisValue, ToRedisArgs, Value};

use super::{
    ledger::{ALERTS_AT_ONCE, Batch, Entry, Leaving, Ledger, Page, Range, Receipt, Reply, Verdict},
    record::{Mark, WriterId},
    roster::{Loss, Roster},
    version_1::OldBatch,
    writer::new_writer_id,
};
use crate::{
    engine::clock::Moment,
    storage::lua,
    store::{RedisScripts, Script},
};

pub(super) const SOURCE: &str = lua!("usage.lua");

static USAGE: Script = Script::optional(SOURCE);
static VERSION_1: Script = Script::optional(lua!("version_1.lua"));

const VERSION_1_KEYS: [&str; 4] = ["{usage}:records", "{usage}:events", "{usage}:writers", "{usage}:moving"];

/// It is part of the format.
pub const SHARDS: usize = 16;

/// About half a millisecond of Redis's time.
const BATCH_SIZE: usize = 200;

/// Runs the ledger's scripts.
pub trait Scripts: Send + Sync {
    fn on_shard(&self, shard: usize, args: Vec<Vec<u8>>) -> Reply<'static, Value>;

    fn on_version_1(&self, args: Vec<Vec<u8>>) -> Reply<'static, Vec<String>>;
}

impl Scripts for RedisScripts {
    fn on_shard(&self, shard: usize, args: Vec<Vec<u8>>) -> Reply<'static, Value> {
        let keys = ["data", "index"].map(|name| format!("{{usage:{shard:x}}}:{name}"));
        self.call(&USAGE, &keys, args).err_into().boxed()
    }

    fn on_version_1(&self, args: Vec<Vec<u8>>) -> Reply<'static, Vec<String>> {
        self.call(&VERSION_1, &VERSION_1_KEYS, args).err_into().boxed()
    }
}

pub struct RedisLedger<S> {
    pub scripts: S,
    /// Whether Redis may be several servers. On one, a single shard makes for larger batches.
    pub is_sharded: bool,
}

impl<S: Scripts> RedisLedger<S> {
    fn run<T: FromRedisValue>(&self, shard: usize, args: impl ToRedisArgs) -> Reply<'static, T> {
        let reply = self.scripts.on_shard(shard, args.to_redis_args());
        Box::pin(async { Ok(T::from_redis_value(reply.await?)?) })
    }
}

fn hex(writer: WriterId) -> String {
    format!("{writer:016x}")
}

fn roster(text: String) -> anyhow::Result<Roster> {
    Roster::decode(text).context("Redis has a roster of usage that cannot be read")
}

fn arguments_of(batch: &Batch) -> Vec<Vec<u8>> {
    let leaving = match batch.leaving {
        None => "",
        Some(Leaving::First) => "first",
        Some(Leaving::Again) => "again",
    };
    let loss = batch.loss.as_ref().map(Loss::to_string).unwrap_or_default();
    let progress = (batch.stored, batch.highest, batch.since.0, batch.through.0, leaving, loss);
    let rest = (&batch.witness, batch.wants_writers, batch.max_records, format!("{:011}", batch.expires));
    let with_alerts = batch.items.iter().enumerate().filter(|(_, item)| !item.alerts.is_empty());
    let alerts: String = with_alerts.map(|(place, item)| format!("{place} {}\n", item.alerts)).collect();
    let mut args = ("put", hex(batch.writer), &batch.name, progress, rest, alerts).to_redis_args();
    args.extend(
        batch.items.iter().flat_map(|item| [&item.field, &item.value]).map(|text| text.as_bytes().to_vec()),
    );
    args
}

fn pairs(texts: Vec<String>) -> Vec<Entry> {
    let mut texts = texts.into_iter();
    std::iter::from_fn(|| texts.next().zip(texts.next())).collect()
}

impl<S: Scripts> Ledger for RedisLedger<S> {
    fn is_shared(&self) -> bool {
        true
    }

    fn shards(&self) -> usize {
        SHARDS
    }

    fn width(&self) -> usize {
        if self.is_sharded { SHARDS } else { 1 }
    }

    fn batch_size(&self) -> usize {
        BATCH_SIZE
    }

    fn put<'a>(&'a self, shard: usize, batch: &'a Batch) -> Reply<'a, Receipt> {
        let reply = self.scripts.on_shard(shard, arguments_of(batch));
        Box::pin(async {
            let (verdict, sequence, text, refused): (String, u64, String, Vec<usize>) =
                FromRedisValue::from_redis_value(reply.await?)?;
            let verdict = match &*verdict {
                "stored" => Verdict::Stored,
                "behind" => Verdict::Behind,
                "left" => Verdict::Left,
                _ => bail!("Redis's reply is not that of our script"),
            };
            Ok(Receipt { verdict, sequence, roster: roster(text)?, refused })
        })
    }

    fn read(&self, shard: usize, range: Range) -> Reply<'_, Page> {
        let reply = self.run(shard, ("read", range.after, range.before, range.most, range.wants_writers));
        Box::pin(async {
            let (text, entries): (String, Vec<String>) = reply.await?;
            Ok(Page { entries: pairs(entries), roster: roster(text)? })
        })
    }

    fn sweep(&self, shard: usize, after: String, now: Moment) -> Reply<'_, Option<String>> {
        let next = self.run::<String>(shard, ("sweep", after, now.0));
        next.map_ok(|next| Some(next).filter(|next| !next.is_empty())).boxed()
    }

    fn claim_alerts(&self, shard: usize, claimer: WriterId) -> Reply<'_, Vec<Entry>> {
        self.run(shard, ("claim_alerts", hex(claimer), ALERTS_AT_ONCE)).map_ok(pairs).boxed()
    }

    fn finish_alert(&self, shard: usize, alert: Entry, record: String, marks: Vec<Mark>) -> Reply<'_, ()> {
        self.run(shard, ("finish_alert", alert.0, alert.1, record, Mark::encode_all(&marks)))
    }

    fn next_old_batch(&self, moved: Option<WriterId>) -> Reply<'_, Option<OldBatch>> {
        let args = (moved.map(hex).unwrap_or_default(), hex(new_writer_id()), self.width(), 5 * BATCH_SIZE);
        let reply = self.scripts.on_version_1(args.to_redis_args());
        Box::pin(async {
            let list = reply.await?;
            let [writer, width, lines @ ..] = &*list else { return Ok(None) };
            let of_kind =
                |kind: char| lines.iter().filter_map(move |line| Some(line.strip_prefix(kind)?.to_owned()));
            Ok(Some(OldBatch {
                writer: WriterId::from_str_radix(writer, 16)?,
                width: width.parse::<usize>()?.clamp(1, SHARDS),
                records: of_kind('r').collect(),
                events: of_kind('e').collect(),
            }))
        })
    }
}
