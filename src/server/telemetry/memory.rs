//! What the metrics and the log say of the memory budget.

use std::{collections::HashSet, time::Duration};

use prometheus_client::metrics::MetricType;
use tokio::time::sleep;
use tracing::warn;

use super::Metrics;
use crate::engine::budget::{Account, MemoryBudget};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// They are apart so that the warning does not come and go.
const NEARLY_FULL: f64 = 0.9;
const ROOMY: f64 = 0.7;

pub fn register(budget: &MemoryBudget, metrics: &Metrics) {
    let size = budget.size() as u64;
    let help = "The part of --max-memory that is for what callers leave behind.";
    metrics.gauge("ratelimitd_memory_budget_bytes", help, move || size);
    let by_kind = |name: &'static str, help: &'static str, figure: fn(&Account) -> f64| {
        let budget = budget.clone();
        metrics.collect(move |page| {
            let mut metric = page.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for account in budget.accounts() {
                metric.encode_family(&[("kind", account.kind)])?.encode_gauge(&figure(&account))?;
            }
            Ok(())
        });
    };
    let help = "What each kind of thing takes of the memory budget.";
    by_kind("ratelimitd_memory_held_bytes", help, |account| account.held().bytes as f64);
    let help = "How near the rule that holds most is to giving way, from 0 to 1.";
    by_kind("ratelimitd_memory_full_ratio", help, Account::fullness);
}

/// Warns each time that the room for some kind of thing begins to run out.
pub async fn keep_warning(budget: MemoryBudget) {
    let mut warned = HashSet::new();
    loop {
        sleep(POLL_INTERVAL).await;
        for account in budget.accounts() {
            let fullness = account.fullness();
            if fullness < ROOMY {
                warned.remove(account.kind);
            } else if fullness >= NEARLY_FULL && warned.insert(account.kind) {
                warn!(
                    kind = account.kind,
                    held = account.held().items,
                    "room in memory is running out, and the rule that holds most will give way; if this is no \
                     flood, raise --max-memory, or the flag that caps this kind"
                );
            }
        }
    }
}
