//! Records of usage and their events show what was settled.

use std::time::Duration;

use super::{outages::cut, *};
use crate::support::{
    process::Signal,
    relay::Relay,
    webhook::{ACCEPT, Webhook},
};

const RULES: &str = "
    domain: d
    descriptors:
      - {key: team, rate_limit: {name: credit, unit: lifetime, requests_per_unit: 1000, reserve: true, metered: true}}
      - {key: brief, rate_limit: {name: brief, unit: second, requests_per_unit: 1000, reserve: true, metered: true}}
      - {key: closed, rate_limit: {unit: day, requests_per_unit: 0}}";

/// The `used` of each row of a limit.
fn billed(service: &Service, limit: &str) -> Vec<u64> {
    let export =
        http::get(service.address("admin"), &format!("/api/usage?domain=d&period=all&limit={limit}"), &[])
            .json();
    export["usage"].as_array().into_iter().flatten().map(|row| row["used"].as_u64().unwrap()).collect()
}

fn records_and_announces_costs(start: impl Fn(&str, &[&str]) -> Vec<Service>) {
    let webhook = Webhook::start(ACCEPT);
    let rules = RULES.replacen("metered: true", "metered: true, notify_at: [50, 100]", 1);
    let replicas = start(&rules, &["--events-webhook", &webhook.url()]);
    let [first, second] = [replicas.first(), replicas.last()].map(Option::unwrap);
    let tokens = [(); 3].map(|()| reserve(first, "team=a", 300));
    assert_eq!(billed(second, "credit"), [900], "an estimate stands until it is settled");
    for (token, cost, total) in [(&tokens[0], 10, 610), (&tokens[1], 510, 820), (&tokens[2], 700, 1_220)] {
        settle(second, "team=a", token, cost);
        settle(first, "team=a", token, 1);
        assert_eq!(billed(first, "credit"), [total]);
    }
    let events = webhook.accepted(2).into_iter().map(|post| post.json());
    let mut events =
        Vec::from_iter(events.map(|event| format!("{}% at {}", event["percent"], event["used"])));
    events.sort();
    assert_eq!(events, ["100% at 1220", "50% at 520"]);

    let token = reserve(first, "brief=a", 600);
    wait_until("the window to end", || free(second, "brief=a") == 1_000);
    settle(second, "brief=a", &token, 800);
    assert_eq!(free(second, "brief=a"), 1_000);
    wait_until("the window's record to have the cost", || billed(first, "brief") == [800]);
}

#[test]
fn costs_are_recorded_and_announced_in_memory() {
    records_and_announces_costs(|rules, args| vec![Service::builder().rules(rules).args(args).start()]);
}

#[test]
fn costs_are_recorded_and_announced_across_replicas() {
    let redis = Redis::start();
    records_and_announces_costs(|rules, args| {
        [(); 2].map(|()| connected(on_redis(rules, &redis.url()).args(args))).into()
    });
}

#[test]
fn a_cost_is_recorded_once_although_redis_was_away_or_its_reply_was_lost() {
    let redis = Redis::start();
    let relay = Relay::to(redis.address());
    let [far, near] = [relay.url(), redis.url()].map(|url| connected(on_redis(RULES, &url)));
    let [warm, lost, waiting] = [(); 3].map(|()| reserve(&near, "team=a", 100));
    settle(&far, "team=a", &warm, 1);

    relay.delay(Duration::from_secs(30));
    let settling = request("d", &[&format!("team=a,ratelimitd.lease={lost}")]).costing(2);
    let _ = far.grpc().try_call(&settling, Duration::from_secs(3));
    wait_until("Redis to have settled it", || free(&near, "team=a") == 897);
    cut(&relay, &[&far]);
    settle(&far, "team=a", &waiting, 4);
    settle(&far, "team=a", &reserve(&far, "team=a", 100), 8);

    relay.delay(Duration::ZERO);
    wait_until("the record to have the costs", || billed(&near, "credit") == [15]);
    wait_until("the counter to have them", || used_and_held(&near, "team=a") == [15, 0]);
}

#[test]
fn an_export_says_that_a_restart_in_an_outage_has_lost_a_cost() {
    let redis = Redis::start();
    let relay = Relay::to(redis.address());
    let folder = temp_dir();
    let start = || connected(on_redis(RULES, &relay.url()).env("RATELIMITD_STATE_DIR", folder.path()));
    let export =
        |service: &Service| http::get(service.address("admin"), "/api/usage?domain=d&period=all", &[]);
    let settle_in_an_outage = |service: &Service| {
        let token = reserve(service, "team=a", 10);
        cut(&relay, &[service]);
        settle(service, "team=a", &token, 90);
    };

    let service = start();
    settle_in_an_outage(&service);
    relay.delay(Duration::ZERO);
    wait_until("the cost", || billed(&service, "credit") == [90]);
    stop(service);

    let service = start();
    wait_until("a complete export", || export(&service).json()["complete"] == true);
    settle_in_an_outage(&service);
    drop(service);
    relay.delay(Duration::ZERO);
    let service = start();
    wait_until("the warning", || export(&service).body.contains("has lost the costs of some reservations"));
    assert_eq!(billed(&service, "credit"), [100]);
}

#[test]
fn a_request_that_only_shadow_mode_lets_through_is_settled_too() {
    let service = Service::builder().rules(RULES).args(["--shadow-mode"]).start();
    for token in [(); 3].map(|()| reserve(&service, "team=a", 900)) {
        settle(&service, "team=a", &token, 10);
    }
    assert_eq!((billed(&service, "credit"), free(&service, "team=a")), (vec![30], 970));
}

#[test]
fn a_cost_that_comes_after_a_reset_is_billed_and_leaves_the_counter_alone() {
    let redis = Redis::start();
    let folder = temp_dir();
    let in_memory = || Service::builder().rules(RULES).env("RATELIMITD_STATE_DIR", folder.path()).start();
    let on_redis = || connected(on_redis(RULES, &redis.url()));
    for start in [&in_memory as &dyn Fn() -> Service, &on_redis] {
        let mut service = start();
        let [dear, unused, late] = [400, 300, 100].map(|estimate| reserve(&service, "team=a", estimate));
        command(&service, "reset", "team=a");
        let after = reserve(&service, "team=a", 50);
        assert_eq!(used_and_held(&service, "team=a"), [50, 50]);
        for (token, cost, total) in [(&dear, 900, 1_350), (&unused, 0, 1_050), (&dear, 1, 1_050)] {
            settle(&service, "team=a", token, cost);
            assert_eq!((billed(&service, "credit"), free(&service, "team=a")), (vec![total], 950));
        }
        settle(&service, "team=a", &after, 20);

        // A new process raises the counter to what the record says it was charged.
        service.process.signal(Signal::TERM);
        service.process.wait();
        let service = start();
        settle(&service, "team=a", &late, 200);
        assert_eq!((billed(&service, "credit"), free(&service, "team=a")), (vec![1_120], 980));
    }
}
