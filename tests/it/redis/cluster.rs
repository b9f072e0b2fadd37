//! Redis Cluster, and proxies that route by key.

use serde_json::json;

use super::{admitted, call, connected, fallbacks, remaining, replica_of, under_load, wait_for_mode};
use crate::support::{
    envoy::Envoy,
    grpc::request,
    redis::{Cluster, Redis},
    service::Service,
};

fn key_counts(servers: &[Redis]) -> Vec<usize> {
    servers.iter().map(|server| server.keys().len()).collect()
}

#[test]
fn counters_spread_over_the_masters_even_if_callers_send_hash_tags() {
    let cluster = Cluster::start();
    let service = connected(replica_of(&cluster.url(), 5));
    (0..90).for_each(|number| _ = admitted(&service, &call(&format!("fixed_window={{tag}}{number}")), 1));
    let counts = key_counts(&cluster.masters);
    assert!(counts.iter().all(|&count| count >= 15) && counts.iter().sum::<usize>() == 90, "{counts:?}");
}

#[test]
fn a_slot_moves_under_load_and_every_hit_counts_once() {
    let cluster = Cluster::start();
    let rules = "
        domain: d
        descriptors:
          - key: user
            rate_limits:
              - {unit: year, unit_multiplier: 10, requests_per_unit: 1000000}
              - {unit: year, requests_per_unit: 1000000, algorithm: sliding_window_log}";
    let service = connected(replica_of(&cluster.url(), 0).rules(rules));
    admitted(&service, &call("user=ada"), 1);
    let from = cluster.masters.iter().find(|master| !master.keys().is_empty()).unwrap();
    let to = cluster.masters.iter().find(|master| master.keys().is_empty()).unwrap();
    let keys = from.keys();
    let slot = from.cli(&["CLUSTER", "KEYSLOT", &keys[0]]);
    let [from_id, to_id] = [from, to].map(|master| master.cli(&["CLUSTER", "MYID"]));
    let migrate =
        |key: &str| assert_eq!(from.cli(&["MIGRATE", "127.0.0.1", &to.port(), key, "0", "30000"]), "OK");

    let during = |step: &dyn Fn()| under_load(&service, |_| call("user=ada"), step);
    let mut sent = 1 + during(&|| {
        to.cli(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &from_id]);
        from.cli(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &to_id]);
        migrate(&keys[0]);
    });
    sent += during(&|| migrate(&keys[1]));
    sent += during(&|| {
        [to, from].iter().for_each(|master| _ = master.cli(&["CLUSTER", "SETSLOT", &slot, "NODE", &to_id]))
    });

    assert_eq!((to.keys(), fallbacks(&service)), (keys.clone(), 0.0));
    assert_eq!(remaining(&service, "user=ada") as usize, 1_000_000 - sent);
    assert!(to.cli(&["GET", &keys[0]]).ends_with(&format!(" {sent}")));
}

#[test]
fn a_move_that_has_stopped_between_a_counter_and_its_lockout_is_named() {
    let cluster = Cluster::start();
    let limit = "{unit: year, unit_multiplier: 10, requests_per_unit: 1000000, lockout: 1h}";
    let rules = format!("{{domain: d, descriptors: [{{key: user, rate_limit: {limit}}}]}}");
    let service = connected(replica_of(&cluster.url(), 0).rules(&rules));
    admitted(&service, &call("user=ada"), 1);
    let from = cluster.masters.iter().find(|master| !master.keys().is_empty()).unwrap();
    let to = cluster.masters.iter().find(|master| master.keys().is_empty()).unwrap();
    let slot = from.cli(&["CLUSTER", "KEYSLOT", &from.keys()[0]]);
    to.cli(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &from.cli(&["CLUSTER", "MYID"])]);
    from.cli(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &to.cli(&["CLUSTER", "MYID"])]);

    let sent = 1 + under_load(&service, |_| call("user=ada"), || wait_for_mode(&service, true));
    let cause = service.logged("calls are being decided without Redis")[0]["cause"].to_string();
    assert!(cause.contains(&format!("slot {slot} is being moved")), "{cause}");
    [from, to].iter().for_each(|master| _ = master.cli(&["CLUSTER", "SETSLOT", &slot, "STABLE"]));
    crate::support::wait_until("the hits", || {
        from.cli(&["GET", &from.keys()[0]]).ends_with(&format!(" {sent}"))
    });
}

