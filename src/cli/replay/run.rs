//! One run of a log through one version of the rules.

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use anyhow::Context;
use parking_lot::{Mutex, MutexGuard};

use super::{
    Player,
    callers::CallerKey,
    stats::{KeptCallers, RunStats},
};
use crate::{
    engine::{
        checks::LeaseToken,
        clock,
        clock::Moment,
        decision::Decision,
        descriptor::{Request, Stage},
        overrides::OverrideTable,
        requests::Action,
        rules::{Files, Options, RuleSet},
    },
    server::{
        decider::{Call, Observer},
        messages::Code,
        settings::DecisionSettings,
    },
    store::{StoreConfig, StoreUrl},
};

/// What every run of a replay starts from.
pub struct RunConfig {
    pub rules: Arc<RuleSet>,
    /// Those that the rules were made of.
    pub files: Files,
    pub options: Options,
    pub overrides: Arc<OverrideTable>,
    pub decision: DecisionSettings,
    pub store: StoreConfig,
}

impl RunConfig {
    /// A copy of the rules that may be changed.
    pub fn fresh_rules(&self) -> anyhow::Result<RuleSet> {
        Ok(self.files.compile(self.options)?.rules)
    }

    /// The rules as they are, on the store that was asked for.
    pub(super) async fn start_run(&self) -> anyhow::Result<ReplayRun> {
        self.start(self.rules.clone(), &self.store, KeptCallers::All).await
    }

    /// Changed rules are tried in memory: every store decides alike, and this one is the quickest.
    pub(super) async fn variant(
        &self,
        rules: impl Into<Arc<RuleSet>>,
        kept: KeptCallers,
    ) -> anyhow::Result<ReplayRun> {
        self.start(rules.into(), &StoreConfig { url: StoreUrl::Memory, ..self.store.clone() }, kept).await
    }

    async fn start(
        &self,
        rules: Arc<RuleSet>,
        store: &StoreConfig,
        kept: KeptCallers,
    ) -> anyhow::Result<ReplayRun> {
        let stats = Arc::new(SharedStats(Mutex::new(RunStats::new(&rules, kept))));
        Ok(ReplayRun {
            player: Player::new(rules, self.overrides.clone(), &self.decision, store, vec![stats.clone()])
                .await?,
            stats,
            in_flight: BTreeMap::new(),
        })
    }
}

pub struct ReplayRun {
    player: Player,
    stats: Arc<SharedStats>,
    /// The requests that have not ended, by their end.
    in_flight: BTreeMap<Moment, Vec<InFlight>>,
}

struct InFlight {
    token: Option<LeaseToken>,
    /// The gateway's second call, if the log says how the request ended.
    end: Option<Request>,
}

impl ReplayRun {
    /// Returns whether the request is refused. It holds its slots for `duration` microseconds.
    pub async fn play(
        &mut self,
        mut request: Request,
        time: Moment,
        duration: Option<u64>,
    ) -> anyhow::Result<bool> {
        while let Some(ended) = self.in_flight.first_entry().filter(|first| *first.key() <= time) {
            let (ended_at, requests) = ended.remove_entry();
            for InFlight { token, end } in requests {
                if let Some(end) = end {
                    self.stats.lock().is_paused = true;
                    self.player.end(end, token.as_ref(), ended_at).await?;
                    self.stats.lock().is_paused = false;
                } else if let Some(token) = token {
                    self.player.release(&token, time).await;
                }
            }
        }
        let end = Player::take_end(&mut request);
        let action = self.player.expand(&mut request);
        let usage = self.take_postpaid_hits(&mut request, time);
        // With no descriptor, Envoy lets a request through without asking.
        let (refused, delay) = if request.descriptors.is_empty() {
            (action == Action::Refuse, Duration::ZERO)
        } else {
            let decision = self.player.decide(Call::recorded(request, None), time).await?;
            let refused = decision.response.overall_code() == Code::OverLimit;
            let token = decision.lease.as_ref().map(|lease| lease.token().clone());
            let end = end.filter(|_| !refused);
            if token.is_some() || end.is_some() {
                self.stats.lock().without_duration += u64::from(duration.is_none() && token.is_some());
                let ends_at = time.plus(clock::micros(decision.delay)).plus(duration.unwrap_or(0));
                self.in_flight.entry(ends_at).or_default().push(InFlight { token, end });
            }
            (refused, decision.delay)
        };
        self.stats.lock().count_request(time, refused, delay);
        if let Some(usage) = usage.filter(|_| !refused) {
            self.stats.lock().is_paused = true;
            self.player.decide(Call::recorded(usage, None), time).await?;
            self.stats.lock().is_paused = false;
        }
        Ok(refused)
    }

    /// The rules that refused the last request, and its caller under each.
    pub fn take_refusals(&self) -> Vec<(usize, CallerKey)> {
        mem::take(&mut self.stats.lock().refusals)
    }

    /// A gateway peeks at a `postpaid` limit before the request, and reports the hits in a second call.
    fn take_postpaid_hits(&self, request: &mut Request, time: Moment) -> Option<Request> {
        let mut descriptors = Vec::new();
        for descriptor in request.descriptors.iter_mut().filter(|it| it.stage == Stage::Whole) {
            if descriptor.hits_addend > Some(0) && self.player.is_postpaid(&request.domain, descriptor, time)
            {
                descriptors.push(descriptor.clone());
                descriptor.hits_addend = Some(0);
            }
        }
        (!descriptors.is_empty()).then(|| Request {
            domain: request.domain.clone(),
            descriptors,
            ..Request::default()
        })
    }

    pub async fn finish(self) -> anyhow::Result<RunStats> {
        self.stats.lock().evictions = self.player.evictions();
        self.player.finish().await?;
        let SharedStats(stats) = Arc::into_inner(self.stats).context("a call is still being decided")?;
        Ok(stats.into_inner())
    }
}

struct SharedStats(Mutex<RunStats>);

impl SharedStats {
    fn lock(&self) -> MutexGuard<'_, RunStats> {
        self.0.lock()
    }
}

impl Observer for SharedStats {
    fn observe(&self, call: &Call, decision: &Decision<'_>) {
        self.lock().observe(&call.request, decision);
    }
}
