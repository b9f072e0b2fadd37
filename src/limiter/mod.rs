//! The library's public face. Everything that is public here is promised for good.

mod config;
mod memory;
#[cfg(feature = "redis")]
mod redis;
mod rules;
mod verdict;

#[cfg(feature = "redis")]
pub use self::redis::RedisConfig;
#[cfg(feature = "redis")]
pub use self::redis::RedisLimiter;
#[cfg(feature = "redis")]
pub use self::redis::RedisSetupError;
pub use self::{
    config::LimiterConfig,
    memory::Limiter,
    rules::{Rules, RulesError},
    verdict::Verdict,
};
