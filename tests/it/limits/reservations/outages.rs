//! Reservations that are made or settled while Redis cannot be reached.

use std::time::Duration;

use super::*;
use crate::support::relay::Relay;

const CALLERS: [&str; 2] = ["team=a", "org=a"];

pub fn cut(relay: &Relay, replicas: &[&Service]) {
    relay.cut();
    for replica in replicas {
        wait_until("Redis to be missed", || {
            call(replica, "closed=door");
            replica.metrics().value("ratelimitd_store_degraded", &[]) == 1.0
        });
    }
}

#[test]
fn each_is_charged_its_cost_once_whichever_replica_made_and_settled_it() {
    let redis = Redis::start();
    let relay = Relay::to(redis.address());
    let [first, second, witness] =
        [relay.url(), relay.url(), redis.url()].map(|url| connected(on_redis(RULES, &url)));
    let reserve = || try_reserve(&first, &CALLERS, 100).unwrap();
    let settle = |replica, token: &str, cost| CALLERS.map(|caller| settle(replica, caller, token, cost));
    let free = |replica| CALLERS.map(|caller| free(replica, caller));

    let before = [reserve(), reserve()];
    cut(&relay, &[&first, &second]);
    let during = [(); 5].map(|()| reserve());
    for _repeat in 0..2 {
        settle(&first, &before[0], 1);
        settle(&first, &during[0], 2);
        settle(&first, &during[1], 204);
        settle(&second, &before[1], 8);
        settle(&second, &during[2], 16);
        settle(&witness, &during[4], 64);
    }
    assert_eq!(free(&first), [1_000 - 1 - 2 - 204 - 400; 2], "a replica counts what it can prove");
    settle(&second, &during[0], 0);

    relay.delay(Duration::ZERO);
    let is_written = |held| CALLERS.iter().all(|caller| used_and_held(&witness, caller) == held);
    wait_until("Redis to hear of it all", || is_written([1 + 2 + 204 + 8 + 16 + 64 + 100, 100]));
    settle(&witness, &during[3], 32);
    for token in before.iter().chain(&during) {
        settle(&witness, token, 0);
    }
    assert!(is_written([327, 0]));
}

#[test]
fn one_whose_reply_is_late_is_settled_all_the_same() {
    let redis = Redis::start();
    let relay = Relay::to(redis.address());
    let near = connected(on_redis(RULES, &redis.url()));
    let far = connected(on_redis(RULES, &relay.url()));
    settle(&far, "team=warm", &reserve(&far, "team=warm", 1), 1);
    relay.delay(Duration::from_secs(4));
    let call = request("d", &["team=a"]).costing(100);
    let token = lease_of(&far.grpc().try_call(&call, Duration::from_secs(4)).unwrap()).unwrap();
    assert_eq!(far.metrics().value("ratelimitd_store_fallbacks_total", &[]), 1.0);
    relay.delay(Duration::ZERO);
    settle(&near, "team=a", &token, 30);
    wait_until("the cost to stand", || used_and_held(&near, "team=a") == [30, 0]);
}

#[test]
fn what_a_settlement_gave_back_is_not_taken_for_a_loss() {
    let mut redis = Redis::start();
    let [first, second, newcomer] = [(); 3].map(|()| connected(on_redis(RULES, &redis.url())));
    let free = |replica| CALLERS.map(|caller| free(replica, caller));
    let tokens = [(); 2].map(|()| try_reserve(&first, &CALLERS, 400).unwrap());
    CALLERS.iter().for_each(|caller| settle(&second, caller, &tokens[0], 10));
    assert_eq!([free(&first), free(&second)], [[590; 2]; 2]);
    assert_eq!(first.metrics().value("ratelimitd_store_restored_counters_total", &[]), 0.0);

    CALLERS.iter().for_each(|caller| settle(&second, caller, &tokens[1], 20));
    redis.restart();
    for replica in [&newcomer, &first, &second, &newcomer] {
        wait_until("the costs to be put back", || free(replica) == [970; 2]);
    }
}
