//! Metrics and logs.

pub mod limits;
mod log_queue;
pub mod logs;
pub mod memory;
mod metrics;
pub mod panics;
pub mod process;
pub mod store;
pub mod traces;

pub use metrics::Metrics;
