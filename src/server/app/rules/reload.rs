//! Putting new rules in force, and saying how that went.

use std::{
    collections::{BTreeMap, HashSet},
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use prometheus_client::{encoding::DescriptorEncoder, metrics::MetricType};
use tokio::{
    sync::SetOnce,
    task::{JoinError, spawn_blocking},
};
use tracing::{error, info, warn};

use crate::{
    engine::rules::{Broken, Load, Problems, RuleSet},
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
            this.log.last().failed_at.is_none().into()
        });
        let this = reloader.clone();
        metrics.collect(move |page| this.encode_domains(page));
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

    /// Puts a start's rules in force, which counts as no reload.
    pub fn start_with(&self, load: Load) {
        self.apply(load);
    }

    /// Returns why all of the rules were refused, if they were.
    pub fn reload(&self, attempt: Result<Load, Problems>) -> Option<String> {
        let problems = match attempt {
            Ok(load) => {
                let (is_installed, has_failed) = self.apply(load);
                self.successes.fetch_add(is_installed.into(), Relaxed);
                self.failures.fetch_add(has_failed.into(), Relaxed);
                return None;
            }
            Err(problems) => problems,
        };
        let reason = in_one_line(&problems);
        error!(error = reason, "rules not reloaded");
        self.log.failed(&problems);
        self.decider.keep_rules();
        self.failures.fetch_add(1, Relaxed);
        Some(reason)
    }

    /// Returns whether rules were put in force, and whether any were refused. A domain that stays broken
    /// while another is reloaded is no new failure.
    fn apply(&self, Load { rules, broken, warnings, work, .. }: Load) -> (bool, bool) {
        let old = self.decider.rules();
        let is_changed =
            rules.domain_count() != old.domain_count() || rules.domains().any(|it| !old.shares(it));
        drop(old);
        let is_installed = is_changed || broken.is_empty();
        if is_installed {
            self.warn(&warnings, rules.domain_count());
            self.install(rules, work.rules_built);
        }
        let news = self.log.broke(&broken);
        let refused = if is_installed { news } else { broken.iter().collect() };
        refused.iter().copied().for_each(log_broken);
        if !refused.is_empty() {
            self.decider.keep_rules();
        }
        (is_installed, !refused.is_empty())
    }

    fn warn(&self, by_domain: &BTreeMap<Option<Arc<str>>, Problems>, domains: usize) {
        let mut warnings = Vec::new();
        for (domain, problems) in by_domain {
            warnings.extend(problems.lines().map(|line| (domain.as_deref(), line)));
        }
        // For files, one of the warnings says so, and what was read.
        if domains == 0 && warnings.is_empty() {
            warnings.push((None, NO_DOMAIN.to_owned()));
        }
        // Each load has the warnings of all rules, and not only of those that have changed.
        let warned: HashSet<_> = self.log.last().warnings.into_iter().collect();
        warnings.iter().filter(|(_, line)| !warned.contains(line)).for_each(|(_, line)| warn!("{line}"));
        self.log.warned(warnings);
    }

    /// `built` is how many of the rules had to be built for it.
    fn install(&self, rules: RuleSet, built: usize) {
        let count = rules.rules().len();
        let domains = rules.domain_count();
        let hash = rules_hash(&rules);
        let is_same = hash == self.log.rules_hash();
        let diff =
            if is_same { RuleDiff::default() } else { RuleDiff::between(&self.decider.rules(), &rules) };
        self.decider.install(rules);
        self.log.succeeded(&hash, &diff);
        let _ = self.first_rules.set(());
        let RuleDiff { added, changed, removed, .. } = diff;
        info!(rules = count, domains, hash, added, changed, removed, built, "rules loaded");
        // The allocator would keep the memory of the old rules for as long as it is idle.
        mimalloc::collect(true);
    }

    /// Gives each domain a series, so that an alert can name the one that is broken.
    fn encode_domains(&self, page: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let rules = self.decider.rules();
        let broken = self.log.last().broken;
        let mut states: BTreeMap<_, _> = rules.domains().map(|domain| (domain.name(), [false; 2])).collect();
        states.extend(broken.iter().map(|it| (&*it.domain, [true, it.prevents_start])));
        let series = [
            ("ratelimitd_domain_broken", "1 while the domain's newest rules are refused."),
            ("ratelimitd_domain_prevents_start", "1 while the domain is broken and has no last good rules."),
        ];
        for (column, (name, help)) in series.into_iter().enumerate() {
            let mut metric = page.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (domain, state) in &states {
                metric.encode_family(&[("domain", *domain)])?.encode_gauge(&u64::from(state[column]))?;
            }
        }
        Ok(())
    }
}

fn log_broken(Broken { domain, errors, has_rules, prevents_start }: &Broken) {
    let effect = match (has_rules, prevents_start) {
        (true, _) => "the domain stays on its last good rules",
        (false, true) => "the domain has no rules in force, and no replica can start until it is mended",
        (false, false) => "the file is not used",
    };
    error!(domain = &**domain, error = in_one_line(errors), effect, "rules not reloaded");
}

fn in_one_line(problems: &Problems) -> String {
    problems.lines().collect::<Vec<_>>().join(" | ")
}
