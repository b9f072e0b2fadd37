//! A server that runs scripts as Dragonfly does, on Lua 5.4, and keeps its data in a real Redis.

use std::{
    cell::RefCell,
    collections::HashMap,
    io::Write,
    net::{SocketAddr, TcpListener, TcpStream},
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
};

use mlua::{Variadic, prelude::*};
use parking_lot::Mutex;
use redis::{Connection, ConnectionLike, Value};

use super::redis::Redis;

pub struct Lua54Server {
    _data: Redis,
    address: SocketAddr,
    scripts: Arc<Mutex<Scripts>>,
    stopped: Arc<AtomicBool>,
}

/// Its lock is held for each command, which makes a script atomic.
#[derive(Default)]
struct Scripts {
    by_sha1: HashMap<Vec<u8>, String>,
    errors: Vec<String>,
}

impl Lua54Server {
    pub fn start() -> Self {
        let (data, listener) = (Redis::start(), TcpListener::bind("127.0.0.1:0").unwrap());
        // Dragonfly gives a script its scores as numbers, and only RESP3 says which replies those are.
        let redis = redis::Client::open(format!("{}/?protocol=resp3", data.url())).unwrap();
        let address = listener.local_addr().unwrap();
        let server = Self { _data: data, address, scripts: Arc::default(), stopped: Arc::default() };
        let (scripts, stopped) = (server.scripts.clone(), server.stopped.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !stopped.load(Relaxed)) {
                let (redis, scripts) = (redis.clone(), scripts.clone());
                thread::spawn(move || serve(client, redis.get_connection().ok()?, &scripts));
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }
}

/// Fails the test if a script has failed, which the service may have hidden by deciding from memory.
impl Drop for Lua54Server {
    fn drop(&mut self) {
        self.stopped.store(true, Relaxed);
        let _wakes_the_listener = TcpStream::connect(self.address);
        let scripts = self.scripts.lock();
        if thread::panicking() {
            eprintln!("--- Lua 5.4 said: {:?}", scripts.errors.first());
        } else {
            assert!(!scripts.by_sha1.is_empty(), "no script was run");
            assert_eq!(scripts.errors.first(), None);
        }
    }
}

fn serve(mut client: TcpStream, redis: Connection, scripts: &Mutex<Scripts>) -> Option<()> {
    client.set_nodelay(true).ok()?;
    let (redis, mut parser) = (Rc::new(RefCell::new(redis)), redis::Parser::new());
    let lua =
        Lua::new_with(LuaStdLib::TABLE | LuaStdLib::STRING | LuaStdLib::MATH, LuaOptions::new()).unwrap();
    let shared = redis.clone();
    let forward = lua.create_function(move |lua, words: Variadic<LuaString>| {
        let words = Vec::from_iter(words.iter().map(|word| word.as_bytes().to_vec()));
        to_lua(lua, ask(&mut shared.borrow_mut(), &words))
    });
    let run: LuaFunction = lua.load(include_str!("lua54.lua")).call(forward.unwrap()).unwrap();
    loop {
        let words: Vec<Vec<u8>> = redis::from_redis_value(parser.parse_value(&client).ok()?).ok()?;
        let mut scripts = scripts.lock();
        let source = match &*words[0] {
            b"EVAL" => {
                let source = String::from_utf8(words[1].clone()).unwrap();
                scripts.by_sha1.insert(redis::Script::new(&source).get_hash().into(), source.clone());
                Some(Some(source))
            }
            b"EVALSHA" => Some(scripts.by_sha1.get(&words[1]).cloned()),
            _ => None,
        };
        let reply = match source {
            None => to_lua(&lua, ask(&mut redis.borrow_mut(), &words)).unwrap(),
            Some(None) => field(&lua, "err", "NOSCRIPT No matching script.").unwrap(),
            Some(Some(source)) => {
                let (keys, args) = words[3..].split_at(str::from_utf8(&words[2]).unwrap().parse().unwrap());
                let list =
                    |words: &[Vec<u8>]| Vec::from_iter(words.iter().map(|it| lua.create_string(it).unwrap()));
                run.call((source, list(keys), list(args))).unwrap_or_else(|error| {
                    scripts.errors.push(error.to_string());
                    field(&lua, "err", "ERR Error running script").unwrap()
                })
            }
        };
        drop(scripts);
        client.write_all(&to_resp(&reply)).ok()?;
    }
}

fn ask(redis: &mut Connection, words: &[Vec<u8>]) -> Value {
    let mut command = redis::Cmd::new();
    words.iter().for_each(|word| _ = command.arg(word.as_slice()));
    // It fails only when the test is over.
    redis.req_command(&command).unwrap_or(Value::Nil)
}

fn field(lua: &Lua, name: &str, text: &str) -> LuaResult<LuaValue> {
    lua.create_table_from([(name, text)]).map(LuaValue::Table)
}

fn to_lua(lua: &Lua, reply: Value) -> LuaResult<LuaValue> {
    let list = |items: Vec<Value>| {
        items.into_iter().map(|item| to_lua(lua, item)).collect::<LuaResult<Vec<_>>>()?.into_lua(lua)
    };
    match reply {
        Value::Nil => false.into_lua(lua),
        Value::Int(number) => number.into_lua(lua),
        Value::Double(number) if number.fract() == 0.0 => (number as i64).into_lua(lua),
        Value::Double(number) => number.into_lua(lua),
        Value::BulkString(bytes) => lua.create_string(bytes)?.into_lua(lua),
        Value::VerbatimString { text, .. } => text.into_lua(lua),
        Value::Okay => field(lua, "ok", "OK"),
        Value::SimpleString(text) => field(lua, "ok", &text),
        Value::ServerError(error) => {
            field(lua, "err", &format!("{} {}", error.code(), error.details().unwrap_or("")))
        }
        Value::Map(pairs) => list(pairs.into_iter().flat_map(<[Value; 2]>::from).collect()),
        // Members and their scores form one flat list, as in RESP2.
        Value::Array(items) | Value::Set(items) => {
            list(Vec::from_iter(items.into_iter().flat_map(|item| match item {
                Value::Array(pair) if matches!(pair[..], [_, Value::Double(_)]) => pair,
                item => vec![item],
            })))
        }
        other => panic!("Redis answered {other:?}"),
    }
}

fn to_resp(value: &LuaValue) -> Vec<u8> {
    let bulk = |bytes: &[u8]| [format!("${}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat();
    match value {
        LuaValue::Boolean(true) => b":1\r\n".into(),
        LuaValue::Integer(number) => format!(":{number}\r\n").into(),
        // Redis would send an integer.
        LuaValue::Number(number) => bulk(number.to_string().as_bytes()),
        LuaValue::String(text) => bulk(&text.as_bytes()),
        LuaValue::Table(table) => {
            match ["err", "ok"].map(|name| table.get::<Option<String>>(name).unwrap()) {
                [Some(error), _] => format!("-{error}\r\n").into(),
                [_, Some(status)] => format!("+{status}\r\n").into(),
                _ => {
                    let items =
                        (1..=table.raw_len()).flat_map(|index| to_resp(&table.raw_get(index).unwrap()));
                    format!("*{}\r\n", table.raw_len()).bytes().chain(items).collect()
                }
            }
        }
        _ => b"$-1\r\n".into(),
    }
}
