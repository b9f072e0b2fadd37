//! Past a limit, rules are refused by its name, under a cap on memory and on processor time.

use std::{fs::File, path::Path};

use rustix::process::{Resource, Rlimit, prlimit};

use crate::support::{
    grpc::{Code, request},
    process::{Finished, Process},
    ratelimitd,
    service::Service,
    temp_dir, write_file,
};

const MAX_MEMORY: u64 = 512 << 20;
/// Processor time, which a busy machine does not stretch.
const MAX_SECONDS: u64 = 30;

fn check_file(path: &Path) -> Finished {
    let program = ratelimitd().get_program().to_owned();
    let caps = format!("ulimit -d {} && ulimit -t {MAX_SECONDS} && exec \"$@\"", MAX_MEMORY >> 10);
    let mut shell = std::process::Command::new("/bin/sh");
    Process::spawn(shell.env_clear().args(["-c", &caps, "sh"]).arg(program).arg("check").arg(path)).wait()
}

fn check(text: &str) -> Finished {
    let folder = temp_dir();
    let path = folder.path().join("rules.yaml");
    write_file(&path, text);
    check_file(&path)
}

/// One error, and no other word such as a panic's.
#[track_caller]
fn assert_refused(Finished { code, stderr, .. }: Finished, words: &str) {
    assert_eq!(code, Some(1), "{stderr}");
    assert!(stderr.starts_with("error: ") && stderr.contains(words), "{stderr}");
    assert_eq!(stderr.matches("error: ").count(), 1, "{stderr}");
}

fn rules(count: usize, fields: impl Fn(usize) -> String) -> String {
    let rules: String = (0..count).map(|n| format!("- {{key: k, {}}}\n", fields(n))).collect();
    format!("domain: d\ndescriptors:\n{rules}")
}

#[test]
fn an_oversized_file() {
    let folder = temp_dir();
    let path = folder.path().join("rules.yaml");
    File::create(&path).unwrap().set_len(8 * MAX_MEMORY).unwrap();
    assert_refused(check_file(&path), "limited to 64 MiB");
}

#[test]
fn deep_nesting() {
    for opening in ["[", "{a: ", "- ", "? "] {
        assert_refused(check(&opening.repeat(1_000_000)), "100 levels");
    }
}

#[test]
fn an_alias_bomb() {
    let levels: String =
        (0..30).map(|n| format!("- &a{} [{}]\n", n + 1, format!("*a{n},").repeat(9))).collect();
    assert_refused(check(&format!("name:\n- &a0 x\n{levels}")), "2000000 values");
}

#[test]
fn a_merge_key_bomb() {
    let doubling: String =
        (0..40).map(|n| format!("- &a{} {{<<: [*a{n}, *a{n}], k{n}: x}}\n", n + 1)).collect();
    assert_refused(check(&format!("name:\n- &a0 {{k: x}}\n{doubling}")), "2000000 values");

    let fields: String = (0..5_000).map(|n| format!("k{n}: x,")).collect();
    let copies = "- {<<: *a}\n".repeat(50_000);
    assert_refused(check(&format!("name:\n- &a {{{fields}}}\n{copies}")), "2000000 values");
}

#[test]
fn merges_within_merges_that_need_no_alias() {
    let openings: String = (0..95).map(|n| format!("&a{n} {{<<: ")).collect();
    let fields: String = (0..100_000).map(|n| format!("{n}: x,")).collect();
    assert_refused(check(&format!("name: {openings}{{{fields}}}{}", "}".repeat(95))), "2000000 fields");
}

#[test]
fn nesting_inside_a_number_is_only_text() {
    let number = format!("metadata: {{n: !!int '- {}'}}", "[".repeat(500_000));
    assert!(check(&rules(1, |_| number.clone())).success().starts_with("ok"));
}

