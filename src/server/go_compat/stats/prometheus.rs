//! The Go service's Prometheus metrics. Its counters lack `_total`, which the library insists on.

use std::{
    collections::BTreeMap,
    fmt::{self, Write},
};

use super::{
    CompatStats,
    mapping::{Mapping, escape},
    mapping_file::MetricKind,
    names::RESPONSE_TIME,
};

pub fn write(page: &mut String, stats: &CompatStats, mapping: &Mapping) -> fmt::Result {
    // Each name's help, and its sums by their labels.
    let mut counters = BTreeMap::<String, (&str, BTreeMap<String, f64>)>::new();
    for count in stats.counts() {
        let Some(metric) = mapping.apply(&count.name, MetricKind::Counter) else { continue };
        let (_, sums) = counters.entry(metric.name).or_insert_with(|| (metric.help, BTreeMap::new()));
        *sums.entry(metric.labels).or_default() += count.value as f64 * metric.scale;
    }
    if let Some((times, metric)) =
        stats.response_times.as_ref().zip(mapping.apply(RESPONSE_TIME, MetricKind::Observer))
    {
        // A name can have only one type.
        for suffix in ["", "_bucket", "_sum", "_count"] {
            counters.remove(&format!("{}{suffix}", metric.name));
        }
        head(
            page,
            &metric.name,
            metric.help,
            if metric.buckets.is_some() { "histogram" } else { "summary" },
        )?;
        times.write(page, &metric.name, &metric.labels, metric.buckets.is_some())?;
    }
    for (name, (help, sums)) in counters {
        head(page, &name, help, "counter")?;
        for (labels, sum) in sums {
            let (open, close) = if labels.is_empty() { ("", "") } else { ("{", "}") };
            writeln!(page, "{name}{open}{labels}{close} {sum}")?;
        }
    }
    Ok(())
}

fn head(page: &mut String, name: &str, help: &str, kind: &str) -> fmt::Result {
    writeln!(page, "# HELP {name} {}\n# TYPE {name} {kind}", escape(help))
}
