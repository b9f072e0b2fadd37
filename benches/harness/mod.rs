//! What the benchmarks share: servers in child processes, and a load generator. Linux only.

pub mod client;
mod connection;
pub mod drop_in;
pub mod http1;
pub mod os;
pub mod process;
pub mod redis;
pub mod request;
pub mod server;
pub mod topology;

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

pub const MIB: f64 = (1 << 20) as f64;
pub const TIMEOUT: Duration = Duration::from_secs(120);

/// The build that Cargo made along with the benchmark.
pub const OWN_BINARY: &str = env!("CARGO_BIN_EXE_ratelimitd");

/// `cargo test --all-targets` also starts a benchmark, but without `--bench`.
pub fn is_asked_for() -> bool {
    std::env::args().any(|argument| argument == "--bench" || argument.starts_with("--binary"))
}

pub fn wait_until(what: &str, every: Duration, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !holds()? {
        ensure!(started.elapsed() < TIMEOUT, "waited {TIMEOUT:?} for {what}");
        thread::sleep(every);
    }
    Ok(())
}
