//! Rate limits from YAML rules, as a library. It is the core of the `ratelimitd` service, and gives the same
//! verdicts for the same rules.
//!
//! Add the crate with `default-features = false`, which leaves the server out.
//!
//! ```
//! use ratelimitd::{Descriptor, Limiter, Rules};
//!
//! let limiter = Limiter::new(Rules::from_yaml(
//!     "{domain: shop, descriptors: [{key: user, rate_limit: {unit: day, requests_per_unit: 100}}]}",
//! )?);
//! let verdict = limiter.check("shop", &[Descriptor::new([("user", "ada")])]);
//! assert!(verdict.admitted);
//! assert_eq!(verdict.remaining, Some(99));
//! # Ok::<(), ratelimitd::RulesError>(())
//! ```
//!
//! A [`Limiter`] counts in memory. It needs no runtime, and any number of threads can share it. With the
//! `redis` feature, a `RedisLimiter` shares its counters with other processes and with running services.

#![deny(unsafe_code)]
#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]

mod limiter;

#[cfg(feature = "server")]
mod engine;
#[cfg(feature = "server")]
mod net;
#[cfg(feature = "server")]
mod storage;
#[cfg(feature = "server")]
mod store;

// These rings also hold what only the server calls, so without it they are exported, though they are no part of
// the API. With the server they are private, which lets the compiler find what nothing uses.
#[cfg(not(feature = "server"))]
#[doc(hidden)]
pub mod engine;
#[cfg(all(feature = "remote-store", not(feature = "server")))]
#[doc(hidden)]
pub mod net;
#[cfg(all(feature = "redis", not(feature = "server")))]
#[doc(hidden)]
pub mod storage;
#[cfg(not(feature = "server"))]
#[doc(hidden)]
pub mod store;

#[cfg(feature = "server")]
mod cli;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
#[cfg(feature = "server")]
mod server;

// The generated code looks for its codec here, in this crate as in its tests and benchmarks.
#[cfg(feature = "server")]
#[doc(hidden)]
pub use self::cli::run;
#[cfg(feature = "redis")]
pub use self::limiter::{RedisConfig, RedisLimiter, RedisSetupError};
#[cfg(feature = "server")]
use self::server::messages::Codec;
pub use self::{
    engine::{
        clock::{Clock, ManualClock},
        descriptor::Descriptor,
        overrides::{Override, OverrideError},
        requests::HttpRequest,
    },
    limiter::{Limiter, LimiterConfig, Rules, RulesError, Verdict},
};
