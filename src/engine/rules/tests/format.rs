//! What a file may say, and how it is read.

use super::*;
use crate::engine::{
    algorithm::{Algorithm, CountRejected, MAX_LIMIT},
    rules::MetadataValue,
};

fn limit(fields: &str) -> Limit {
    first_limit(&load(file_with_limit(fields)).rules()[0]).clone()
}

#[test]
fn scalars_keep_their_text() {
    for text in ["true", "no", "007", "0x10", "1.10", "1e3", "2024-01-01", "서울", "a b"] {
        let set = load(file(&[&format!("{{key: {text}, value: {text}}}")]));
        assert_eq!(paths(&set), [format!("{text}={text}")]);
    }
    let set = load(file(&["{key: a, value: 'null'}", "{key: b, value: !!str ~}"]));
    assert_eq!(paths(&set), ["a=null", "b=~"]);
}

#[test]
fn null_and_empty_are_absent() {
    let set = load(file(&[
        "{key: a, value: '', rate_limit: null, descriptors: [], metadata: {}, shadow_mode: ~}",
        "{key: b, value: ~, rate_limits: [], regex: '', share_threshold: false}",
        "{key: c, rate_limit: {unit: SECOND, requests_per_unit: 1, unlimited: false, name: '', replaces: []}}",
    ]));
    assert_eq!(paths(&set), ["a", "b", "c"]);
    assert_eq!(set.rules().iter().map(|rule| rule.limits.len()).collect::<Vec<_>>(), [0, 0, 1]);
    assert_eq!(set.rules()[0].metadata, None);
}

#[test]
fn every_document_counts_and_an_empty_one_defines_nothing() {
    assert_eq!(load("---\nname: x\ndomain: a\n---\n# none\n---\ndomain: b\n...\n---\n").domain_count(), 2);
    for text in ["", "\n", "# comment", "---", "\u{feff}"] {
        assert_eq!(load(text).domain_count(), 0);
    }
}

#[test]
fn booleans_take_the_older_spellings() {
    for (words, meaning) in [("true True yes YES on y 'true'", true), ("false no Off N", false)] {
        for word in words.split(' ') {
            assert_eq!(
                load(file(&[&format!("{{key: k, quota_mode: {word}}}")])).rules()[0].quota_mode,
                meaning
            );
        }
    }
}

#[test]
fn whole_numbers_are_read_as_templates_write_them() {
    let spellings = [
        ("'0'", 0),
        ("1_000", 1_000),
        ("1e+06", 1_000_000),
        ("2.5e3", 2_500),
        ("5.0", 5),
        ("+5", 5),
        ("0x10", 16),
        ("010", 8),
        ("4294967295", u32::MAX.into()),
        ("1125899906842624", MAX_LIMIT),
    ];
    for (text, number) in spellings {
        assert_eq!(limit(&format!("unit: day, requests_per_unit: {text}")).rate, number, "{text}");
    }
}

#[test]
fn anchors_and_merges_keep_text_and_the_nearest_definition() {
    let set = load(file(&[
        "&base {key: plan, value: 1.0, rate_limit: &hourly {unit: hour, requests_per_unit: 1, name: n}}",
        "{<<: *base, value: 1.10}",
        "{key: a, rate_limit: &hourly {<<: *hourly, requests_per_unit: 2}}",
        "{key: b, rate_limit: {<<: [*hourly, {unit: day, requests_per_unit: 9}]}}",
        "{<<: *base, value: part, rate_limit: {requests_per_unit: 3}}",
        "{<<: *base, value: whole, rate_limit: {unit: minute, requests_per_unit: 4}}",
    ]));
    assert_eq!(paths(&set), ["plan=1.0", "plan=1.10", "a", "b", "plan=part", "plan=whole"]);
    let limits: Vec<_> = set.rules().iter().map(first_limit).map(|l| (l.rate, l.period.seconds())).collect();
    assert_eq!(limits, [(1, 3600), (1, 3600), (2, 3600), (2, 3600), (3, 3600), (4, 60)]);
    assert_eq!(set.rules()[5].limits[0].name, "");
}

