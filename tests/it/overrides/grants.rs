//! Grants, prepaid credit, and what a caller is told of its own limits.

use std::thread;

use ratelimitd::{Descriptor, Limiter, Override, Rules};
use serde_json::{Value, json};

use super::{ask, current, delete, get, ids, on_redis, put, try_put};
use crate::support::{
    clock::FakeClock,
    grpc::{Code, request},
    http,
    process::{Signal, run},
    ratelimitd,
    redis::Redis,
    replay,
    service::Service,
    temp_dir, wait_until, write_file,
};

const RULES: &str = "
domain: llm
requests:
  descriptors: ['team={header.x-team}', 'customer={header.x-customer}']
descriptors:
  - {key: team, rate_limit: {name: credit, unit: lifetime, requests_per_unit: 0, metered: true}}
  - {key: user, rate_limit: {name: trial, unit: lifetime, requests_per_unit: 3}}
  - {key: flood, rate_limit: {unit: day, requests_per_unit: 1}}
  - key: customer
    rate_limits:
      - {name: monthly, unit: month, timezone: UTC, requests_per_unit: 10}
      - {name: trying, unit: day, requests_per_unit: 1, dry_run: true}
      - {name: everyone, unit: day, requests_per_unit: 9000, count_by: []}
    plans: {pro: [{name: monthly, unit: month, timezone: UTC, requests_per_unit: 100}]}
";

fn credit(add: u64) -> Value {
    json!({"domain": "llm", "match": "team=a", "limit": "credit", "add": add})
}

/// Whether these hits are admitted, and what then remains.
fn spend(service: &Service, descriptor: &str, hits: u64) -> (bool, u32) {
    let response = service.grpc().call(&request("llm", &[descriptor]).costing(hits));
    (response.overall_code() == Code::Ok, response.statuses[0].limit_remaining)
}

fn limits_of(service: &Service, header: &str, value: &str) -> Value {
    let reply = http::get(service.address("http"), "/limits/llm", &[(header, value.as_bytes())]);
    assert_eq!((reply.status, reply.header("cache-control")), (200, "no-store"), "{reply:?}");
    reply.json()
}

#[track_caller]
fn command(service: &Service, line: &str) -> String {
    let finished = ask(service, &line.split(' ').collect::<Vec<_>>(), "");
    assert_eq!(finished.code, Some(0), "{line}: {}", finished.stderr);
    finished.stdout
}

#[test]
fn credit_is_filled_by_grants_and_never_charged_for_a_refusal() {
    let redis = Redis::start();
    for service in [Service::with_rules(RULES), current(on_redis(&redis, RULES))] {
        assert_eq!([(); 20].map(|()| spend(&service, "team=a", 1)), [(false, 0); 20]);
        for id in ["first", "first", "second"] {
            let effect = &put(&service, id, credit(10))["effect"];
            assert_eq!([&effect["applies"], &effect["admitted"]], [true, true], "{effect}");
        }
        assert_eq!(
            [15, 6, 5, 1].map(|hits| spend(&service, "team=a", hits)),
            [(true, 5), (false, 5), (true, 0), (false, 0)]
        );
        assert_eq!(spend(&service, "team=b", 1), (false, 0));

        let refusal = http::get(service.address("http"), "/auth/llm", &[("x-team", b"a")]);
        let headers = ["retry-after", "ratelimit", "ratelimit-policy"]
            .map(|name| refusal.headers.get(name).map(|it| it.to_str().unwrap()));
        assert_eq!((refusal.status, headers), (429, [None, Some("\"credit\";r=0"), Some("\"credit\";q=20")]));
        let status = service.grpc().call(&request("llm", &["team=a"])).statuses.remove(0);
        assert_eq!(status.duration_until_reset, None);
        assert!(command(&service, "counters llm team=a").contains("20 used, 0 remaining, never resets"));

        assert!(
            command(&service, "grant llm team=a --limit credit --add 4")
                .contains("add 4, until it is removed")
        );
        command(&service, "grant llm team=a --limit credit --add 4");
        assert_eq!(spend(&service, "team=a", 1), (true, 7));
        assert_eq!(delete(&service, "second"), 200);
        assert_eq!(spend(&service, "team=a", 1), (false, 0));
        let mut ending = credit(1);
        ending["until"] = "2100-01-01T00:00:00Z".into();
        assert_eq!(try_put(&service, "ending", &ending).status, 400);

        wait_until("the usage", || get(&service, "usage?domain=llm&match=team=a")["usage"][0]["used"] == 21);
        assert_eq!(get(&service, "usage?domain=llm&match=team=a")["usage"][0]["requests_per_unit"], 18);
    }
    let key = redis.keys().into_iter().find(|key| key.ends_with("{llm,team=a}:fw:7258118400")).unwrap();
    assert_eq!(redis.cli(&["TTL", &key]), "-1");
}

