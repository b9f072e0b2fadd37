//! A token that is confined to domains sees and changes nothing of the others, by any route.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{
    http::{self, Reply},
    process::run,
    project_file, ratelimitd,
    redis::Redis,
    service::{Builder, Service},
    wait_until,
    webhook::{Conduct, Webhook},
    write_file,
};

/// Each name and value in a domain has its word. One name starts with the other, as keys in a store then do.
const OURS: Team = Team { domain: "shop", word: "apples" };
const THEIRS: Team = Team { domain: "shop-secret", word: "secret" };

const TOKENS: &str = "
all     write             all
ours    write:shop,absent ours
reader  READ:shop         reader
";

#[derive(Clone, Copy)]
struct Team {
    domain: &'static str,
    word: &'static str,
}

impl Team {
    fn file(self) -> String {
        format!("config/{}.yaml", self.domain)
    }

    /// A year without a `timezone` draws a warning.
    fn rules(self, number: u32) -> String {
        let Self { domain, word } = self;
        let queued = "unit: day, requests_per_unit: 1, algorithm: sliding_window_log, on_reject: enqueue";
        format!(
            "domain: {domain}
descriptors:
  - key: {word}_user
    rate_limit: {{name: {word}_quota, unit: year, requests_per_unit: 1, metered: true, notify_at: [100]}}
  - {{key: {word}_job, rate_limit: {{{queued}}}}}
  - {{key: {word}_other, rate_limit: {{unit: day, requests_per_unit: {number}}}}}
"
        )
    }

    fn descriptor(self, key: &str, value: &str) -> String {
        format!("{0}_{key}={0}_{value}", self.word)
    }

    fn call(self, service: &Service, key: &str, value: &str) -> Reply {
        let descriptor = self.descriptor(key, value);
        let (key, value) = descriptor.split_once('=').unwrap();
        let descriptors = json!([{"entries": [{"key": key, "value": value}]}]);
        service.post_json(json!({"domain": self.domain, "descriptors": descriptors}))
    }

    fn block(self) -> Value {
        json!({"domain": self.domain, "match": self.descriptor("user", "eve"), "mode": "block"})
    }

    fn named_call(self, value: &str) -> Value {
        json!({"domain": self.domain, "descriptors": [self.descriptor("user", value)]})
    }

    /// Leaves a refused caller, usage, an unmatched descriptor, two waiting calls, an override, a reset, and two
    /// events that become dead letters.
    fn use_everything(self, service: &Service) {
        for (key, value, times) in [("user", "ada", 2), ("user", "bo", 1), ("stray", "x", 1), ("job", "a", 3)]
        {
            (0..times).for_each(|_| drop(self.call(service, key, value)));
        }
        assert_eq!(send(service, "all", &format!("PUT overrides/{}", self.word), self.block()).status, 200);
        assert_eq!(send(service, "all", "POST reset", self.named_call("bo")).json()["counters"], 1);
    }
}

/// `request` is a method, a space, and what follows `/api/`.
fn send(service: &Service, token: &str, request: &str, body: Value) -> Reply {
    let (method, path) = request.split_once(' ').unwrap();
    let bearer = format!("Bearer {token}");
    let headers = [("authorization", bearer.as_bytes()), ("content-type", b"application/json")];
    let body = matches!(method, "PUT" | "POST").then(|| body.to_string());
    let body = body.as_deref().map(str::as_bytes);
    http::send(method, service.address("admin"), &format!("/api/{path}"), &headers, body)
}

fn get(service: &Service, token: &str, path: &str) -> Value {
    let reply = send(service, token, &format!("GET {path}"), Value::Null);
    assert_eq!(reply.status, 200, "{path}: {reply:?}");
    reply.json()
}

fn with_teams(builder: Builder, webhook: &Webhook) -> Service {
    let url = webhook.url();
    let builder =
        [OURS, THEIRS].iter().fold(builder, |builder, team| builder.file(&team.file(), team.rules(1)));
    let builder = builder.file("tokens", TOKENS).args(["--admin-named-tokens-file", "tokens"]);
    builder
        .args(["--overflow-webhook", &url, "--events-webhook", &url, "--overflow-max-attempts", "1"])
        .start()
}

