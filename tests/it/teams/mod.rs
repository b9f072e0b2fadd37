//! Several teams' rules in one service: one team's mistake stays with that team.

mod reloads;
mod restarts;
mod room;

use crate::support::{
    grpc::request,
    service::{Builder, Service},
    wait_until, write_file,
};

fn rules(domain: &str, limit: u32) -> String {
    format!(
        "domain: {domain}\ndescriptors:\n  - key: user\n    rate_limit: {{unit: day, requests_per_unit: {limit}}}\n"
    )
}

fn with_a_typo(domain: &str) -> String {
    rules(domain, 1_000).replace("day", "dya")
}

/// With the limit of 5 for payments, and this file for search.
fn two_teams(search: &str) -> Builder {
    Service::builder().file("config/payments.yaml", rules("payments", 5)).file("config/search.yaml", search)
}

fn edit(service: &Service, team: &str, text: &str) {
    write_file(&service.path(&format!("config/{team}.yaml")), text);
}

fn limit(service: &Service, domain: &str) -> Option<u32> {
    let answer = service.grpc().call(&request(domain, &["user=ada"]).costing(0));
    answer.statuses[0].current_limit.as_ref().map(|it| it.requests_per_unit)
}

#[track_caller]
fn wait_for_limit(service: &Service, domain: &str, expected: u32) {
    wait_until(&format!("a limit of {expected} in {domain}"), || limit(service, domain) == Some(expected));
}

fn is_broken(service: &Service, domain: &str) -> bool {
    service.metrics().sum("ratelimitd_domain_broken", &[("domain", domain)]) == 1.0
}
