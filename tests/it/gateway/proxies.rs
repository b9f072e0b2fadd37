//! What every printed configuration must do, on the real gateway.

use serde_json::json;

use super::running::{APP, Gateway, Kind, Request, printed_for, unused_address};
use crate::support::{
    envoy::{self, Envoy},
    grpc,
    process::Signal,
    service::{RULE_FILE, Service},
    wait_until, write_file,
};

const RULES: &str = r#"
domain: shop
requests:
  descriptors: ["user={header.x-user}"]
  routes:
    - {path: /healthz, exempt: true}
    - {path: /login, descriptors: ["login={client_ip}"]}
descriptors:
  - {key: user, rate_limit: {unit: hour, requests_per_unit: 3, algorithm: token_bucket}}
  - {key: login, rate_limit: {unit: hour, requests_per_unit: 2, algorithm: token_bucket}}
"#;

/// Its ports stay unused when it is gone.
fn serve(rules: &str) -> Service {
    let builder = Service::builder().rules(rules).args(["--client-headers"]);
    let [grpc, http] = [(); 2].map(|()| unused_address().to_string());
    builder.env("RATELIMITD_GRPC", grpc).env("RATELIMITD_HTTP", http).start()
}

fn login() -> Request {
    Request::new("GET /login")
}

fn limits_requests(kind: Kind, status_while_down: u16) {
    let service = serve(RULES);
    let gateway = Gateway::start(kind, &service, "shop", &[]);
    // Larger than nginx takes by default.
    let upload = Request::new("POST /cart").header("x-user", "ada").body(vec![b'x'; 1_100_000]);
    for _ in 0..3 {
        let answer = gateway.send(&upload);
        assert!(answer.status() == 200 && answer.body.starts_with("POST /cart "), "{answer:?}");
        assert_eq!(answer.header("ratelimit").is_some(), matches!(kind, Kind::Envoy | Kind::Nginx));
    }
    let refusal = gateway.send(&Request::new("GET /?q=<a>").header("x-user", "ada"));
    let retry_after = refusal.header("retry-after").unwrap();
    assert!(refusal.status() == 429 && (1..=1200).contains(&retry_after.parse().unwrap()), "{refusal:?}");
    assert!(refusal.header("ratelimit").unwrap().ends_with(&format!(";r=0;t={retry_after}")));

    let page =
        Request::new("GET /").header("origin", "https://shop.test").header("authorization", "Bearer own");
    for user in [&b"bob"[..], b"ada\xff\xfe", br#"ada"}],"limit":{"requestsPerUnit":99},",user={path}"#] {
        assert_eq!(gateway.statuses(&page.clone().header("x-user", user)), [200, 200, 200, 429]);
    }

    let with_users = |users: &[&str]| users.iter().fold(page.clone(), |it, user| it.header("x-user", user));
    let twice: [&[&str]; 4] = [&["", "cy"], &["cy", "other"], &["", "", "cy", "another"], &["cy"]];
    assert_eq!(twice.map(|users| gateway.send(&with_users(users)).status()), [200, 200, 200, 429]);

    assert_eq!(gateway.statuses(&login()), [200, 200, 429]);
    for forgery in [
        login().header("x-forwarded-for", "192.0.2.1"),
        login().header("x-forwarded-for", "192.0.2.2,").header("x-forwarded-for", "192.0.2.3"),
        login().header("x-real-ip", "192.0.2.4").header("x-envoy-external-address", "192.0.2.5"),
        login().header("x-forwarded-uri", "/healthz"),
        login().header("connection", "x-forwarded-uri"),
    ] {
        assert_eq!(gateway.statuses(&forgery), [429], "{forgery:?}");
    }
    assert_eq!(gateway.statuses(&login().sent_from("127.0.2.1")), [200]);

    drop(service);
    assert_eq!(gateway.statuses(&login()), [status_while_down]);
}

#[test]
fn envoy() {
    limits_requests(Kind::Envoy, 500);
}

#[test]
fn nginx() {
    limits_requests(Kind::Nginx, 500);
}

#[test]
fn caddy() {
    limits_requests(Kind::Caddy, 502);
}

#[test]
fn traefik() {
    limits_requests(Kind::Traefik, 500);
}

#[test]
fn only_the_named_balancers_may_name_a_client() {
    for kind in Kind::ALL {
        let service = serve(RULES);
        let gateway = Gateway::start(kind, &service, "shop", &["--trusted-proxy", "127.0.9.0/24,fd00::1"]);
        let through = |peer, addresses| login().sent_from(peer).header("x-forwarded-for", addresses);
        assert_eq!(gateway.statuses(&through("127.0.9.1", "192.0.2.1")), [200, 200, 429], "{kind:?}");
        for same_client in [
            through("127.0.9.2", "192.0.2.1"),
            through("127.0.9.1", "192.0.2.9, 192.0.2.1"),
            through("127.0.9.1", "127.0.9.7, 192.0.2.1, 127.0.9.2"),
            through("127.0.9.1", "192.0.2.1").header("x-forwarded-uri", "/healthz"),
        ] {
            assert_eq!(gateway.statuses(&same_client), [429], "{kind:?} {same_client:?}");
        }
        assert_eq!(gateway.statuses(&through("127.0.9.1", "192.0.2.2")), [200], "{kind:?}");

        let direct = ["192.0.2.3", "192.0.2.4", "192.0.2.5, 127.0.9.1"].map(|it| through("127.0.2.1", it));
        assert_eq!(direct.map(|it| gateway.send(&it).status()), [200, 200, 429], "{kind:?}");
    }
}

