//! Putting new rules in force, and saying how that went.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use tokio::{
    sync::SetOnce,
    task::{JoinError, spawn_blocking},
};
use tracing::{error, info, warn};

use crate::{
    engine::rules::{Loaded, Problems},
    server::{
        api::{Health, HealthCondition},
        decider::Decider,
        status::changes::{ReloadLog, RuleDiff, rules_hash},
        telemetry::Metrics,
    },
};

const NO_DOMAIN: &str = "no domain is defined, so nothing is limited";

pub struct Reloader {
    decider: &'static Decider,
    /// Present if health depends on rules.
    health: Option<Health>,
    first_rules: SetOnce<()>,
    log: Arc<ReloadLog>,
    successes: AtomicU64,
    failures: AtomicU64,
    last_failed: AtomicBool,
}

impl Reloader {
    pub fn new(
        decider: &'static Decider,
        log: Arc<ReloadLog>,
        health: Option<Health>,
        metrics: &Metrics,
    ) -> Arc<Self> {
        let reloader = Arc::new(Self {
            decider,
            health,
            first_rules: SetOnce::new(),
            log,
            successes: 0.into(),
            failures: 0.into(),
            last_failed: false.into(),
        });
        let this = reloader.clone();
        metrics
            .gauge("ratelimitd_rules", "Rules in force.", move || this.decider.rules().rules().len() as u64);
        let this = reloader.clone();
        metrics.counters("ratelimitd_reloads", "Attempts to load changed rules.", "result", move || {
            [("success", this.successes.load(Relaxed)), ("failure", this.failures.load(Relaxed))]
        });
        let this = reloader.clone();
        let help = "0 while the newest rules are refused and older ones are in force.";
        metrics.gauge("ratelimitd_last_reload_successful", help, move || {
            (!this.last_failed.load(Relaxed)).into()
        });
        reloader
    }

    /// Runs `change` on a thread that may block, since large rules take a while to compile.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        change: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        let this = self.clone();
        let outcome = spawn_blocking(move || change(&this)).await;
        if let Some(health) = &self.health {
            health.set(HealthCondition::HasRules, self.decider.rules().domain_count() > 0).await;
        }
        outcome
    }

    pub async fn first_rules(&self) {
        self.first_rules.wait().await;
    }

    pub fn install(&self, Loaded { rules, warnings }: Loaded) {
        let count = rules.rules().len();
        let domains = rules.domain_count();
        let hash = rules_hash(&rules);
        let is_same = hash == self.log.rules_hash();
        let diff =
            if is_same { RuleDiff::default() } else { RuleDiff::between(&self.decider.rules(), &rules) };
        // A control plane sends all rules again at every change, and their warnings with them.
        let mut warnings = warnings.lines().collect::<Vec<_>>();
        let warned = self.log.last().warnings;
        warnings.iter().filter(|line| !warned.contains(line)).for_each(|line| warn!("{line}"));
        // For files, one of the warnings has said so, and what was read.
        let is_silently_empty = domains == 0 && warnings.is_empty();
        warnings.extend(is_silently_empty.then(|| NO_DOMAIN.to_owned()));
        self.decider.install(rules);
        // The allocator would keep the memory of the old rules for as long as it is idle.
        mimalloc::collect(true);
        self.log.succeeded(&hash, &diff, warnings);
        let _ = self.first_rules.set(());
        let RuleDiff { added, changed, removed, .. } = diff;
        info!(rules = count, domains, hash, added, changed, removed, "rules loaded");
        if is_silently_empty {
            warn!("{NO_DOMAIN}");
        }
    }

    /// Returns why the rules were refused, if they were.
    pub fn reload(&self, attempt: Result<Loaded, Problems>) -> Option<String> {
        self.last_failed.store(attempt.is_err(), Relaxed);
        match attempt {
            Ok(loaded) => {
                self.install(loaded);
                self.successes.fetch_add(1, Relaxed);
                None
            }
            Err(problems) => {
                let reason = problems.lines().collect::<Vec<_>>().join(" | ");
                error!(error = reason, "rules not reloaded");
                self.log.failed(&problems);
                self.decider.keep_rules();
                self.failures.fetch_add(1, Relaxed);
                Some(reason)
            }
        }
    }
}