/// `used` gets the calls and the reloads, and `asked` shows them.
fn fill(used: &Service, asked: &Service) {
    for team in [THEIRS, OURS] {
        team.use_everything(used);
    }
    let shows = |path: &str, words: &[&str]| {
        wait_until(&format!("{words:?} in {path}"), || {
            let text = get(asked, "all", path).to_string();
            words.iter().all(|word| text.contains(word))
        });
    };
    for team in [THEIRS, OURS] {
        write_file(&used.path(&team.file()), team.rules(2));
    }
    shows("changes?scope=all", &["`secret_other`: 1 → 2", "`apples_other`: 1 → 2"]);
    for team in [THEIRS, OURS] {
        write_file(&used.path(&team.file()), team.rules(2) + &format!("{}_typo: 1", team.word));
    }
    shows("changes?scope=all", &["secret_typo", "apples_typo"]);
    shows("refused?scope=all", &["secret_ada", "apples_ada"]);
    shows("unmatched?scope=all", &["secret_stray", "apples_stray"]);
    wait_until("the dead letters", || get(asked, "all", "dead-letters")["total"] == 4);
}

/// Each operation of the OpenAPI file on the admin port, as `send` takes it.
fn operations() -> BTreeSet<String> {
    let document: Value = serde_yaml::from_str(&project_file("docs/openapi.yaml")).unwrap();
    let mut operations = BTreeSet::new();
    for (path, item) in document["paths"].as_object().unwrap() {
        let Some(path) = path.strip_prefix("/api/") else { continue };
        let methods = item.as_object().unwrap().keys().filter(|method| *method != "parameters");
        operations.extend(methods.map(|method| format!("{} {path}", method.to_uppercase())));
    }
    operations
}

/// Asks with the confined token, and notes which operations it has tried.
struct Tenant<'a> {
    service: &'a Service,
    untried: BTreeSet<String>,
}

