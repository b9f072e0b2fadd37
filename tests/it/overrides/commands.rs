//! `ratelimitd overrides`, and overrides in `counters`, `reset`, `explain` and `replay`.

use serde_json::{Value, json};

use super::{RULES, ask, block, delete, get, ids, is_admitted, put};
use crate::support::{
    service::{RULE_FILE, Service},
    write_file,
};

#[test]
fn set_replaces_its_like_and_counters_shows_what_applies() {
    let service = Service::with_rules(RULES);
    let run = |line: &str| ask(&service, &line.split(' ').collect::<Vec<_>>(), "").success();
    assert!(is_admitted(&service, "customer=c1"));
    run("overrides set saas customer=c1 --plan pro --id plan");
    run("overrides set saas --rule customer --limit daily --requests-per-unit 1 --id beaten");
    for rate in [150, 200] {
        run(&format!(
            "overrides set saas customer=c1 --limit daily --requests-per-unit {rate} --until 2100-01-01T00:00:00Z"
        ));
    }
    assert_eq!(ids(&service, "").len(), 3);
    let shown = run("counters saas customer=c1");
    for line in [
        "override plan: plan pro, until it is removed",
        "requests_per_unit 200, until 2100-01-01T00:00:00Z",
        "daily: 200 per day, sliding_window_log, plan pro\n    1 used, 199 remaining",
    ] {
        assert!(shown.contains(line) && !shown.contains("beaten"), "{shown}");
    }
    assert!(run("rules").contains("spikes: 1 per day, token_bucket, burst 500, plan pro"));

    run("overrides block saas customer=c1");
    assert!(run("counters saas customer=c1").contains("the call is blocked"));
    assert_eq!(run("reset saas customer=c1"), "reset 1 counter\n");
}

#[test]
fn an_export_is_imported_whole_and_in_order_and_serves_explain_and_replay() {
    let (service, other) = (Service::with_rules(RULES), Service::with_rules(RULES));
    put(
        &service,
        "z",
        json!({"domain": "saas", "match": "customer=c1", "limit": "daily", "requests_per_unit": 1}),
    );
    put(
        &service,
        "a",
        json!({"domain": "saas", "match": "customer=c1", "limit": "daily", "requests_per_unit": 2}),
    );
    let many: String = (0..1_100)
        .map(|number| format!("{}\r\n\n", block(&format!("ip=10.0.{}.{}", number / 256, number % 256))))
        .collect();
    assert_eq!(
        ask(&service, &["overrides", "import"], &format!("\u{feff}{many}")).success(),
        "imported 1100 overrides\n"
    );

    let export = ask(&service, &["overrides", "export"], "").success();
    assert_eq!(export.lines().count(), 1_102);
    ask(&other, &["overrides", "import", "-"], &export).success();
    let explained = get(&other, "explain?domain=saas&descriptor=customer=c1");
    assert_eq!(explained["descriptors"][0]["overrides"][0]["id"], "a");

    let (file, rules) = (service.path("export"), service.path(RULE_FILE));
    write_file(&file, &export);
    let files = ["--overrides", file.to_str().unwrap(), "--rules", rules.to_str().unwrap()];
    let explained = ask(&service, &[&["explain", "saas", "customer=c1"], &files[..]].concat(), "").success();
    assert!(explained.contains("override a: requests_per_unit 2"), "{explained}");
    let log = ["10.0.0.1", "10.9.0.1"]
        .map(|ip| format!("{ip} - - [01/Jan/2026:00:00:00 +0000] \"GET / HTTP/1.1\" 200 1\n"));
    let replay = [&["replay", "--json", "--descriptor", "ip={client_ip}"], &files[..]].concat();
    let report: Value = serde_json::from_str(&ask(&service, &replay, &log.concat()).success()).unwrap();
    assert_eq!([&report["refused"], &report["rules"][0]["refused"]], [1, 1]);
}

