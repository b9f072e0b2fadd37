//! Settings that give no queue, and what is kept from others.

use std::{fs, os::unix::fs::PermissionsExt};

use super::{webhook::Conduct, *};
use crate::support::{process::Signal, replay};

#[test]
fn a_rule_that_enqueues_needs_a_webhook_and_a_store_to_start() {
    let site = Site::disk();
    let cases: [(&[&str], _); 4] = [
        (&["--state-dir", "state"], "set --overflow-webhook"),
        (&["--state-dir", "state", "--overflow-webhook", ""], "set --overflow-webhook"),
        (&["--state-dir", "none", "--overflow-webhook", &site.webhook.url()], "set --state-dir"),
        (
            &["--state-dir", "state", "--overflow-webhook", "ada:hunter2@127.0.0.1/jobs"],
            "starts with http://",
        ),
    ];
    for (args, remedy) in cases {
        let ended = Service::builder().rules(&per_user(ONE)).args(args).run_to_exit();
        assert_eq!(ended.code, Some(1));
        assert!(ended.stderr.contains(remedy) && !ended.stderr.contains("hunter2"), "{}", ended.stderr);
    }
}

#[test]
fn without_a_queue_such_a_rule_is_refused_on_reload_and_the_metrics_are_0() {
    let service = Service::with_rules(&per_user(ONE).replace(", on_reject: enqueue", ""));
    write_file(&service.path(RULE_FILE), per_user(MANY));
    wait_until("the refusal", || service.process.stderr().contains("rules.yaml:3: this limit enqueues"));
    service.admit("ada");
    service.refuse(job("ada", ()));

    assert_eq!(service.admin("/api/overflow").status, 404);
    for name in
        ["depth", "oldest_age_seconds", "dead_letters", "queued_total", "delivered_total", "failed_total"]
    {
        assert_eq!(service.metrics().value(&format!("ratelimitd_overflow_{name}"), &[]), 0.0);
    }
    assert_eq!(service.dropped("expired"), 0.0);
}

#[test]
fn check_and_replay_accept_it_and_queue_nothing() {
    let folder = temp_dir();
    let path = folder.path().join("rules.yaml");
    write_file(&path, per_user(ONE));
    run(ratelimitd().arg("check").arg(&path), "").success();
    let call = json!({"time": "2026-01-01T00:00:00Z", "domain": "jobs", "descriptors": job("ada", ())["descriptors"]});
    let answer = &replay::decisions(&path, &[call.clone(), call], &[])[1];
    assert_eq!(answer["overallCode"], "OVER_LIMIT");
    assert!(!answer.to_string().contains(QUEUED), "{answer}");
}

#[test]
fn secrets_reach_the_webhook_alone_and_the_file_is_private() {
    let site = Site::disk();
    site.webhook.behave(|_| Conduct::HangUp);
    let url = format!("http://ada:hunter2@{}/jobs?key=hunter3", site.webhook.address);
    let args = ["--overflow-webhook", &url, "--overflow-secret", "hunter4", "--overflow-max-attempts", "1"];
    let mut service = site.start(&per_user(ONE), &[&args[..], &["--log-level", "trace"]].concat());
    service.admit("ada");
    service.enqueue("ada");
    service.reload(&per_user(MANY));
    service.wait_for_figure("dead_letters", 1);

    assert_eq!(site.webhook.posts()[0].header("authorization"), Some("Basic YWRhOmh1bnRlcjI="));
    let listed = service.admin("/api/dead-letters").body;
    service.process.signal(Signal::TERM);
    let ended = service.process.wait();
    assert_eq!(ended.code, Some(0));
    assert!(ended.stderr.contains("a delivery failed") && !(ended.stderr + &listed).contains("hunter"));
    let Place::Disk(folder) = &site.place else { unreachable!() };
    assert_eq!(
        fs::metadata(folder.path().join("overflow.redb")).unwrap().permissions().mode() & 0o777,
        0o600
    );
}

#[test]
fn another_installation_on_the_same_redis_leaves_the_calls_of_our_domain_alone() {
    let site = Site::redis();
    let mut ours = site.start(&per_user(ONE), &[]);
    ours.admit("ada");
    let id = ours.enqueue("ada");
    ours.process.signal(Signal::TERM);
    ours.process.wait();

    let mut theirs = site.start(&per_user(MANY).replace("domain: jobs", "domain: other"), &[]);
    wait_until("the warning", || theirs.process.stderr().contains("their own --redis-prefix"));
    theirs.process.signal(Signal::TERM);
    theirs.process.wait();
    assert!(site.webhook.posts().is_empty());

    let _ours = site.start(&per_user(MANY), &[]);
    assert_eq!(site.webhook.accepted_ids(1), [id]);
}

#[test]
fn a_queue_that_is_left_without_a_webhook_is_warned_of() {
    let site = Site::disk();
    let mut service = site.start(&per_user(ONE), &[]);
    service.process.signal(Signal::TERM);
    service.process.wait();
    let service = site.start("domain: jobs", &["--overflow-webhook", ""]);
    assert!(service.process.stderr().contains("wait for --overflow-webhook"));
}
