//! The Redis store, against real servers.

mod access;
mod bounds;
mod capacity;
mod cluster;
mod flood;
mod kept_hits;
mod keys;
mod losses;
mod outage;
mod plain_commands;
mod releases;
mod replicas;
mod same_as_memory;
mod write_back;

use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    thread,
    time::Duration,
};

use crate::support::{
    grpc::{Code, Request, request},
    service::{Builder, Service},
    wait_until,
};

const ALGORITHMS: [&str; 5] =
    ["fixed_window", "sliding_window_log", "sliding_window_counter", "token_bucket", "leaky_bucket"];

/// A rule for each algorithm, keyed by its name. Periods of ten years keep window ends and refills
/// out of the way; the leaky bucket is in shadow mode, so that it counts without holding calls.
fn rules(limit: u64) -> String {
    let rule = |algorithm| {
        let mode = if algorithm == "leaky_bucket" { "shadow_mode: true, " } else { "" };
        let wait = if algorithm == "leaky_bucket" { ", max_delay: 87600h" } else { "" };
        format!(
            "  - {{key: {algorithm}, {mode}rate_limit: {{unit: year, unit_multiplier: 10, \
             requests_per_unit: {limit}, algorithm: {algorithm}{wait}}}}}\n"
        )
    };
    format!("domain: d\ndescriptors:\n{}", ALGORITHMS.map(rule).concat())
}

/// It waits for Redis however busy the machine is.
fn replica_of(url: &str, limit: u64) -> Builder {
    Service::builder()
        .rules(&rules(limit))
        .env("RATELIMITD_STORE", url)
        .env("RATELIMITD_REDIS_TIMEOUT", "30s")
}

/// Starts it, and waits until it uses Redis.
fn connected(builder: Builder) -> Service {
    let service = builder.start();
    wait_for_mode(&service, false);
    service
}

#[track_caller]
fn wait_for_mode(service: &Service, degraded: bool) {
    let what = if degraded { "Redis to be given up on" } else { "Redis to be in use" };
    wait_until(what, || service.metrics().value("ratelimitd_store_degraded", &[]) == f64::from(degraded));
}

fn fallbacks(service: &Service) -> f64 {
    service.metrics().value("ratelimitd_store_fallbacks_total", &[])
}

fn call(descriptor: &str) -> Request {
    request("d", &[descriptor])
}

fn admitted(service: &Service, request: &Request, times: usize) -> usize {
    // The leaky bucket fits a call only if the caller could wait years for it.
    let (client, deadline) = (service.grpc(), Duration::from_secs(400_000_000));
    (0..times).filter(|_| client.try_call(request, deadline).unwrap().overall_code() == Code::Ok).count()
}

fn remaining(service: &Service, descriptor: &str) -> u32 {
    service.grpc().call(&call(descriptor).costing(0)).statuses[0].limit_remaining
}

/// Runs `event` while four threads send `next_call(n)`. Any error fails the test. Returns how many
/// calls were admitted.
fn under_load(service: &Service, next_call: impl Fn(usize) -> Request + Sync, event: impl FnOnce()) -> usize {
    struct StopOnDrop<'a>(&'a AtomicBool);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (stop, sent, admitted) = (AtomicBool::new(false), AtomicUsize::new(0), AtomicUsize::new(0));
    thread::scope(|scope| {
        let _stop = StopOnDrop(&stop);
        for client in [(); 4].map(|()| service.grpc()) {
            let (stop, sent, admitted, next_call) = (&stop, &sent, &admitted, &next_call);
            scope.spawn(move || {
                while !stop.load(Relaxed) {
                    let code = client.call(&next_call(sent.fetch_add(1, Relaxed))).overall_code();
                    admitted.fetch_add(usize::from(code == Code::Ok), Relaxed);
                    // Leaves the cores to the servers.
                    thread::sleep(Duration::from_millis(2));
                }
            });
        }
        let carry_on = || {
            let goal = sent.load(Relaxed) + 40;
            wait_until("calls to flow", || sent.load(Relaxed) > goal);
        };
        carry_on();
        event();
        carry_on();
    });
    admitted.into_inner()
}
