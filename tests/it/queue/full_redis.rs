//! A Redis with little memory, or none.

use super::{webhook::Conduct, *};
use crate::support::redis::{Release, Twemproxy};

fn figure(redis: &Redis, name: &str) -> u64 {
    let info = redis.cli(&["INFO", "memory"]);
    info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap().trim().parse().unwrap()
}

const ROOM: u64 = 4 << 20;

fn leave_little_room(redis: &Redis) {
    redis.cli(&["CONFIG", "SET", "maxmemory", &(figure(redis, "used_memory") + ROOM).to_string()]);
}

/// Returns how many calls were queued.
fn flood(service: &Service) -> u64 {
    let is_queued = |_: &u64| service.post_json(job("ada", "x".repeat(50_000))).headers.contains_key(QUEUED);
    (0..1000).take_while(is_queued).count() as u64
}

fn assert_stops_in_time(redis: &Redis, service: &Service) -> u64 {
    leave_little_room(redis);
    service.admit("ada");
    let queued = flood(service);
    assert!(queued * 50_000 > ROOM / 5, "only {queued} calls were queued");
    assert!(
        service.dropped("queue_full") == 1.0 && service.process.stderr().contains("keeps room for counters")
    );
    // A few more fit whenever Redis has shrunk its clients' buffers.
    let queued = queued + flood(service);
    assert!(queued * 50_000 < ROOM * 2 / 3, "{queued} calls were queued");
    wait_until("room", || figure(redis, "used_memory") + ROOM / 4 < figure(redis, "maxmemory"));
    service.admit("bob");
    queued
}

#[test]
fn the_queue_leaves_room_for_counters() {
    let mut site = Site::redis();
    let service = site.start(&per_user(ONE), &[]);
    assert_stops_in_time(site.server(), &service);
    assert!(!site.server().cli(&["INFO", "errorstats"]).contains("OOM"));
}

#[test]
fn so_it_does_behind_a_proxy() {
    let (site, proxy) = (Site::disk(), Twemproxy::start());
    let service = site.start(&per_user(ONE), &["--store", &proxy.url(), "--redis-proxy"]);
    service.admit("eve");
    service.enqueue("eve");
    let has_queue = |shard: &&Redis| shard.keys().iter().any(|key| key.contains("{overflow}"));
    assert_stops_in_time(proxy.shards.iter().find(has_queue).unwrap(), &service);
}

#[test]
fn where_info_is_not_allowed_the_queue_stops_at_a_full_redis_and_loses_no_call() {
    [Release::Current, Release::Oldest].into_iter().for_each(stops_without_info);
}

fn stops_without_info(release: Release) {
    let mut site = Site::at(Place::Redis(Redis::start_release(release, &[])));
    site.server().cli(&["ACL", "SETUSER", "limited", "on", ">secret", "~*", "+@all", "-@dangerous"]);
    let url = format!("redis://limited:secret@{}", site.server().address());
    let service = site.start(&per_user(ONE), &["--store", &url]);
    leave_little_room(site.server());
    service.admit("ada");
    let queued = flood(&service);
    assert!((ROOM / 2..ROOM).contains(&(queued * 50_000)), "{queued} calls were queued");
    assert!(!site.server().keys().iter().any(|key| key.ends_with("reserve")));
    // It has learnt that it is too large, whatever room there is for a moment.
    site.server().cli(&["CONFIG", "SET", "maxmemory", "0"]);
    assert_eq!(flood(&service), 0);

    service.reload(&per_user(MANY));
    site.webhook.accepted(queued as usize);
    service.wait_for_figure("depth", 0);
    assert!(!site.server().keys().iter().any(|key| key.contains("{overflow}")));
}

#[test]
fn the_padding_that_a_release_left_is_removed_even_from_a_full_redis() {
    let mut site = Site::redis();
    site.server().cli(&["RPUSH", "rl1:{overflow}:reserve", "    "]);
    site.server().cli(&["CONFIG", "SET", "maxmemory", "1"]);
    let _service = site.builder(&per_user(ONE)).start();
    wait_until("the padding to go", || site.server().cli(&["EXISTS", "rl1:{overflow}:reserve"]) == "0");
}

#[test]
fn dead_letters_count_until_they_are_cleared() {
    let mut site = Site::redis();
    let service = site.start(&per_user(ONE), &["--overflow-max-age", "1ms"]);
    let queued = assert_stops_in_time(site.server(), &service);
    service.wait_for_figure("depth", 0);
    assert!(service.command(&["dead-letters", "list"]).success().lines().count() as u64 >= queued);
    service.command(&["dead-letters", "clear", "--all"]).success();
    service.enqueue("ada");
}

#[test]
fn on_a_full_redis_calls_still_leave_expire_and_are_cleared_even_after_a_restart() {
    [Release::Current, Release::Oldest].into_iter().for_each(shrinks_when_full);
}

fn shrinks_when_full(release: Release) {
    let mut site = Site::at(Place::Redis(Redis::start_release(release, &[])));
    let service = site.start(&per_user(ONE), &[]);
    let [ada, _, eve] = ["ada", "bob", "eve"].map(|user| {
        service.admit(user);
        [(); 3].map(|()| service.enqueue(user))
    });
    site.server().cli(&["CONFIG", "SET", "maxmemory", "1"]);
    service.refuse(job("ada", ()));
    drop(service);

    site.webhook.behave(|post| if post.body.contains(r#""ada""#) { ACCEPT } else { Conduct::Answer(500) });
    let service = site.builder(&per_user(MANY)).args(["--overflow-max-attempts", "1000"]).start();
    assert_eq!(site.webhook.accepted_ids(3), ada);
    assert_eq!(service.command(&["queue", "cancel", &eve[2]]).success(), "cancelled: 1\n");
    service.wait_for_figure("depth", 5);
    drop(service);

    let service = site.builder(&per_user(MANY)).args(["--overflow-max-age", "1ms"]).start();
    service.wait_for_figure("dead_letters", 5);
    assert_eq!(service.command(&["dead-letters", "retry", &eve[0]]).success(), "retried: 1\n");
    service.wait_for_figure("dead_letters", 5);
    assert_eq!(service.command(&["dead-letters", "clear", "--all"]).success(), "cleared: 5\n");
    assert!(!site.server().keys().iter().any(|key| key.contains("{overflow}")));
}
