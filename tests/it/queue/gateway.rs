//! The page's own examples, of which one goes through a real Envoy.

use super::*;
use crate::support::{
    envoy::{self, Envoy},
    project_file,
};

on_every_store!(
    envoy_passes_the_header_on_and_the_webhook_learns_of_the_request,
    a_request_is_queued_as_its_descriptors
);

/// The nth YAML block of the page.
fn example(nth: usize) -> String {
    let page = project_file("docs/queue.md");
    page.split("```yaml\n").nth(nth + 1).unwrap().split("```").next().unwrap().to_owned()
}

fn envoy_passes_the_header_on_and_the_webhook_learns_of_the_request(site: Site) {
    let service = site.start(&per_user(ONE), &["--client-headers"]);
    let mut config = envoy::example_with_long_timeout();
    envoy::connection_manager(&mut config, 0)["http_filters"][0]["typed_config"]["domain"] = json!("jobs");
    envoy::virtual_host(&mut config, 0)["rate_limits"] =
        serde_yaml::from_str::<Value>(&example(1)).unwrap()["rate_limits"].take();
    let envoy = Envoy::in_front_of(&service, config);

    let [admitted, refused] = [(); 2].map(|()| envoy.get("/reports/7?as=pdf", &[("x-user", b"ada")]));
    assert_eq!((admitted.status, admitted.headers.get(QUEUED)), (200, None));
    assert_eq!((refused.status, refused.headers.get("retry-after")), (429, None));
    assert!(refused.headers.contains_key("ratelimit"));

    service.reload(&example(0));
    let post = &site.webhook.accepted(1)[0];
    assert_eq!(post.id(), refused.header(QUEUED));
    let entries = &post.json()["descriptors"][1]["entries"];
    assert_eq!(entries[0], json!({"key": "path", "value": "/reports/7?as=pdf"}));
    assert_eq!(entries[1]["value"].as_str().unwrap().len(), 36, "Envoy's request id is a UUID");
    assert_eq!(envoy.failed_calls(), 0);
}

fn a_request_is_queued_as_its_descriptors(site: Site) {
    let rules = |limit: u32| {
        let requests = "{descriptors: ['user={user}', 'path={path}'], routes: [{path: /report, cost: 2}]}";
        let limit = format!(
            "{{unit: day, algorithm: sliding_window_log, requests_per_unit: {limit}, on_reject: enqueue}}"
        );
        format!("domain: jobs\nrequests: {requests}\ndescriptors: [{{key: user, rate_limit: {limit}}}]\n")
    };
    let service = site.start(&rules(3), &[]);
    let ask =
        || http::get(service.address("http"), "/auth/jobs//report", &[("authorization", b"Basic YWRhOnA=")]);
    let [admitted, refused] = [(); 2].map(|()| ask());
    assert_eq!((admitted.status, refused.status), (200, 429));

    assert_eq!(service.metrics().sum("ratelimitd_unmatched_total", &[]), 0.0);

    service.reload(&rules(9));
    let post = &site.webhook.accepted(1)[0];
    assert_eq!(post.id(), refused.header(QUEUED));
    let descriptor = |key, value| json!({"entries": [{"key": key, "value": value}], "hitsAddend": "2"});
    assert_eq!(post.json()["descriptors"], json!([descriptor("user", "ada"), descriptor("path", "/report")]));
    assert_eq!(
        service.grpc().call(&request("jobs", &["user=ada"]).costing(0)).statuses[0].limit_remaining,
        5
    );
}