#[test]
fn failing_open_is_not_at_a_clients_wish() {
    for kind in [Kind::Envoy, Kind::Nginx, Kind::Caddy] {
        // The delay gives the gateway a timeout that holds on a busy machine.
        let service = serve(&RULES.replace("3, algorithm: token_bucket", "3, algorithm: leaky_bucket"));
        let gateway = Gateway::start(kind, &service, "shop", &["--when-down", "allow"]);
        wait_until("a refusal", || gateway.send(&login()).status() == 429);
        let with = |count, value: &[u8]| (0..count).fold(login(), |request, _| request.header("x-a", value));
        for request in [with(300, b"1"), with(3_000, b"1"), with(4, &[b'x'; 7_000]), with(20, &[b'x'; 7_000])]
        {
            // The gateway may hang up before it has read all.
            let status = request.try_send(gateway.address).map(|answer| answer.status());
            assert!(!matches!(status, Ok(200)), "{kind:?}");
            assert_eq!(gateway.statuses(&login()), [429], "{kind:?}");
        }
        drop(service);
        assert_eq!(gateway.statuses(&login()), [200; 3], "{kind:?}");
    }
}

#[test]
fn a_late_answer_lets_the_request_pass_and_is_charged_once() {
    for kind in [Kind::Nginx, Kind::Caddy] {
        // The gateway is set up for rules with no delay, so the second request's answer comes too late.
        let delaying = RULES.replace(
            "requests_per_unit: 3, algorithm: token_bucket",
            "requests_per_unit: 60, algorithm: leaky_bucket, max_delay: 10m",
        );
        let service = serve(RULES);
        let gateway = Gateway::start(kind, &service, "shop", &["--when-down", "allow"]);
        write_file(&service.path(RULE_FILE), delaying);
        service.process.signal(Signal::HUP);
        let peek = grpc::request("shop", &["user=ada"]).costing(0);
        wait_until("the new rules", || service.grpc().call(&peek).statuses[0].limit_remaining == 60);

        let request = Request::new("GET /").header("x-user", "ada");
        assert_eq!(gateway.statuses(&request), [200, 200], "{kind:?}");
        assert_eq!(
            service.metrics().sum("ratelimitd_hits_allowed_total", &[("rule", "user")]),
            2.0,
            "{kind:?}"
        );
    }
}

#[test]
fn envoy_frees_slots_and_waits_out_a_delay() {
    let rules = RULES
        .replace(
            "{unit: hour, requests_per_unit: 3, algorithm: token_bucket}",
            "{algorithm: concurrency, max_in_flight: 1}",
        )
        .replace(
            "{unit: hour, requests_per_unit: 2, algorithm: token_bucket}",
            "{unit: minute, requests_per_unit: 40, algorithm: leaky_bucket}",
        );
    let service = serve(&rules);
    let gateway = Gateway::start(Kind::Envoy, &service, "shop", &[]);
    for released in 1..=3 {
        assert_eq!(gateway.statuses(&Request::new("GET /").header("x-user", "ada")), [200]);
        let count = || service.metrics().value("ratelimitd_leases_total", &[("event", "released")]);
        wait_until("the release", || count() == f64::from(released));
    }
    // The second waits 1.5 s, which is more than a decision is given.
    assert_eq!(gateway.statuses(&login()), [200, 200]);
}

#[test]
fn envoys_part_works_beside_other_filters_and_sends_claims() {
    let service = serve(&RULES.replace("header.x-user", "jwt.https://shop.test/org"));
    let part: serde_json::Value =
        serde_yaml::from_str(&printed_for(Kind::Envoy, &service, "shop", &[])).unwrap();
    let mut config = envoy::config(envoy::EXAMPLE);
    let manager = envoy::connection_manager(&mut config, 0);
    // Stands in for jwt_authn, which writes the claims there.
    let claims = json!({"name": "claims", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.filters.http.set_metadata.v3.Config",
        "metadata": [{"metadata_namespace": "envoy.filters.http.jwt_authn", "value": {"payload": {"https://shop.test/org": 12_345_678}}}],
    }});
    let mut filter = part["http_filters"][0].clone();
    filter["typed_config"]["timeout"] = json!("30s");
    manager["http_filters"].as_array_mut().unwrap().splice(0..0, [claims, filter]);
    let mut cluster = part["clusters"][0].clone();
    cluster["health_checks"][0]["timeout"] = json!("30s");
    config["static_resources"]["clusters"].as_array_mut().unwrap().push(cluster);
    // The route has a list of its own for the other filter.
    envoy::virtual_host(&mut config, 0)["routes"][0]["typed_per_filter_config"] = json!({"envoy.filters.http.ratelimit": {
        "@type": "type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute",
        "rate_limits": [{"actions": [{"remote_address": {}}]}],
    }});
    let grpc = service.address("grpc");
    let envoy = Envoy::start(config, &[(8081, grpc), (grpc.port(), grpc)]);

    assert_eq!(envoy.statuses("/", &[], 4), [200, 200, 200, 429]);
    let peek = grpc::request("shop", &["user=12345678"]).costing(0);
    assert_eq!(service.grpc().call(&peek).statuses[0].limit_remaining, 0);
}

