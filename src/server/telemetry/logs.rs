//! Log lines on standard error.

use std::{
    fs::File,
    io::{self, IsTerminal, Write},
    os::fd::AsFd,
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use super::{
    Metrics, log_queue,
    log_queue::{DROPPED_LINES, LogQueue},
};
use crate::{
    engine::clock,
    server::settings::{LogFormat, LogSettings},
};

/// The target of what only `--log-level trace` shows, since a release build has no trace events.
pub const EVERY_CALL: &str = "every_call";

static QUEUE: OnceLock<LogQueue> = OnceLock::new();

/// From now on no line waits for a reader. A file has none, and so is written at once: a process that is
/// killed then loses no line.
pub fn init_for_service(settings: &LogSettings) -> io::Result<()> {
    let stderr = io::stderr().as_fd().try_clone_to_owned().and_then(|it| File::from(it).metadata());
    if !stderr.is_ok_and(|stderr| stderr.is_file()) {
        let _ = QUEUE.set(LogQueue::start()?);
    }
    init(settings);
    Ok(())
}

pub fn register(metrics: &Metrics) {
    let help = "Log lines that standard error did not take.";
    metrics.counter("ratelimitd_log_lines_dropped", help, || DROPPED_LINES.load(Relaxed));
}

/// Writes text as it is, in order with the log's lines.
pub fn print(text: &[u8]) {
    match QUEUE.get() {
        Some(queue) => queue.push(text),
        None => _ = log_queue::write_now(text),
    }
}

/// To be called before the process ends.
pub fn flush() {
    QUEUE.get().inspect(|queue| queue.flush());
}

/// The formatter hands over each line in one piece.
struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        print(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn init(settings: &LogSettings) {
    let level = LevelFilter::from(settings.log_level);
    // Libraries log every frame at their lower levels.
    let filter = Targets::new().with_default(level.min(LevelFilter::WARN)).with_target("ratelimitd", level);
    let filter =
        filter.with_target(EVERY_CALL, if level == LevelFilter::TRACE { level } else { LevelFilter::OFF });
    // The library would report its own errors straight to standard error.
    let lines = fmt::layer().with_writer(|| LogWriter).with_target(false).log_internal_errors(false);
    let lines = match settings.log_format {
        LogFormat::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => {
            lines.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed()
        }
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
}

/// Keeps something that callers can cause at will from filling the log.
pub struct Throttle(AtomicU64);

impl Throttle {
    const SECONDS_BETWEEN_LINES: u64 = 10;

    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    pub fn allows(&self) -> bool {
        let now = clock::monotonic() / clock::MICROS_PER_SECOND;
        let next = |due| (now >= due).then_some(now + Self::SECONDS_BETWEEN_LINES);
        self.0.fetch_update(Relaxed, Relaxed, next).is_ok()
    }
}
