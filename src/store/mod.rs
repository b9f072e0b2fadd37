//! Where counters live. Everything outside this folder sees only the [`Store`] trait.
//!
//! `memory` implements it directly. A store on another machine implements `remote::RemoteStore`, and the
//! local fallback in `remote` wraps it. `open` picks one from the settings.

mod interface;
#[cfg(feature = "memcached")]
mod memcached;
mod memory;
#[cfg(feature = "server")]
mod open;
#[cfg(test)]
mod properties;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "remote-store")]
mod remote;
#[cfg(all(test, feature = "server"))]
mod suite;
#[cfg(feature = "remote-store")]
mod sweeper;
#[cfg(test)]
mod testing;
#[cfg(feature = "server")]
mod whole_file;

#[cfg(feature = "server")]
pub use self::open::StoreConfig;
#[cfg(feature = "server")]
pub use self::open::StoreUrl;
#[cfg(feature = "server")]
pub use self::open::open;
#[cfg(feature = "redis")]
pub use self::redis::KeyLayout;
#[cfg(feature = "redis")]
pub use self::redis::LoginFile;
#[cfg(feature = "redis")]
pub use self::redis::RedisOptions;
#[cfg(feature = "redis")]
pub use self::redis::RedisScripts;
#[cfg(feature = "redis")]
pub use self::redis::RedisSetupProblem;
#[cfg(feature = "redis")]
pub use self::redis::RedisStore;
#[cfg(feature = "redis")]
pub use self::redis::RedisUrl;
#[cfg(feature = "redis")]
pub use self::redis::Script;
#[cfg(feature = "redis")]
pub use self::redis::ScriptError;
#[cfg(feature = "redis")]
pub use self::redis::SettingNames;
#[cfg(feature = "redis")]
pub use self::redis::UrlError;
#[cfg(feature = "redis")]
pub use self::remote::OnStoreError;
#[cfg(feature = "redis")]
pub use self::remote::SharedStore;
#[cfg(feature = "redis")]
pub use self::remote::SharedStoreOptions;
#[cfg(feature = "redis")]
pub use self::sweeper::keep_sweeping;
pub use self::{
    interface::{Receipt, RemoteStats, Settling, Store, StoreStatus, Timing, Unavailable},
    memory::MemoryStore,
};
