//! Every way of using Redis settles as memory does.

use std::ops::Range;

use fastrand::Rng;
use jiff::Timestamp;

use super::*;
use crate::support::{lua54::Lua54Server, replay::decisions_with_releases, write_file};

const RULES: &str = "
    domain: d
    descriptors:
      - {key: window, rate_limit: {unit: minute, requests_per_unit: 900, reserve: true, lease: 90s}}
      - {key: bucket, rate_limit: {algorithm: token_bucket, unit: minute, requests_per_unit: 700, reserve: true, lease: 1m}}
      - {key: credit, rate_limit: {name: credit, unit: lifetime, requests_per_unit: 2000, reserve: true}}
      - {key: shadow, shadow_mode: true, rate_limit: {unit: minute, requests_per_unit: 300, reserve: true}}
      - {key: locking, rate_limit: {unit: minute, requests_per_unit: 600, reserve: true, lockout: 5s}}
      - key: several
        rate_limits:
          - {name: all, count_by: [], unit: day, timezone: Asia/Seoul, requests_per_unit: 9000, reserve: true}
          - {algorithm: token_bucket, unit: second, requests_per_unit: 7, burst: 800, reserve: true, lease: 20s}
          - {algorithm: concurrency, max_in_flight: 900, lease: 30s}";
const KEYS: [&str; 8] = ["credit", "window", "window", "bucket", "bucket", "shadow", "locking", "several"];

fn random_calls(rng: &mut Rng) -> Vec<Value> {
    // A few minutes before midnight in Seoul.
    let mut micros: i64 = 1_772_895_420_000_000;
    let mut calls: Vec<Value> = Vec::new();
    for number in 0..400_usize {
        micros += rng.choice([0, 1, 300_000, 3_000_000]).map_or(0, |most| rng.i64(0..=most));
        micros += if rng.u8(..50) == 0 { 40_000_000 } else { 0 };
        let earlier = number
            .checked_sub(rng.usize(1..12))
            .filter(|&call| calls[call]["descriptors"][0]["settles"].is_null());
        let descriptors: Vec<_> = match earlier.filter(|_| rng.u8(..4) > 0) {
            Some(earlier) => {
                let settling = |reserving: &Value| {
                    let cost = [0, rng.u64(..40), rng.u64(..400), u64::MAX][rng.usize(..61) / 20];
                    json!({"entries": reserving["entries"], "settles": earlier, "hitsAddend": cost.to_string()})
                };
                calls[earlier]["descriptors"].as_array().unwrap().iter().map(settling).collect()
            }
            None => Vec::from_iter((0..rng.usize(1..4)).map(|_| {
                let entry = json!({"key": rng.choice(KEYS), "value": rng.choice(["a", "a", "b"])});
                json!({"entries": [entry], "hitsAddend": rng.u64(..200), "isNegativeHits": rng.u8(..30) == 0})
            })),
        };
        let time = Timestamp::from_microsecond(micros).unwrap().to_string();
        calls.push(json!({"time": time, "domain": "d", "descriptors": descriptors}));
    }
    calls
}

fn agrees(seeds: Range<u64>, args: &[&str]) {
    let folder = temp_dir();
    let file = folder.path().join("rules.yaml");
    write_file(&file, RULES);
    for seed in seeds {
        let calls = random_calls(&mut Rng::with_seed(seed));
        let memory = decisions_with_releases(&file, &calls, &[]);
        assert!(memory.iter().filter(|answer| answer["dynamicMetadata"]["lease"] == true).count() > 30);
        for (number, redis) in decisions_with_releases(&file, &calls, args).iter().enumerate() {
            assert_eq!(redis, &memory[number], "seed {seed}, call {number}: {}", calls[number]);
        }
    }
}

#[test]
fn one_server_agrees() {
    let redis = Redis::start();
    agrees(0..2, &["--store", &redis.url()]);
    agrees(2..3, &["--store", &redis.url(), "--redis-proxy"]);
    assert_eq!(redis.keys(), [""; 0], "a replay removes its keys");
}

#[test]
fn a_cluster_agrees() {
    agrees(3..4, &["--store", &Cluster::start().url()]);
}

#[test]
fn lua_54_agrees() {
    agrees(4..5, &["--store", &Lua54Server::start().url()]);
}
