//! Keeping overrides. A write goes to `redis` or to a `file` first, and then to each replica's table.

#[cfg(feature = "server")]
mod file;
mod redis;
#[cfg(feature = "server")]
mod storage;

pub use self::redis::RedisOverrides;
#[cfg(feature = "server")]
pub use self::storage::OverrideStorage;
