//! The metrics of the store.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use prometheus_client::{encoding::EncodeMetric, metrics::MetricType};

use super::Metrics;
use crate::store::{Store, StoreStatus};

pub fn register(store: &Arc<dyn Store>, metrics: &Metrics) {
    let read = |figure: fn(StoreStatus) -> u64| {
        let store = store.clone();
        move || figure(store.status())
    };
    let help = "Counters held in memory, a long log counting as several.";
    metrics.gauge("ratelimitd_counters", help, read(|status| status.counters as u64));
    metrics.gauge(
        "ratelimitd_max_counters",
        "Counters that memory may hold.",
        read(|status| status.max_counters as u64),
    );
    let help = "Live counters that were dropped to make room.";
    metrics.counter("ratelimitd_evictions", help, read(|status| status.evictions));

    let status = store.status();
    let reservations = status.reservations;
    let help = "Reservations that were settled or whose estimate stands, and settlements that found none.";
    metrics.counters("ratelimitd_reservations", help, "outcome", move || {
        let [settled, unsettled, unknown] = reservations.counts();
        [("settled", settled), ("unsettled", unsettled), ("unknown", unknown)]
    });
    if status.saves.is_some() {
        let store = store.clone();
        metrics.counters("ratelimitd_snapshots", "Attempts to save the counters.", "result", move || {
            let [successes, failures] = store.status().saves.unwrap_or_default();
            [("success", successes), ("failure", failures)]
        });
    }
    if let Some(stats) = status.remote {
        let help = "1 while the store is down, or more than a few percent of calls are decided without it.";
        metrics.gauge("ratelimitd_store_degraded", help, read(|status| status.trouble.is_some().into()));
        let help = "Calls for which Redis gave no answer in time, and --on-store-error applied.";
        let shared = stats.clone();
        metrics.counter("ratelimitd_store_fallbacks", help, move || shared.fallbacks.get());
        let help = "Calls of a flood that were refused from a recent report.";
        let shared = stats.clone();
        metrics.counter("ratelimitd_store_cached_refusals", help, move || shared.cached_refusals.get());
        let help = "Attempts to reach Redis that failed.";
        let shared = stats.clone();
        metrics.counter("ratelimitd_store_errors", help, move || shared.errors.load(Relaxed));
        let help = "Counters with hits that the store may not have.";
        let shared = stats.clone();
        metrics
            .gauge("ratelimitd_store_pending_counters", help, move || shared.pending_counters.load(Relaxed));
        let help = "Counters whose hits will not be written back, for lack of memory.";
        let shared = stats.clone();
        metrics.counter("ratelimitd_store_dropped_counters", help, move || {
            shared.dropped_counters.load(Relaxed)
        });
        let help = "Counters that Redis had lost, and that this replica has put back.";
        let shared = stats.clone();
        metrics.counter("ratelimitd_store_restored_counters", help, move || {
            shared.restored_counters.load(Relaxed)
        });
        let help = "Keys that Redis has evicted, whoever wrote them.";
        let shared = stats.clone();
        metrics.counter("ratelimitd_store_evictions", help, move || shared.evictions.load(Relaxed));
        let help = "The share of maxmemory that the fullest Redis server uses.";
        let shared = stats.clone();
        metrics.collect(move |page| {
            let shares = shared.memory_shares.lock();
            let fullest = shares.values().copied().fold(0.0, f64::max);
            page.encode_descriptor("ratelimitd_store_memory_ratio", help, None, MetricType::Gauge)?
                .encode_gauge(&fullest)
        });
        metrics.collect(move |page| {
            let name = "ratelimitd_store_round_trip_seconds";
            let help = "Time for Redis to answer a batch.";
            stats.round_trips.encode(page.encode_descriptor(name, help, None, MetricType::Histogram)?)
        });
    }
}