#[test]
fn only_the_counters_of_a_dead_master_are_decided_locally() {
    let mut cluster = Cluster::start();
    let replicas =
        [(); 2].map(|()| connected(replica_of(&cluster.url(), 2).args(["--expected-replicas", "1"])));
    cluster.masters[0].kill();
    let on_both = |user: usize| {
        let call = call(&format!("token_bucket={user}"));
        replicas.iter().map(|replica| admitted(replica, &call, 3)).sum()
    };
    let totals: Vec<usize> = (0..30).map(on_both).collect();
    let shared = totals.iter().filter(|&&total| total == 2).count();
    assert_eq!(shared, key_counts(&cluster.masters[1..]).iter().sum::<usize>());
    assert!(shared < 30 && totals.iter().all(|total| [2, 4].contains(total)), "{totals:?}");
    wait_for_mode(&replicas[0], true);
}

#[test]
fn a_cluster_behind_a_plain_url_is_named_as_such() {
    let cluster = Cluster::start();
    let service = replica_of(&cluster.masters[0].url(), 5).start();
    (0..20).for_each(|number| _ = admitted(&service, &call(&format!("fixed_window={number}")), 1));
    crate::support::wait_until("the hint", || service.process.stderr().contains("redis+cluster://"));
}

#[test]
fn envoys_redis_proxy_routes_each_counter_to_its_own_server() {
    let servers = [Redis::start(), Redis::start()];
    let address = |port| json!({"socket_address": {"address": "127.0.0.1", "port_value": port}});
    let endpoints = [1, 2].map(|port| json!({"endpoint": {"address": address(port)}}));
    let config = json!({
        "admin": {"address": address(0)},
        "static_resources": {
            "listeners": [{"name": "redis", "address": address(0), "filter_chains": [{"filters": [{
                "name": "envoy.filters.network.redis_proxy",
                "typed_config": {
                    "@type": "type.googleapis.com/envoy.extensions.filters.network.redis_proxy.v3.RedisProxy",
                    "stat_prefix": "redis",
                    "settings": {"op_timeout": "30s"},
                    "prefix_routes": {"catch_all_route": {"cluster": "redis"}},
                },
            }]}]}],
            "clusters": [{
                "name": "redis",
                "lb_policy": "MAGLEV",
                "load_assignment": {"cluster_name": "redis", "endpoints": [{"lb_endpoints": endpoints}]},
            }],
        },
    });
    let upstreams = [(1, servers[0].address()), (2, servers[1].address())];
    let proxy = Envoy::start(serde_yaml::from_str(&config.to_string()).unwrap(), &upstreams);
    let through_proxy =
        || connected(replica_of(&format!("redis://{}", proxy.listeners[0]), 3).args(["--redis-proxy"]));
    let replicas: [Service; 2] = [through_proxy(), through_proxy()];

    let users: Vec<_> = (0..24).map(|number| format!("{}={number}", super::ALGORITHMS[number % 4])).collect();
    let call_of_all = request("d", &Vec::from_iter(users.iter().map(String::as_str)));
    assert_eq!(replicas.each_ref().map(|replica| admitted(replica, &call_of_all, 2)), [2, 1]);
    assert!(users.iter().all(|user| admitted(&replicas[0], &call(user), 1) == 0));
    assert!(key_counts(&servers).iter().all(|&count| count > 0));
    assert_eq!(replicas.each_ref().map(fallbacks), [0.0; 2]);
}
