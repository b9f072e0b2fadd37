//! Reading the last write on any replica, and writing only over what one has read.

use std::thread;

use serde_json::json;

use super::{RULES, admin, block, current, get, ids, on_redis, put};
use crate::support::{http, http::Reply, redis::Redis, service::Service};

fn send(service: &Service, method: &str, header: (&str, &str), reason: &str) -> Reply {
    let mut body = block("key=a");
    body["reason"] = reason.into();
    let body = body.to_string();
    let body = (method == "PUT").then_some(body.as_bytes());
    http::send(method, service.address("admin"), "/api/overrides/a", &[(header.0, header.1.as_bytes())], body)
}

#[test]
fn a_read_on_one_replica_sees_the_last_write_on_another() {
    let redis = Redis::start();
    let [one, other] = [(); 2].map(|()| current(on_redis(&redis, RULES)));
    for number in 0..5 {
        put(
            &one,
            "a",
            json!({"domain": "saas", "match": "key=a", "mode": "block", "reason": number.to_string()}),
        );
        assert_eq!(get(&other, "overrides/a")["reason"], number.to_string());
        put(&one, &format!("b{number}"), block("key=b"));
        assert_eq!(ids(&other, "").len(), number + 2);
    }
}

#[test]
fn a_precondition_is_kept_on_every_store() {
    let redis = Redis::start();
    for service in [Service::with_rules(RULES), current(on_redis(&redis, RULES))] {
        let status = |method, header| send(&service, method, header, "").status;
        assert_eq!(status("PUT", ("if-match", "*")), 412);
        let created = send(&service, "PUT", ("if-none-match", "*"), "first");
        let first = created.header("etag");
        assert_eq!(admin(&service, "GET", "/api/overrides/a", None).header("etag"), first);
        for header in
            [("if-none-match", "*"), ("if-match", "\"1\""), ("if-match", "nonsense"), ("if-match", "")]
        {
            assert_eq!([status("PUT", header), status("DELETE", header)], [412; 2], "{header:?}");
        }
        let changed = send(&service, "PUT", ("if-match", &format!("\"1\", {first}")), "second");
        assert_eq!([changed.status, status("PUT", ("if-match", first))], [200, 412]);
        assert_eq!(get(&service, "overrides/a")["reason"], "second");
        assert_eq!(status("DELETE", ("if-match", changed.header("etag"))), 200);
    }
}

#[test]
fn writers_on_two_replicas_lose_no_update() {
    let redis = Redis::start();
    let replicas = [(); 2].map(|()| current(on_redis(&redis, RULES)));
    send(&replicas[0], "PUT", ("if-none-match", "*"), "x");
    let append = |service| {
        let read = admin(service, "GET", "/api/overrides/a", None);
        let longer = format!("{}x", read.json()["reason"].as_str().unwrap());
        send(service, "PUT", ("if-match", read.header("etag")), &longer).status
    };
    thread::scope(|scope| {
        for service in &replicas {
            scope.spawn(move || {
                for _ in 0..10 {
                    let last = (0..100).map(|_| append(service)).find(|status| *status != 412);
                    assert_eq!(last, Some(200));
                }
            });
        }
    });
    assert_eq!(get(&replicas[1], "overrides/a")["reason"], "x".repeat(21));
}