#[test]
fn a_limit_gets_its_numbers() {
    let bucket = limit(
        "unit: Minute, unit_multiplier: 5, requests_per_unit: 60, algorithm: token_bucket, burst: 15, \
         soft_percent: 10, max_delay: 1.5s",
    );
    assert_eq!((bucket.algorithm, bucket.period.seconds()), (Algorithm::TokenBucket, 300));
    assert_eq!((bucket.rate, bucket.capacity, bucket.ceiling, bucket.max_delay), (60, 15, 16, 1_500_000));

    let leaky = |more| limit(&format!("unit: second, requests_per_unit: 1, algorithm: leaky_bucket, {more}"));
    let delays =
        ["", "max_delay: 0", "max_delay: 250ms", "max_delay: 1m30s"].map(|more| leaky(more).max_delay);
    assert_eq!(delays, [60_000_000, 0, 250_000, 90_000_000]);

    let daily = limit("unit: day, requests_per_unit: 1, timezone: asia/seoul");
    assert_eq!(daily.period.timezone_name(), Some("Asia/Seoul"));
}

#[test]
fn limits_are_numbered_in_the_order_of_their_rules() {
    let set = load(file(&[
        "{key: a, descriptors: [{key: b, rate_limit: {unlimited: true, replaces: [{name: n}]}}], rate_limits: [
            {unit: day, requests_per_unit: 2, name: n, count_rejected: always},
            {unit: day, requests_per_unit: 1, dry_run: true, postpaid: true}]}",
    ]));
    let limits: Vec<_> = set.rules().iter().flat_map(|rule| &rule.limits).collect();
    assert_eq!(limits.iter().map(|limit| limit.index).collect::<Vec<_>>(), [0, 1, 2]);
    assert_eq!(limits[0].count_rejected, Some(CountRejected::Always));
    assert!(limits[1].dry_run && limits[1].postpaid);
    assert_eq!(limits[2].replaces, ["n"]);
    assert_eq!(set.rules()[1].parent(), Some(0));
    assert_eq!(set.rules()[1].location.to_string(), "rules.yaml:3");
}

#[test]
fn what_the_go_service_tolerates_loads() {
    for more in ["requests_per_unit: 5", "unit: unknown", "unit: ''", "unit: fortnight"] {
        assert_eq!(
            load(file_with_limit(&format!("unlimited: true, {more}"))).rules()[0].limits[0].limit,
            None
        );
    }
    assert_eq!(paths(&load(file(&["{key: 'k*', share_threshold: true}"]))), ["k*"]);
}

#[test]
fn metadata_is_typed() {
    let text = |text: &str| MetadataValue::Text(text.into());
    let scalars = [
        ("-1.5", MetadataValue::Number(-1.5)),
        ("1_000", MetadataValue::Number(1000.0)),
        ("010", MetadataValue::Number(8.0)),
        ("yes", MetadataValue::Boolean(true)),
        ("~", MetadataValue::Null),
        ("'1'", text("1")),
        ("1.2.3", text("1.2.3")),
        (".inf", text(".inf")),
        ("gold", text("gold")),
    ];
    for (yaml, kind) in scalars {
        let set = load(file(&[&format!("{{key: k, metadata: {{a: {{1: [{yaml}]}}}}}}")]));
        let metadata = set.rules()[0].metadata.as_ref().unwrap();
        let MetadataValue::Map(inner) = &metadata["a"] else { panic!("{metadata:?}") };
        let MetadataValue::List(list) = &inner["1"] else { panic!("{inner:?}") };
        assert_eq!(list[0], kind, "{yaml}");
    }
}

#[test]
fn no_two_rules_have_one_path() {
    let set = load(file(&[
        "{key: a, value: x, descriptors: [{key: b}]}",
        "{key: a, value: 'x,b'}",
        "{key: a=x}",
        "{key: a, regex: x}",
        "{key: a, cidr: 10.0.0.0/8}",
        "{key: a, cidr: [12.0.0.0/8, 11.0.0.0/8]}",
    ]));
    let expected = ["a=x", "a=x,b", r#"a="x,b""#, r#""a=x""#, "a~x", "a@10.0.0.0/8", "a@11.0.0.0/8..."];
    assert_eq!(paths(&set), expected);
}

#[test]
fn tests_define_no_domain_and_hide_no_mistake_beside_them() {
    let rules = load("domain: d\ntests: [a]\n---\ndomain: d\ntests: [a]\ndescriptors: [key: k]");
    assert_eq!(paths(&rules), ["k"]);
    assert_error("domain: d\ntests: [a]\ndescriptor: [key: k]", 3, "did you mean `descriptors`");
}
