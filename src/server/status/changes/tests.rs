use super::{RuleDiff, rules_hash};
use crate::engine::rules::{Files, Options, RuleSet};

fn load(files: &[(&str, &str)]) -> RuleSet {
    Files::of(files).compile(Options::default()).unwrap_or_else(|errors| panic!("{errors}")).rules
}

fn rules(descriptors: &str) -> RuleSet {
    load(&[("rules.yaml", &format!("{{domain: d, descriptors: [{descriptors}]}}"))])
}

#[track_caller]
fn changes(old: &str, new: &str) -> Vec<String> {
    let old = rules(old);
    let new = rules(new);
    let lines: Vec<_> = RuleDiff::between(&old, &new).lines.into_iter().map(|line| line.text).collect();
    assert_eq!(rules_hash(&old) == rules_hash(&new), lines.is_empty(), "{lines:?}");
    lines
}

fn limit(fields: &str) -> String {
    format!("{{key: user, rate_limit: {{{fields}}}}}")
}

const MINUTE: &str = "unit: minute, requests_per_unit: 100";

#[test]
fn a_changed_limit_is_put_into_words() {
    for (fields, words) in [
        ("unit: minute, requests_per_unit: 10", "100 → 10 a minute"),
        ("unit: hour, requests_per_unit: 100", "100 a minute → 100 an hour"),
        ("unit: minute, unit_multiplier: 5, requests_per_unit: 7", "100 a minute → 7 in 5 minutes"),
        ("unlimited: true", "100 a minute → unlimited"),
        (&format!("{MINUTE}, name: api"), "100 a minute (api), name none → api"),
        (&format!("{MINUTE}, postpaid: true"), "100 a minute, postpaid on"),
        (
            &format!("{MINUTE}, algorithm: token_bucket"),
            "100 a minute, algorithm fixed_window → token_bucket",
        ),
    ] {
        assert_eq!(changes(&limit(MINUTE), &limit(fields)), [format!("d: `user`: {words}")]);
    }
}

#[test]
fn every_setting_counts() {
    let named = "name: n, unit: day, requests_per_unit: 100";
    let of_limit = [
        "timezone: Asia/Seoul",
        "soft_percent: 5",
        "count_rejected: never",
        "dry_run: true",
        "metered: true",
        "metered: true, notify_at: [50]",
        "count_by: []",
        "lockout: 1m",
        "lockout: 1m, forgive_after: 1h",
        "replaces: [{name: other}]",
        "on_reject: enqueue",
        "algorithm: token_bucket",
        "algorithm: token_bucket, burst: 5",
        "algorithm: token_bucket, max_delay: 1s",
    ];
    let of_rule = [
        "shadow_mode: true".to_owned(),
        "quota_mode: true".to_owned(),
        "detailed_metric: true".to_owned(),
        "value_to_metric: true".to_owned(),
        "ipv4_prefix: 24".to_owned(),
        "ipv6_prefix: 64".to_owned(),
        "metadata: {a: 1}".to_owned(),
        "metadata: {a: 2}".to_owned(),
        format!("plans: {{pro: [{{{named}}}]}}"),
    ];
    let mut all = vec![limit(named)];
    all.extend(of_limit.map(|fields| limit(&format!("{named}, {fields}"))));
    all.extend(of_rule.map(|fields| format!("{{key: user, rate_limit: {{{named}}}, {fields}}}")));
    for (place, old) in all.iter().enumerate() {
        for new in &all[..place] {
            assert!(matches!(&changes(old, new)[..], [line] if !line.ends_with(": ")), "{old} to {new}");
        }
    }
}

#[test]
fn of_several_limits_only_the_changed_one_is_named() {
    let both = |first: &str, second: &str| format!("{{key: user, rate_limits: [{{{first}}}, {{{second}}}]}}");
    let daily = |rate| format!("name: daily, unit: day, requests_per_unit: {rate}");
    assert_eq!(
        changes(&both(MINUTE, &daily(5)), &both(&daily(6), MINUTE)),
        ["d: `user`: 5 → 6 a day (daily)"]
    );
    assert_eq!(changes(&both(MINUTE, &daily(5)), &limit(MINUTE)), ["d: `user`: 5 a day (daily) removed"]);
}