#[test]
fn an_import_with_a_mistake_writes_nothing() {
    let service = Service::with_rules(RULES);
    let good: String = (0..600).map(|number| format!("{}\n", block(&format!("key={number}")))).collect();
    for (last, cause) in [
        (r#"{"domain": "saas", "match": "a=b", "plan": "gold"}"#.to_owned(), "no plan `gold`"),
        ("{".to_owned(), "JSON object"),
        (block("key=7").to_string(), "line 8 has the same id"),
    ] {
        let failed = ask(&service, &["overrides", "import"], &format!("{good}{last}"));
        assert!(failed.code == Some(1) && failed.stderr.contains("line 601: "), "{failed:?}");
        assert!(failed.stderr.contains(cause), "{failed:?}");
    }
    assert_eq!(ids(&service, ""), [""; 0]);
}

#[test]
fn overrides_are_imported_in_each_form_that_json_is_exported_in() {
    let service = Service::with_rules(RULES);
    let a = json!({"id": 7, "domain": "saas", "match": "customer=c1", "requests_per_unit": "3", "limit": "daily"});
    let b = json!({"id": "8", "domain": "saas", "match": "ip=::1", "requests_per_unit": 9.0, "until": null});
    let wide = format!("\u{feff}{a}\r\n{b}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        json!([a, b]).to_string(),
        format!("\u{feff}{:#}\r\n", json!([a, b])),
        format!("{a:#}\n{b:#}\n"),
        format!("{a},\n\u{feff}{b},\n"),
        format!("{:#}", json!({"overrides": [a, b]})),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([wide]) {
        let file = service.path("export");
        std::fs::write(&file, bytes).unwrap();
        ask(&service, &["overrides", "import", file.to_str().unwrap()], "").success();
        assert_eq!(
            ["7", "8"].map(|id| get(&service, &format!("overrides/{id}"))["requests_per_unit"].clone()),
            [3, 9]
        );
        assert_eq!(["7", "8"].map(|id| delete(&service, id)), [200, 200]);
    }
    for (text, cause) in [
        ("domain,match,plan\nsaas,customer=c1,pro\n".to_owned(), "looks like CSV; give a JSON list"),
        ("domain;match\r\nsaas;customer=c1\r\n".to_owned(), "looks like CSV"),
        ("- domain: saas\n  match: customer=c1\n".to_owned(), "looks like YAML"),
        (format!("[\n{a},\n{b},\n]"), "at line 4"),
        (format!("[\n{a},\n\n{{}}]"), "line 4: an override needs a `domain`"),
    ] {
        let failed = ask(&service, &["overrides", "import"], &text);
        assert!(failed.code == Some(1) && failed.stderr.contains(cause), "{failed:?}");
    }
}

#[test]
fn one_that_may_never_apply_draws_a_warning() {
    let service = Service::with_rules(RULES);
    let warning = |args: &[&str], input| ask(&service, &[&["overrides"], args].concat(), input).stderr;
    assert!(warning(&["block", "saas", "custommer=c1"], "").contains("did you mean `customer`?"));
    assert!(warning(&["shadow", "saas", "tier"], "").contains("this rule has no limit"));
    let line = r#"{"id": "a", "domain": "saas", "match": "usr=1", "mode": "off"}"#;
    assert!(warning(&["import", "-"], line).contains("in a, no rule of this domain has the key `usr`"));
    assert!(!warning(&["block", "saas", "tier=free,customer=c1"], "").contains("rule"));
    assert!(!warning(&["shadow", "saas", "staff"], "").contains("this rule has no limit"));
}

#[test]
fn an_unknown_id_does_not_keep_the_next_from_being_removed() {
    let service = Service::with_rules(RULES);
    put(&service, "leak", block("customer=c1"));
    let removed = ask(&service, &["overrides", "remove", "ended", "leak"], "");
    assert!(removed.code == Some(1) && removed.stderr.contains("ended was not removed"), "{removed:?}");
    assert!(is_admitted(&service, "customer=c1"));
}