#[test]
fn spent_credit_outlasts_a_flood_a_restart_and_the_years() {
    let clock = FakeClock::at("2027-01-01T00:00:00Z");
    let folder = temp_dir();
    let start = || {
        let builder = Service::builder().rules(RULES).env("RATELIMITD_STATE_DIR", folder.path());
        clock.service(builder.args(["--max-counters", "100"])).start()
    };
    let mut service = start();
    put(&service, "more", json!({"domain": "llm", "match": "user=a", "limit": "trial", "add": 97}));
    assert_eq!(spend(&service, "user=a", 1), (true, 99));
    for batch in 0..40 {
        let flood: Vec<_> = (0..20).map(|index| format!("flood={batch}-{index}")).collect();
        service.grpc().call(&request("llm", &flood.iter().map(String::as_str).collect::<Vec<_>>()));
    }
    service.process.signal(Signal::TERM);
    assert_eq!(service.process.wait().code, Some(0));
    clock.step_to("2060-01-01T00:00:00Z");
    assert_eq!(spend(&start(), "user=a", 1), (true, 98));
}

#[test]
fn grants_through_two_replicas_at_once_each_count_once() {
    let redis = Redis::start();
    let replicas = [(); 2].map(|()| current(on_redis(&redis, RULES)));
    thread::scope(|scope| {
        for (index, replica) in replicas.iter().enumerate() {
            let address = replica.address("admin");
            scope.spawn(move || {
                for id in (0..10).flat_map(|number| [format!("both-{number}"), format!("{index}-{number}")]) {
                    let body = credit(10).to_string();
                    let reply = http::send(
                        "PUT",
                        address,
                        &format!("/api/overrides/{id}"),
                        &[],
                        Some(body.as_bytes()),
                    );
                    assert_eq!(reply.status, 200);
                }
            });
        }
    });
    for replica in &replicas {
        wait_until("all grants", || spend(replica, "team=a", 0).1 == 300);
    }
}

#[test]
fn the_command_grants_until_the_callers_window_ends_on_top_of_any_plan() {
    let clock = FakeClock::at("2027-03-20T12:00:00Z");
    let service = clock.service(Service::builder().rules(RULES)).start();
    put(
        &service,
        "anchor",
        json!({"domain": "llm", "match": "customer=c1", "anchor": "2026-01-17T09:30:00Z"}),
    );
    assert_eq!(spend(&service, "customer=c1", 10), (true, 0));
    let printed = command(&service, "grant llm customer=c1 --limit monthly --add 5");
    assert!(
        printed.contains("add 5, until 2027-04-17T09:30:00Z") && printed.contains("would be admitted"),
        "{printed}"
    );
    put(&service, "plan", json!({"domain": "llm", "match": "customer=c1", "plan": "pro"}));
    assert_eq!(spend(&service, "customer=c1", 1), (true, 94));
    assert!(
        command(&service, "counters llm customer=c1")
            .contains("105 per month (UTC), fixed_window, plan pro, 5 of it granted")
    );
    let mistake = ask(&service, &["grant", "llm", "customer=c1", "--limit", "montly", "--add", "5"], "");
    assert!(mistake.code == Some(1) && mistake.stderr.contains("it has `monthly`"), "{}", mistake.stderr);

    clock.step_to("2027-04-17T09:31:00Z");
    wait_until("the next window", || spend(&service, "customer=c1", 0) == (true, 100));
}