impl Tenant<'_> {
    #[track_caller]
    fn expect(&mut self, status: u16, request: &str, body: Value) -> Reply {
        let reply = send(self.service, "ours", request, body);
        assert_eq!(reply.status, status, "{request}: {reply:?}");
        // An error may repeat the id that was sent.
        assert!(!reply.body.replace("id `secret`", "").contains(THEIRS.word), "{request}: {}", reply.body);
        let operation = request.split('?').next().unwrap();
        let with_id =
            operation.split_once(" overrides/").map(|(method, _)| format!("{method} overrides/{{id}}"));
        self.untried.remove(with_id.as_deref().unwrap_or(operation));
        reply
    }

    /// The answer must have each of `words`.
    #[track_caller]
    fn sees(&mut self, path: &str, words: &[&str]) -> Reply {
        let reply = self.expect(200, &format!("GET {path}"), Value::Null);
        assert!(words.iter().all(|word| reply.body.contains(word)), "{path} lacks {words:?}: {}", reply.body);
        reply
    }

    fn reads_only_its_own(&mut self, used_name: &str) {
        for scope in ["scope=all".to_owned(), format!("replica={used_name}")] {
            assert_eq!(self.sees(&format!("rules?{scope}"), &["apples_quota"]).json()["matching"], 3);
            self.sees(&format!("refused?{scope}"), &["apples_ada"]);
            assert_eq!(self.sees(&format!("unmatched?{scope}"), &["apples_stray"]).json()["total"], 1);
            self.sees(&format!("changes?{scope}"), &["1 changed", "apples_typo", "apples_bo", "apples_eve"]);
            for list in ["rules", "refused", "unmatched", "changes", "status"] {
                self.sees(&format!("{list}?{scope}&domain=shop-secret"), &[]);
            }
        }
        let status =
            self.sees(&format!("status?replica={used_name}"), &["apples_typo", "shop.yaml:4"]).json();
        assert_eq!(json!([status["domains"], status["rules"]]), json!([1, 3]));
        assert_eq!(status["token"]["domains"], json!(["shop", "absent"]));
        assert_eq!(self.sees("replicas", &[]).json()["replicas"][0]["rules"], 3);

        self.sees("overrides", &["apples_eve"]);
        self.sees("overrides?domain=shop-secret", &[r#""overrides":[]"#]);
        self.sees("overrides/apples", &["apples_eve"]);
        self.expect(404, "GET overrides/secret", Value::Null);
        assert!(self.sees("override-writes?page_size=1", &["apples_eve"]).json()["next"].is_null());

        self.sees("explain?domain=shop&descriptor=apples_user=apples_ada", &["apples_quota"]);
        self.expect(403, "GET explain?domain=shop-secret&descriptor=secret_user=secret_ada", Value::Null);
        self.sees("usage?domain=shop", &["apples_ada"]);
        self.sees("usage?domain=shop&format=csv", &["apples_ada"]);
        self.expect(403, "GET usage?domain=shop-secret", Value::Null);
        // Where an export of theirs has got to is no way into it.
        let next = &get(self.service, "all", "usage?domain=shop-secret&page_size=1")["next"];
        let resumed = format!("GET usage?domain=shop&after={}", next.as_str().unwrap());
        assert!(!send(self.service, "ours", &resumed, Value::Null).body.contains("secret_"));

        let figures = self.sees("overflow", &[]).json();
        assert_eq!(
            json!([figures["depth"], figures["dead_letters"], figures["queued"]]),
            json!([2, 2, null])
        );
        let second = self.sees("queue?offset=1", &["apples_a"]).json();
        assert_eq!(json!([second["total"], second["calls"].as_array().unwrap().len()]), json!([2, 1]));
        assert_eq!(self.sees("dead-letters", &["apples_ada", "apples_bo"]).json()["total"], 2);
    }

    /// An answer about an unknown domain usually lists the known ones.
    fn learns_no_name_from_a_domain_without_rules(&mut self) {
        let absent = Team { domain: "absent", ..OURS };
        absent.call(self.service, "user", "ada");
        wait_until("the call", || self.sees("unmatched", &[]).body.contains("absent"));
        self.expect(400, "GET explain?domain=absent&descriptor=k=v", Value::Null);
        self.expect(400, "PUT overrides/new", absent.block());
        self.expect(400, "POST overrides", json!({"overrides": [absent.block()]}));
    }

    fn changes_only_its_own(&mut self) {
        let theirs = |path: &str, list: &str| {
            let items = get(self.service, "all", path)[list].as_array().unwrap().clone();
            items.into_iter().find(|item| item.to_string().contains(THEIRS.word)).unwrap()
        };
        let call = theirs("queue", "calls");
        let letter = theirs("dead-letters", "dead_letters");
        let counter: String =
            url::form_urlencoded::byte_serialize(call["counter"].as_str().unwrap().as_bytes()).collect();
        self.sees(&format!("queue?counter={counter}"), &[r#""total":0"#]);
        self.expect(404, "POST queue/cancel", json!({"id": call["id"]}));
        let cancelled = self.expect(200, "POST queue/cancel", json!({"counter": call["counter"]}));
        assert_eq!(cancelled.json()["cancelled"], 0);
        let own = self.sees("queue", &[]).json();
        for selection in [json!({"id": own["calls"][0]["id"]}), json!({"all": true})] {
            assert_eq!(self.expect(200, "POST queue/cancel", selection).json()["cancelled"], 1);
        }
        self.expect(404, "POST dead-letters/retry", json!({"id": letter["id"]}));
        self.expect(404, "POST dead-letters/clear", json!({"id": letter["id"]}));
        assert_eq!(self.expect(200, "POST dead-letters/retry", json!({"all": true})).json()["retried"], 2);
        wait_until("them to fail again", || self.sees("dead-letters", &[]).json()["total"] == 2);
        assert_eq!(self.expect(200, "POST dead-letters/clear", json!({"all": true})).json()["cleared"], 2);

        self.expect(403, "POST reset", THEIRS.named_call("ada"));
        assert_eq!(self.expect(200, "POST reset", OURS.named_call("ada")).json()["counters"], 1);

        let mut over_theirs = OURS.block();
        over_theirs["id"] = THEIRS.word.into();
        self.expect(403, "PUT overrides/new", THEIRS.block());
        self.expect(403, "PUT overrides/secret", OURS.block());
        self.expect(404, "DELETE overrides/secret", Value::Null);
        for foreign in [THEIRS.block(), over_theirs] {
            let batch = json!([OURS.block(), foreign]);
            self.expect(403, "POST overrides", json!({"overrides": batch}));
            let checked = self.expect(200, "POST overrides", json!({"overrides": batch, "check_only": true}));
            assert_eq!(checked.json()["mistakes"][0]["index"], 1);
        }
        self.expect(200, "POST overrides", json!({"overrides": [OURS.block()]}));
        self.expect(200, "DELETE overrides/apples", Value::Null);
        self.expect(200, "PUT overrides/moved", OURS.block());
        assert_eq!(send(self.service, "all", "PUT overrides/moved", THEIRS.block()).status, 200);
        assert!(self.sees("override-writes", &[]).json()["writes"][0]["new"].is_null());
        self.sees("changes", &["override `moved` removed"]);
        assert_eq!(send(self.service, "all", "DELETE overrides/moved", Value::Null).status, 200);
    }
}

fn assert_confined(used: &Service, asked: &Service) {
    fill(used, asked);
    let all_theirs = || {
        let ids = |path: &str, list: &str| {
            let items = get(asked, "all", path)[list].as_array().unwrap().clone();
            let theirs = items.into_iter().filter(|item| item.to_string().contains(THEIRS.word));
            theirs.map(|item| json!([item["id"], item["written"], item["died"]])).collect::<Vec<_>>()
        };
        [ids("overrides", "overrides"), ids("queue", "calls"), ids("dead-letters", "dead_letters")].concat()
    };
    let before = all_theirs();
    assert_eq!(before.len(), 5);

    let mut tenant = Tenant { service: asked, untried: operations() };
    let name = get(used, "all", "status")["name"].as_str().unwrap().to_owned();
    wait_until("both errors", || {
        let status = get(asked, "all", &format!("status?replica={name}")).to_string();
        status.contains("secret_typo") && status.contains("apples_typo")
    });
    tenant.reads_only_its_own(&name);
    tenant.learns_no_name_from_a_domain_without_rules();
    tenant.changes_only_its_own();
    assert!(tenant.untried.is_empty(), "try {:?} with a confined token here", tenant.untried);

    assert_eq!(all_theirs(), before);
    assert_eq!([THEIRS, OURS].map(|team| team.call(asked, "user", "ada").status), [429, 200]);
    assert_eq!(get(asked, "reader", "rules")["matching"], 3);
    assert_eq!(send(asked, "reader", "PUT overrides/new", OURS.block()).status, 403);
}

#[test]
fn on_the_memory_store() {
    let webhook = Webhook::start(Conduct::Answer(500));
    let service = with_teams(Service::builder(), &webhook);
    assert_confined(&service, &service);
}

#[test]
fn across_replicas_on_redis() {
    let redis = Redis::start();
    let webhook = Webhook::start(Conduct::Answer(500));
    let on_redis = || Service::builder().args(["--store", &redis.url(), "--redis-timeout", "30s"]);
    let [used, asked] = [(); 2].map(|()| with_teams(on_redis(), &webhook));
    assert_confined(&used, &asked);
}

#[test]
fn a_route_to_another_domain_is_no_way_into_it() {
    let rules = |domain: &str, routes: &str| {
        let limit = "rate_limit: {unit: day, requests_per_unit: 1, algorithm: sliding_window_log}";
        format!(
            "{{domain: {domain}, requests: {{descriptors: ['by={{method}}'], routes: [{routes}]}}, descriptors: [{{key: by, {limit}}}]}}"
        )
    };
    let builder = Service::builder().file("config/shop.yaml", rules("shop", "{path: /pay, domain: secret}"));
    let builder = builder.file("config/secret.yaml", rules("secret", "")).file("tokens", TOKENS);
    let service = builder.args(["--admin-named-tokens-file", "tokens"]).start();
    assert_eq!(service.get("/auth/shop/pay").status, 200);

    let mut tenant = Tenant { service: &service, untried: BTreeSet::new() };
    for (path, status) in [("/pay", 403), ("/other", 200)] {
        let request = format!("ratelimitd.request=method\\,path,method=GET,path={path}");
        let query = format!("descriptor={}", request.replace('\\', "%5C"));
        let raise = json!({"domain": "shop", "match": "by=GET", "requests_per_unit": 5});
        tenant.expect(status, &format!("GET explain?domain=shop&{query}"), Value::Null);
        tenant.expect(status, &format!("PUT overrides/raise?{query}"), raise);
        tenant.expect(status, "POST reset", json!({"domain": "shop", "descriptors": [request]}));
    }
    // The other domain's count stands, and its refusal is not ours to see.
    assert_eq!(service.get("/auth/shop/pay").status, 429);
    wait_until("the refusal", || get(&service, "all", "refused")["matching"] == 1);
    assert_eq!(tenant.sees("refused", &[]).json()["matching"], 0);
}

#[test]
fn a_long_queue_is_searched_to_its_end() {
    let redis = Redis::start();
    let webhook = Webhook::start(Conduct::Answer(500));
    for store in ["memory".to_owned(), redis.url()] {
        let service =
            with_teams(Service::builder().args(["--store", &store, "--redis-timeout", "30s"]), &webhook);
        for (team, value, times) in [(OURS, "a", 53), (OURS, "b", 2), (THEIRS, "a", 2)] {
            (0..times).for_each(|_| drop(team.call(&service, "job", value)));
        }
        let mut command = ratelimitd();
        command.args(["queue", "list", "--json", "--admin", &service.address("admin").to_string()]);
        let listed = run(command.env("RATELIMITD_ADMIN_TOKEN", "ours"), "").success();
        assert!(listed.contains("apples_b") && !listed.contains(THEIRS.word), "{listed}");
        assert_eq!(send(&service, "ours", "POST queue/cancel", json!({"all": true})).json()["cancelled"], 53);
        assert_eq!(get(&service, "all", "overflow")["depth"], 1);
    }
}

#[test]
fn the_pages_that_need_no_token_close_while_one_is_confined() {
    let service =
        with_teams(Service::builder().args(["--compat-metrics"]), &Webhook::start(Conduct::Answer(500)));
    let status = |path: &str, token: &str| {
        http::get(service.address("admin"), path, &[("authorization", format!("Bearer {token}").as_bytes())])
            .status
    };
    for path in ["/rlconfig", "/stats"] {
        assert_eq!(["", "ours", "all"].map(|token| status(path, token)), [401, 403, 200], "{path}");
    }
    assert_eq!(["/", "/status.js"].map(|path| status(path, "")), [200; 2]);
    write_file(&service.path("tokens"), "all write all");
    wait_until("the pages to open", || status("/rlconfig", "") == 200);
}

#[test]
fn a_mistyped_list_of_domains_stops_the_start() {
    for (access, cause) in [
        ("write:", "as in `write:search,ads`"),
        ("write: shop", "without spaces"),
        ("write:shop, ads", "without spaces"),
        ("write:shop,,ads", "line 1 must be"),
        ("write=shop", "line 1 must be"),
        ("read:shop*", "name each domain"),
    ] {
        let builder =
            Service::builder().rules("domain: shop").file("tokens", format!("team {access} s3cret"));
        let failed = builder.args(["--admin-named-tokens-file", "tokens"]).run_to_exit();
        assert!(failed.code == Some(1) && failed.stderr.contains(cause), "{access}: {failed:?}");
        assert!(!failed.stderr.contains("s3cret"), "{failed:?}");
    }
}
