//! How long to wait for a remote store, and what to do without it.

use std::time::Duration;

const MIN_TIMEOUT_IN_BACKGROUND_MODE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnStoreError {
    Local,
    Allow,
    Deny,
    Error,
}

impl OnStoreError {
    pub const ALL: [Self; 4] = [Self::Local, Self::Allow, Self::Deny, Self::Error];

    pub fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Allow => "allow",
            Self::Deny => "deny",
            Self::Error => "error",
        }
    }
}

#[derive(Clone)]
pub struct SharedStoreOptions {
    pub on_store_error: OnStoreError,
    /// If set, each hit that is decided without the store counts this many times, whatever the fleet shows.
    pub expected_replicas: Option<u16>,
    /// The longest that a call waits for the store.
    pub timeout: Duration,
    /// If set, calls never wait for the store, and their counters are synchronised this often.
    pub sync_interval: Option<Duration>,
    /// The store may start after us, and must not keep our ports closed.
    pub wait_at_start: Duration,
}

impl Default for SharedStoreOptions {
    fn default() -> Self {
        Self {
            on_store_error: OnStoreError::Local,
            expected_replicas: None,
            timeout: Duration::from_millis(250),
            sync_interval: None,
            wait_at_start: Duration::from_secs(1),
        }
    }
}

impl SharedStoreOptions {
    /// How long the store itself may take. In the background mode no call waits for it, so it may be far away.
    pub fn store_timeout(&self) -> Duration {
        self.sync_interval.map_or(self.timeout, |_| self.timeout.max(MIN_TIMEOUT_IN_BACKGROUND_MODE))
    }

    /// In the background mode, how long a counter may wait to be synchronised while all is well.
    pub(super) fn overdue_after(&self) -> Option<Duration> {
        self.sync_interval.map(|interval| 2 * (interval + self.store_timeout()))
    }
}
