//! Standard error behind a queue, so that a reader who stops reading stops nothing of ours.
//!
//! tracing-appender bounds its queue by lines and not bytes, and prints to standard output, which may be
//! the same pipe, when it cannot flush.

use std::{
    io::{self, Write},
    sync::{
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
        mpsc::{self, Receiver, Sender},
    },
    thread,
    time::Duration,
};

use tracing::warn;

const MAX_QUEUED_BYTES: usize = 4 << 20;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static QUEUED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Lines that found the queue full, or could not be written.
pub static DROPPED_LINES: AtomicU64 = AtomicU64::new(0);

enum LogMessage {
    Line(Vec<u8>),
    Flush(Sender<()>),
}

pub struct LogQueue(Sender<LogMessage>);

impl LogQueue {
    pub fn start() -> io::Result<Self> {
        let (sender, messages) = mpsc::channel();
        thread::Builder::new().name("log".to_owned()).spawn(|| write_lines(messages))?;
        Ok(Self(sender))
    }

    pub fn push(&self, line: &[u8]) {
        let has_room = |queued| (queued < MAX_QUEUED_BYTES).then_some(queued + line.len());
        if QUEUED_BYTES.fetch_update(Relaxed, Relaxed, has_room).is_err()
            || self.0.send(LogMessage::Line(line.to_vec())).is_err()
        {
            DROPPED_LINES.fetch_add(1, Relaxed);
        }
    }

    /// Waits until all is written, but not for long.
    pub fn flush(&self) {
        let (done, flushed) = mpsc::channel();
        let _ = self.0.send(LogMessage::Flush(done));
        let _ = flushed.recv_timeout(FLUSH_TIMEOUT);
    }
}

/// Counts the line as dropped if standard error does not take it.
pub fn write_now(line: &[u8]) -> bool {
    io::stderr().write_all(line).inspect_err(|_| _ = DROPPED_LINES.fetch_add(1, Relaxed)).is_ok()
}

fn write_lines(messages: Receiver<LogMessage>) {
    let mut reported = 0;
    for message in messages {
        match message {
            LogMessage::Flush(done) => drop(done),
            LogMessage::Line(line) => {
                let is_written = write_now(&line);
                let queued = QUEUED_BYTES.fetch_sub(line.len(), Relaxed) - line.len();
                let dropped = DROPPED_LINES.load(Relaxed);
                if is_written && queued < MAX_QUEUED_BYTES / 2 && dropped > reported {
                    warn!(
                        lines = dropped - reported,
                        "log lines were dropped, since standard error did not take them"
                    );
                    reported = dropped;
                }
            }
        }
    }
}
