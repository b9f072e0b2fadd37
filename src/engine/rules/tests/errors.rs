//! Every error and warning names its line, its cause and a remedy.

use super::*;

#[test]
fn errors_in_a_limit() {
    let cases = [
        ("unlimied: true", "did you mean `unlimited`?"),
        ("shadow_mode: true", "belongs beside a descriptor's `key`"),
        ("requests_per_unit: 1", "no `unit`"),
        ("unit: fortnight", "`fortnight`; use one of second, minute"),
        ("unit: minutes", "did you mean `minute`?"),
        ("unit: day, algorithm: token", "did you mean `token_bucket`?"),
        ("unit: day, count_rejected: true", "never, own, always"),
        ("unit: day, requests_per_unit: -1", "`requests_per_unit` must be a whole number"),
        ("unit: day, requests_per_unit: 1.5", "use a longer period"),
        ("unit:day", "put a space after `unit:`"),
        ("unit: day, requests_per_unit: 1.000", "must be a whole number"),
        ("unit: day, requests_per_unit: '1,000'", "must be a whole number"),
        ("unit: day, requests_per_unit: 1125899906842625", "2^50"),
        ("unit: day, requests_per_unit: 1e300", "2^50"),
        ("unit: day, requests_per_unit: 1e15, soft_percent: 1e19", "reaches past 2^50"),
        ("unit: second, requests_per_unit: 1e15, algorithm: token_bucket, max_delay: 1s", "reaches past"),
        ("unit: day, unit_multiplier: 0", "from 1 to 3650"),
        ("unit: year, unit_multiplier: 11", "10 years at most"),
        ("unit: second, unit_multiplier: 4294967297", "10 years at most"),
        ("unlimited: true, unit: day", "`unit` does not go with `unlimited`"),
        ("unlimited: true, burst: 1", "`burst` does not go with `unlimited`"),
        ("unlimited: maybe", "write true or false"),
        ("unit: day, burst: 5", "set `algorithm` to token_bucket"),
        ("unit: day, max_delay: 1s", "`max_delay` does not go with fixed_window"),
        ("unit: day, algorithm: token_bucket, requests_per_unit: 1, burst: 0", "from 1 to"),
        ("unit: day, algorithm: token_bucket, requests_per_unit: 0, burst: 1", "never refills"),
        ("unit: day, algorithm: token_bucket, max_delay: 5", "with its unit"),
        ("unit: day, algorithm: token_bucket, max_delay: -1s", "with its unit"),
        ("unit: day, algorithm: token_bucket, timezone: UTC", "`timezone` does not go with token_bucket"),
        ("unit: hour, timezone: UTC", "one day, week, month or year"),
        ("unit: day, unit_multiplier: 2, timezone: UTC", "one day, week, month or year"),
        ("unit: day, timezone: Asia/Soul", "did you mean `Asia/Seoul`?"),
        ("unit: day, postpaid: true, algorithm: leaky_bucket", "`postpaid` does not go with leaky_bucket"),
        ("unit: day, postpaid: true, count_rejected: own", "does not go with `postpaid`"),
        ("unit: day, postpaid: true, algorithm: token_bucket, max_delay: 1s", "does not go with `postpaid`"),
        ("unit: day, dry_run: true, replaces: [{name: a}]", "does not go with `dry_run`"),
        ("unit: day, name: a, replaces: [{name: a}]", "`replaces` names its own"),
        ("unit: day, replaces: [{name: ''}]", "has no name"),
        ("unit: day, replaces: [a]", "as in `name: reads`"),
        (r#"unit: day, name: "a\r\nb""#, r"`a\r\nb` has a control character"),
        ("unit: day, on_reject: enque", "did you mean `enqueue`?"),
        ("unit: day, on_reject: enqueue, count_rejected: own", "implies `count_rejected: never`"),
        ("unit: day, on_reject: enqueue, postpaid: true", "`on_reject` does not go with `postpaid`"),
        ("algorithm: concurrency", "no `max_in_flight`"),
        ("algorithm: concurrency, requests_per_unit: 5", "write `max_in_flight`"),
        ("algorithm: concurrency, max_in_flight: 5, unit: day", "`unit` does not go with `concurrency`"),
        ("algorithm: concurrency, max_in_flight: 5, lease: 0s", "`lease` cannot be `0s`"),
        ("algorithm: concurrency, max_in_flight: 5, lockout: 1m", "`concurrency` does not go with `lockout`"),
        ("unit: day, lease: 1m", "`lease` needs `reserve: true`"),
        ("unit: day, reserve: true, lease: 0s", "`lease` cannot be `0s`"),
        ("unit: day, reserve: true, postpaid: true", "`postpaid` does not go with `reserve`"),
        ("unit: day, reserve: true, count_rejected: own", "`count_rejected` does not go with `reserve`"),
        ("unit: day, reserve: true, algorithm: leaky_bucket", "fixed_window or token_bucket"),
        ("unit: day, max_in_flight: 5", "set `algorithm` to concurrency"),
        ("unit: hour, name: n, count_by: [], fair_by: k", "a minute or less"),
        (
            "unit: second, name: n, count_by: [], fair_by: tenant",
            "`tenant`, which is not on this rule's path",
        ),
        ("unit: second, fair_by: k", "nothing to share"),
        (
            "unit: second, name: n, count_by: [], fair_by: k, lockout: 1m",
            "`lockout` does not go with `fair_by`",
        ),
        ("unit: day, lockout: 60", "with its unit"),
        ("unit: day, lockout: [1m, 0s]", "above 0"),
        ("unit: day, lockout: []", "`lockout` is an empty list"),
        ("unit: day, forgive_after: 1h", "needs a `lockout`"),
        ("unit: day, lockout: 1m, algorithm: leaky_bucket", "`leaky_bucket` does not go with `lockout`"),
        ("unit: day, lockout: 1m, on_reject: enqueue", "`on_reject` does not go with `lockout`"),
        ("unit: day, count_by: []", "`count_by` needs a `name`"),
        ("unit: day, name: n, count_by: [usr]", "`usr`, which is not on this rule's path"),
        ("unit: day, name: n, count_by: {a: b}", "`count_by` must be text"),
        ("unlimited: true, name: n, count_by: []", "`count_by` does not go with `unlimited`"),
        ("unlimited: true, on_reject: enqueue", "`on_reject` does not go with `unlimited`"),
    ];
    for (fields, words) in cases {
        assert_error(file_with_limit(fields), 3, words);
    }
}

#[test]
fn errors_in_a_descriptor() {
    let cases = [
        ("{value: v}", "no `key`"),
        ("{key: ''}", "no `key`"),
        ("user", "a descriptor must be a map"),
        ("{key: k, key: l}", "`key` is given twice"),
        ("{key: k, unit: day}", "belongs under a descriptor's `rate_limit`"),
        ("{key: k, value: [a, b]}", "`value` must be text"),
        ("{key: k, value: !!binary YQ==}", "not supported"),
        ("{key: k, metadata: a}", "`metadata` must be a map"),
        ("{key: k, descriptors: {key: l}}", "start each item with a dash"),
        ("{key: k, value: v, regex: v}", "only one of"),
        ("{key: k, value: v, share_threshold: true}", "`share_threshold` needs"),
        ("{key: k, share_threshold: true}", "`share_threshold` needs"),
        ("{key: k, exempt: true, shadow_mode: true}", "does not go with `exempt`"),
        ("{key: k, cidr: 10.0.0.0/33}", "`10.0.0.0/33` is not a network"),
        ("{key: k, cidr: []}", "empty list"),
        ("{key: k, ipv4_prefix: 33}", "from 0 to 32"),
        ("{key: k, ipv6_prefix: 320}", "from 0 to 128"),
        ("{key: k, regex: '('}", "unclosed group"),
        ("{key: k, regex: 'a)|(b'}", "unopened group"),
        ("{key: k, regex: '(?u:\\b)'}", "only ASCII"),
        ("{key: k, regex: '[가-힣]'}", "(?u:"),
        ("{key: k, rate_limit: [{unit: day}]}", "write `rate_limits`"),
        ("{key: k, rate_limit: {unit: day}, rate_limits: [{unit: hour}]}", "not both"),
        ("{key: k, rate_limits: [{unit: minute}, {unit: second, unit_multiplier: 60}]}", "one counter"),
        ("{key: k, <<: 1}", "merges only maps"),
        ("&a {key: k, descriptors: [*a]}", "no anchor `a`"),
    ];
    for (descriptor, words) in cases {
        assert_error(file(&[descriptor]), 3, words);
    }
}

#[test]
fn the_same_matcher_twice_names_both_lines() {
    let pairs = [
        ("", ""),
        ("value: v", "value: 'v'"),
        ("value: v*", "value: v*"),
        ("regex: v", "regex: v"),
        ("cidr: 10.0.0.0/8", "cidr: [11.0.0.0/8, 10.9.9.9/8]"),
    ];
    for (first, second) in pairs {
        let text = file(&[&format!("{{key: k, {first}}}"), &format!("{{key: k, {second}}}")]);
        assert_error(
            text,
            4,
            "at rules.yaml:3; keep one; to give it several limits, list them under `rate_limits`",
        );
    }
}

#[test]
fn errors_in_a_file() {
    let cases: [(&[u8], _, _); 15] = [
        (b"descriptors:\n- key: k\n", 1, "no `domain`"),
        (b"domain: d\n---\ndomain: d\n", 3, "already defined at rules.yaml:1"),
        (b"domain: d\napiVersion: v1\n", 2, "unknown field `apiVersion`"),
        (b"- domain: d\n", 1, "must be a map, not a list"),
        (b"domain: {{ .Values.domain }}\n", 1, "render it first"),
        (b"domain: d\ndescriptors:\n\t- key: k\n", 3, "not tabs"),
        (b"domain: d\ndescriptors:\n- value: *.png\n", 3, "quote a pattern"),
        (b"domain: d\nname: \"\\d\"\n", 2, "single quotes"),
        (b"domain: d\nname: 'open\n\n\n", 2, "quoted scalar"),
        (b"```yaml\ndomain: d\n```\n", 1, "code fence"),
        (b"domain:\xc2\xa0d\ndescriptors:\n", 2, "line 1 has a no-break space"),
        (b"domain: d\nname: [!tag, b]\n", 2, "invalid YAML"),
        (b"domain: d\n# caf\xe9\n", 2, "not UTF-8"),
        (b"\xff\xfed\0o\0", 1, "save it as UTF-8"),
        (b"domain: d\n\0", 2, "U+0000"),
    ];
    for (text, line, words) in cases {
        assert_error(text, line, words);
    }
}

#[test]
fn warnings() {
    let cases = [
        ("{key: k, rate_limit: {unit: day}}", "refuses every call"),
        (
            "{key: k, rate_limit: {unit: month, requests_per_unit: 1}}",
            "`timezone: UTC`, which starts the count",
        ),
        ("{key: k, rate_limit: {unit: year, requests_per_unit: 1}}", "count that its replicas do not share"),
        ("{key: k, rate_limit: {unit: year, requests_per_unit: 1, algorithm: token_bucket}}", "365 days"),
        ("{key: k, rate_limit: {unit: day, requests_per_unit: 010}}", "octal, so it is 8"),
        ("{key: k, rate_limit: {unlimited: true, requests_per_unit: 1}}", "no effect beside `unlimited`"),
        ("{key: k, rate_limit: {unlimited: true, replaces: [{name: x}]}}", "no limit of this domain"),
        ("{key: k, shadow_mode: true}", "a rule with no limit"),
        ("{key: k, shadow_mode: true, quota_mode: true, rate_limit: {unlimited: true}}", "changes verdicts"),
        (
            "{key: k, shadow_mode: true, rate_limit: {unlimited: true, replaces: [{name: n}]}}",
            "changes verdicts",
        ),
        ("{key: k, exempt: true, rate_limit: {unlimited: true}}", "never apply"),
        ("{key: 'k*'}", "literal"),
        ("{key: k, <<: {key: l}}", "put `<<` first"),
    ];
    for (descriptor, words) in cases {
        let loaded =
            compile(file(&[descriptor, "{key: other, rate_limit: {unlimited: true, name: n}}"])).unwrap();
        assert_only(&loaded.warnings, "rules.yaml:3", words);
        assert!(loaded.warnings.to_string().starts_with("warning: "));
    }
}

#[test]
fn an_error_points_at_its_text_whatever_comes_before_it() {
    let errors =
        compile("\u{feff}# 서울\r\ndomain: d\r\ndescriptors:\r\n- {key: é, vaule: v}\r\n").err().unwrap();
    let expected = "error: unknown field `vaule` in a descriptor
 --> rules.yaml:4:12
  |
4 | - {key: é, vaule: v}
  |            ^^^^^
  |
  = help: did you mean `value`?";
    assert!(errors.to_string().starts_with(expected), "{errors}");
}

#[test]
fn a_stray_file_is_pointed_out() {
    let files = crate::engine::rules::Files::of(&[("README.md", "# Rules\nAsk the platform team first.")]);
    let errors = files.compile(Default::default()).err().unwrap();
    assert_only(&errors, "README.md:2", "move this one out");
}

#[test]
fn a_pattern_behind_a_wider_one_is_warned_of() {
    let after_api = |later: &str| compile(file(&["{key: path, value: '/api/*'}", later])).unwrap().warnings;
    assert_only(&after_api("{key: path, value: '/api/v1/*.png'}"), "rules.yaml:4", "comes first");
    for reachable in
        ["{key: path, value: '/ap*'}", "{key: path, value: /api/v1}", "{key: to, value: '/api/v*'}"]
    {
        assert!(after_api(reachable).is_empty(), "{reachable}");
    }
}

#[test]
fn errors_are_reported_together_up_to_a_cap() {
    let errors = compile(file(&["{value: v}"; 25])).err().unwrap();
    let lines: Vec<_> = errors.lines().collect();
    assert_eq!((lines.len(), &*lines[20]), (21, "and 5 more"));
}