#[test]
fn folding_keeps_the_balance_and_a_folded_id_still_counts_once() {
    let redis = Redis::start();
    let service = current(on_redis(&redis, RULES));
    let id = |number: u32| format!("payment-{number:028}");
    let line = |number| {
        let mut grant = credit(10);
        grant["id"] = id(number).into();
        format!("{grant}\n")
    };
    assert_eq!(
        ask(&service, &["overrides", "import"], &(0..120).map(line).collect::<String>()).code,
        Some(0)
    );
    assert_eq!(command(&service, "overrides fold"), "folded 0 grants into 0 overrides\n");
    assert_eq!(command(&service, "overrides fold --older-than 0s"), "folded 120 grants into 2 overrides\n");
    assert_eq!((ids(&service, "").len(), spend(&service, "team=a", 0).1), (2, 1_200));
    put(&service, &id(7), credit(10));
    put(&service, &id(8), credit(0));
    assert_eq!(spend(&service, "team=a", 0).1, 1_190);
    command(&service, "overrides fold --older-than 0s");
    assert_eq!(spend(&current(on_redis(&redis, RULES)), "team=a", 0).1, 1_190);

    let other = Service::with_rules(RULES);
    assert_eq!(ask(&other, &["overrides", "import"], &command(&service, "overrides export")).code, Some(0));
    assert_eq!(spend(&other, "team=a", 0).1, 1_190);
}

#[test]
fn a_caller_is_told_its_own_limits_and_is_not_charged_for_asking() {
    let clock = FakeClock::at("2027-03-20T12:00:00Z");
    let redis = clock.redis();
    for service in [
        clock.service(Service::builder().rules(RULES)).start(),
        current(clock.service(on_redis(&redis, RULES))),
    ] {
        put(&service, "paid", credit(50));
        spend(&service, "team=a", 8);
        spend(&service, "customer=c1", 4);
        let of_team =
            json!({"name": "credit", "requests_per_unit": 50, "used": 8, "remaining": 42, "resets_at": null});
        for _ in 0..3 {
            assert_eq!(limits_of(&service, "x-team", "a"), json!({"limits": [of_team]}));
        }
        let monthly = json!({"name": "monthly", "requests_per_unit": 10, "used": 4, "remaining": 6, "resets_at": "2027-04-01T00:00:00Z"});
        assert_eq!(limits_of(&service, "x-customer", "c1"), json!({"limits": [monthly]}));
        assert_eq!(limits_of(&service, "x-team", "b")["limits"][0]["remaining"], 0);
        put(
            &service,
            "block",
            json!({"domain": "llm", "match": "team=a", "mode": "block", "reason": "fraud"}),
        );
        assert_eq!(limits_of(&service, "x-team", "a"), json!({"limits": [], "blocked": true}));
        assert_eq!(http::get(service.address("http"), "/limits/other", &[]).status, 404);
    }
}

#[test]
fn replay_explain_and_the_library_count_grants() {
    let folder = temp_dir();
    let [rule_file, export] = ["rules.yaml", "export"].map(|name| folder.path().join(name));
    write_file(&rule_file, RULES);
    write_file(&export, format!("{}\n{}", credit(1), credit(2)));
    let descriptors = json!([{"entries": [{"key": "team", "value": "a"}]}]);
    let calls = [2027, 2030, 2040, 2090].map(|year| json!({"time": format!("{year}-01-01T00:00:00Z"), "domain": "llm", "descriptors": descriptors}));
    let redis = Redis::start();
    for store in ["memory", &redis.url()] {
        let answers = replay::decisions(
            &rule_file,
            &calls,
            &["--overrides", export.to_str().unwrap(), "--store", store],
        );
        let codes: Vec<_> = answers.iter().map(|answer| answer["overallCode"].as_str().unwrap()).collect();
        assert_eq!(codes, ["OK", "OK", "OK", "OVER_LIMIT"], "{store}");
    }
    let explained = run(
        ratelimitd()
            .args(["explain", "llm", "team=a", "--rules"])
            .arg(&rule_file)
            .arg("--overrides")
            .arg(&export),
        "",
    );
    assert!(
        explained.stdout.contains("credit: 3 per lifetime") && explained.stdout.contains("add 2"),
        "{}",
        explained.stdout
    );

    let limiter = Limiter::new(Rules::from_yaml(RULES).unwrap());
    for id in ["a", "a", "b"] {
        limiter.set_override(id, Override::from_json(&credit(5).to_string()).unwrap()).unwrap();
    }
    assert_eq!(limiter.check("llm", &[Descriptor::new([("team", "a")])]).remaining, Some(9));
}

