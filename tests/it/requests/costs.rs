//! Costs that the response gives: the estimate at a request's start, and the settlement at its end.

use ratelimitd::{HttpRequest, Limiter, Rules};

use super::*;
use crate::support::{
    process::{Finished, run},
    ratelimitd,
    redis::Redis,
    temp_dir, write_file,
};

/// Each request goes through the edge, and is charged to a limit that reserves and to one that is postpaid.
const LLM: &str = "domain: edge
requests: {descriptors: 'all=all', routes: [{path: /v1/*, domain: llm}]}
descriptors: [{key: all, rate_limit: {unit: day, unit_multiplier: 3650, requests_per_unit: 100}}]
---
domain: llm
requests:
  descriptors: [{descriptor: 'free={header.x-free}', cost: 1}]
  routes:
    - when: {body.model: gpt*}
      cost: {response.body.usage.prompt_tokens: 2.5, response.body.usage.completion_tokens: 10}
      descriptors:
        - {descriptor: 'held={header.x-team}', estimate: {body.max_tokens: 10}}
        - {descriptor: 'paid={header.x-team}', estimate: {body.max_tokens: 10}}
    - {refuse: true}
descriptors:
  - {key: free, exempt: true}
  - {key: held, rate_limit: {unit: day, unit_multiplier: 3650, requests_per_unit: 10000, reserve: true}}
  - {key: paid, rate_limit: {unit: day, unit_multiplier: 3650, requests_per_unit: 10000, postpaid: true}}
";

fn post(service: &Service, team: &str, more: &str) -> Value {
    let fields =
        format!("method=POST,path=/v1/chat,body.model=gpt-4o,body.max_tokens=400,header.x-team={team}{more}");
    service.post_json(as_json(&sent("edge", "*", &fields))).json()
}

/// What the team has used of the limit that reserves, and of the postpaid one.
fn used(service: &Service, team: &str) -> [u32; 2] {
    ["held", "paid"].map(|key| 10_000 - remaining(service, "llm", &format!("{key}={team}")))
}

fn token_entry(answer: &Value) -> String {
    format!(",ratelimitd.lease={}", answer["dynamicMetadata"]["lease"].as_str().unwrap())
}

const USAGE: &str = ",response.body.usage.prompt_tokens=101,response.body.usage.completion_tokens=20";

#[test]
fn a_request_is_settled_by_how_it_ended_on_any_replica() {
    let redis = Redis::start();
    let start = |store: &str| {
        Service::builder().rules(LLM).args(["--store", store, "--redis-timeout", "30s"]).start()
    };
    let [memory, one, other] = ["memory", &redis.url(), &redis.url()].map(start);
    let ends = [
        (&*format!(",response.status=200{USAGE}"), 453),
        (",response.status=200,response.body.usage.completion_tokens=900", 9_000),
        (",response.status=503", 0),
        (",response.status=200", 4_000),
        (",ratelimitd.ended=true", 4_000),
        (",response.body.usage.prompt_tokens=8,response.code_details=downstream_remote_disconnect", 4_000),
        (",response.status=200,response.body.usage.prompt_tokens=-8", 4_000),
    ];
    for (first, second) in [(&memory, &memory), (&one, &other)] {
        for (team, (end, cost)) in ends.into_iter().enumerate() {
            let team = &team.to_string();
            let token = token_entry(&post(first, team, ""));
            assert_eq!(used(second, team), [4_000, 0], "{end}");
            assert_eq!(post(second, team, &format!("{end}{token}"))["overallCode"], "OK", "{end}");
            assert_eq!(used(first, team), [cost, cost], "{end}");
            post(second, team, &format!(",response.status=503{token}"));
            assert_eq!(used(first, team), [cost, cost], "a second end after {end}");
        }
        assert_eq!(remaining(first, "edge", "all=all"), 100 - ends.len() as u32);
        assert_eq!(first.metrics().sum("ratelimitd_unmatched_total", &[]), 0.0);
    }
}

#[test]
fn estimates_hold_the_budget_and_the_end_of_a_refused_or_exempt_request_charges_nothing() {
    let service = Service::with_rules(LLM);
    let codes = [(); 3].map(|()| post(&service, "a", "")["overallCode"].clone());
    assert_eq!(codes, ["OK", "OK", "OVER_LIMIT"]);
    assert_eq!(post(&service, "a", ",ratelimitd.ended=true,response.status=429")["overallCode"], "OK");
    assert_eq!(used(&service, "a"), [8_000, 0]);

    post(&service, "b", ",header.x-free=1");
    post(&service, "b", &format!(",header.x-free=1{USAGE}"));
    assert_eq!(used(&service, "b"), [0, 0]);

    let unpriced = sent("edge", "*", "path=/v1/chat,response.status=429");
    assert_eq!(service.grpc().call(&unpriced).overall_code(), grpc::Code::Ok);
    assert_eq!(service.metrics().sum("ratelimitd_blocked_calls_total", &[]), 0.0);
}

#[test]
fn the_library_settles_a_request() {
    let limiter = Limiter::new(Rules::from_yaml(LLM).unwrap());
    let request = HttpRequest::new("POST", "/").header("x-team", "a").body_value("model", "gpt-4o");
    let verdict = limiter.check_request("llm", &request);
    assert_eq!(verdict.remaining, Some(9_000), "a missing estimate holds a tenth");
    let end = request.clone().ended(verdict.lease.as_deref(), 200);
    assert!(limiter.check_request("llm", &end.response_body_value("usage.completion_tokens", "7")).admitted);
    assert_eq!(limiter.check_request("llm", &request).remaining, Some(8_930));
}

fn command(rules: &str, args: &[&str], input: &str) -> Finished {
    let folder = temp_dir();
    write_file(&folder.path().join("config/rules.yaml"), rules);
    run(ratelimitd().current_dir(&folder).args(args), input)
}

#[test]
fn check_refuses_a_cost_from_the_response_on_a_limit_that_is_charged_before_it() {
    assert!(command(LLM, &["check"], "").success().ends_with("0 warnings\n"));
    for flag in [", reserve: true", ", postpaid: true"] {
        let finished = command(&LLM.replace(flag, ""), &["check"], "");
        assert_eq!(finished.code, Some(1));
        assert!(finished.stderr.contains("known only after the response"), "{finished:?}");
    }
    for (estimate, words) in
        [("", "reserves only 1"), (", estimate: 10001", "an estimate of 10001 can never fit")]
    {
        let finished = command(&LLM.replace(", estimate: {body.max_tokens: 10}", estimate), &["check"], "");
        assert!(finished.code == Some(0) && finished.stderr.contains(words), "{finished:?}");
    }
}

#[test]
fn tests_settle() {
    let request = "request: POST /, headers: {x-team: a}, fields: {body.model: gpt-4o, body.max_tokens: 400}";
    let tests = format!(
        "---
domain: llm
tests:
  - name: requests
    calls:
      - {{{request}, response: {{status: 503}}, repeat: 5, expect: ok, remaining: 10000}}
      - {{{request}, response: {{body.usage.completion_tokens: 100}}, repeat: 3, expect: ok, remaining: 7000}}
      - {{{request}, expect: ok, remaining: 3000}}
      - {{{request}, response: {{status: 200}}, expect: over_limit}}
  - name: descriptors
    calls: [{{descriptors: held=a, hits: 6000, settle: 10, repeat: 3, expect: ok, remaining: 9970}}]"
    );
    assert!(command(&format!("{LLM}{tests}"), &["test"], "").success().starts_with("ok: 2 passed, 0 failed"));
}

#[test]
fn a_replay_settles_each_request_when_it_ended() {
    let refused = |rules: &str, seconds_apart: u64, status: u16, usage: Value| {
        let line = |number: u64| {
            let line = json!({
                "start_time": 1_767_225_600 + number * seconds_apart, "duration": 5_000, "response_code": status,
                "http_x_team": "a", "model": "gpt-4o", "max_tokens": 400, "usage": usage,
            });
            format!("{line}\n")
        };
        let report = command(
            rules,
            &["replay", "--json", "--domain", "llm", "-"],
            &String::from_iter((0..5).map(line)),
        );
        serde_json::from_str::<Value>(&report.success()).unwrap()["refused"].clone()
    };
    let small = || json!({"completion_tokens": 10});
    assert_eq!([refused(LLM, 60, 200, small()), refused(LLM, 1, 200, small())], [0, 3]);
    assert_eq!([refused(LLM, 60, 503, json!(null)), refused(LLM, 60, 200, json!(null))], [0, 3]);
    let postpaid = LLM.replace("reserve: true", "postpaid: true");
    assert_eq!(refused(&postpaid, 60, 200, json!({"completion_tokens": 250})), 1);
}
