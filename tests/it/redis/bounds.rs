//! No run of the script has so much to do that it holds Redis up.

use std::thread;

use super::{admitted, call, connected, fallbacks, remaining, replica_of};
use crate::support::{grpc::request, redis::Redis};

const LOG: &str = "rl1:{d,sliding_window_log=ada}:sl:315360000";

/// One hit in each entry, a microsecond apart.
fn fill_log(redis: &Redis, entries: usize, age_seconds: u64) {
    let script = "local start = (redis.call('TIME')[1] - ARGV[2]) * 1000000 \
                  for hit = 0, ARGV[1] - 1 do redis.call('ZADD', KEYS[1], string.format('%d', start + hit), hit .. ':1') end";
    redis.cli(&["EVAL", script, "1", LOG, &entries.to_string(), &age_seconds.to_string()]);
}

fn log_length(redis: &Redis) -> usize {
    redis.cli(&["ZCARD", LOG]).parse().unwrap()
}

#[test]
fn the_largest_calls_are_split_and_still_exact() {
    let redis = Redis::start();
    let service = connected(replica_of(&redis.url(), 3));
    let users: Vec<_> = (0..4_096).map(|number| format!("token_bucket={number}")).collect();
    let largest = request("d", &Vec::from_iter(users.iter().map(String::as_str)));
    redis.cli(&["CONFIG", "RESETSTAT"]);
    let fitted = thread::scope(|scope| {
        [(); 3].map(|()| scope.spawn(|| admitted(&service, &largest, 1))).map(|it| it.join().unwrap())
    });
    assert_eq!((fitted, fallbacks(&service), remaining(&service, "token_bucket=4095")), ([1; 3], 0.0, 0));
    assert!(redis.calls_of("eval") + redis.calls_of("evalsha") >= 3 * 4_096 / 128);
}

#[test]
fn an_aged_log_is_cleared_a_little_at_a_time() {
    let redis = Redis::start();
    let service = connected(replica_of(&redis.url(), 20));
    fill_log(&redis, 10_000, 400_000_000);
    assert_eq!(admitted(&service, &call("sliding_window_log=ada"), 1), 1);
    // The replica's audit of its counters may have cleared a part too.
    let length = log_length(&redis);
    assert!((1..=4).any(|parts| length == 10_000 - parts * 2_048 + 1), "{length}");
    assert_eq!((admitted(&service, &call("sliding_window_log=ada"), 20), log_length(&redis)), (19, 21));
}

#[test]
fn a_log_above_a_lowered_limit_is_not_rewritten_and_does_not_grow() {
    let redis = Redis::start();
    let service = connected(replica_of(&redis.url(), 20));
    fill_log(&redis, 10_000, 60);
    redis.cli(&["CONFIG", "RESETSTAT"]);
    assert_eq!((admitted(&service, &call("sliding_window_log=ada"), 5), log_length(&redis)), (0, 10_000));
    assert!(redis.calls_of("zadd") <= 2 * 5);
}
