//! Counters in Redis or Valkey, shared by all replicas.
//!
//! `store` turns a call into jobs for the Lua script, which `counters` packs. A `router` sends each job to a
//! node, whose `batcher` for this thread writes it to a `connection`. A `supervisor` keeps the routes current.

mod batcher;
mod capacity;
mod command;
mod connection;
mod counters;
mod discovery;
mod durability;
mod error;
mod go_keys;
mod health;
mod job;
mod keys;
mod lua;
mod marks;
mod options;
mod packed;
mod quotas;
mod reservations;
mod restrictions;
mod router;
mod scripts;
mod store;
mod supervisor;
#[cfg(test)]
mod tests;
mod time;
mod url;

pub use self::{
    connection::LoginFile,
    error::SettingNames,
    job::Script,
    keys::KeyLayout,
    options::{RedisOptions, RedisSetupProblem},
    scripts::{RedisScripts, ScriptError},
    store::RedisStore,
    url::{RedisUrl, UrlError},
};
