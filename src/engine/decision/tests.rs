//! From rules, overrides and a call to a decision, on counters that start empty.

use super::*;
use crate::engine::{
    algorithm::State,
    checks::{LoadedCounter, Secret, check_and_charge},
    clock::Moment,
    descriptor::notation,
    overrides::{Override, OverrideTable},
    rules::{Files, Options},
    stats::LimitRegistry,
};

const RULES: &str = "
domain: d
descriptors:
  - key: user
    rate_limits:
      - {name: fast, unit: second, requests_per_unit: 5}
      - {name: slow, unit: day, requests_per_unit: 20}
    plans: {pro: [{name: slow, unit: day, requests_per_unit: 200}]}
  - {key: vip, rate_limit: {unit: day, requests_per_unit: 900, replaces: [{name: slow}]}}
  - {key: staff, exempt: true}
  - {key: trial, shadow_mode: true, rate_limit: {unit: day, requests_per_unit: 1}}
";

const NOW: Moment = Moment::from_seconds(1_800_000_000);

/// Decides a call of this many hits, under overrides that are given without their domain, oldest first.
fn decide<T>(overrides: &[&str], call: &[&str], hits: u32, read: impl Fn(&Decision<'_>) -> T) -> T {
    let loaded =
        Files::of(&[("rules", RULES)]).compile(Options::default()).unwrap_or_else(|it| panic!("{it}"));
    let rules = ActiveRules::new(loaded.rules, &LimitRegistry::default());
    let table = OverrideTable::default();
    for (index, fields) in overrides.iter().enumerate() {
        let definition = Override::from_json(&format!(r#"{{"domain": "d", {fields}}}"#)).unwrap();
        table.change(&(index.to_string(), Some(definition)), NOW).unwrap();
    }
    let descriptors: Vec<_> = call.iter().map(|text| notation::read(text).unwrap()).collect();
    let mut matches = Matches::find(&rules, Policy::default(), b"d", &descriptors);
    matches.apply(&table, || NOW);
    let checks = matches.plan(hits, &Secret([7; 16]), None);
    let empty = |counter| LoadedCounter::new(State::empty(checks.request_on(counter).limit.algorithm), NOW);
    let mut counters: Vec<_> = checks.counters.iter().map(empty).collect();
    let checked = check_and_charge(&checks, &mut counters);
    read(&Decision::new(&matches, &checks, &checked))
}

fn rates(overrides: &[&str], call: &[&str]) -> Vec<u64> {
    decide(overrides, call, 1, |decision| decision.results().map(|it| it.request.limit.rate).collect())
}

#[test]
fn a_call_meets_the_limits_of_each_descriptor_that_nothing_replaces_or_exempts() {
    assert_eq!(rates(&[], &["user=a", "other=a"]), [5, 20]);
    assert_eq!(rates(&[], &["user=a", "vip=a"]), [5, 900]);
    assert_eq!(rates(&[], &["user=a,@7/minute"]), [7]);
    assert_eq!(rates(&[], &["user=a", "staff=a"]), [0; 0]);
}

#[test]
fn the_binding_limit_is_the_one_with_least_left_or_the_longest_wait() {
    let binding =
        |hits| decide(&[], &["user=a"], hits, |it| (it.admitted, it.binding().unwrap().name().to_owned()));
    assert_eq!(binding(5), (true, "fast".to_owned()));
    assert_eq!(binding(6), (false, "fast".to_owned()));
    let shown = decide(&[], &["user=a"], 21, |it| it.shown_for(0).unwrap().name().to_owned());
    assert_eq!(shown, "slow");
}

#[test]
fn a_shadowed_limit_is_counted_but_neither_refuses_nor_binds() {
    let read = |it: &Decision<'_>| (it.admitted, it.fits_all(), it.binding().is_some());
    assert_eq!(decide(&[], &["trial=a"], 2, read), (true, false, false));
    assert_eq!(
        decide(&[r#""match": "user=a", "mode": "shadow""#], &["user=a"], 99, read),
        (true, false, false)
    );
}

#[test]
fn a_number_applies_on_top_of_a_plan_and_the_closest_or_latest_override_wins() {
    let plan = r#""match": "user=a", "plan": "pro""#;
    let everyone = r#""limit": "slow", "requests_per_unit": 30"#;
    let first = r#""match": "user=a", "limit": "slow", "requests_per_unit": 40"#;
    let second = r#""match": "user=a", "limit": "slow", "requests_per_unit": 50"#;
    assert_eq!(rates(&[plan], &["user=a", "user=b"]), [200, 5, 20]);
    assert_eq!(rates(&[first, plan], &["user=a"]), [40]);
    assert_eq!(rates(&[first, second, everyone], &["user=a", "user=b"]), [5, 50, 5, 30]);
}

#[test]
fn a_limit_is_named_as_the_metrics_name_it() {
    let raise = |limit: &str| format!(r#""limit": "{limit}", "requests_per_unit": 7"#);
    assert_eq!(rates(&[&raise("fixed_window/86400s")], &["trial=a", "user=a"]), [7, 5, 20]);
    let plan = r#""match": "user=a", "plan": "pro""#;
    assert_eq!(rates(&[plan, &raise("pro/slow")], &["user=a", "user=b"]), [7, 5, 20]);
}

#[test]
fn a_stored_number_with_no_limit_changes_every_limit() {
    assert_eq!(rates(&[r#""match": "user=a", "requests_per_unit": 9"#], &["user=a"]), [9, 9]);
}

#[test]
fn a_block_beats_an_exemption_and_charges_nothing_until_it_ends() {
    let read = |it: &Decision<'_>| (it.admitted, it.blocks(1), it.results().count());
    let block = r#""match": "other=a", "mode": "block""#;
    assert_eq!(decide(&[block], &["staff=a", "other=a", "user=a"], 1, read), (false, true, 0));
    let ended = format!(r#"{block}, "until": "{}""#, NOW.to_timestamp());
    assert_eq!(decide(&[&ended], &["user=a", "other=a"], 1, read), (true, false, 2));
}

#[test]
fn a_limit_that_is_turned_off_leaves_its_descriptor_unlimited() {
    let read = |it: &Decision<'_>| (it.is_unlimited(0), it.is_unlimited(1), it.results().count());
    assert_eq!(
        decide(&[r#""rule": "user", "mode": "off""#], &["user=a", "other=a"], 1, read),
        (true, false, 0)
    );
}

#[test]
fn grants_are_added_after_plans_and_numbers() {
    let grant = |entries: &str, add: u64| format!(r#"{entries} "limit": "slow", "add": {add}"#);
    let own = grant(r#""match": "user=a","#, 7);
    let everyone = grant("", 100);
    assert_eq!(rates(&[&own, &own, &everyone], &["user=a", "user=b"]), [5, 134, 5, 120]);
    assert_eq!(rates(&[&own, r#""match": "user=a", "plan": "pro""#], &["user=a"]), [207]);
    assert_eq!(rates(&[&own, r#""limit": "slow", "requests_per_unit": 0"#], &["user=a"]), [5, 7]);
    assert_eq!(rates(&[&format!(r#"{own}, "plan": "pro""#)], &["user=a"]), [207]);
    assert_eq!(rates(&[&format!(r#"{own}, "until": "{}""#, NOW.to_timestamp())], &["user=a"]), [5, 20]);
    let most = grant("", 1 << 50);
    assert_eq!(rates(&[&most, &most], &["user=a"]), [5, 1 << 50]);
}
