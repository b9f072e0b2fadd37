//! `ratelimitd test`.

use std::fs;

use tempfile::TempDir;

use crate::support::{
    process::{Finished, run},
    ratelimitd, temp_dir, write_file,
};

const RULES: &str = "domain: shop
descriptors:
  - {key: user, rate_limit: {unit: minute, requests_per_unit: 2}}
  - {key: job, rate_limit: {unit: second, requests_per_unit: 3, algorithm: leaky_bucket}}
  - {key: tier, descriptors: [{key: user, rate_limit: {unlimited: true}}]}
";

fn command(folder: &TempDir, args: &str) -> Finished {
    run(ratelimitd().current_dir(folder).args(args.split(' ')), "")
}

/// One test, whose first call is on line 5.
fn folder_with(calls: &[&str]) -> TempDir {
    let (folder, calls) = (temp_dir(), calls.join("\n      - "));
    write_file(&folder.path().join("config/shop.yaml"), RULES);
    let tests = format!("domain: shop\ntests:\n  - name: the test\n    calls:\n      - {calls}\n");
    write_file(&folder.path().join("tests.yaml"), tests);
    folder
}

#[track_caller]
fn assert_fails(finished: &Finished, parts: &[&str]) {
    let output = format!("{}{}", finished.stdout, finished.stderr);
    assert!(finished.code == Some(1) && parts.iter().all(|part| output.contains(part)), "{finished:?}");
}

#[test]
fn the_example_passes_with_every_rule_reached_until_a_key_is_misspelt() {
    let folder = temp_dir();
    command(&folder, "init rules").success();
    for args in
        ["test --require-coverage rules", "test --rules rules", "test --rules rules rules/example.test.yaml"]
    {
        assert_eq!(command(&folder, args).success(), "ok: 8 passed, 0 failed\n");
    }
    assert!(command(&folder, "check rules").success().ends_with("0 warnings\n"));

    let path = folder.path().join("rules/example.yaml");
    fs::write(&path, fs::read_to_string(&path).unwrap().replacen("key: user", "key: usr", 1)).unwrap();
    let parts = [
        "example.test.yaml:9: a user gets 10",
        "expected ok, got no_rule",
        "fell off at entry 1",
        "7 passed",
    ];
    assert_fails(&command(&folder, "test rules"), &parts);
}

#[test]
fn each_kind_of_expectation_can_fail() {
    for (call, difference) in [
        ("{descriptors: user=a, repeat: 5, expect: ok}", "expected ok, got over_limit on repeat 3 of 5"),
        ("{descriptors: user=a, expect: OVER_LIMIT}", "expected over_limit, got ok"),
        ("{descriptors: user=a, expect: no_rule}", "2 per minute"),
        ("{descriptors: tier=a, expect: ok}", "got no_rule"),
        ("{descriptors: user=a, hits: 2, expect: ok, remaining: 1}", "expected 1 remaining, got 0"),
        ("{descriptors: user=a, expect: ok, rule: job}", "reach the rule job"),
        ("{descriptors: job=a, repeat: 2, expect: ok, delay: 0}", "expected a delay of 0s, got 333ms"),
    ] {
        assert_fails(
            &command(&folder_with(&[call]), "test tests.yaml"),
            &["FAILED tests.yaml:5: the test", difference],
        );
    }
}

#[test]
fn time_passes_as_the_calls_say_and_each_test_starts_afresh() {
    let folder = folder_with(&[
        "{descriptors: user=a, at: 2030-05-01T09:00:57+09:00, repeat: 2, every: 1s, expect: ok}",
        "{descriptors: [job=a, user=a], after: 1999ms, expect: over_limit}",
        "{descriptors: user=a, after: 1ms, repeat: 2, expect: ok}",
        "{descriptors: job=a, repeat: 2, expect: ok, delay: 333ms}",
    ]);
    let path = folder.path().join("tests.yaml");
    let once = fs::read_to_string(&path).unwrap();
    fs::write(path, format!("\u{feff}{once}---\n{once}").replace('\n', "\r\n")).unwrap();
    assert_eq!(
        command(&folder, "test tests.yaml").success(),
        "ok: 2 passed, 0 failed, 1 rule reached by no test\n"
    );
    let finished = command(&folder, "test tests.yaml --require-coverage");
    assert_fails(&finished, &["config/shop.yaml:5: no test reaches the rule tier,user"]);
}

#[test]
fn a_mistake_in_a_test_is_an_error_at_its_line() {
    for (call, words) in [
        ("{descriptors: user=a}", "no `expect`"),
        ("{expect: ok}", "no `descriptors`"),
        ("{descriptors: user=a, expect: overlimit}", "did you mean `over_limit`"),
        ("{descriptors: user=a, expect: ok, remainig: 1}", "did you mean `remaining`"),
        ("{descriptors: tier=a,user=b, expect: ok}", "in quotes"),
        ("{descriptors: [tier=a,user=b], expect: ok}", "in quotes"),
        ("{descriptors: user, expect: ok}", "not key=value"),
        ("{descriptors: user=a, expect: ok, repeat: 0}", "1 to 1000000"),
        ("{descriptors: user=a, expect: ok, after: 5}", "with its unit"),
        ("{descriptors: user=a, expect: ok, at: 2020-01-01T00:00:00Z}", "cannot go back"),
        ("{descriptors: user=a, expect: ok, repeat: 1000000, every: 9999d}", "2199"),
    ] {
        let folder = folder_with(&["{descriptors: user=a, expect: ok}", call]);
        assert_fails(&command(&folder, "test tests.yaml"), &["tests.yaml:6", words]);
    }
    assert_fails(&command(&folder_with(&[]), "test"), &["found no `tests` in config"]);
}
