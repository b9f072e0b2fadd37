//! The page that Prometheus scrapes. Each part keeps its own figures, and says here how to read them.

use std::{fmt, sync::Arc};

use parking_lot::RwLock;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, NoLabelSet, prometheus_text},
    metrics::MetricType,
    registry::Registry,
};

use crate::engine::stats::Histogram;

/// The value of a metric's one label, and the figure under it.
type LabelledValue = (&'static str, u64);

type Appendix = Box<dyn Fn(&mut String) -> fmt::Result + Send + Sync>;

#[derive(Default)]
pub struct Metrics {
    registry: RwLock<Registry>,
    appendices: RwLock<Vec<Appendix>>,
}

impl Metrics {
    pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

    pub fn render(&self) -> Result<String, fmt::Error> {
        let mut page = String::new();
        prometheus_text::encode(&mut page, &self.registry.read())?;
        for write in self.appendices.read().iter() {
            write(&mut page)?;
        }
        Ok(page)
    }

    /// Has `write` add lines of its own at every scrape, for names that the library would change.
    pub fn append(&self, write: impl Fn(&mut String) -> fmt::Result + Send + Sync + 'static) {
        self.appendices.write().push(Box::new(write));
    }

    /// Has `encode` write its metrics at every scrape.
    pub fn collect(
        &self,
        encode: impl Fn(&mut DescriptorEncoder<'_>) -> fmt::Result + Send + Sync + 'static,
    ) {
        self.registry.write().register_collector(Box::new(FnCollector(encode)));
    }

    pub fn gauge(
        &self,
        name: &'static str,
        help: &'static str,
        read: impl Fn() -> u64 + Send + Sync + 'static,
    ) {
        self.collect(move |page| {
            page.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&read())
        });
    }

    /// `name` gains `_total`.
    pub fn counter(
        &self,
        name: &'static str,
        help: &'static str,
        read: impl Fn() -> u64 + Send + Sync + 'static,
    ) {
        self.collect(move |page| {
            let mut metric = page.encode_descriptor(name, help, None, MetricType::Counter)?;
            metric.encode_counter::<NoLabelSet, _, u64>(&read(), None)
        });
    }

    /// `name` gains `_total`.
    pub fn counters<const N: usize>(
        &self,
        name: &'static str,
        help: &'static str,
        label: &'static str,
        read: impl Fn() -> [LabelledValue; N] + Send + Sync + 'static,
    ) {
        self.collect(move |page| {
            let mut metric = page.encode_descriptor(name, help, None, MetricType::Counter)?;
            read().into_iter().try_for_each(|(value, count)| {
                metric.encode_family(&[(label, value)])?.encode_counter::<NoLabelSet, _, u64>(&count, None)
            })
        });
    }

    pub fn histogram(&self, name: &'static str, help: &'static str) -> Arc<Histogram> {
        let histogram = Arc::new(Histogram::default());
        let shared = histogram.clone();
        self.collect(move |page| {
            shared.encode(page.encode_descriptor(name, help, None, MetricType::Histogram)?)
        });
        histogram
    }
}

struct FnCollector<F>(F);

impl<F: Fn(&mut DescriptorEncoder<'_>) -> fmt::Result + Send + Sync + 'static> Collector for FnCollector<F> {
    fn encode(&self, mut page: DescriptorEncoder<'_>) -> fmt::Result {
        self.0(&mut page)
    }
}

impl<F> fmt::Debug for FnCollector<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FnCollector")
    }
}

impl EncodeMetric for Histogram {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        let buckets = self.buckets();
        let count = buckets.iter().map(|(_, count)| count).sum();
        encoder.encode_histogram::<NoLabelSet>(self.total().as_secs_f64(), count, &buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}