#[test]
fn files_comments_defaults_and_an_order_that_decides_nothing_are_no_change() {
    let one = load(&[("a.yaml", "{domain: a, descriptors: [{key: x}, {key: y}]}"), ("b.yaml", "domain: b")]);
    let other = load(&[
        ("1.yaml", "# b\ndomain: b"),
        ("2.yaml", "domain: a\ndescriptors:\n- key: y\n- {key: x, shadow_mode: false}"),
    ]);
    assert_eq!(rules_hash(&one), rules_hash(&other));
    assert!(
        changes(&limit(MINUTE), &limit("requests_per_unit: 100, unit: MINUTE, algorithm: fixed_window"))
            .is_empty()
    );
}

#[test]
fn the_order_of_patterns_is_a_change_and_a_new_pattern_moves_none() {
    let [a, b, c] = ["a*", "*b", "c*"].map(|pattern| format!("{{key: k, value: '{pattern}'}}"));
    assert_eq!(changes(&format!("{a},{b}"), &format!("{b},{a}")), ["d: `k=a*`: now tried after `k=*b`"]);
    assert_eq!(changes(&format!("{a},{b}"), &format!("{c},{a},{b}")), ["d: `k=c*`: added"]);
}

#[test]
fn a_renamed_key_is_removed_and_added_and_many_changes_are_only_counted() {
    let renamed = changes(&limit(MINUTE), &limit(MINUTE).replace("user", "usr"));
    assert_eq!(renamed, ["d: `user`: removed, 100 a minute", "d: `usr`: added, 100 a minute"]);

    let many = |range: std::ops::Range<u32>| range.map(|n| format!("{{key: k{n}}},")).collect::<String>();
    let diff = RuleDiff::between(&rules(&many(0..1_000)), &rules(&many(300..1_500)));
    assert_eq!((diff.summary(), diff.lines.len(), diff.more), ("500 added, 300 removed".to_owned(), 20, 780));
}

#[test]
fn requests_are_a_part_of_their_domain() {
    let with = |template: &str, routes: &[&str]| {
        let requests = format!("requests: {{descriptors: [{template}], routes: [{}]}}", routes.join(", "));
        load(&[("rules.yaml", &format!("{{domain: d, {requests}, descriptors: [{}]}}", limit(MINUTE)))])
    };
    let [search, health] = ["{path: /search, method: GET, cost: 5}", "{path: /healthz, exempt: true}"];
    let old = with("'user={user}'", &[search, health]);
    let respelt = with("{descriptor: 'user={user}'}", &["{cost: 5, method: [get], path: /search}", health]);
    assert_eq!(rules_hash(&old), rules_hash(&respelt));
    for (new, said) in [
        (with("'user={user}'", &[search]), "the route `path /healthz` is removed: exempt"),
        (
            with("'user={user}'", &[search, health, "{refuse: true}"]),
            "the route `any request` is added: refuse",
        ),
        (with("'user={user}'", &[&search.replace('5', "6"), health]), "/search`: cost 5 → cost 6"),
        (with("'user={user}'", &[health, search]), "is now tried after `path /healthz`"),
        (
            with("{descriptor: 'user={user}', unless: jwt.sub}", &[search, health]),
            "→ [user={user} unless jwt.sub]",
        ),
    ] {
        assert_ne!(rules_hash(&old), rules_hash(&new), "{said}");
        let lines: Vec<_> = RuleDiff::between(&old, &new).lines.into_iter().map(|line| line.text).collect();
        assert!(matches!(&lines[..], [line] if line.ends_with(said)), "{lines:?}");
    }
}

#[test]
fn forward_auth_is_a_part_of_its_domain() {
    let with = |status| {
        let auth = format!("forward_auth: {{descriptors: ['user={{user}}'], deny_status: {status}}}");
        load(&[("rules.yaml", &format!("{{domain: d, {auth}, descriptors: [{}]}}", limit(MINUTE)))])
    };
    assert_ne!(rules_hash(&with(403)), rules_hash(&with(429)));
    assert_eq!(RuleDiff::between(&with(403), &with(429)).lines[0].text, "d: deny_status 403 → 429");
}

/// Replicas of two releases compare their hashes during an upgrade.
#[test]
fn the_hash_never_changes() {
    assert_eq!(rules_hash(&rules(&limit(MINUTE))), "3e3619c1b6946fea");
}
