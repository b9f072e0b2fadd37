//! One team's flood, or its many rules, leave the others their room.

use super::{edit, is_broken, limit, rules, two_teams};
use crate::support::{grpc::request, wait_until};

#[test]
fn a_flood_over_many_rules_evicts_no_other_teams_counters() {
    let log = "{unit: day, requests_per_unit: 5, algorithm: token_bucket}";
    let search: String = (0..100).map(|n| format!("- {{key: k{n}, rate_limit: {log}}}\n")).collect();
    let service = two_teams(&format!("domain: search\ndescriptors:\n{search}"))
        .file(
            "config/payments.yaml",
            format!("domain: payments\ndescriptors: [{{key: user, rate_limit: {log}}}]"),
        )
        .args(["--max-counters", "1000"])
        .start();
    let client = service.grpc();
    let call = |domain: &str, descriptors: Vec<String>| {
        client.call(&request(domain, &descriptors.iter().map(String::as_str).collect::<Vec<_>>()))
    };
    let payers = || call("payments", (0..100).map(|n| format!("user={n}")).collect());
    payers();
    for caller in 0..50 {
        call("search", (0..100).map(|n| format!("k{n}={caller}")).collect());
    }
    assert!(service.metrics().sum("ratelimitd_evictions_total", &[]) >= 4_000.0);
    assert!(payers().statuses.iter().all(|status| status.limit_remaining == 3));
}

#[test]
fn a_small_file_that_would_take_all_memory_breaks_only_its_domain() {
    let service = two_teams(&rules("search", 7)).args(["--max-memory", "64MiB"]).start();
    let children: String = (0..500).map(|n| format!("{{key: c{n}}},")).collect();
    let copies: String = (1..500).map(|n| format!("- {{key: k{n}, descriptors: *all}}\n")).collect();
    edit(
        &service,
        "search",
        &format!("domain: search\ndescriptors:\n- {{key: k0, descriptors: &all [{children}]}}\n{copies}"),
    );
    wait_until("the refusal", || is_broken(&service, "search"));
    wait_until("its cause", || service.process.stderr().contains("--max-memory leaves room"));
    assert_eq!(["payments", "search"].map(|domain| limit(&service, domain)), [Some(5), Some(7)]);
}
