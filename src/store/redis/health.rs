//! Whether one Redis server is worth waiting for, and what is wrong with it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use super::{
    connection::Connect,
    error::{ErrorKind, NodeError, SettingNames},
};
use crate::net::Address;
use crate::store::{RemoteStats, remote::Trouble};

/// Attempts that must fail, each begun after the last had failed, before we say so.
const FAILURES_UNTIL_DOWN: u32 = 3;

/// What all nodes of one installation have in common.
pub struct NodeContext {
    pub connector: Box<dyn Connect>,
    pub timeout: Duration,
    pub is_cluster: bool,
    /// Whether a script may touch only keys of one slot. One address can hide shards that ask for that.
    pub by_slot: AtomicBool,
    /// Whether the user may have only the permissions that plain commands need.
    pub scripts_are_optional: bool,
    pub names: SettingNames,
    pub stats: Arc<RemoteStats>,
    pub last_error: Mutex<Option<Trouble>>,
    /// Tells the supervisor that a node is in trouble, or a slot has moved.
    pub needs_check: Notify,
}

impl NodeContext {
    /// Counts an error, and returns it in words.
    pub fn note_error(&self, address: &Address, error: &NodeError) -> Trouble {
        let trouble = error.at(address, self.names);
        tracing::debug!(cause = trouble.cause, "an attempt to reach Redis failed");
        self.stats.errors.fetch_add(1, Relaxed);
        let last = self.last_error.lock().replace(trouble.clone());
        if self.is_only_about_its_command(error) && last.is_none_or(|last| last.remedy != trouble.remedy) {
            tracing::error!(cause = trouble.cause, remedy = trouble.remedy, "Redis refused a command");
        }
        trouble
    }

    /// Any caller can send a refund, so a user who may not run its script must not make the server look down.
    pub fn is_only_about_its_command(&self, error: &NodeError) -> bool {
        self.scripts_are_optional && error.kind() == ErrorKind::LacksPermission
    }

    pub fn keep_slots_apart(&self, address: &Address) {
        if !self.by_slot.swap(true, Relaxed) {
            tracing::warn!(%address, "Redis answered CROSSSLOT, so it has shards; each script now keeps to one slot");
        }
    }
}

#[derive(Default)]
struct Attempts {
    failures: u32,
    last_failure: Option<Instant>,
    last_success: Option<Instant>,
    trouble: Option<Trouble>,
    refused_key: Option<Vec<u8>>,
}

pub struct NodeHealth {
    pub address: Address,
    pub context: Arc<NodeContext>,
    /// Whether jobs are sent to it.
    is_up: watch::Sender<bool>,
    attempts: Mutex<Attempts>,
}

impl NodeHealth {
    pub fn new(address: Address, context: Arc<NodeContext>) -> Self {
        Self { address, context, is_up: watch::Sender::new(true), attempts: Mutex::default() }
    }

    pub fn is_up(&self) -> bool {
        *self.is_up.borrow()
    }

    pub fn subscribe(&self) -> watch::Receiver<bool> {
        self.is_up.subscribe()
    }

    /// A node can be in trouble and still be up.
    pub fn trouble(&self) -> Option<Trouble> {
        self.attempts().trouble.clone()
    }

    /// The first key that it could not write since it last recovered.
    pub fn refused_key(&self) -> Option<Vec<u8>> {
        self.attempts().refused_key.clone()
    }

    pub fn note_refused_key(&self, key: &[u8]) {
        self.attempts().refused_key.get_or_insert_with(|| key.to_vec());
    }

    /// Whether it has answered within `recently`, and not failed since.
    pub fn is_proven(&self, recently: Duration) -> bool {
        let attempts = self.attempts();
        attempts.trouble.is_none()
            && attempts.failures == 0
            && attempts.last_success.is_some_and(|at| at.elapsed() < recently)
    }

    pub fn succeeded(&self, started: Instant) {
        let now = Instant::now();
        self.context.stats.round_trips.observe(now - started);
        let mut attempts = self.attempts();
        (attempts.failures, attempts.last_success) = (0, Some(now));
    }

    pub fn failed(&self, started: Instant, error: &NodeError) {
        let context = &self.context;
        let kind = error.kind();
        let trouble = context.note_error(&self.address, error);
        let mut attempts = self.attempts();
        // One stall fails the attempts of all threads at once, and is still one stall.
        if attempts.last_failure.is_none_or(|last| started >= last) {
            (attempts.failures, attempts.last_failure) =
                (attempts.failures.saturating_add(1), Some(Instant::now()));
        }
        let fails_command = matches!(kind, ErrorKind::FailsCommand | ErrorKind::UnknownCommand);
        let may_pass = fails_command || kind == ErrorKind::Passing;
        if may_pass && attempts.failures < FAILURES_UNTIL_DOWN && attempts.last_success.is_some() {
            return;
        }
        // A server that refuses some commands at once keeps no call waiting, and may serve the others: a
        // full one still answers for callers who are over their limit, and a proxy for its living shards.
        let is_up = fails_command || kind == ErrorKind::Full;
        let has_changed = self.set_up(is_up);
        if attempts.trouble.replace(trouble).is_none() || has_changed {
            context.needs_check.notify_one();
        }
    }

    /// Only a probe ends the trouble: calls that succeed may be those that write nothing.
    pub fn recovered(&self) {
        let mut attempts = self.attempts();
        (attempts.trouble, attempts.refused_key) = (None, None);
        self.set_up(true);
    }

    fn set_up(&self, is_up: bool) -> bool {
        self.is_up.send_if_modified(|known| std::mem::replace(known, is_up) != is_up)
    }

    fn attempts(&self) -> MutexGuard<'_, Attempts> {
        self.attempts.lock()
    }
}
