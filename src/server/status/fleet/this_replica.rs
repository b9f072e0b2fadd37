//! Where this replica's summary comes from.

use std::{env, fs, process, sync::Arc};

use jiff::Timestamp;

use crate::{
    engine::clock,
    server::{
        decider::Decider,
        status::{
            activity::Activity,
            changes::{ReloadLog, ResetLog},
        },
    },
};

const MAX_HOST_CHARS: usize = 100;

pub struct ThisReplica {
    pub decider: &'static Decider,
    pub activity: Arc<Activity>,
    pub reloads: Arc<ReloadLog>,
    pub resets: ResetLog,
    pub shadow_mode: bool,
    pub name: String,
    /// Of this process, since a name can come back or be taken twice.
    pub(super) id: String,
    pub(super) started_at: Timestamp,
}

impl ThisReplica {
    pub fn new(
        decider: &'static Decider,
        activity: Arc<Activity>,
        reloads: Arc<ReloadLog>,
        shadow_mode: bool,
        admin_port: u16,
    ) -> anyhow::Result<Self> {
        let id = format!("{:016x}", getrandom::u64()?);
        let started_at = clock::wall().to_timestamp();
        Ok(Self {
            decider,
            activity,
            reloads,
            resets: ResetLog::default(),
            shadow_mode,
            name: name(admin_port),
            id,
            started_at,
        })
    }
}

fn name(admin_port: u16) -> String {
    let host = env::var("HOSTNAME").or_else(|_| fs::read_to_string("/proc/sys/kernel/hostname"));
    let host: String =
        host.unwrap_or_default().chars().filter(char::is_ascii_graphic).take(MAX_HOST_CHARS).collect();
    let host = if host.is_empty() { "localhost" } else { &host };
    if admin_port == 0 { format!("{host}:pid{}", process::id()) } else { format!("{host}:{admin_port}") }
}
