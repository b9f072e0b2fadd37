//! A replica for tests: a meter, with the steps that the service takes around it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::fake_redis::{FakeRedis, Link, Path};
use crate::{
    engine::{
        budget::MemoryBudget,
        checks::{CheckResult, Checks, Secret},
        clock::TimeSource,
        decision::{ActiveRules, Matches, Policy},
        descriptor::notation,
        rules::{Files, Options},
        stats::LimitRegistry,
    },
    storage::usage::{Meter, MeterOptions, Span, journal::Journals, redis::RedisLedger},
    store::{MemoryStore, Store, Timing},
};

/// No window's edge falls into a test.
const RULES: &str = "
domain: d
descriptors:
  - key: user
    rate_limit: &limit
      {name: quota, unit: year, unit_multiplier: 10, requests_per_unit: 1000000, metered: true, notify_at: [50]}
  - {key: guest, rate_limit: *limit}
";

pub const SECOND: Duration = Duration::from_secs(1);
pub const TIMEOUT: Duration = Duration::from_millis(250);

/// What all replicas share.
pub struct World {
    pub redis: Arc<FakeRedis>,
    pub counters: Arc<MemoryStore>,
    pub is_sharded: bool,
    rules: Arc<ActiveRules>,
}

pub struct Replica {
    pub options: MeterOptions,
    pub folder: Option<TempDir>,
    link: Link,
    is_sharded: bool,
    counters: Arc<MemoryStore>,
    rules: Arc<ActiveRules>,
    process: Option<(Arc<Meter>, AbortOnDropHandle<()>)>,
}

#[derive(Debug)]
pub struct Export {
    /// By descriptor.
    pub used: BTreeMap<String, u64>,
    pub warning: Option<String>,
}

impl World {
    pub fn new() -> Self {
        let loaded = Files::of(&[("rules", RULES)]).compile(Options::default());
        let rules = loaded.unwrap_or_else(|problems| panic!("{problems}")).rules;
        let counters =
            MemoryStore::new(Secret([7; 16]), 1 << 20, &MemoryBudget::default(), TimeSource::default());
        Self {
            redis: FakeRedis::new(),
            counters: Arc::new(counters),
            is_sharded: false,
            rules: Arc::new(ActiveRules::new(rules, &LimitRegistry::default())),
        }
    }

    /// One that has not started yet.
    pub fn replica(&self, name: &str, has_folder: bool) -> Replica {
        Replica {
            options: MeterOptions {
                name: format!("replica {name}"),
                timeout: TIMEOUT,
                ..MeterOptions::named("")
            },
            folder: has_folder.then(|| tempfile::tempdir().unwrap()),
            link: Link { redis: self.redis.clone(), path: Arc::new(Mutex::new(Path::Open)) },
            is_sharded: self.is_sharded,
            counters: self.counters.clone(),
            rules: self.rules.clone(),
            process: None,
        }
    }

    pub async fn started(&self, name: &str, has_folder: bool) -> Replica {
        let mut replica = self.replica(name, has_folder);
        replica.start().await;
        replica
    }
}

impl Replica {
    pub fn meter(&self) -> &Arc<Meter> {
        &self.process.as_ref().expect("it runs").0
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn path(&self) -> Path {
        *self.link.path.lock()
    }

    pub fn set_path(&self, path: Path) {
        *self.link.path.lock() = path;
    }

    pub async fn start(&mut self) {
        let ledger = RedisLedger { scripts: self.link.clone(), is_sharded: self.is_sharded };
        let journals = self.folder.as_ref().map(|folder| Journals::in_folder(folder.path()));
        let meter =
            Arc::new(Meter::new(Box::new(ledger), self.counters.clone(), journals, self.options.clone()));
        meter.join(true).await;
        let running = meter.clone();
        let task = tokio::spawn(async move { running.run(|| true).await });
        self.process = Some((meter, AbortOnDropHandle::new(task)));
    }

    pub async fn kill(&mut self) {
        self.process = None;
        // Paused time stands still until the work on other threads has ended.
        sleep(Duration::from_millis(1)).await;
    }

    /// Returns whether Redis has taken all hits within three seconds.
    pub async fn stop(&mut self) -> bool {
        let meter = self.meter();
        let is_sent = timeout(3 * SECOND, meter.send_the_rest()).await.is_ok();
        meter.save().await;
        let _ = timeout(SECOND, meter.leave()).await;
        self.kill().await;
        is_sent
    }

    /// Lets `work` use the checks of a call. Negative hits are a refund.
    pub async fn with_call<T>(
        &self,
        descriptor: &str,
        hits: i64,
        work: impl AsyncFnOnce(&Matches<'_>, &Checks<'_>) -> T,
    ) -> T {
        let mut descriptors = [notation::read(descriptor).unwrap()];
        descriptors[0].hits_addend = Some(hits.unsigned_abs());
        descriptors[0].is_negative_hits = hits < 0;
        let matches = Matches::find(&self.rules, Policy::default(), b"d", &descriptors);
        work(&matches, &matches.plan(1, self.counters.secret(), None)).await
    }

    /// Returns the counter afterwards. Hits that are decided without Redis are written back at once.
    pub async fn call(&self, descriptor: &str, hits: i64) -> u64 {
        let decide = async |matches: &Matches<'_>, checks: &Checks<'_>| {
            if let Some(restored) = self.meter().restore(matches, checks, None) {
                restored.await;
            }
            let checked = self.counters.check_and_charge(checks, Timing::within(None)).await.unwrap();
            let checked = CheckResult { degraded: self.path() != Path::Open, ..checked };
            if let Some(stored) = self.meter().note(matches, checks, &checked, None) {
                stored.await;
            }
            checked.outcomes[0].used
        };
        self.with_call(descriptor, hits, decide).await
    }

    /// As Redis does when it evicts the key.
    pub async fn lose_counter(&self, descriptor: &str) {
        self.with_call(descriptor, 0, async |_, checks| self.counters.reset(checks).await.unwrap()).await;
    }

    pub async fn export(&self) -> Export {
        let warning = self.meter().completeness(|_| Span::ALL, false).await.unwrap().warning;
        let mut reader = self.meter().reader("", "~");
        let mut used = BTreeMap::new();
        while let Some(records) = reader.next().await.unwrap() {
            used.extend(
                records.iter().map(|record| (record.names()[1].to_owned(), record.totals().billed())),
            );
        }
        Export { used, warning }
    }
}

impl Export {
    /// The sum of all rows, which must be complete.
    #[track_caller]
    pub fn total(&self) -> u64 {
        assert_eq!(self.warning, None);
        self.used.values().sum()
    }

    #[track_caller]
    pub fn assert_warns(&self, cause: &str) {
        assert!(self.warning.as_ref().is_some_and(|warning| warning.contains(cause)), "{:?}", self.warning);
    }
}
