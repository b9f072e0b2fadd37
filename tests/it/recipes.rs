//! The recipes in `docs/recipes.md`, taken from the page and run through a real Envoy.

use serde_json::{Value, json};

use crate::{
    decisions::scenario::descriptor,
    support::{
        envoy::{self, Envoy},
        grpc::request,
        http, project_file, replay,
        service::Service,
        temp_dir, wait_until, write_file,
    },
};

pub fn yaml_blocks(heading: &str) -> Vec<String> {
    let page = project_file("docs/recipes.md");
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    section.split("```yaml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0.to_owned()).collect()
}

/// Serves a section's first YAML block as rules, with its second, if any, as Envoy's routes.
fn serve(heading: &str) -> (Service, Envoy) {
    let mut blocks = yaml_blocks(heading).into_iter();
    let service = Service::with_rules(&blocks.next().unwrap());

    let mut config = envoy::example_with_long_timeout();
    if let Some(routes) = blocks.next() {
        envoy::virtual_host(&mut config, 0)["routes"] = serde_yaml::from_str(&routes).unwrap();
    }
    // The application copies its report from the request.
    envoy::virtual_host(&mut config, 1)["routes"] = json!([{
        "match": {"prefix": "/"},
        "direct_response": {"status": 200},
        "response_headers_to_add": [{"header": {"key": "x-login-failed", "value": "%REQ(reply-x-login-failed)%"}}],
    }]);
    let envoy = Envoy::in_front_of(&service, config);
    (service, envoy)
}

/// The status of a request, once Envoy has also told the service that it is over.
fn get_whole(service: &Service, envoy: &Envoy, path: &str, headers: &http::Headers) -> u16 {
    let released = || service.metrics().value("ratelimitd_leases_total", &[("event", "released")]);
    let (before, status) = (released(), envoy.get(path, headers).status);
    wait_until("the slots to be freed", || status != 200 || released() > before);
    status
}

/// That of a descriptor's first limit. Unlike a peek, this is never an offence.
fn counter(service: &Service, descriptor: &str) -> Value {
    let path = format!("/api/explain?domain=example&descriptor={descriptor}");
    http::get(service.address("admin"), &path, &[]).json()["descriptors"][0]["limits"][0]["counter"].take()
}

#[test]
fn only_failed_logins_lock_an_account() {
    let (service, envoy) = serve("Login protection");
    let attempt = |user, failed| {
        get_whole(&service, &envoy, "/login", &[("x-user", user), ("reply-x-login-failed", failed)])
    };
    let (succeed, fail) = (|user| attempt(user, b""), || attempt(b"ada", b"1"));

    assert_eq!([(); 6].map(|()| succeed(b"ada")), [200; 6]);
    for left in (0..5).rev() {
        assert_eq!(fail(), 200);
        wait_until("the report", || counter(&service, "failed_logins=ada")["remaining"] == left);
    }
    assert_eq!(counter(&service, "failed_logins=ada")["locked"], true, "before anyone is refused");
    assert_eq!([fail(), succeed(b"ada"), succeed(b"bo")], [429, 429, 200]);

    // The refused attempts were not logged, and were only one offence.
    let counter = counter(&service, "failed_logins=ada");
    assert_eq!(
        [&counter["used"], &counter["offences"], &counter["locked"]],
        [&json!(5), &json!(1), &json!(true)]
    );
}

#[test]
fn guesses_at_one_account_cannot_run_in_parallel() {
    let (service, envoy) = serve("Login protection");
    let from_elsewhere = request("example", &["login=attempt,remote_address=192.0.2.1,account=ada"]);
    service.grpc().codes(&from_elsewhere, 2);
    assert_eq!([&b"ada"[..], b"bo"].map(|user| envoy.get("/login", &[("x-user", user)]).status), [429, 200]);
}

#[test]
fn one_address_cannot_try_many_accounts() {
    let (_service, envoy) = serve("Login protection");
    let attempt = |number| envoy.get("/login", &[("x-user", format!("user{number}").as_bytes())]).status;
    assert_eq!((0..30).map(attempt).collect::<Vec<_>>(), [200; 30]);
    assert_eq!(attempt(30), 429);
}

#[test]
fn a_trial_limit_shows_only_in_the_metrics() {
    let (service, envoy) = serve("Try a limit first");
    assert_eq!(envoy.statuses("/", &[("x-user", b"ada")], 24), [200; 24]);
    assert_eq!(envoy.get("/", &[("x-user", b"ada")]).header("x-ratelimit-remaining"), "75");
    assert_eq!(service.metrics().value("ratelimitd_hits_shadowed_total", &[("limit", "tighter")]), 5.0);
}

#[test]
fn the_rules_for_limitadors_users_apply_every_limit_and_charge_no_refusal() {
    let page = project_file("docs/migrating.md");
    let section = page.split_once("## From Limitador").unwrap().1;
    let rules = section.split("```yaml\n").nth(2).unwrap().split_once("```").unwrap().0;
    let folder = temp_dir();
    write_file(&folder.path().join("rules.yaml"), rules);
    let call = |method| {
        let descriptors = [descriptor(&format!("method={method}>user=ada"))];
        json!({"time": "2030-01-01T00:00:00Z", "domain": "shop", "descriptors": descriptors})
    };
    let calls = ["POST", "POST", "POST", "GET", "PUT", "GET"].map(call);
    let answers = replay::decisions(folder.path(), &calls, &[]);
    let admitted: Vec<_> = answers.iter().map(|answer| answer["overallCode"] == "OK").collect();
    assert_eq!(admitted, [true, true, false, true, false, false]);
}
