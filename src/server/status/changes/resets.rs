//! The latest resets of counters that this replica was asked for.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::{Change, ChangeSource, RuleName};
use crate::engine::{
    clock,
    descriptor::{Request, notation},
};

const MAX_RESETS: usize = 100;
const MAX_DESCRIPTORS_SHOWN: usize = 4;

/// The newest first.
#[derive(Default)]
pub struct ResetLog(Mutex<VecDeque<Change>>);

pub struct Reset<'a> {
    pub call: &'a Request,
    pub rules: Vec<RuleName>,
    /// How many were emptied. `None` if the store failed, so that only this replica's own counts were.
    pub counters: Option<usize>,
    pub token: Option<String>,
    pub reason: Option<String>,
}

impl ResetLog {
    pub fn add(&self, Reset { call, rules, counters, token, reason }: Reset<'_>) {
        let summary = match counters {
            Some(0) => return,
            Some(1) => "1 counter reset".to_owned(),
            Some(count) => format!("{count} counters reset"),
            None => "counters reset on one replica only".to_owned(),
        };
        let domain = notation::write_short_text(&call.domain);
        let shown = call.descriptors.iter().take(MAX_DESCRIPTORS_SHOWN);
        let details: Vec<_> = shown.map(|it| format!("{domain}: `{}`", notation::write_short(it))).collect();
        let change = Change {
            time: clock::wall().to_timestamp(),
            source: ChangeSource::Reset { token, reason },
            summary,
            more: call.descriptors.len() - details.len(),
            details,
            rules,
            by_domain: [(domain, Default::default())].into(),
        };
        let mut resets = self.0.lock();
        resets.truncate(MAX_RESETS - 1);
        resets.push_front(change);
    }

    pub fn latest(&self, most: usize) -> Vec<Change> {
        self.0.lock().iter().take(most).cloned().collect()
    }
}
