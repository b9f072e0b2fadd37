//! Panics go to the log, and are counted. The default report would block on a full pipe, and is not JSON.

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    panic,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};

use tracing::error;

use super::Metrics;

static PANICS: AtomicU64 = AtomicU64::new(0);

/// To be called before rules are first read: the YAML reader wraps the hook that it finds.
pub fn install_hook() {
    panic::set_hook(Box::new(|panic| {
        PANICS.fetch_add(1, Relaxed);
        let backtrace = Some(Backtrace::capture()).filter(|it| it.status() == BacktraceStatus::Captured);
        error!(
            cause = panic.payload_as_str(),
            location = panic.location().map(display),
            thread = thread::current().name(),
            backtrace = backtrace.map(display),
            "ratelimitd panicked; this is a bug"
        );
    }));
}

pub fn register(metrics: &Metrics) {
    metrics.counter("ratelimitd_panics", "Internal errors. Each is a bug.", || PANICS.load(Relaxed));
}
