//! Settlements that were acknowledged while the store was away. They wait only in memory, so a file in the state
//! folder tells the next process that there were some, and its exports then say so.

use std::{fs, path::PathBuf};

use parking_lot::Mutex;
use tracing::error;

use crate::engine::clock::Moment;

/// It holds the second from which their costs are missing.
#[cfg(feature = "server")]
const FILE: &str = "unsent-settlements";

pub struct WaitingSettlements {
    path: PathBuf,
    /// How many there are, and what the file says.
    waiting: Mutex<(usize, Moment)>,
}

impl WaitingSettlements {
    /// Also gives the time from which the last process has lost costs, if it has.
    #[cfg(feature = "server")]
    pub fn open(folder: &std::path::Path) -> (Self, Option<Moment>) {
        let path = folder.join(FILE);
        let lost_since =
            fs::read_to_string(&path).ok().map(|text| Moment::from_seconds(text.parse().unwrap_or(0)));
        (Self { path, waiting: Mutex::default() }, lost_since)
    }

    /// Counts one whose reservation was made at `since` or later.
    pub fn begin(&self, since: Moment) {
        let (count, earliest) = &mut *self.waiting.lock();
        *count += 1;
        if *count == 1 || since < *earliest {
            *earliest = since;
            if let Err(cause) = fs::write(&self.path, since.seconds().to_string()) {
                error!(%cause, "the state folder cannot note that a settlement waits");
            }
        }
    }

    /// It is no guard's drop, since a process that stops drops those that still wait.
    pub fn end(&self) {
        let (count, _) = &mut *self.waiting.lock();
        *count -= 1;
        if *count == 0 {
            self.forget();
        }
    }

    pub fn forget(&self) {
        let _ = fs::remove_file(&self.path);
    }
}
