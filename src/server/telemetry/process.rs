//! The process's memory, under the names that Prometheus clients share.

use std::fs;

use prometheus_client::metrics::MetricType;

use super::Metrics;

const GAUGES: [(&str, &str, &str); 2] = [
    ("process_resident_memory_bytes", "Memory that the process has in RAM.", "VmRSS:"),
    ("process_virtual_memory_bytes", "Address space that the process has mapped.", "VmSize:"),
];

/// They are left out on a system without `/proc`.
pub fn register(metrics: &Metrics) {
    metrics.collect(|page| {
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        for (name, help, field) in GAUGES {
            let text = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
            if let Some(kibibytes) = text.and_then(|text| text.trim().parse::<u64>().ok()) {
                page.encode_descriptor(name, help, None, MetricType::Gauge)?
                    .encode_gauge(&(kibibytes << 10))?;
            }
        }
        Ok(())
    });
}
