//! Every feature on every store. Each pair is refused with the reason, or gives the memory store's answers.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    decisions::scenario::descriptor,
    support::{
        http,
        memcached::Memcached,
        process::run,
        ratelimitd,
        redis::{Cluster, Redis, Twemproxy},
        service::{Builder, Service},
        temp_dir, wait_until,
        webhook::{Conduct, Webhook},
        write_file,
    },
};

const PLAIN_ONLY: &str = "memcached keeps only plain fixed windows";
const NOT_SHARED: &str = "memcached keeps only counters";

/// No window's edge falls into a test, and nothing refills.
const THREE: &str = "unit: year, requests_per_unit: 3";

struct Feature {
    /// Also its domain.
    name: &'static str,
    /// The rule `user`, without its key.
    rule: String,
    /// Without its domain.
    override_: Option<Value>,
    /// As `scenario::descriptor` reads them. Replicas take them in turn.
    calls: Vec<&'static str>,
    /// Why memcached refuses it, if it does.
    refusal: Option<&'static str>,
}

fn features() -> Vec<Feature> {
    let rule = |name, refusal, rule: &str| Feature {
        name,
        rule: rule.replace("THREE", THREE),
        override_: None,
        calls: vec![
            "user=ada",
            "user=ada x0",
            "user=bo",
            "user=ada x2",
            "user=ada",
            "user=ada",
            "user=bo x2",
        ],
        refusal,
    };
    let limit = |name, refusal, more: &str| rule(name, refusal, &format!("rate_limit: {{THREE, {more}}}"));
    let plain = |name| limit(name, None, "name: quota");
    let not_plain = |name, more| limit(name, Some(PLAIN_ONLY), more);
    let with = |mut fields: Value, feature| {
        fields["match"] = json!("user=ada");
        Feature { override_: Some(fields), refusal: Some(NOT_SHARED), ..feature }
    };
    let nested =
        |more| format!("descriptors: [{{key: job, rate_limit: {{name: all, count_by: [user], {more}}}}}]");
    let jobs = vec!["user=ada>job=a x2", "user=ada>job=b", "user=ada>job=b", "user=bo>job=a"];
    let monthly = "rate_limit: {name: quota, unit: month, requests_per_unit: 3}";
    vec![
        plain("fixed_window"),
        Feature { calls: vec!["user=ada x3", "user=ada -2", "user=ada x2", "user=ada"], ..plain("refund") },
        Feature { calls: vec!["user=ada @1/YEAR"; 2], ..plain("own_limit") },
        limit("count_never", None, "count_rejected: never"),
        limit("count_always", None, "count_rejected: always"),
        limit("postpaid", None, "postpaid: true"),
        limit("soft_percent", None, "soft_percent: 50"),
        rule("shadow_mode", None, "shadow_mode: true, rate_limit: {THREE}"),
        rule("unlimited", None, "rate_limit: {unlimited: true}"),
        rule("calendar_month", None, monthly),
        not_plain("sliding_log", "algorithm: sliding_window_log"),
        not_plain("sliding_counter", "algorithm: sliding_window_counter"),
        not_plain("token_bucket", "algorithm: token_bucket"),
        not_plain("leaky_bucket", "algorithm: leaky_bucket"),
        not_plain("unit_multiplier", "unit_multiplier: 2"),
        not_plain("timezone", "timezone: Asia/Tokyo"),
        not_plain("lockout", "lockout: [1h]"),
        not_plain("reserve", "reserve: true"),
        not_plain("dry_run", "dry_run: true"),
        not_plain("queue", "on_reject: enqueue"),
        rule("concurrency", Some(PLAIN_ONLY), "rate_limit: {algorithm: concurrency, max_in_flight: 3}"),
        rule("two_limits", Some(PLAIN_ONLY), "rate_limits: [{THREE}, {unit: month, requests_per_unit: 2}]"),
        Feature { calls: jobs.clone(), ..rule("count_by", Some(PLAIN_ONLY), &nested("THREE")) },
        Feature {
            calls: jobs,
            ..rule("fair_by", Some(PLAIN_ONLY), &nested("unit: minute, requests_per_unit: 3, fair_by: job"))
        },
        limit("metered", Some(NOT_SHARED), "name: quota, metered: true"),
        limit("events", Some(NOT_SHARED), "name: quota, metered: true, notify_at: [100]"),
        with(json!({"mode": "block"}), plain("block")),
        with(json!({"requests_per_unit": 4}), plain("raise")),
        with(json!({"limit": "quota", "add": 1}), plain("grant")),
        with(
            json!({"limit": "credit", "add": 3}),
            rule(
                "credit",
                None,
                "rate_limit: {name: credit, unit: lifetime, requests_per_unit: 1, metered: true}",
            ),
        ),
        rule("trial", Some(NOT_SHARED), "rate_limit: {name: trial, unit: lifetime, requests_per_unit: 3}"),
        with(
            json!({"anchor": "2020-01-15T00:00:00Z"}),
            rule("anchor", None, &format!("{monthly}, plans: {{pro: [{{THREE}}]}}")),
        ),
        with(
            json!({"plan": "pro"}),
            rule("plans", None, "rate_limit: {THREE}, plans: {pro: [{unit: year, requests_per_unit: 4}]}"),
        ),
    ]
}

impl Feature {
    fn rules(&self) -> String {
        format!("{{domain: {}, descriptors: [{{key: user, {}}}]}}", self.name, self.rule)
    }

