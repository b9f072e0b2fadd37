//! The counts under each name. They are kept by name, and so carry on through a reload.

use std::sync::{
    Arc,
    atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
};

use dashmap::DashMap;
use tracing::warn;

use super::hits::{Hits, REFUNDS, STATS};

#[derive(Default)]
pub struct StatSeries {
    pub name: Arc<str>,
    pub from_callers: bool,
    /// Descriptors that were sent to this name as a domain, which has no rules.
    pub not_found: AtomicU64,
    hits: [AtomicU64; STATS.len()],
}

impl StatSeries {
    pub fn add(&self, hits: Hits) {
        for (count, hits) in self.hits.iter().zip(hits).filter(|&(_, hits)| hits > 0) {
            count.fetch_add(hits, Relaxed);
        }
    }

    /// `None` until it has been hit.
    fn hits(&self) -> Option<Hits> {
        Some(self.hits.each_ref().map(|count| count.load(Relaxed))).filter(|hits| *hits != Hits::default())
    }

    pub fn stats(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let not_found =
            Some(("domain_not_found", self.not_found.load(Relaxed))).filter(|&(_, count)| count > 0);
        let hits = self.hits().into_iter().flat_map(|hits| STATS.into_iter().zip(hits));
        // In Prometheus each limit's refunds have a name of their own, and few limits have any.
        hits.filter(|&(stat, count)| count > 0 || stat != REFUNDS).chain(not_found)
    }

    fn has_counted(&self) -> bool {
        self.stats().next().is_some()
    }
}

pub struct SeriesTable {
    series: DashMap<Arc<str>, Arc<StatSeries>>,
    /// How many more names may come from callers.
    room: AtomicUsize,
}

impl SeriesTable {
    pub fn new(max_from_callers: usize) -> Self {
        Self { series: DashMap::new(), room: max_from_callers.into() }
    }

    /// For a name that the rules give.
    pub fn fixed(&self, name: &str) -> Arc<StatSeries> {
        let name: Arc<str> = name.into();
        self.series
            .entry(name.clone())
            .or_insert_with(|| StatSeries { name, ..StatSeries::default() }.into())
            .clone()
    }

    /// For a name with text from a call. `None` if it is new and the cap has been reached.
    pub fn capped(&self, name: &str) -> Option<Arc<StatSeries>> {
        if let Some(known) = self.series.get(name) {
            return Some(known.clone());
        }
        if self.room.load(Relaxed) == 0 {
            return None;
        }
        let name: Arc<str> = name.into();
        let series = self.series.entry(name.clone()).or_try_insert_with(|| {
            if self.room.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(1))? == 1 {
                warn!("--max-metric-values is reached: further callers' values are counted as `overflow`");
            }
            Ok::<_, usize>(StatSeries { name, from_callers: true, ..StatSeries::default() }.into())
        });
        series.ok().map(|series| series.clone())
    }

    /// In the order of their names.
    pub fn counted(&self) -> Vec<Arc<StatSeries>> {
        let mut all: Vec<_> = self.series.iter().filter(|it| it.has_counted()).map(|it| it.clone()).collect();
        all.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        all
    }

    /// One that has counted stays even if its rule is gone: Prometheus gets sums, which must not fall.
    pub fn forget_unused(&self) {
        self.series
            .retain(|_, series| Arc::strong_count(series) > 1 || series.from_callers || series.has_counted());
    }
}
