//! The `forward_auth` block in `check` and `replay`.

use serde_json::{Value, json};

use super::*;
use crate::support::{
    process::{Finished, run},
    ratelimitd, temp_dir, write_file,
};

fn command(args: &[&str], rules: &str, input: &str) -> Finished {
    let folder = temp_dir();
    write_file(&folder.path().join("config/rules.yaml"), rules);
    run(ratelimitd().args(args).current_dir(&folder), input)
}

#[test]
fn check_names_each_mistake_and_its_line() {
    let rules = "descriptors:
  - {key: user, rate_limit: {unit: day, requests_per_unit: 1}}
  - {key: tokens, rate_limit: {unit: day, requests_per_unit: 1, postpaid: true}}
  - {key: slots, rate_limit: {algorithm: concurrency, max_in_flight: 1}}
  - {key: team, plans: {pro: [{algorithm: concurrency, max_in_flight: 1}]}}";
    for (block, code, said) in [
        ("{deny_status: 403}", 1, "has no `descriptors`"),
        ("{descriptors: 'user={clientip}'}", 1, "client_ip"),
        ("{descriptors: 'user={header.x user}'}", 1, "is no header's name"),
        ("{descriptors: user}", 1, "expected KEY=VALUE"),
        ("{descriptors: 'user={user}', deny_status: 200}", 1, "must be 429 or 403"),
        ("{descriptors: 'user={user}', trusted_hops: 99}", 1, "out of range"),
        ("{descriptors: 'user={user}', trusted_hop: 1}", 1, "trusted_hops"),
        ("{descriptors: 'tokens={user}'}", 0, "these proxies never send"),
        ("{descriptors: 'slots={user}'}", 0, "needs a release"),
        ("{descriptors: 'team={user}'}", 0, "needs a release"),
        ("{descriptors: 'users={user}'}", 0, "limits nothing"),
        ("{descriptors: 'user={status}'}", 0, "always left out"),
        ("{descriptors: 'user=client_ip'}", 0, "plain text"),
    ] {
        let ended = command(&["check"], &format!("domain: d\nforward_auth: {block}\n{rules}"), "");
        assert!(ended.code == Some(code) && ended.stderr.contains(said), "{block}: {ended:?}");
        assert!(ended.stderr.contains("rules.yaml:2"), "{ended:?}");
    }
    assert!(command(&["check"], &example_rules(), "").success().ends_with(" 0 warnings\n"));
    let twice = command(
        &["check", "--merge-domains"],
        &["domain: d\nforward_auth: {descriptors: a=b}\n"; 2].join("---\n"),
        "",
    );
    assert!(twice.stderr.contains("already has `forward_auth`"), "{twice:?}");
}

fn refused(rules: &str, lines: impl Iterator<Item = Value>) -> Value {
    let log = String::from_iter(lines.map(|line| format!("{line}\n")));
    let report: Value = serde_json::from_str(&command(&["replay", "--json"], rules, &log).success()).unwrap();
    report["refused"].clone()
}

#[test]
fn replay_takes_its_descriptors_from_the_block() {
    let time = "2026-01-01T00:00:00Z";
    for name in ["http_x_user", "x-user", "request_X-User", "request.headers.X-User"] {
        assert_eq!(
            refused(&example_rules(), (0..5).map(|_| json!({"time": time, "path": "/", name: "ada"}))),
            2,
            "{name}"
        );
    }
    let logins = || {
        (0..5).map(|n| json!({"time": time, "path": "/login", "remote_addr": "10.0.0.1", "xff": format!("192.0.2.{}", n % 2)}))
    };
    assert_eq!(refused(&example_rules(), logins()), 3);
    assert_eq!(refused(&(example_rules() + "forward_auth: {trusted_hops: 1}"), logins()), 1);

    let without = command(&["replay"], "domain: d", "");
    assert!(without.code != Some(0) && without.stderr.contains("--descriptor"), "{without:?}");
}