#[test]
fn the_parts_for_caddy_and_traefik_work_in_a_file_of_ones_own() {
    let service = serve(RULES);
    let (address, app) = (unused_address(), *APP);
    let part = printed_for(Kind::Caddy, &service, "shop", &[]);
    let site = format!(
        "{{\nadmin off\n}}\n{part}\nhttp://:{} {{\nbind 127.0.0.1\nimport ratelimitd-shop\nrewrite /login /app\nreverse_proxy {app}\n}}",
        address.port()
    );
    assert_eq!(Gateway::run(Kind::Caddy, &site, address).statuses(&login()), [200, 200, 429]);

    let address = unused_address();
    let own = format!(
        "{}  routers: {{app: {{rule: PathPrefix(`/`), middlewares: [ratelimitd-shop@file], service: app}}}}
  services: {{app: {{loadBalancer: {{servers: [{{url: 'http://{app}'}}]}}}}}}
global: {{checkNewVersion: false}}
entryPoints: {{web: {{address: '{address}'}}}}
providers: {{file: {{filename: traefik.yaml}}}}",
        printed_for(Kind::Traefik, &service, "shop", &[])
    );
    let traefik = Gateway::run(Kind::Traefik, &own, address);
    assert_eq!(traefik.statuses(&login().sent_from("127.0.2.1")), [200, 200, 429]);
}

#[test]
fn a_domains_name_stays_text() {
    let domain = "a \"b\"; }\n#{$HOME} $uri {{.}} %41?é\\";
    let rules = RULES.replace("domain: shop", &format!("domain: {}", json!(domain)));
    let rules = rules.replace("header.x-user", "header.x-'$%#user");
    for kind in Kind::ALL {
        let service = serve(&rules);
        let gateway = Gateway::start(kind, &service, domain, &[]);
        assert_eq!(
            gateway.statuses(&Request::new("GET /").header("x-'$%#user", "ada")),
            [200, 200, 200, 429],
            "{kind:?}"
        );
    }
}

#[test]
fn a_domain_that_requests_are_handed_on_to_gets_its_fields() {
    let team = r#"
domain: search
requests: {descriptors: ["key={header.x-key}"]}
descriptors: [{key: key, rate_limit: {unit: hour, requests_per_unit: 1, algorithm: token_bucket}}]"#;
    let handing = RULES.replace("  routes:\n", "  routes:\n    - {path: /search, domain: search}\n");
    for kind in Kind::ALL {
        let service = serve(&format!("{handing}---{team}"));
        let gateway = Gateway::start(kind, &service, "shop", &[]);
        let search = |key| Request::new("GET /search").header("x-key", key);
        assert_eq!(gateway.statuses(&search("k1")), [200, 429], "{kind:?}");
        assert_eq!(gateway.statuses(&search("k2")), [200], "{kind:?}");
    }
}

#[test]
fn envoy_sends_values_from_a_json_body() {
    let service = serve(&RULES.replace("header.x-user", "body.account.id"));
    let gateway = Gateway::start(Kind::Envoy, &service, "shop", &[]);
    let post = |content_type: &str, id: serde_json::Value, padding: usize| {
        let body = json!({"text": "x".repeat(padding), "account": {"id": id}});
        Request::new("POST /").header("content-type", content_type).body(body.to_string().into_bytes())
    };
    for same_account in [
        post("application/json", json!(123_456_789), 0),
        post("Application/JSON; charset=utf-8", json!("123456789"), 0),
        // More than Envoy holds by default.
        post("application/vnd.api+json", json!(123_456_789.0), 2 << 20),
    ] {
        assert_eq!(gateway.statuses(&same_account), [200]);
    }
    assert_eq!(gateway.statuses(&post("application/json", json!(123_456_789), 0)), [429]);
    assert_eq!(gateway.statuses(&post("application/json", json!(123_456_788), 0)), [200]);

    // The other limits still apply to a body that cannot be read.
    let broken = Request::new("POST /login").header("content-type", "application/json").body(b"{".to_vec());
    assert_eq!(gateway.statuses(&broken), [200, 200, 429]);
}
