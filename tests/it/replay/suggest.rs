use serde_json::Value;

use super::{BY_IP, Workspace, column, line};

/// Bursts of all sizes from a few callers.
fn bursty() -> String {
    let (mut random, mut millis) = (fastrand::Rng::with_seed(7), 0);
    let request = |_| {
        millis += if random.u8(..20) == 0 { random.u64(..30_000) } else { random.u64(1..200) };
        line(millis, &format!("192.0.2.{}", random.u8(..4).min(random.u8(..4))))
    };
    (0..500).map(request).collect()
}

fn limit(report: &Value, rule: usize) -> &Value {
    &report["rules"][rule]["limits"][0]
}

/// Of 500 requests, 97% may lose 15.
fn admits_97_percent(limit: &Value) -> bool {
    assert_eq!(limit["requests"], 500);
    limit["refused"].as_u64().unwrap() <= 15
}

#[test]
fn a_suggestion_is_enough_and_one_less_is_not() {
    let log = bursty();
    for (fields, written) in [
        ("algorithm: fixed_window", 0),
        ("algorithm: fixed_window, soft_percent: 50", 100_000),
        ("algorithm: sliding_window_log", 5),
        ("algorithm: sliding_window_counter", 1_000),
        ("algorithm: token_bucket", 5),
        ("algorithm: token_bucket, burst: 5", 5),
        ("algorithm: leaky_bucket, max_delay: 2s", 5),
    ] {
        let replay = |rate: u64, args: &[&str]| {
            let workspace =
                Workspace::with_limit_per_ip(&format!("unit: minute, requests_per_unit: {rate}, {fields}"));
            workspace.report(&[&BY_IP, args], &log)
        };
        let rate = limit(&replay(written, &["--suggest", "97"]), 0)["suggested"].as_u64().unwrap();
        assert!(admits_97_percent(&replay(rate, &[])), "{fields}: {rate}");
        assert!(!admits_97_percent(&replay(rate - 1, &[])), "{fields}: {rate}");
    }
}

#[test]
fn suggestions_for_limits_that_share_requests_hold_together() {
    let log = bursty();
    let replay = |[per_ip, for_all]: [u64; 2], args: &[&str]| {
        let workspace = Workspace::with_rules(&format!(
            "{{key: ip, rate_limit: {{unit: minute, requests_per_unit: {per_ip}, algorithm: token_bucket}}}},
             {{key: all, rate_limit: {{unit: second, requests_per_unit: {for_all}}}}}"
        ));
        workspace.report(&[&BY_IP, &["--descriptor", "all=1"], args], &log)
    };
    let report = replay([1, 1], &["--suggest", "97"]);
    assert_eq!(report["warnings"].as_array().unwrap().len(), 0);
    let rates = [0, 1].map(|rule| limit(&report, rule)["suggested"].as_u64().unwrap());
    for rule in [0, 1] {
        assert!(admits_97_percent(limit(&replay(rates, &[]), rule)));
        let mut lower = rates;
        lower[rule] -= 1;
        assert!(!admits_97_percent(limit(&replay(lower, &[]), rule)));
    }
}

#[test]
fn the_first_suggestion_holds_with_the_other_rules_as_written() {
    let log = bursty();
    let workspace = |[per_ip, for_all]: [u64; 2]| {
        Workspace::with_rules(&format!(
            "{{key: ip, rate_limit: {{unit: minute, requests_per_unit: {per_ip}}}}},
             {{key: all, rate_limit: {{unit: minute, requests_per_unit: {for_all}}}}}"
        ))
    };
    let (written, all) = ([10, 1_000], ["--descriptor", "all=1"]);
    let args = [&BY_IP[..], &all, &["--suggest", "97"]];
    let report = workspace(written).report(&args, &log);
    for rule in [0, 1] {
        let mut rates = written;
        rates[rule] = limit(&report, rule)["suggested_alone"].as_u64().unwrap();
        assert!(admits_97_percent(limit(&workspace(rates).report(&[&BY_IP, &all], &log), rule)));
        rates[rule] -= 1;
        assert!(!admits_97_percent(limit(&workspace(rates).report(&[&BY_IP, &all], &log), rule)));
    }
    let [alone, together] = ["suggested_alone", "suggested"].map(|name| &limit(&report, 1)[name]);
    assert_ne!(alone, together);
    let text = workspace(written).run(&args, &log).success();
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains(&format!("{alone} per minute {together} per minute")), "{text}");
    assert!(words.contains("only when you apply every value"), "{text}");
}

#[test]
fn the_limits_of_one_rule_admit_the_share_between_them() {
    // One caller is refused by the minute's limit, and another by the hour's.
    let steady = (0..300).map(|request| line(request * 10_000, "steady"));
    let log = line(0, "burst").repeat(200) + &steady.collect::<String>();
    let replay = |[per_minute, per_hour]: [u64; 2], args: &[&str]| {
        let workspace = Workspace::with_rules(&format!(
            "{{key: ip, rate_limits: [{{unit: minute, requests_per_unit: {per_minute}}},
               {{unit: hour, requests_per_unit: {per_hour}}}]}}"
        ));
        workspace.report(&[&BY_IP, args], &log)
    };
    let report = replay([100, 200], &["--suggest", "97"]);
    for name in ["suggested", "suggested_alone"] {
        let rates = column(&report["rules"][0]["limits"], name);
        assert!(admits_97_percent(&replay([rates[0], rates[1]], &[])), "{rates:?}");
        assert!(!admits_97_percent(&replay([rates[0] - 1, rates[1]], &[])), "{rates:?}");
        assert!(!admits_97_percent(&replay([rates[0], rates[1] - 1], &[])), "{rates:?}");
    }
}

#[test]
fn no_rate_makes_up_for_a_burst_that_is_too_small() {
    let workspace =
        Workspace::with_limit_per_ip("unit: second, requests_per_unit: 2, algorithm: token_bucket, burst: 2");
    let (args, log) = ([&BY_IP[..], &["--suggest", "100%"]], line(0, "a").repeat(3));
    assert_eq!(limit(&workspace.report(&args, &log), 0).get("suggested"), Some(&Value::Null));
    assert!(workspace.run(&args, &log).success().contains("no rate is enough: raise burst"));
}

#[test]
fn a_window_that_an_override_holds_down_is_not_told_to_raise_its_burst() {
    let workspace = Workspace::with_limit_per_ip("unit: minute, requests_per_unit: 5");
    workspace.save("overrides", r#"{"domain": "shop", "match": "ip=192.0.2.1", "requests_per_unit": 1}"#);
    let args = [&BY_IP[..], &["--suggest", "99", "--overrides", "overrides"]];
    let log = line(0, "192.0.2.1").repeat(3);
    let text = workspace.run(&args, &log).success();
    assert!(text.contains("1 override applied") && text.contains("raise an override"), "{text}");
    assert!(!text.contains("burst"), "{text}");
    assert_eq!(workspace.report(&args, &log)["overrides"], 1);
}
