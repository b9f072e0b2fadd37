//! The guides, taken from their pages and run through a real Envoy and two replicas.

use jiff::Timestamp;
use serde_json::Value;

use super::{current, get, on_redis};
use crate::support::{
    envoy::{self, Envoy},
    pages::{blocks, section, shell},
    project_file,
    redis::Redis,
    service::Service,
    temp_dir, tool, wait_until,
    webhook::{ACCEPT, Webhook},
    write_file,
};

fn gateway(service: &Service, key: &str) -> Envoy {
    let mut config = envoy::example_with_long_timeout();
    let by_user = serde_json::json!({"request_headers": {"header_name": "x-user", "descriptor_key": key}});
    envoy::virtual_host(&mut config, 0)["rate_limits"] = serde_json::json!([{"actions": [by_user]}]);
    Envoy::in_front_of(service, config)
}

/// Runs the commands under a heading, and returns what they print.
#[track_caller]
fn follow(page: &str, heading: &str, service: &Service) -> String {
    shell(&blocks(section(page, heading), "sh").concat(), service)
}

#[test]
fn during_an_incident() {
    let (page, redis) = (project_file("docs/incident.md"), Redis::start());
    let [asked, serving] = [(); 2].map(|()| current(on_redis(&redis, blocks(&page, "yaml")[0])));
    let envoy = gateway(&serving, "user");
    let status = |user: &str| envoy.get("/", &[("x-user", user.as_bytes())]).status;
    let holds =
        |count| wait_until("the change", || serving.metrics().value("ratelimitd_overrides", &[]) == count);
    assert_eq!(status("k9"), 200);

    assert!(follow(&page, "Block a key", &asked).contains("override leak: mode block, until it is removed"));
    holds(1.0);
    assert_eq!(["k9", "ada", "ada", "ada", "ada"].map(status), [429, 200, 200, 200, 429]);

    follow(&page, "Stop a rule", &asked);
    holds(2.0);
    assert_eq!(["k9", "ada"].map(status), [429, 200]);
    assert_eq!(serving.metrics().value("ratelimitd_hits_shadowed_total", &[("limit", "hourly")]), 1.0);

    assert!(follow(&page, "Clean up", &asked).contains("leaked in a public repository"));
    holds(0.0);
    assert_eq!(["k9", "ada"].map(status), [200, 429]);
}

#[test]
#[expect(
    clippy::disallowed_methods,
    reason = "the programs' clocks are set by their distance from the real one"
)]
fn plans_and_billing() {
    let (page, folder, webhook) = (project_file("docs/billing.md"), temp_dir(), Webhook::start(ACCEPT));
    let clock = folder.path().join("clock");
    let travel_to = |time: &str| {
        let seconds = time.parse::<Timestamp>().unwrap().as_second() - Timestamp::now().as_second();
        write_file(&clock, format!("{seconds:+}\n"));
    };
    travel_to("2027-01-31T09:30:01Z");
    let mut redis = Redis::stopped(&[]);
    redis.variables = vec![
        // Debian's Redis loads jemalloc, whose start deadlocks with libfaketime's. So libc's malloc goes first.
        ("LD_PRELOAD", format!("{} libc.so.6", tool("libfaketime").get_program().display()).into()),
        ("FAKETIME_TIMESTAMP_FILE", clock.clone().into()),
        ("FAKETIME_NO_CACHE", "1".into()),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
    ];
    redis.restart();
    let replicas = [(); 2].map(|()| {
        let builder = on_redis(&redis, blocks(&page, "yaml")[0]).args(["--events-webhook", &webhook.url()]);
        current(redis.variables.iter().fold(builder, |builder, (name, value)| builder.env(name, value)))
    });
    let envoys = replicas.each_ref().map(|replica| gateway(replica, "customer"));
    let send = |number: usize| envoys[number % 2].get("/", &[("x-user", b"c1")]);
    // The limit, and what remains of it.
    let quota = |number| {
        ["limit", "remaining"].map(|name| format!("x-ratelimit-{name}")).map({
            let reply = send(number);
            move |name| reply.header(&name).split(',').next().unwrap().parse::<u32>().unwrap()
        })
    };
    let step = |heading| {
        let printed = follow(&page, heading, &replicas[0]);
        wait_until("the other replica", || get(&replicas[0], "overrides") == get(&replicas[1], "overrides"));
        printed
    };

    step("Sign up");
    assert!((0..8).all(|number| send(number).status == 200));
    let mut event = webhook.accepted(1)[0].json();
    event["id"] = "…".into();
    assert_eq!(event, serde_json::from_str::<Value>(blocks(&page, "json")[0]).unwrap());
    wait_until("the queue to empty", || get(&replicas[0], "overflow")["depth"] == 0);

    travel_to("2027-02-14T12:00:00Z");
    assert_eq!([0, 1, 2].map(|number| send(number).status), [200, 200, 429]);
    let table = step("Upgrade");
    assert_eq!(
        table.split_whitespace().rev().take(4).collect::<Vec<_>>(),
        ["pro", "1", "50", "10"],
        "{table}"
    );
    assert_eq!(quota(1), [50, 39]);
    step("Make a deal");
    assert_eq!(quota(1), [80, 68]);

    travel_to("2027-02-28T09:00:00Z");
    assert_eq!(quota(0), [50, 37]);
    travel_to("2027-02-28T09:30:01Z");
    assert_eq!(quota(1), [50, 49]);
    wait_until("both replicas to report since the jump", || {
        get(&replicas[1], "usage?domain=example&period=previous")["complete"] == true
    });
    assert_eq!(follow(&page, "Close the month", &replicas[1]).replace('\r', ""), blocks(&page, "csv")[0]);
    assert_eq!(get(&replicas[0], "usage?domain=example")["usage"][0]["end"], "2027-03-31T09:30:00Z");
    assert_eq!(webhook.posts().len(), 1);
}