    /// What the replicas answer to its calls and then export, or why its override is refused.
    #[expect(clippy::disallowed_methods, reason = "the service follows the real clock")]
    fn try_on(&self, replicas: &[Service]) -> Result<Vec<Value>, String> {
        let admin = |replica: &Service, path: &str| http::get(replica.address("admin"), path, &[]);
        if let Some(mut body) = self.override_.clone() {
            body["domain"] = json!(self.name);
            let path = format!("/api/overrides/{}", self.name);
            let held = |replica: &Service| replica.metrics().value("ratelimitd_overrides", &[]);
            let before = held(&replicas[0]);
            let reply = http::send(
                "PUT",
                replicas[0].address("admin"),
                &path,
                &[],
                Some(body.to_string().as_bytes()),
            );
            if reply.status != 200 {
                return Err(reply.body);
            }
            wait_until("the override to spread", || replicas.iter().all(|replica| held(replica) > before));
        }
        if self.rule.contains("minute") {
            wait_until("time enough in this minute", || Timestamp::now().as_second() % 60 < 45);
        }
        let mut seen = Vec::new();
        for (call, replica) in self.calls.iter().zip(replicas.iter().cycle()) {
            let reply = replica.post_json(json!({"domain": self.name, "descriptors": [descriptor(call)]}));
            let status = &reply.json()["statuses"][0];
            let is_queued = reply.body.contains("x-ratelimit-queued");
            seen.push(json!([
                call,
                reply.status,
                status["limitRemaining"],
                status["currentLimit"],
                is_queued
            ]));
        }
        if self.rule.contains("metered") {
            let exports =
                replicas.iter().map(|it| admin(it, &format!("/api/usage?domain={}", self.name)).json());
            let export = exports.collect::<Vec<_>>().pop().unwrap();
            let rows = export["usage"].as_array().unwrap();
            assert_eq!(rows.len(), 2, "{export}");
            seen.extend(rows.iter().map(|row| json!([row["descriptor"], row["used"], row["refused"]])));
        }
        Ok(seen)
    }
}

fn replica(store: &[&str], webhook: &Webhook, features: &[&Feature]) -> Builder {
    let url = webhook.url();
    let builder = Service::builder().args(store).args(["--redis-timeout", "30s", "--calendar-months"]);
    let builder =
        builder.args(["--state-dir", "state", "--overflow-webhook", &url, "--events-webhook", &url]);
    features.iter().fold(builder, |builder, it| builder.file(&format!("config/{}.yaml", it.name), it.rules()))
}

/// Why `check --store` refuses a feature's rules, if it does. A service must refuse them for the same reason.
fn refusal_of_rules(feature: &Feature, store: &[&str], webhook: &Webhook) -> Option<String> {
    let folder = temp_dir();
    write_file(&folder.path().join("rules.yaml"), feature.rules());
    let checked = run(ratelimitd().arg("check").arg(folder.path()).args(&store[..2]), "");
    if checked.code == Some(0) {
        return None;
    }
    let cause = checked.stderr.lines().find_map(|line| line.strip_prefix("error: ")).unwrap();
    let stopped = replica(store, webhook, &[feature]).run_to_exit();
    assert!(stopped.code == Some(1) && stopped.stderr.contains(cause), "{cause}: {stopped:?}");
    Some(cause.to_owned())
}

fn cross_with(store: &[&str]) {
    let is_memcached = store[1].starts_with("memcached");
    let webhook = Webhook::start(Conduct::Answer(204));
    let features = features();
    let refusals: Vec<_> =
        features.iter().map(|feature| refusal_of_rules(feature, store, &webhook)).collect();
    let loadable: Vec<_> =
        features.iter().zip(&refusals).filter(|(_, refusal)| refusal.is_none()).map(|(it, _)| it).collect();
    let memory = [replica(&["--store", "memory"], &webhook, &loadable).start()];
    let replicas = [(); 2].map(|()| replica(store, &webhook, &loadable).start());
    for replica in &replicas {
        wait_until("the store", || {
            let metrics = replica.metrics();
            metrics.value("ratelimitd_store_degraded", &[]) == 0.0
                && metrics.value("ratelimitd_overrides_current", &[]) == 1.0
        });
    }

    let mut faults = Vec::new();
    for (feature, refusal) in features.iter().zip(refusals) {
        let found = refusal.map_or_else(|| feature.try_on(&replicas), Err);
        let expected = feature
            .refusal
            .filter(|_| is_memcached)
            .map_or_else(|| feature.try_on(&memory), |it| Err(it.into()));
        let agrees = match (&found, &expected) {
            (Ok(found), Ok(expected)) => found == expected && expected[0][1] != 400,
            (Err(found), Err(reason)) => is_memcached && found.contains(reason),
            _ => false,
        };
        if !agrees {
            faults.push(format!(
                "{}:\n  is        {}\n  should be {}",
                feature.name,
                json!(found),
                json!(expected)
            ));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn on_redis() {
    cross_with(&["--store", &Redis::start().url()]);
}

#[test]
fn on_redis_with_the_go_services_keys() {
    cross_with(&["--store", &Redis::start().url(), "--redis-keys", "envoy"]);
}

#[test]
fn on_a_cluster() {
    cross_with(&["--store", &Cluster::start().url()]);
}

#[test]
fn through_a_proxy() {
    cross_with(&["--store", &Twemproxy::start().url(), "--redis-proxy"]);
}

#[test]
fn on_memcached() {
    cross_with(&["--store", &Memcached::start().url()]);
}
