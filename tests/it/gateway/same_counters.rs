//! Seeded random requests reach the same counters through every gateway, and through a replay of its log.

use std::{collections::BTreeMap, fs};

use fastrand::Rng;
use serde_json::{Value, json};

use super::running::{Gateway, Kind, Request};
use crate::support::{
    grpc::request,
    process::run,
    ratelimitd,
    service::{RULE_FILE, Service},
    wait_until,
};

const SEED: u64 = 25;
const REQUESTS: usize = 150;

const BLOCK: &str = r#"
descriptors:
  - "org={header.x-org}"
  - {descriptor: "address={client_ip}", unless: header.x-org}
routes:
  - {path: [/healthz, /assets/*], exempt: true}
  - {path: /search*, cost: 5, descriptors: ["topic={query.q}"]}
  - {path: /login, method: POST, descriptors: ["login={host}/{client_ip}"]}
"#;

const LOGIN_PATHS: [&str; 7] =
    ["/login", "//login", "/%6cogin", "/a/../login", "/assets/../login", "/LOGIN/", "/login?next=%2F"];

/// What each counter should get, by its key and value.
type Counters = BTreeMap<(&'static str, String), Expected>;

#[derive(Default)]
struct Expected {
    requests: u64,
    hits: u64,
}

/// A request in one of its spellings. It adds what the request should be charged to `counters`.
fn random_request(rng: &mut Rng, counters: &mut Counters) -> Request {
    let client = format!("127.0.2.{}", rng.u8(1..=3));
    let org = rng.choice([None, Some("acme"), Some("Acme & \"Co\"")]).unwrap();
    let method = rng.choice(["GET", "POST"]).unwrap();
    let mut charged = vec![org.map_or(("address", client.clone()), |org| ("org", org.to_owned()))];
    let mut cost = 1;
    let path = match rng.u8(0..4) {
        0 => {
            charged.clear();
            rng.choice(["/healthz", "/assets/app.js?v=2"]).unwrap().to_owned()
        }
        1 => {
            let (spelt, topic) =
                rng.choice([("tea", "tea"), ("t%65a", "tea"), ("green%20tea", "green tea")]).unwrap();
            cost = 5;
            charged.push(("topic", topic.to_owned()));
            format!("{}?page=2&q={spelt}", rng.choice(["/search", "/Search/all", "/./search"]).unwrap())
        }
        2 => {
            charged.extend((method == "POST").then(|| ("login", format!("shop.test/{client}"))));
            rng.choice(LOGIN_PATHS).unwrap().to_owned()
        }
        _ => rng.choice(["/", "/cart?healthz", "/healthz/more"]).unwrap().to_owned(),
    };
    for counter in charged {
        let expected = counters.entry(counter).or_default();
        expected.requests += 1;
        expected.hits += cost;
    }
    let host = rng.choice(["shop.test", "SHOP.test:443", "shop.test."]).unwrap();
    let mut request =
        Request::new(&format!("{method} {path}")).host(host).sent_from(&client).body(Vec::new());
    if let Some(org) = org {
        request = request.header(rng.choice(["x-org", "X-Org"]).unwrap(), org);
    }
    if rng.bool() {
        request = request.header("x-forwarded-for", "192.0.2.1");
    }
    request
}

/// A rule for each counter, which has room for exactly its hits. Any other value is refused.
fn rules(counters: &Counters) -> String {
    let limit = |hits| json!({"unit": "day", "requests_per_unit": hits, "algorithm": "sliding_window_log"});
    let exact = counters
        .iter()
        .map(|((key, value), it)| json!({"key": key, "value": value, "rate_limit": limit(it.hits)}));
    let others =
        ["org", "address", "topic", "login"].map(|key| json!({"key": key, "rate_limit": {"unit": "day"}}));
    let block: Value = serde_yaml::from_str(BLOCK).unwrap();
    json!({"domain": "shop", "requests": block, "descriptors": exact.chain(others).collect::<Vec<_>>()})
        .to_string()
}

fn reaches_the_expected_counters(kind: Kind) {
    let mut rng = Rng::with_seed(SEED);
    let mut counters = Counters::new();
    let requests: Vec<_> = (0..REQUESTS).map(|_| random_request(&mut rng, &mut counters)).collect();
    assert_eq!(counters.len(), 10, "the seed must reach every counter");
    let service = Service::with_rules(&rules(&counters));
    let gateway = Gateway::start(kind, &service, "shop", &["--access-log", "access.log"]);

    for request in &requests {
        assert_eq!(gateway.send(request).status(), 200, "{request:?}");
    }
    for (key, value) in counters.keys() {
        let peek = request("shop", &[&format!("{key}={value}")]).costing(0);
        assert_eq!(service.grpc().call(&peek).statuses[0].limit_remaining, 0, "{key}={value}");
    }

    gateway.send(&Request::new("GET /assets/last"));
    let log = gateway.path("access.log");
    wait_until("the log", || {
        fs::read_to_string(&log).is_ok_and(|it| it.contains("/assets/last") && it.ends_with('\n'))
    });
    let mut replay = ratelimitd();
    replay.args(["replay", "--json", "--rules"]).arg(service.path(RULE_FILE)).arg(&log);
    let report: Value = serde_json::from_str(&run(&mut replay, "").success()).unwrap();
    let rules = report["rules"].as_array().unwrap().iter().filter(|rule| rule["requests"] != 0);
    let mut replayed: Vec<_> =
        rules.map(|rule| (rule["requests"].as_u64(), rule["refused"].as_u64())).collect();
    let mut expected: Vec<_> = counters.values().map(|it| (Some(it.requests), Some(0))).collect();
    replayed.sort_unstable();
    expected.sort_unstable();
    assert_eq!(replayed, expected, "{report:#}");
}

#[test]
fn through_envoy() {
    reaches_the_expected_counters(Kind::Envoy);
}

#[test]
fn through_nginx() {
    reaches_the_expected_counters(Kind::Nginx);
}

#[test]
fn through_caddy() {
    reaches_the_expected_counters(Kind::Caddy);
}

#[test]
fn through_traefik() {
    reaches_the_expected_counters(Kind::Traefik);
}
