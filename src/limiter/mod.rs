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
use crate::engine::descriptor::Descriptor;

/// The descriptors that settle a lease at these costs.
fn settling(lease: &str, costs: &[(Descriptor, u64)]) -> Vec<Descriptor> {
    costs.iter().map(|(descriptor, cost)| descriptor.clone().settling(lease, *cost)).collect()
}