#[test]
fn a_huge_regex() {
    let with_regex = |regex: &str| check(&rules(1, |_| format!("regex: '{regex}'")));
    assert_refused(with_regex(&"a".repeat(1 << 20)), "16 KiB of text");
    assert_refused(with_regex("((a{1000}){1000}){1000}"), "1 MiB once compiled");
    // Short, but it has to tell apart every ending of a value.
    assert_refused(with_regex(".*a.{1000}"), "1 MiB once compiled");
}

#[test]
fn many_medium_regexes() {
    let path = "/abcdefghijklm/nopqrstuvwxyz/";
    let medium = |n| format!("regex: '{path}{n}/[^/]{{60}}'");
    assert_refused(check(&rules(5_000, medium)), "all regexes together are limited to 32 MiB");
}

#[test]
fn many_large_regexes() {
    assert_refused(check(&rules(2_000, |n| format!("regex: '{n}.{{1500}}'"))), "limited to 100");
}

#[test]
fn another_tools_limits_are_named_for_what_they_are() {
    for (text, words) in [
        ("- namespace: shop\n  max_value: 20\n  seconds: 60\n", "From Limitador"),
        (r#"[{"namespace": "shop", "max_value": 20}]"#, "Limitador's limits"),
        ("http:\n  middlewares:\n    slow:\n      rateLimit: {average: 5}\n", "Traefik's limits"),
        ("plugins:\n- {name: rate-limiting, config: {minute: 5}}\n", "Kong's limits"),
        ("limit_req_zone $binary_remote_addr zone=a:10m rate=1r/s;\n", "nginx's limits"),
        ("static_resources:\n  listeners: []\n", "--gateway FILE"),
    ] {
        assert_refused(check(text), words);
    }
    let policy = check("apiVersion: kuadrant.io/v1\nkind: RateLimitPolicy\nspec: {limits: {}}\n");
    assert!(policy.code == Some(1) && policy.stderr.contains("Kuadrant's limits"), "{}", policy.stderr);
    assert_eq!(check("{domain: d, descriptors: [{key: limit_req}]}").code, Some(0));
}

#[test]
fn a_tag_that_a_comma_ends_gets_only_our_error() {
    for list in
        ["[!tag, b]", "[!,b]", "[a,!!str,b>]", "{a: !e!x, b: c}", "[!<a,b>, c]", "['a!,', !<a>,!<b> c]"]
    {
        assert_refused(check(&format!("domain: {list}\n")), "quote text that starts with `!`");
    }
}

#[test]
fn an_exclamation_mark_before_a_comma_is_plain_text_elsewhere() {
    let values = ["'!a,b'", "a!", "!<tag:yaml.org,2002:str> b", "!!str c"];
    let checked = check(&rules(values.len(), |n| format!("value: {}, shadow_mode: false", values[n])));
    assert_eq!(checked.code, Some(0), "{}", checked.stderr);
}

#[test]
fn a_long_value_in_many_descriptors_is_matched_in_one_pass_a_rule() {
    // Each of these keeps a simpler matcher busy at every byte of the value.
    let matchers = [
        format!("value: '*{}b*'", "a".repeat(20_000)),
        format!("value: '{}*b*'", "*a".repeat(1_000)),
        "regex: '(a|aa)*b'".into(),
        "regex: '(.*a){100}b'".into(),
        "regex: '.*a.{10}b'".into(),
        "regex: 'a+', rate_limit: {unit: day, requests_per_unit: 0}".into(),
    ];
    let service = Service::with_rules(&rules(matchers.len(), |n| matchers[n].clone()));
    let seconds = Rlimit { current: Some(MAX_SECONDS), maximum: Some(MAX_SECONDS) };
    prlimit(Some(service.process.id()), Resource::Cpu, seconds).unwrap();

    let descriptor = format!("k={}", "a".repeat(60_000));
    assert_eq!(service.grpc().codes(&request("d", &[descriptor.as_str(); 20]), 1), [Code::OverLimit]);
}
