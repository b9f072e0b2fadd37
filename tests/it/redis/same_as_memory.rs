//! Every way of using Redis gives the memory store's answers.

use fastrand::Rng;
use serde_json::{Value, json};

use super::ALGORITHMS;
use crate::{
    decisions::{run_file, test_every_file},
    support::{
        lua54::Lua54Server,
        redis::{Cluster, Redis},
        replay::decisions_with_releases,
        temp_dir, write_file,
    },
};

mod scenarios {
    use super::*;

    test_every_file!(|file| {
        let redis = Redis::start();
        run_file(file, &["--store", &redis.url()]);
        assert_eq!(redis.keys(), [""; 0], "a replay removes its keys");
    });
}

const RULES: usize = 6;

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Mostly small, so that limits are met; sometimes where doubles would go wrong.
fn size(rng: &mut Rng) -> u64 {
    let (small, huge) = (rng.u64(1..12), rng.u64(1 << 40..1 << 47));
    pick(rng, &[small, small, small, 1_000, 3_000_000_007, huge])
}

fn random_limit(rng: &mut Rng, unit: &str, is_quota: bool) -> Value {
    let (algorithm, rate) = (pick(rng, &ALGORITHMS), if rng.u8(..12) == 0 { 0 } else { size(rng) });
    let mut limit = json!({"algorithm": algorithm, "unit": unit, "requests_per_unit": rate});
    let mut sometimes = |allowed: bool, field: &str, value: &dyn Fn(&mut Rng) -> Value| {
        let chosen = allowed && rng.u8(..4) == 0;
        if chosen {
            limit[field] = value(rng);
        }
        chosen
    };
    let is_bucket = algorithm.ends_with("bucket") && rate > 0;
    let has_calendar = algorithm == "fixed_window" && ["day", "year"].contains(&unit);
    if !sometimes(has_calendar, "timezone", &|_| "America/New_York".into()) {
        sometimes(true, "unit_multiplier", &|rng| rng.u32(2..10).into());
    }
    sometimes(is_bucket, "burst", &|rng| size(rng).into());
    sometimes(true, "soft_percent", &|rng| rng.u32(1..60).into());
    sometimes(true, "dry_run", &|rng| rng.bool().into());
    let durations = |rng: &mut Rng| json!([pick(rng, &["1ms", "2s"]), pick(rng, &["5s", "3m"])]);
    let has_lockout = sometimes(algorithm != "leaky_bucket" && !is_quota, "lockout", &durations);
    sometimes(has_lockout, "forgive_after", &|_| "20s".into());
    if !sometimes(algorithm != "leaky_bucket", "postpaid", &|_| true.into()) {
        sometimes(is_bucket && !has_lockout, "max_delay", &|rng| format!("{}ms", rng.u32(..2_500)).into());
        sometimes(true, "count_rejected", &|rng| pick(rng, &["never", "own", "always"]).into());
    }
    limit
}

fn random_rules(rng: &mut Rng) -> Vec<Value> {
    let rule = |number| {
        let mut units = ["second", "minute", "day", "year"];
        rng.shuffle(&mut units);
        let (shadow, quota) = (rng.u8(..8) == 0, rng.u8(..4) == 0);
        let mut limits: Vec<_> =
            units[..rng.usize(1..3)].iter().map(|unit| random_limit(rng, unit, quota)).collect();
        if rng.u8(..3) == 0 {
            let (unit, key) = (pick(rng, &["second", "minute"]), format!("r{number}"));
            limits.push(json!({"name": "fair", "count_by": [], "fair_by": key, "unit": unit, "requests_per_unit": size(rng)}));
        }
        if rng.u8(..3) == 0 {
            let lease = pick(rng, &["1s", "1m", "100d"]);
            limits.push(json!({"algorithm": "concurrency", "max_in_flight": size(rng), "lease": lease}));
        }
        if rng.u8(..3) == 0 {
            (limits[0]["name"], limits[0]["count_by"]) = (json!("shared"), json!([]));
        }
        json!({"key": format!("r{number}"), "rate_limits": limits, "shadow_mode": shadow, "quota_mode": quota})
    };
    (0..RULES).map(rule).collect()
}

