//! Crashes, bad webhooks and a store that is down.

use super::{webhook::Conduct, *};
use crate::support::process::Signal;

on_every_store!(
    a_kill_in_mid_delivery_loses_nothing,
    a_webhook_that_fails_hangs_or_redirects_loses_nothing,
    a_queue_that_hangs_holds_up_no_other,
);

/// Queues `count` calls, makes room, and waits until the first is being posted.
fn with_a_backlog(site: &Site, args: &[&str], count: usize) -> (Service, Vec<String>) {
    let service = site.start(&per_user(ONE), args);
    service.admit("ada");
    let ids = (0..count).map(|_| service.enqueue("ada")).collect();
    service.reload(&per_user(MANY));
    site.webhook.wait_for_posts(1);
    (service, ids)
}

fn kill(mut service: Service) {
    service.process.signal(Signal::KILL);
    assert_eq!(service.process.wait().code, None);
}

fn a_kill_in_mid_delivery_loses_nothing(site: Site) {
    site.webhook.behave(|_| Conduct::Hang);
    let (service, ids) = with_a_backlog(&site, &[], 21);
    kill(service);

    site.webhook.behave(|_| ACCEPT);
    let service = site.start(&per_user(MANY), &[]);
    assert_eq!(site.webhook.accepted_ids(21), ids);
    // The first was charged before the kill.
    assert_eq!(service.metrics().sum("ratelimitd_hits_allowed_total", &[]), 20.0);
}

#[test]
fn a_webhook_that_asks_for_a_pause_gets_it() {
    let site = Site::disk();
    site.webhook.behave(|_| Conduct::RetryAfter(3));
    let (_service, ids) = with_a_backlog(&site, &["--overflow-backoff", "1ms"], 1);
    site.webhook.behave(|_| ACCEPT);
    assert_eq!(site.webhook.accepted_ids(1), ids);
    let posts = site.webhook.posts();
    assert!((posts[1].at - posts[0].at).as_millis() > 2_900, "it was posted again too soon");
}

#[test]
fn a_master_that_is_being_replaced_loses_no_call_and_none_is_queued_twice() {
    let mut site = Site::redis();
    let new = site.server().replica();
    let sentinel = site.server().sentinel("");
    let url = format!("redis+sentinel://{}/main", sentinel.address());
    let service = site.start(&per_user(ONE), &["--store", &url]);
    service.admit("ada");
    let cancelled = service.enqueue("ada");
    let mut ids = vec![service.enqueue("ada")];
    site.start(&per_user(ONE), &[]).command(&["queue", "cancel", &cancelled]).success();
    wait_until("the standby", || {
        ["order", "receipts"].map(|key| new.cli(&["ZCARD", &format!("rl1:{{overflow}}:{key}")])) == ["1", "2"]
    });

    new.take_over(&sentinel, || ids.extend((0..5).map(|_| service.enqueue("ada"))));
    wait_until("the calls", || new.cli(&["ZCARD", "rl1:{overflow}:order"]) == "6");
    service.reload(&per_user(MANY));
    assert_eq!(site.webhook.accepted_ids(6), ids);
    service.wait_for_figure("depth", 0);
    assert_eq!(site.webhook.posts().len(), 6);
}

#[test]
fn a_replica_leaves_a_queue_to_a_live_one_and_takes_over_from_a_dead_one() {
    let site = Site::redis();
    site.webhook.behave(|_| Conduct::Hang);
    let (first, ids) = with_a_backlog(&site, &[], 3);
    let second = site.start(&per_user(MANY), &[]);
    site.webhook.behave(|_| ACCEPT);
    // Longer than a lease.
    second.wait_while_queued(6);
    assert_eq!(site.webhook.posts().len(), 1);

    kill(first);
    assert_eq!(site.webhook.accepted_ids(3), ids);
    assert_eq!(second.remaining("user=ada"), 996);
}

#[test]
fn a_crash_between_the_charge_and_its_note_charges_once() {
    let mut site = Site::redis();
    site.webhook.behave(|_| Conduct::Hang);
    let (service, ids) = with_a_backlog(&site, &[], 2);
    kill(service);
    assert_eq!(site.server().cli(&["HDEL", "rl1:{overflow}:calls", &format!("{}:paid", ids[0])]), "1");

    site.webhook.behave(|_| ACCEPT);
    let service = site.start(&per_user(MANY), &[]);
    assert_eq!(site.webhook.accepted_ids(2), ids);
    assert_eq!(service.remaining("user=ada"), 997);
}

fn a_webhook_that_fails_hangs_or_redirects_loses_nothing(site: Site) {
    site.webhook.behave(|_| Conduct::Answer(500));
    let args = ["--overflow-timeout", "2s", "--overflow-max-attempts", "1000"];
    let (service, ids) = with_a_backlog(&site, &args, 6);
    for conduct in [Conduct::Redirect, Conduct::Hang, Conduct::HangUp, Conduct::Answer(404)] {
        site.webhook.behave(move |_| conduct);
        site.webhook.wait_for_posts(site.webhook.posts().len() + 1);
        service.admit("bob");
    }
    site.webhook.behave(|_| ACCEPT);
    service.wait_for_figure("depth", 0);

    let (mut arrived, posts) = (site.webhook.accepted_ids(6), site.webhook.posts());
    arrived.dedup();
    assert_eq!(arrived, ids);
    assert!(posts.iter().all(|post| post.head.starts_with("POST /jobs ")));
    assert_eq!(service.metrics().value("ratelimitd_overflow_failed_total", &[]), (posts.len() - 6) as f64);
    assert_eq!(service.remaining("user=ada"), 993);
}

