//! The figures that a service gives Prometheus or StatsD.

use std::time::Duration;

use anyhow::Result;

use crate::{facts::Facts, harness::wait_until, pages, replica::Replica};

pub const FLUSH_INTERVAL: Duration = Duration::from_millis(100);

/// Waits until the figures hold every call, which the Go service's do only after a flush.
pub fn settled(replica: &Replica) -> Result<Facts> {
    let mut earlier = Vec::new();
    wait_until("the metrics to hold every call", 5 * FLUSH_INTERVAL, || {
        let counts = read(replica)?.into_iter().filter(|(_, name, _)| !is_about_the_process(name));
        let counts: Vec<_> = counts.collect();
        let calls =
            counts.iter().find(|(kind, name, _)| kind.ends_with("value") && name.contains("total_requests"));
        let is_whole = calls.is_some_and(|(_, _, value)| *value == replica.grpc_calls.to_string());
        Ok(std::mem::replace(&mut earlier, counts) == earlier && is_whole)
    })?;
    let mut facts = Facts::default();
    read(replica)?.into_iter().for_each(|(kind, name, value)| facts.add(kind, name, value));
    Ok(facts)
}

/// The Go runtime, the exporter, the pool of connections and the watcher of files.
pub fn is_about_the_process(name: &str) -> bool {
    let starts = ["go_", "process_", "promhttp_", "statsd_exporter_", "runtime_", "datadog_"];
    let scopes = [
        "ratelimit_go_",
        "ratelimit_redis_pool_",
        "ratelimit_redis_per_second_pool_",
        "ratelimit_localcache_",
    ];
    let name = name.replace('.', "_");
    starts.iter().chain(&scopes).any(|start| name.starts_with(start))
}

/// Each fact's kind, series and value.
fn read(replica: &Replica) -> Result<Vec<(&'static str, String, String)>> {
    match &replica.statsd {
        Some(statsd) => {
            Ok(statsd.sums().into_iter().map(|(name, sum)| ("statsd.value", name, sum)).collect())
        }
        None => Ok(prometheus(&pages::send("GET", replica.service.server.metrics, "/metrics", "")?.1)),
    }
}

fn prometheus(page: &str) -> Vec<(&'static str, String, String)> {
    let mut facts = Vec::new();
    let mut declared = None;
    for line in page.lines() {
        if let Some(rest) = line.strip_prefix("# TYPE ") {
            declared = rest.split_once(' ');
        }
        let Some((series, value)) = line.rsplit_once(' ').filter(|_| !line.starts_with('#')) else {
            continue;
        };
        let name = series.split('{').next().unwrap_or_default();
        let value = value.parse().unwrap_or(f64::NAN);
        let is_timing = declared.is_some_and(|(_, kind)| kind != "counter" && kind != "gauge")
            && !name.ends_with("_count");
        // The Go service shows a counter from its first increase. Our own metrics are beside its, not in their place.
        if (value == 0.0 && !is_timing) || name.starts_with("ratelimitd_") {
            continue;
        }
        facts.extend(declared.map(|(name, kind)| ("prometheus.type", name.into(), kind.into())));
        facts.push((
            "prometheus.value",
            normalised(series),
            if is_timing { "a timing".into() } else { value.to_string() },
        ));
    }
    facts
}

/// With its labels sorted, and the empty ones left out.
fn normalised(series: &str) -> String {
    let Some((name, labels)) = series.split_once('{') else { return series.into() };
    let pairs = labels.trim_end_matches('}').strip_suffix('"').unwrap_or_default().split("\",");
    let pairs = pairs.filter_map(|pair| pair.split_once("=\"")).filter(|(_, value)| !value.is_empty());
    let mut pairs: Vec<_> = pairs.map(|(label, value)| format!("{label}={value}")).collect();
    pairs.sort();
    if pairs.is_empty() { name.into() } else { format!("{name}{{{}}}", pairs.join(", ")) }
}