fn random_descriptor(rng: &mut Rng, rules: &[Value]) -> Value {
    let rule = &rules[rng.usize(..RULES)];
    let rate = rule["rate_limits"][0]["requests_per_unit"].as_u64().unwrap();
    let (few, part) = (rng.u64(..5), rng.u64(..=rate));
    let hits = pick(rng, &[1, 1, 1, 1, few, few, part, part / 3, rate, 3 * rate, u64::MAX]);
    let entries = json!([{"key": rule["key"], "value": pick(rng, &["a", "a", "b"])}]);
    json!({"entries": entries, "hitsAddend": hits.to_string(), "isNegativeHits": rng.u8(..8) == 0})
}

fn random_calls(rng: &mut Rng, rules: &[Value], clock_steps_back: bool) -> Vec<Value> {
    let mut micros: i64 = 1_772_900_000_000_000;
    let call = |number: usize| {
        let pace = pick(rng, &[0, 0, 1, 1_000, 400_000, 400_000, 3_000_000, 3_000_000, 50_000_000]);
        let pace = if rng.u8(..40) == 0 { pick(rng, &[100_000_000_000, 40_000_000_000_000]) } else { pace };
        micros += rng.i64(0..=pace) * if clock_steps_back && rng.u8(..10) == 0 { -1 } else { 1 };
        json!({
            "time": jiff::Timestamp::from_microsecond(micros).unwrap().to_string(),
            "timeout": pick(rng, &[None, None, Some("0.020s"), Some("1s")]),
            "release": number.checked_sub(rng.usize(1..10)).filter(|_| rng.bool()),
            "domain": "d",
            "descriptors": Vec::from_iter((0..rng.usize(1..4)).map(|_| random_descriptor(rng, rules))),
        })
    };
    (0..250).map(call).collect()
}

fn agrees_on_random_rules_and_traffic(seeds: std::ops::Range<u64>, clock_steps_back: bool, args: &[&str]) {
    let folder = temp_dir();
    let file = folder.path().join("rules.yaml");
    for seed in seeds {
        let mut rng = Rng::with_seed(seed);
        let rules = random_rules(&mut rng);
        let mut text = json!({"domain": "d", "descriptors": rules}).to_string();
        // Under the Go service's keys, `own` counts as that service does, and so unlike memory.
        let has_go_keys = args.contains(&"envoy");
        let common: &[&str] = if has_go_keys { &["--count-rejected", "always"] } else { &[] };
        if has_go_keys {
            text = text.replace("\"own\"", "\"always\"");
        }
        write_file(&file, text);
        let calls = random_calls(&mut rng, &rules, clock_steps_back);
        let answers = decisions_with_releases(&file, &calls, common)
            .into_iter()
            .zip(decisions_with_releases(&file, &calls, &[args, common].concat()));
        for (number, (call, (memory, redis))) in calls.iter().zip(answers).enumerate() {
            assert_eq!(redis, memory, "seed {seed}, call {number}: {call}\nrules: {}", json!(rules));
        }
    }
}

#[test]
fn one_server_agrees() {
    let redis = Redis::start();
    agrees_on_random_rules_and_traffic(0..16, true, &["--store", &redis.url()]);
}

#[test]
fn one_counter_to_a_script_agrees() {
    let redis = Redis::start();
    agrees_on_random_rules_and_traffic(100..108, false, &["--store", &redis.url(), "--redis-proxy"]);
}

#[test]
fn the_go_services_keys_agree() {
    let redis = Redis::start();
    agrees_on_random_rules_and_traffic(200..204, false, &["--store", &redis.url(), "--redis-keys", "envoy"]);
}

#[test]
fn a_cluster_agrees() {
    let cluster = Cluster::start();
    agrees_on_random_rules_and_traffic(300..304, false, &["--store", &cluster.url()]);
}

mod on_lua_54 {
    use super::*;

    test_every_file!(|file| run_file(file, &["--store", &Lua54Server::start().url()]));

    #[test]
    fn random_rules_and_traffic_agree() {
        let server = Lua54Server::start();
        agrees_on_random_rules_and_traffic(400..406, true, &["--store", &server.url()]);
        agrees_on_random_rules_and_traffic(406..408, false, &["--store", &server.url(), "--redis-proxy"]);
        agrees_on_random_rules_and_traffic(
            408..410,
            false,
            &["--store", &server.url(), "--redis-keys", "envoy"],
        );
    }
}
