//! Calls that share a run of Redis's script, each with a lease, a share and a reservation of its own.

use std::{collections::BTreeMap, thread};

use super::{connected, free, lease_of, on_redis};
use crate::support::{grpc::request, redis::Redis};

const RULES: &str = "{domain: d, descriptors: [
    {key: running, rate_limit: {algorithm: concurrency, max_in_flight: 100}},
    {key: team, rate_limit: {name: credit, unit: lifetime, requests_per_unit: 1000, reserve: true}},
    {key: tenant, rate_limit: {name: n, count_by: [], fair_by: tenant, unit: minute, requests_per_unit: 1000}}]}";
const SHARES: &str = "rl1:{d}:fw:60:name=n:shares";

#[test]
fn each_call_gets_its_own_and_the_shares_add_up() {
    let redis = Redis::start();
    // A window that ends in 2100 stands still.
    let max = 1_u64 << 52;
    redis.cli(&["HSET", SHARES, "window", &format!("4102444800000000 0 0 0 0 0 0 {max} {max} {max} 0 0 0")]);
    let service = connected(on_redis(RULES, &redis.url()).args(["--threads", "1"]));
    let client = service.grpc();
    // Caller 1 calls once, caller 2 twice, and so on.
    let callers = Vec::from_iter((1..=8_usize).flat_map(|caller| vec![caller; caller]));
    let call = |caller: usize| {
        let names = ["running", "team", "tenant"].map(|key| format!("{key}={caller}"));
        lease_of(&client.call(&request("d", &names.each_ref().map(String::as_str)).costing(2))).unwrap()
    };
    redis.cli(&["CLIENT", "PAUSE", "1000"]);
    let tokens = thread::scope(|scope| {
        let calls = Vec::from_iter(callers.iter().map(|&caller| scope.spawn(move || call(caller))));
        Vec::from_iter(calls.into_iter().map(|call| call.join().unwrap()))
    });

    let hash = redis.cli(&["HGETALL", SHARES]);
    let words = Vec::from_iter(hash.lines());
    let fields = BTreeMap::from_iter(words.chunks(2).map(|pair| (pair[0], pair[1])));
    assert!(fields["window"].starts_with("4102444800000000 8 16 0 72 "), "{hash}");
    for demand in (2..=16).step_by(2) {
        assert_eq!(fields[&*format!("class:{demand}")], format!("1 {demand}"));
        assert!(words.contains(&&*format!("4102444800 {demand} {demand} 0")), "{hash}");
    }

    redis.cli(&["CLIENT", "PAUSE", "1000"]);
    thread::scope(|scope| {
        for (caller, token) in callers.iter().zip(&tokens) {
            let settlement = request("d", &[&format!("team={caller},ratelimitd.lease={token}")]).costing(1);
            let client = &client;
            scope.spawn(move || client.call(&settlement));
        }
    });
    for caller in 1..=8 {
        let left = ["running", "team"].map(|key| free(&service, &format!("{key}={caller}")));
        assert_eq!(left, [100, 1_000 - caller]);
    }
}
