//! A Redis that runs `usage.lua` on paused time, and the ways in which it and the path to it fail.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound::Excluded,
    sync::Arc,
    time::Duration,
};

use anyhow::ensure;
use mlua::{Variadic, prelude::*};
use parking_lot::Mutex;
use redis::Value;
use tokio::time::{Instant, sleep};

use crate::{
    engine::clock::{self, MICROS_PER_SECOND, Moment},
    storage::usage::{
        ledger::Reply,
        redis::{SHARDS, SOURCE, Scripts},
    },
};

pub const ONE_WAY: Duration = Duration::from_millis(1);

/// A shard's two keys.
#[derive(Clone, Default)]
pub struct Shard {
    pub data: BTreeMap<String, String>,
    pub index: BTreeSet<String>,
}

pub struct FakeRedis {
    pub shards: Mutex<[Shard; SHARDS]>,
    started: (Moment, Instant),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Path {
    Open,
    Cut,
    /// Scripts run, but their senders do not hear so.
    LosesReplies,
}

/// One replica's way to Redis. Clones share everything.
#[derive(Clone)]
pub struct Link {
    pub redis: Arc<FakeRedis>,
    pub path: Arc<Mutex<Path>>,
}

thread_local! {
    static SCRIPT: (Lua, LuaFunction) = {
        let lua = Lua::new();
        lua.load("struct = { unpack = string.unpack }").exec().unwrap();
        let script = lua.load(SOURCE).into_function().unwrap();
        (lua, script)
    };
}

impl FakeRedis {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { shards: Mutex::default(), started: (clock::now(), Instant::now()) })
    }

    fn run(&self, shard: usize, args: Vec<Vec<u8>>) -> Value {
        let now = self.started.0.plus(clock::micros(self.started.1.elapsed()));
        let shard = &mut self.shards.lock()[shard];
        let args: Vec<_> = args.into_iter().map(|arg| String::from_utf8(arg).unwrap()).collect();
        let reply = SCRIPT.with(|(lua, script)| {
            lua.scope(|scope| {
                let call = |lua: &Lua, words: Variadic<String>| shard.command(lua, &words, now);
                let globals = lua.globals();
                globals.set("redis", lua.create_table_from([("call", scope.create_function_mut(call)?)])?)?;
                globals.set("KEYS", ["data", "index"])?;
                globals.set("ARGV", args)?;
                Ok(to_reply(script.call::<LuaTable>(())?.get(1)?))
            })
        });
        reply.unwrap_or_else(|error| panic!("{error}"))
    }
}

fn to_reply(value: LuaValue) -> Value {
    match value {
        LuaValue::String(text) => Value::BulkString(text.as_bytes().to_vec()),
        LuaValue::Integer(number) => Value::Int(number),
        LuaValue::Table(list) => Value::Array(list.sequence_values().flatten().map(to_reply).collect()),
        other => panic!("the script returned {other:?}"),
    }
}

impl Shard {
    fn command(&mut self, lua: &Lua, words: &[String], now: Moment) -> LuaResult<LuaValue> {
        let Self { data, index } = self;
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        let get =
            |field: &&str| data.get(*field).map_or(Ok(LuaValue::Boolean(false)), |it| (&**it).into_lua(lua));
        match words[..] {
            ["TIME"] => [now.seconds(), now.0 % MICROS_PER_SECOND].into_lua(lua),
            ["HGET", "data", field] => get(&field),
            ["HMGET", "data", ref fields @ ..] => {
                fields.iter().map(get).collect::<LuaResult<Vec<_>>>()?.into_lua(lua)
            }
            ["HEXISTS", "data", field] => u8::from(data.contains_key(field)).into_lua(lua),
            ["HSET", "data", ref pairs @ ..] => {
                data.extend(pairs.chunks(2).map(|pair| (pair[0].to_owned(), pair[1].to_owned())));
                Ok(LuaNil)
            }
            ["HDEL", "data", field] => u8::from(data.remove(field).is_some()).into_lua(lua),
            ["HINCRBY", "data", field, by] => {
                let sum = data.get(field).map_or(0, |it| it.parse().unwrap()) + by.parse::<i64>().unwrap();
                data.insert(field.to_owned(), sum.to_string());
                sum.into_lua(lua)
            }
            ["HSCAN", "data", ..] => {
                let all: Vec<_> = data.iter().flat_map(|(field, value)| [&**field, &**value]).collect();
                ["0".into_lua(lua)?, all.into_lua(lua)?].into_lua(lua)
            }
            ["EXISTS", "index"] => u8::from(!index.is_empty()).into_lua(lua),
            ["UNLINK", "index"] => std::mem::take(index).len().into_lua(lua),
            ["ZADD", "index", _, field] => u8::from(index.insert(field.to_owned())).into_lua(lua),
            ["ZREM", "index", field] => u8::from(index.remove(field)).into_lua(lua),
            ["ZRANGEBYLEX", "index", after, before, "LIMIT", "0", most] => {
                let fields = index.range::<str, _>((Excluded(&after[1..]), Excluded(&before[1..])));
                fields.take(most.parse().unwrap_or(usize::MAX)).cloned().collect::<Vec<_>>().into_lua(lua)
            }
            _ => panic!("the script called {words:?}"),
        }
    }
}

impl Scripts for Link {
    fn on_shard(&self, shard: usize, args: Vec<Vec<u8>>) -> Reply<'static, Value> {
        let Self { redis, path } = self.clone();
        Box::pin(async move {
            sleep(ONE_WAY).await;
            ensure!(*path.lock() != Path::Cut, "Redis is unavailable");
            let reply = redis.run(shard, args);
            sleep(ONE_WAY).await;
            ensure!(*path.lock() == Path::Open, "Redis has not answered");
            Ok(reply)
        })
    }

    fn on_version_1(&self, _: Vec<Vec<u8>>) -> Reply<'static, Vec<String>> {
        Box::pin(async { Ok(Vec::new()) })
    }
}