#[test]
fn what_does_not_go_with_credit_is_refused() {
    let rule_file = temp_dir();
    let rule_file = rule_file.path().join("rules.yaml");
    for (fields, store, cause) in [
        ("requests_per_unit: 1", "memory", "needs a `name`"),
        ("name: c, algorithm: token_bucket", "memory", "needs a fixed_window"),
        ("name: c, timezone: UTC", "memory", "`timezone` needs a period"),
        ("name: c, unit_multiplier: 2", "memory", "does not go with `unit: lifetime`"),
        ("name: c, count_rejected: own", "memory", "does not go with `unit: lifetime`"),
        ("name: c", "memcached://127.0.0.1:1", "could not share the grants"),
    ] {
        write_file(
            &rule_file,
            format!("{{domain: d, descriptors: [{{key: k, rate_limit: {{unit: lifetime, {fields}}}}}]}}"),
        );
        let checked = run(ratelimitd().args(["check", "--store", store]).arg(&rule_file), "");
        let output = checked.stdout + &checked.stderr;
        assert!(checked.code == Some(1) && output.contains(cause), "{fields}: {output}");
    }
}

#[test]
fn a_rule_test_can_grant() {
    let folder = temp_dir();
    write_file(&folder.path().join("llm.yaml"), RULES);
    let tests = "
domain: llm
tests:
  - name: a top-up
    overrides: [{match: team=a, limit: credit, add: 2}, {match: team=a, limit: credit, add: 3}]
    calls:
      - {descriptors: team=a, repeat: 5, expect: ok}
      - {descriptors: team=a, after: 3000d, expect: over_limit}";
    write_file(&folder.path().join("llm.test.yaml"), tests);
    let printed = run(ratelimitd().arg("test").arg(folder.path()), "").success();
    assert!(printed.starts_with("ok: 1 passed, 0 failed"), "{printed}");
}

#[test]
fn credit_that_is_reserved_is_settled() {
    let rules = RULES.replace("requests_per_unit: 0,", "reserve: true,");
    let redis = Redis::start();
    let folder = temp_dir();
    let [rule_file, export] = ["rules.yaml", "export"].map(|name| folder.path().join(name));
    write_file(&rule_file, &rules);
    write_file(&export, credit(100).to_string());
    let call = |more: Value| {
        let mut descriptor = json!({"entries": [{"key": "team", "value": "a"}]});
        descriptor.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        json!({"time": "2027-01-01T00:00:00Z", "domain": "llm", "descriptors": [descriptor]})
    };
    let calls = [
        json!({"hitsAddend": 80}),
        json!({"hitsAddend": 80}),
        json!({"hitsAddend": 5, "settles": 0}),
        json!({"hitsAddend": 80}),
    ]
    .map(call);
    for store in ["memory", &redis.url()] {
        let args = ["--overrides", export.to_str().unwrap(), "--store", store];
        let answers = replay::decisions_with_releases(&rule_file, &calls, &args);
        assert_eq!(answers[1]["overallCode"], "OVER_LIMIT", "{store}");
        assert_eq!(answers[3]["statuses"][0]["limitRemaining"], 15, "{store}");
    }
}

#[test]
fn without_room_to_keep_its_count_a_newcomer_to_credit_is_refused() {
    let service = Service::builder().rules(RULES).args(["--max-memory", "16MiB"]).start();
    assert_eq!(spend(&service, "user=early", 1), (true, 2));
    let is_full = (0..100).any(|batch| {
        let users: Vec<_> = (0..1_000).map(|index| format!("user={batch}-{index}")).collect();
        service
            .grpc()
            .call(&request("llm", &users.iter().map(String::as_str).collect::<Vec<_>>()))
            .overall_code()
            != Code::Ok
    });
    assert!(is_full && !spend(&service, "user=late", 1).0);
    assert_eq!(spend(&service, "user=early", 1), (true, 1));
}

#[test]
fn credit_on_a_store_that_can_lose_it_draws_a_warning() {
    let rules = RULES.replace(", metered: true", "");
    let service = Service::builder().rules(&rules).args(["--state-dir", "none"]).start();
    wait_until("the warning", || {
        get(&service, "status").to_string().contains("what is spent of it can be lost")
    });
}
