//! Keeping overrides. A write goes to `redis` or to a `file` first, and then to each replica's table.
//!
//! With Redis, `sync` keeps the table the same as what is there, and the state folder has a `copy` of it.

#[cfg(feature = "server")]
mod copy;
#[cfg(feature = "server")]
mod file;
mod precondition;
mod redis;
#[cfg(feature = "server")]
mod storage;
mod sync;
#[cfg(test)]
mod tests;

#[cfg(feature = "server")]
pub use self::{
    precondition::{Precondition, Versions},
    storage::OverrideStorage,
    sync::Completeness,
};

pub type RedisOverrides = sync::OverrideSync<crate::store::RedisScripts>;
