//! StatsD and DogStatsD, to servers of the tests' own.

use std::{
    io::{BufRead, BufReader},
    net::{TcpListener, UdpSocket},
};

use serde_json::json;

use super::{hourly, per_user, serve};
use crate::support::{TIMEOUT, grpc::request, process::Signal, redis::Redis, wait_for};

const USER: &str = "ratelimit.service.rate_limit.example.user";

fn next_connection(server: &TcpListener) -> impl Iterator<Item = String> {
    server.set_nonblocking(true).unwrap();
    let (stream, _) = wait_for("a connection", || server.accept().ok());
    stream.set_nonblocking(false).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    BufReader::new(stream).lines().map(Result::unwrap)
}

/// The lines that one call leaves, all of them flushed at shutdown.
fn datagram(value: &str, flags: &[&str]) -> Vec<String> {
    let server = UdpSocket::bind("127.0.0.1:0").unwrap();
    server.set_read_timeout(Some(TIMEOUT)).unwrap();
    let address = server.local_addr().unwrap().to_string();
    let rule = format!("- {{key: user, value_to_metric: true, rate_limit: {{{}}}}}", hourly(9));
    let mut service = serve(&rule, &[&["--statsd", &address, "--statsd-interval", "1h"], flags].concat());
    let mut call = request("example", &["user=a"]);
    call.descriptors[0].entries[0].value = value.to_owned().into();
    service.grpc().call(&call);
    service.process.signal(Signal::TERM);
    service.process.wait().success();

    let mut packet = [0; 1_500];
    let length = server.recv(&mut packet).unwrap();
    str::from_utf8(&packet[..length]).unwrap().lines().map(str::to_owned).collect()
}

#[test]
fn tcp_sends_increases_and_loses_none_to_a_closed_connection() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap().to_string();
    let service = serve(&per_user(99), &["--statsd", &address, "--statsd-interval", "50ms"]);
    for hits in [3, 4] {
        let mut lines = next_connection(&server);
        service.grpc().call(&request("example", &["user=ada"]).costing(hits));
        let total = lines.find(|line| line.starts_with(&format!("{USER}.total_hits")));
        assert_eq!(total.unwrap(), format!("{USER}.total_hits:{hits}|c"));
    }
}

#[test]
fn udp_has_tags_in_the_name_and_a_caller_cannot_add_lines_or_tags() {
    let lines =
        datagram("a:1|c\nb.__x=y,z", &["--statsd-protocol", "udp", "--statsd-tags", "zone:eu.1,app:rl"]);
    let tags = ".__app=rl.__zone=eu_1";
    let counters = [
        format!("ratelimit.service.config_load_success{tags}:1|c"),
        format!("ratelimit_server.ShouldRateLimit.total_requests{tags}:1|c"),
        format!("{USER}_a_1_c_b.__x_y_z.total_hits{tags}:1|c"),
        format!("{USER}_a_1_c_b.__x_y_z.within_limit{tags}:1|c"),
    ];
    let (timer, rest) = lines.split_last().unwrap();
    assert_eq!(rest, counters);
    assert!(timer.starts_with(&format!("ratelimit_server.ShouldRateLimit.response_time{tags}:")), "{timer}");
    assert!(timer.ends_with("|ms"), "{timer}");
}

#[test]
fn dogstatsd_has_tags_of_its_own_and_rewrites_names() {
    let rewrite =
        r"^ratelimit\.service\.rate_limit\.(\w+)\.(.*)\.(total)_hits$ => rl.$3_hits domain:$1,key:$2";
    let flags = ["--statsd-protocol", "dogstatsd", "--statsd-tags", "app:rl", "--dogstatsd-rewrite", rewrite];
    let lines = datagram("a,env:prod", &flags);
    assert_eq!(lines[2], "rl.total_hits:1|c|#app:rl,domain:example,key:user_a_env_prod");
    assert_eq!(lines[3], format!("{USER}_a_env_prod.within_limit:1|c|#app:rl"));
}

#[test]
fn a_call_that_redis_does_not_answer_is_one_redis_error_whatever_the_verdict() {
    let redis = Redis::stopped(&[]);
    for policy in ["local", "allow", "error"] {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = server.local_addr().unwrap().to_string();
        let store = ["--store", &redis.url(), "--on-store-error", policy, "--shutdown-timeout", "0s"];
        let sinks = ["--compat-metrics", "--statsd", &address, "--statsd-interval", "1h"];
        let mut service = serve(&per_user(9), &[&store[..], &sinks].concat());
        for key in ["user", "unlimited", "user"] {
            let entries = [json!({"key": key, "value": "ada"})];
            service.post_json(json!({"domain": "example", "descriptors": [{"entries": entries}]}));
        }
        let labels = [("err_type", "redis_error")];
        assert_eq!(
            service.metrics().value("ratelimit_service_should_rate_limit_error", &labels),
            2.0,
            "{policy}"
        );

        service.process.signal(Signal::TERM);
        service.process.wait().success();
        let sent = next_connection(&server).find(|line| line.contains("redis_error"));
        assert_eq!(sent.unwrap(), "ratelimit.service.call.should_rate_limit.redis_error:2|c", "{policy}");
    }
}
