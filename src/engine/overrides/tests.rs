//! What may be written, and what a table makes of it.

use super::{record::OverrideRecord, *};
use crate::engine::{
    clock::Moment,
    descriptor::notation,
    rules::{Files, Options},
};

const RULES: &str = "
domain: d
descriptors:
  - key: login
    rate_limits:
      - {unit: minute, requests_per_unit: 5}
      - {unit: day, requests_per_unit: 1000}
      - {algorithm: concurrency, max_in_flight: 2}
  - {key: login, value: robot, rate_limit: {unit: day, timezone: UTC, requests_per_unit: 5}}
  - key: customer
    rate_limit: {name: monthly, unit: month, requests_per_unit: 1000}
    plans:
      pro:
        - {name: monthly, unit: month, timezone: UTC, requests_per_unit: 9000}
        - {unit: second, requests_per_unit: 9}
      small: [{name: monthly, unit: month, requests_per_unit: 10}]
  - {key: team, rate_limit: {name: credit, unit: lifetime}}
  - {key: job, rate_limit: {unit: month, timezone: UTC, requests_per_unit: 5}}
";

const NOW: Moment = Moment::from_seconds(1_800_000_000);
const ANCHOR: &str = r#""anchor": "2026-01-17T00:00:00Z""#;

fn definition(fields: &str) -> Override {
    Override::from_json(&format!(r#"{{"domain": "d", {fields}}}"#)).unwrap()
}

/// Why it is refused, or nothing.
fn refusal(fields: &str, go_keys: bool) -> String {
    let loaded =
        Files::of(&[("rules", RULES)]).compile(Options::default()).unwrap_or_else(|it| panic!("{it}"));
    let checked = RuleNames::of(&loaded.rules).with_go_keys(go_keys).check(&definition(fields));
    checked.err().map(|error| error.to_string()).unwrap_or_default()
}

/// Each case has an override's fields, and how its refusal ends.
#[track_caller]
fn assert_refusals(more_fields: &str, cases: &[(&str, &str)]) {
    for (fields, end) in cases {
        let refusal = refusal(&format!("{fields}, {more_fields}"), false);
        assert!(refusal.ends_with(end) && refusal.is_empty() == end.is_empty(), "{fields}: {refusal}");
    }
}

fn found(table: &OverrideTable, descriptor: &str) -> Vec<String> {
    let found = table.find(b"d", &notation::read(descriptor).unwrap().entries, None);
    let mut ids: Vec<_> = found.overrides.iter().map(|active| active.id.clone()).collect();
    ids.sort();
    ids
}

fn set(table: &OverrideTable, id: &str, fields: &str, now: Moment) {
    table.change(&(id.to_owned(), Some(definition(fields))), now).unwrap();
}

#[test]
fn a_number_that_could_replace_several_limits_is_refused_with_their_names() {
    let of_login = "one of `fixed_window/60s`, `fixed_window/86400s`";
    let cases = [
        (r#""match": "login=ada""#, of_login),
        (r#""rule": "login""#, of_login),
        (r#""match": "customer=c1""#, "one of `fixed_window/1s`, `monthly`"),
        (r#""match": "login=ada", "limit": "fixed_window/60s""#, ""),
        (r#""match": "customer=c1", "limit": "pro/fixed_window/1s""#, ""),
        (r#""match": "customer=c1", "plan": "small""#, ""),
        (r#""match": "login=robot""#, ""),
        (r#""match": "job=a""#, ""),
    ];
    assert_refusals(r#""requests_per_unit": 16"#, &cases);
    assert_refusals(r#""max_in_flight": 3"#, &[(r#""match": "login=ada""#, "")]);
}

#[test]
fn an_anchor_that_can_move_none_of_its_callers_limits_is_refused() {
    let cases = [
        (r#""match": "login=ada""#, "reaches none"),
        (r#""match": "login=robot""#, ""),
        (r#""match": "login=ada", "rule": "job""#, "reaches none"),
        (r#""match": "job=a,login=robot""#, "reaches none"),
        (r#""match": "jop=a""#, "reaches none"),
        (r#""match": "customer=c1""#, ""),
        (r#""match": "customer=c1", "plan": "small""#, "reaches none"),
        (r#""match": "customer=c1", "limit": "fixed_window/1s""#, "reaches none"),
        (r#""match": "job=a""#, ""),
    ];
    assert_refusals(ANCHOR, &cases);
    assert!(refusal(&format!(r#""match": "job=a", {ANCHOR}"#), true).contains("the Go service's key"));
    assert_eq!(refusal(&format!(r#""match": "customer=c1", {ANCHOR}"#), true), "");
}

#[test]
fn an_override_is_found_by_its_entries_in_any_order_and_by_network() {
    let table = OverrideTable::default();
    for (id, entries) in [("both", "a=1,b=2"), ("one", "b=2"), ("net", "ip=10.0.0.0/8")] {
        set(&table, id, &format!(r#""match": "{entries}", "mode": "block""#), NOW);
    }
    assert_eq!(found(&table, "b=2,c=3,a=1"), ["both", "one"]);
    assert_eq!(found(&table, "a=1,ip=::ffff:10.1.2.3"), ["net"]);
    table.change(&("one".to_owned(), None), NOW).unwrap();
    assert_eq!((found(&table, "b=2").len(), table.count()), (0, 2));
}

#[test]
fn the_later_record_of_an_id_counts_in_whichever_order_they_come() {
    let value = record::encode(&definition(r#""match": "a=1", "mode": "block""#), None);
    let records = [(1, value), (2, String::new())];
    let checksums = [[0, 1], [1, 0]].map(|order| {
        let table = OverrideTable::default();
        for (written, value) in order.map(|place| records[place].clone()) {
            assert!(table.apply(OverrideRecord { id: "a".to_owned(), written: Moment(written), value }));
        }
        assert!(table.is_empty());
        table.checksum()
    });
    assert_eq!(checksums[0], checksums[1]);
}

#[test]
fn an_anchor_that_is_rewritten_leaves_only_a_few_behind() {
    let table = OverrideTable::default();
    for step in 0..3_000 {
        let now = NOW.plus(step * 1_000_000);
        let anchor = format!(r#""anchor": "{}""#, now.to_timestamp());
        set(&table, "same", &format!(r#""match": "job=a", {anchor}"#), now);
        set(&table, &step.to_string(), &format!(r#""match": "job=b", {anchor}"#), now);
        table.change(&(step.to_string(), None), now).unwrap();
    }
    assert_eq!([found(&table, "job=a").len(), found(&table, "job=b").len()], [7, 12]);
    assert!(table.record("same").unwrap().value.len() < 1_500);
}

#[test]
fn a_removed_anchor_is_in_its_record_for_a_year() {
    let table = OverrideTable::default();
    set(&table, "a", &format!(r#""match": "job=a", {ANCHOR}"#), NOW);
    let removal = ("a".to_owned(), None);
    assert!(table.change(&removal, NOW.plus(5)).unwrap());
    assert!(!table.change(&removal, NOW.plus(6)).unwrap());

    let stored = table.record("a").unwrap();
    let fields = r#"{"domain":"d","match":"job=a","anchor":"2026-01-17T00:00:00Z","until":"2027-01-15T08:00:00.000005Z"}"#;
    let value = format!("2 [[{0},{0},{fields}]]\t", NOW.0);
    assert_eq!(stored.value, value);
    let restarted = OverrideTable::default();
    assert!(restarted.apply(stored));
    assert_eq!((found(&restarted, "job=a"), restarted.count()), (vec![String::new()], 0));

    let days_later = |days: u64| NOW.plus(days * 86_400_000_000);
    assert!(restarted.long_ended(days_later(366)).is_empty());
    assert_eq!(restarted.long_ended(days_later(371))[0].id, "a");
    restarted.change(&removal, days_later(371)).unwrap();
    assert!(restarted.is_empty() && restarted.record("a").is_none());
}

#[test]
fn a_grant_needs_a_limit_and_one_of_credit_has_no_end() {
    let until = r#""until": "2030-01-01T00:00:00Z""#;
    let cases = [
        (r#""match": "customer=c1", "limit": "monthly""#, ""),
        (r#""match": "team=a", "limit": "credit""#, "cannot have `until`"),
        (r#""limit": "credit""#, "cannot have `until`"),
    ];
    assert_refusals(&format!(r#""add": 5, {until}"#), &cases);
    assert_refusals(r#""add": 5"#, &[(r#""match": "team=a", "limit": "credit""#, "")]);
    for (fields, cause) in [
        (r#""match": "team=a", "add": 5"#, "needs a `limit`"),
        (r#""limit": "credit", "add": -5"#, "a whole number"),
        (r#""limit": "credit", "add": 1125899906842625"#, "out of range"),
        (r#""limit": "credit", "add": 5, "folded": {"a": 1}"#, "does not go with"),
    ] {
        let error = Override::from_json(&format!(r#"{{"domain": "d", {fields}}}"#)).unwrap_err().to_string();
        assert!(error.contains(cause), "{fields}: {error}");
    }
}

const CREDIT_OF_A: &str = r#""match": "team=a", "limit": "credit""#;

/// The sum for `team=a`, and how many things a call had to look at for it.
fn granted(table: &OverrideTable, now: Moment) -> (u128, usize) {
    let found = table.find(b"d", &notation::read("team=a").unwrap().entries, None);
    (found.grants.iter().map(|pool| pool.sum(|| now)).sum(), found.grants.len() + found.overrides.len())
}

#[test]
fn a_call_finds_one_sum_however_many_grants_there_are() {
    let table = OverrideTable::default();
    for id in 1..=3_000 {
        let until = NOW.plus(id).to_timestamp();
        set(&table, &id.to_string(), &format!(r#"{CREDIT_OF_A}, "add": 2, "until": "{until}""#), NOW);
    }
    let sums = [0, 1_000, 3_000, 2_999].map(|micros| granted(&table, NOW.plus(micros)));
    assert_eq!(sums, [(6_000, 1), (4_000, 1), (0, 1), (2, 1)]);
}

#[test]
fn each_id_counts_once_in_any_order_of_grants_repeats_folds_removals_and_ends() {
    use std::collections::BTreeMap;

    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let table = OverrideTable::default();
        let mut own: BTreeMap<String, (u64, Option<Moment>)> = BTreeMap::new();
        let mut folded: BTreeMap<String, u64> = BTreeMap::new();
        for step in 0..150 {
            let id = random.u8(..12).to_string();
            match random.u8(..8) {
                0 | 1 => {
                    table.change(&(id.clone(), None), NOW).unwrap();
                    own.remove(&id);
                }
                2 => {
                    let lasting = own.iter().filter(|(_, (_, until))| until.is_none() && random.bool());
                    let some: BTreeMap<_, _> = lasting.map(|(id, (add, _))| (id.clone(), *add)).collect();
                    let fields = format!(r#"{CREDIT_OF_A}, "folded": {}"#, serde_json::json!(some));
                    set(&table, &format!("fold-{step}"), &fields, NOW);
                    folded.extend(some);
                }
                _ => {
                    let add = random.u64(..4);
                    let until = random.bool().then(|| NOW.plus(random.u64(..6)));
                    let end = serde_json::json!(until.map(Moment::to_timestamp));
                    set(&table, &id, &format!(r#"{CREDIT_OF_A}, "add": {add}, "until": {end}"#), NOW);
                    own.insert(id, (add, until));
                }
            }
            let now = NOW.plus(random.u64(..7));
            let in_force = own.values().filter(|(_, until)| until.is_none_or(|until| now < until));
            let only_folded = folded.iter().filter(|(id, _)| !own.contains_key(*id));
            let expected: u64 = in_force.map(|(add, _)| add).chain(only_folded.map(|(_, add)| add)).sum();
            assert_eq!(granted(&table, now).0, expected.into(), "seed {seed}, step {step}");
        }
        for active in table.list("", usize::MAX, |_| true) {
            table.change(&(active.id.clone(), None), NOW).unwrap();
        }
        assert!(table.is_empty());
    }
}

#[test]
fn stored_grants_and_folds_keep_their_format() {
    let table = OverrideTable::default();
    let place = r#""domain":"d","match":"team=a","limit":"credit""#;
    for (id, grants) in [("a", r#""add":5"#), ("fold", r#""folded":{"a":5,"b":7}"#)] {
        let value = format!("1 {} {{{place},{grants}}}", NOW.0);
        assert!(table.apply(OverrideRecord { id: id.to_owned(), written: NOW, value: value.clone() }));
        assert_eq!(table.record(id).unwrap().value, value);
    }
    assert_eq!(granted(&table, NOW).0, 12);
}
