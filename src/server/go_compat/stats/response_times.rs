//! Response times for Prometheus, in the unit and buckets that the mapping gives.

use std::{
    fmt::{self, Write},
    time::Duration,
};

use super::{mapping::Mapping, mapping_file::MetricKind, names::RESPONSE_TIME};
use crate::engine::stats::StripedCounter;

pub struct ResponseTimes {
    scale: f64,
    /// The Go service measures whole milliseconds, and a mapping file's buckets were chosen for those.
    whole_millis: bool,
    /// The last is infinite.
    buckets: Vec<(f64, StripedCounter)>,
    micros: StripedCounter,
}

impl ResponseTimes {
    /// `None` if the mapping drops them.
    pub fn new(mapping: &Mapping) -> Option<Self> {
        let metric = mapping.apply(RESPONSE_TIME, MetricKind::Observer)?;
        let bounds = metric.buckets.unwrap_or_default().iter().copied().filter(|bound| bound.is_finite());
        Some(Self {
            scale: metric.scale,
            whole_millis: matches!(mapping, Mapping::File(_)),
            buckets: bounds.chain([f64::INFINITY]).map(|bound| (bound, StripedCounter::default())).collect(),
            micros: StripedCounter::default(),
        })
    }

    pub fn add(&self, elapsed: Duration) {
        let micros = elapsed.as_micros() as u64;
        let micros = if self.whole_millis { micros - micros % 1_000 } else { micros };
        let value = self.scaled(micros);
        if let Some((_, count)) = self.buckets.iter().find(|(bound, _)| value <= *bound) {
            count.increment();
            self.micros.add(micros);
        }
    }

    /// A summary gets no quantiles.
    pub fn write(&self, page: &mut String, name: &str, labels: &str, is_histogram: bool) -> fmt::Result {
        let mut calls = 0;
        let comma = if labels.is_empty() { "" } else { "," };
        for (bound, count) in &self.buckets {
            calls += count.get();
            let bound = as_go_writes(*bound);
            if is_histogram {
                writeln!(page, "{name}_bucket{{le=\"{bound}\"{comma}{labels}}} {calls}")?;
            }
        }
        let labels = if labels.is_empty() { String::new() } else { format!("{{{labels}}}") };
        writeln!(page, "{name}_sum{labels} {}\n{name}_count{labels} {calls}", self.scaled(self.micros.get()))
    }

    fn scaled(&self, micros: u64) -> f64 {
        micros as f64 / 1e3 * self.scale
    }
}

/// A bound is a label, so another spelling would be another series.
fn as_go_writes(bound: f64) -> String {
    let scientific = format!("{bound:e}");
    match scientific.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse().ok()?))) {
        None => "+Inf".to_owned(),
        Some((_, -4..=5_i32)) => bound.to_string(),
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_are_spelt_as_in_go() {
        let written = [0.0, 0.00005, 0.005, 1.0, 600_000.0, 3_600_000.0, f64::INFINITY].map(as_go_writes);
        assert_eq!(written, ["0", "5e-05", "0.005", "1", "600000", "3.6e+06", "+Inf"]);
    }
}