fn a_queue_that_hangs_holds_up_no_other(site: Site) {
    site.webhook.behave(|post| if post.body.contains(r#""ada""#) { Conduct::Hang } else { ACCEPT });
    let service = site.start(&per_user(ONE), &["--overflow-concurrency", "2"]);
    let [_, bob, eve] = ["ada", "bob", "eve"].map(|user| {
        service.admit(user);
        [(); 5].map(|()| service.enqueue(user))
    });
    service.reload(&per_user(MANY));
    let arrived = site.webhook.accepted_ids(10);
    assert!(bob.iter().chain(&eve).all(|id| arrived.contains(id)));
    service.wait_for_figure("depth", 5);
}

#[test]
fn with_redis_down_the_answer_is_a_plain_refusal_and_the_queue_works_again_after() {
    let mut site = Site::redis();
    let service = site.start(&per_user(ONE), &[]);
    service.admit("ada");
    site.server().kill();
    service.refuse(job("ada", ()));
    assert_eq!(service.dropped("store_error"), 1.0);
    assert_eq!(service.admin("/api/overflow").status, 503);

    site.server().restart();
    wait_until("Redis to be back", || service.admin("/api/overflow").status == 200);
    service.admit("bob");
    service.enqueue("bob");
}

#[test]
fn a_write_that_stalls_gets_a_plain_refusal_in_time_and_is_not_kept() {
    let site = Site::cluster();
    let service = site.start(&per_user(ONE), &[]);
    let Place::Cluster(cluster) = &site.place else { unreachable!() };
    let shard =
        |tag: &str| cluster.masters[0].cli(&["CLUSTER", "KEYSLOT", tag]).parse::<usize>().unwrap() / 5462;
    // Only the queue's shard stalls, so that there is time left to begin the write.
    let user = ["ada", "bob", "eve"]
        .into_iter()
        .find(|user| shard(&format!("jobs,user={user}")) != shard("overflow"));
    let (user, queue_shard) = (user.unwrap(), &cluster.masters[shard("overflow")]);
    service.admit(user);
    service.wait_for_figure("depth", 0);

    queue_shard.signal(Signal::STOP);
    let started = std::time::Instant::now();
    let timeout = [("x-envoy-expected-rq-timeout-ms", &b"1000"[..])];
    let reply = http::post(service.address("http"), "/json", &timeout, job(user, ()).to_string().as_bytes());
    assert!(reply.status == 429 && !reply.headers.contains_key(QUEUED), "{reply:?}");
    assert!(started.elapsed().as_secs() < 10, "it waited as long as a call with no deadline does");
    queue_shard.signal(Signal::CONT);

    let id = service.enqueue(user);
    service.wait_for_figure("depth", 1);
    service.reload(&per_user(MANY));
    assert_eq!(site.webhook.accepted_ids(1), [id]);
}

#[test]
fn a_call_is_queued_although_the_queues_slot_is_moving() {
    let site = Site::cluster();
    let Place::Cluster(cluster) = &site.place else { unreachable!() };
    let service = site.start(&per_user(ONE), &[]);
    service.admit("ada");
    let mut ids = vec![service.enqueue("ada")];
    let queue_keys =
        |master: &Redis| Vec::from_iter(master.keys().into_iter().filter(|key| key.contains("{overflow}")));
    let from = cluster.masters.iter().find(|master| !queue_keys(master).is_empty()).unwrap();
    let to = cluster.masters.iter().find(|master| queue_keys(master).is_empty()).unwrap();
    let (keys, slot) = (queue_keys(from), from.cli(&["CLUSTER", "KEYSLOT", "overflow"]));
    let [from_id, to_id] = [from, to].map(|master| master.cli(&["CLUSTER", "MYID"]));
    to.cli(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &from_id]);
    from.cli(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &to_id]);
    let migrate =
        |key: &String| assert_eq!(from.cli(&["MIGRATE", "127.0.0.1", &to.port(), key, "0", "30000"]), "OK");
    migrate(&keys[0]);

    std::thread::scope(|scope| {
        let queued = scope.spawn(|| service.enqueue("ada"));
        wait_until("a TRYAGAIN", || from.cli(&["INFO", "errorstats"]).contains("TRYAGAIN"));
        keys[1..].iter().for_each(migrate);
        [to, from].iter().for_each(|master| _ = master.cli(&["CLUSTER", "SETSLOT", &slot, "NODE", &to_id]));
        ids.push(queued.join().unwrap());
    });
    service.reload(&per_user(MANY));
    assert_eq!(site.webhook.accepted_ids(2), ids);
}

#[test]
fn a_call_of_a_later_release_is_left_alone_and_a_damaged_one_is_set_aside() {
    let mut site = Site::redis();
    let service = site.start(&per_user(ONE), &[]);
    let [newer, damaged] = ["ada", "bob"].map(|user| {
        service.admit(user);
        service.enqueue(user)
    });
    let sound = service.enqueue("bob");
    site.server().cli(&["HSET", "rl1:{overflow}:calls", &newer, "\u{63}new", &damaged, "\u{1}\u{7f}"]);
    wait_until("the warning", || service.process.stderr().contains("a later release queued this call"));
    service.reload(&per_user(MANY));

    assert_eq!(site.webhook.accepted_ids(1), [sound]);
    service.wait_for_figure("depth", 1);
    assert_eq!(service.admin("/api/dead-letters").json()["dead_letters"][0]["id"], damaged);
    assert_eq!(site.server().cli(&["HGET", "rl1:{overflow}:calls", &newer]), "\u{63}new");
}
