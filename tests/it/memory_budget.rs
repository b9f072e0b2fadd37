//! `--max-memory`: a flood on one rule stays within it, and harms no caller of another rule.

use serde_json::Value;

use crate::{
    limits::lease_of,
    support::{
        grpc::{Code, request},
        http,
        service::Service,
        wait_until,
    },
};

const RULES: &str = "
domain: d
descriptors:
  - {key: flood_counter, rate_limit: {unit: year, requests_per_unit: 5}}
  - {key: flood_lease, rate_limit: {algorithm: concurrency, max_in_flight: 5, lease: 1h}}
  - {key: flood_lockout, rate_limit: {unit: year, requests_per_unit: 1, lockout: [1h]}}
  - {key: flood_metered, rate_limit: {name: flood, unit: year, requests_per_unit: 5, metered: true}}
  - {key: flood_reserve, rate_limit: {unit: year, requests_per_unit: 5, reserve: true}}
  - {key: reserve, rate_limit: {unit: year, requests_per_unit: 5, reserve: true}}
  - {key: counter, rate_limit: {unit: year, requests_per_unit: 5}}
  - {key: lease, rate_limit: {algorithm: concurrency, max_in_flight: 5}}
  - {key: lockout, rate_limit: {unit: year, requests_per_unit: 1, lockout: [1h]}}
  - {key: metered, rate_limit: {name: billed, unit: year, requests_per_unit: 5, metered: true}}
";

/// Sends new callers until a rule has run out of room for this kind, and then half as many again.
fn flood(service: &Service, key: &str, kind: &str, hits: u64) {
    let client = service.grpc();
    let send = |round: usize| {
        for call in 0..10 {
            let callers: Vec<_> = (0..100).map(|number| format!("{key}={round}.{call}.{number}")).collect();
            client.call(&request("d", &Vec::from_iter(callers.iter().map(String::as_str))).costing(hits));
        }
    };
    let is_full = || service.metrics().value("ratelimitd_memory_full_ratio", &[("kind", kind)]) > 0.99;
    let rounds = (0..200).find(|&round| {
        send(round);
        is_full()
    });
    let rounds = rounds.expect("the room to run out") + 1;
    (rounds..rounds + rounds.div_ceil(2)).for_each(send);
}

fn admin(service: &Service, path: &str) -> Value {
    http::get(service.address("admin"), path, &[]).json()
}

#[test]
fn a_flood_of_any_kind_stays_within_the_budget_and_harms_no_other_rule() {
    for (key, kind, hits) in [
        ("flood_counter", "counters", 1),
        ("flood_lease", "leases", 1),
        ("flood_lockout", "lockouts", 2),
        ("flood_reserve", "reservations", 1),
    ] {
        let service = Service::builder().rules(RULES).args(["--max-memory", "16MiB"]).start();
        let call = |descriptor, hits| service.grpc().call(&request("d", &[descriptor]).costing(hits));
        call("counter=idle", 2);
        call("metered=idle", 2);
        flood(&service, key, kind, hits);

        let metrics = service.metrics();
        let budget = metrics.value("ratelimitd_memory_budget_bytes", &[]);
        assert!(metrics.sum("ratelimitd_memory_held_bytes", &[]) <= budget, "{kind}");
        wait_until("the warning", || service.log().iter().any(|line| line["kind"] == kind));

        for descriptor in ["counter=idle", "metered=idle"] {
            assert_eq!(call(descriptor, 1).statuses[0].limit_remaining, 2, "{descriptor} after {kind}");
        }
        assert!(lease_of(&call("lease=new", 1)).is_some(), "{kind}");
        assert!(lease_of(&call("reserve=new", 1)).is_some(), "{kind}");
        let locked_out = [2, 1].map(|hits| call("lockout=new", hits));
        assert_eq!(locked_out.map(|answer| answer.overall_code()), [Code::OverLimit; 2]);
        let explained = admin(&service, "/api/explain?domain=d&descriptor=lockout=new");
        assert_eq!(explained["descriptors"][0]["limits"][0]["counter"]["locked"], true, "{kind}");
        call("metered=new", 4);
        let export = admin(&service, "/api/usage?domain=d&limit=billed");
        let used: Vec<_> = export["usage"].as_array().unwrap().iter().map(|row| &row["used"]).collect();
        assert_eq!(used, [3, 4], "{kind}");
    }
}

#[test]
fn records_that_have_no_state_folder_keep_the_process_within_its_memory() {
    let service =
        Service::builder().rules(RULES).args(["--max-memory", "96MiB", "--state-dir", "none"]).start();
    let client = service.grpc();
    let is_full = |round: usize| {
        let callers: Vec<_> =
            (0..1_000).map(|number| format!("flood_metered={round:0240}.{number}")).collect();
        client.call(&request("d", &Vec::from_iter(callers.iter().map(String::as_str))));
        service.metrics().sum("ratelimitd_usage_unmetered_hits_total", &[]) > 20_000.0
    };
    assert!((0..200).any(is_full));

    let status =
        std::fs::read_to_string(format!("/proc/{}/status", service.process.id().as_raw_nonzero())).unwrap();
    let kib = |name: &str| -> u64 {
        let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        line.trim().trim_end_matches(" kB").parse().unwrap()
    };
    // The program's own pages are not counted, since the kernel can drop them.
    assert!(kib("VmHWM:") - kib("RssFile:") < 96 << 10, "{status}");
}
