//! `--against`: the requests to which the old rules and the new ones give different verdicts.

use std::collections::BTreeMap;

use super::{
    callers::{CallerCounts, CallerKey},
    run::ReplayRun,
};
use crate::engine::{clock::Moment, descriptor::Request};

/// The old rules, played beside the new ones.
pub struct OldRun {
    run: ReplayRun,
    changes: VerdictChanges,
}

#[derive(Default)]
pub struct VerdictChanges {
    pub refused_before: u64,
    /// By the new rules that refuse them.
    pub newly_refused: ChangedRequests,
    /// By the old rules that refused them.
    pub newly_admitted: ChangedRequests,
}

#[derive(Default)]
pub struct ChangedRequests {
    pub total: u64,
    /// By `Rule::index`: how many, and whose.
    pub by_rule: BTreeMap<usize, (u64, CallerCounts)>,
}

impl OldRun {
    pub fn new(run: ReplayRun) -> Self {
        Self { run, changes: VerdictChanges::default() }
    }

    /// Plays the request through the new rules as well.
    pub async fn play_beside(
        &mut self,
        new: &mut ReplayRun,
        request: Request,
        time: Moment,
        duration: Option<u64>,
    ) -> anyhow::Result<()> {
        let was_refused = self.run.play(request.clone(), time, duration).await?;
        self.changes.refused_before += u64::from(was_refused);
        match (was_refused, new.play(request, time, duration).await?) {
            (false, true) => self.changes.newly_refused.add(&new.take_refusals()),
            (true, false) => self.changes.newly_admitted.add(&self.run.take_refusals()),
            _ => {}
        }
        Ok(())
    }

    pub async fn finish(self) -> anyhow::Result<VerdictChanges> {
        self.run.finish().await?;
        Ok(self.changes)
    }
}

impl ChangedRequests {
    fn add(&mut self, refusals: &[(usize, CallerKey)]) {
        self.total += 1;
        for (place, (rule, caller)) in refusals.iter().enumerate() {
            let (requests, callers) = self.by_rule.entry(*rule).or_default();
            *requests += u64::from(refusals[..place].iter().all(|(earlier, _)| earlier != rule));
            callers.add(caller, true);
        }
    }
}
