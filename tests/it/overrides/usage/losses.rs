//! Usage through kills, outages, failovers and a Redis that loses data.

use std::{path::Path, time::Duration};

use ratelimitd::{RedisConfig, RedisLimiter};
use tokio::time::sleep;

use super::*;
use crate::support::{TIMEOUT, clock::FakeClock, relay::Relay};

fn in_folder(builder: Builder, folder: &Path) -> Builder {
    builder.env("RATELIMITD_STATE_DIR", folder)
}

fn export(service: &Service) -> Value {
    admin(service, "GET", "/api/usage?domain=saas", None).json()
}

/// Waits for a complete export, and returns its rows.
#[track_caller]
fn whole_usage(service: &Service) -> Vec<String> {
    wait_until("a complete export", || export(service)["complete"] == true);
    usage(service, "")
}

fn admitted(service: &Service, calls: usize) -> usize {
    let codes = service.grpc().codes(&request("saas", &["customer=c1"]), calls);
    codes.into_iter().filter(|code| *code == Code::Ok).count()
}

fn stop(mut service: Service) -> Option<i32> {
    service.process.signal(Signal::TERM);
    service.process.wait().code
}

fn cut(relay: &Relay, service: &Service) {
    relay.cut();
    wait_until("the outage", || service.metrics().value("ratelimitd_store_degraded", &[]) == 1.0);
}

#[test]
fn after_each_kill_a_counter_is_at_its_record_and_a_reset_stays_a_reset() {
    let folder = temp_dir();
    let start = || in_folder(Service::builder().rules(&rules("")), folder.path()).start();
    assert_eq!([(); 4].map(|()| admitted(&start(), 40)), [40, 40, 20, 0]);
    ask(&start(), &["reset", "saas", "customer=c1"], "").success();
    assert_eq!([(); 2].map(|()| admitted(&start(), 70)), [70, 30]);
    assert_eq!(whole_usage(&start()), ["customer=c1 200 100"]);
}

#[test]
fn a_counter_that_redis_has_lost_and_no_replica_remembers_comes_back_from_its_record() {
    let redis = Redis::start();
    let start = || {
        let service = current(on_redis(&redis, &rules("")));
        wait_until("a complete export", || export(&service)["complete"] == true);
        service
    };
    let leave_and_lose = |service| {
        assert_eq!(stop(service), Some(0));
        let keys: Vec<_> = redis.keys().into_iter().filter(|key| key.contains("customer=c1")).collect();
        assert!(!keys.is_empty());
        keys.iter().for_each(|key| assert_eq!(redis.cli(&["DEL", key]), "1"));
    };
    let served = [(); 3].map(|()| {
        let service = start();
        let served = admitted(&service, 40);
        leave_and_lose(service);
        served
    });
    assert_eq!(served, [40, 40, 20]);

    let service = start();
    ask(&service, &["reset", "saas", "customer=c1"], "").success();
    assert!(charge(&service, "c1", 95));
    leave_and_lose(service);
    let service = start();
    assert_eq!(admitted(&service, 10), 5);
    assert_eq!(whole_usage(&service), ["customer=c1 200 25"]);
}

#[test]
fn a_short_retention_deletes_no_record_that_was_written_with_a_long_one() {
    let redis = Redis::start();
    let rules = rules("").replace("year, unit_multiplier: 10", "second");
    let lasting = current(on_redis(&redis, &rules));
    assert!(charge(&lasting, "kept", 1));
    let hasty = current(on_redis(&redis, &rules).args(["--usage-retention", "1s"]));
    assert!(charge(&hasty, "gone", 1));
    let has = |customer| redis.cli(&["HKEYS", "rl1:{usage:0}:data"]).contains(customer);
    assert!(has("=gone"));
    wait_until("the sweep", || !has("=gone"));
    for service in [&lasting, &hasty] {
        assert_eq!(usage(service, "period=all"), ["customer=kept 1 0"]);
    }
}

#[test]
fn a_replica_whose_clock_is_a_year_ahead_deletes_nothing_and_bills_to_the_true_month() {
    let true_time = FakeClock::at("2027-01-15T12:00:00Z");
    let redis = true_time.redis();
    let rules = rules("").replace("year, unit_multiplier: 10", "month, timezone: UTC");
    let service = current(true_time.service(on_redis(&redis, &rules)));
    assert!(charge(&service, "c1", 7));
    let ahead = FakeClock::at("2028-01-15T12:00:00Z");
    let hasty = current(ahead.service(on_redis(&redis, &rules)));
    wait_until("its sweep", || hasty.metrics().value("ratelimitd_usage_records", &[]) == 1.0);
    assert!(charge(&hasty, "c1", 1));
    assert_eq!(whole_usage(&hasty), ["customer=c1 8 0"]);
    assert_eq!(stop(hasty), Some(0));
    assert_eq!(whole_usage(&service), ["customer=c1 8 0"]);
    assert_eq!(usage(&service, "period=2027-01"), ["customer=c1 8 0"]);
}

#[test]
fn hits_that_were_served_while_the_clock_was_ahead_are_billed_to_the_true_month() {
    let clock = FakeClock::at("2027-01-31T20:00:00Z");
    let rules = rules("").replace("year, unit_multiplier: 10", "month, timezone: UTC");
    let service = clock.service(Service::builder().rules(&rules)).start();
    assert!(charge(&service, "c1", 1));
    clock.step_to("2027-02-01T10:00:00Z");
    assert!(charge(&service, "c1", 2));
    clock.step_to("2027-01-31T20:01:00Z");
    assert!(charge(&service, "c1", 4));
    wait_until("one row", || usage(&service, "period=all") == ["customer=c1 7 0"]);
    assert_eq!(usage(&service, "period=2027-01"), ["customer=c1 7 0"]);
}

#[test]
fn a_planned_failover_loses_no_hit() {
    let master = Redis::start();
    let replica = master.replica();
    let sentinel = master.sentinel("");
    let url = format!("redis+sentinel://{}/main", sentinel.address());
    let rules = rules("").replace("100", "1000000");
    let services = [(); 2].map(|()| current(on_redis(&master, &rules).env("RATELIMITD_STORE", &url)));
    let mut served = 0;
    let mut press = || served += services.iter().map(|service| admitted(service, 10)).sum::<usize>();
    wait_until("the failover to begin", || {
        press();
        sentinel.cli(&["SENTINEL", "FAILOVER", "main"]) == "OK"
    });
    wait_until("the new master", || {
        press();
        services.iter().all(|service| !service.logged("Redis has a new master").is_empty())
    });
    assert_eq!(whole_usage(&services[0]), [format!("customer=c1 {served} 0")]);
    assert_eq!(usage(&current(on_redis(&replica, &rules)), ""), [format!("customer=c1 {served} 0")]);
}

#[test]
fn a_replica_that_stops_in_an_outage_delivers_its_hits_at_its_next_start() {
    let redis = Redis::start();
    let relay = Relay::to(redis.address());
    let folder = temp_dir();
    let start = || {
        let builder = on_redis(&redis, &rules("")).env("RATELIMITD_STORE", relay.url());
        current(in_folder(builder, folder.path()).args(["--shutdown-timeout", "1s"]))
    };
    let service = start();
    assert_eq!(admitted(&service, 5), 5);
    cut(&relay, &service);
    assert_eq!(admitted(&service, 20), 20);
    assert_eq!(stop(service), Some(1));
    relay.delay(Duration::ZERO);
    for _ in 0..2 {
        assert_eq!(whole_usage(&start()), ["customer=c1 25 0"]);
    }
}

#[test]
fn after_a_kill_in_an_outage_the_counter_gets_the_hits_of_both_processes() {
    let redis = Redis::start();
    let relay = Relay::to(redis.address());
    let folder = temp_dir();
    let builder = || {
        let builder = on_redis(&redis, &rules("")).env("RATELIMITD_STORE", relay.url());
        in_folder(builder, folder.path()).args(["--snapshot-interval", "1h"])
    };
    let killed = current(builder());
    assert_eq!(admitted(&killed, 5), 5);
    cut(&relay, &killed);
    assert_eq!(admitted(&killed, 50), 50);
    drop(killed);

    let service = builder().start();
    assert_eq!(admitted(&service, 30), 30);
    relay.delay(Duration::ZERO);
    assert_eq!(whole_usage(&service), ["customer=c1 85 0"]);
    let peek = request("saas", &["customer=c1"]).costing(0);
    wait_until("the counter to have them all", || {
        service.grpc().call(&peek).statuses[0].limit_remaining == 15
    });
    assert_eq!(admitted(&service, 20), 15);
}

#[test]
fn replicas_put_back_what_redis_has_lost_and_the_export_says_if_more_is_missing() {
    let redis = Redis::start();
    let folder = temp_dir();
    let start = || current(on_redis(&redis, &rules("")));
    let start_in_folder = || current(in_folder(on_redis(&redis, &rules("")), folder.path()));
    let living = [start(), start()];
    let stopping = start_in_folder();
    assert_eq!([&living[0], &living[1], &stopping].map(|service| admitted(service, 10)), [10; 3]);
    for loss in [&["FLUSHALL"][..], &["DEL", "rl1:{usage:0}:data"], &["DEL", "rl1:{usage:0}:index"]] {
        assert_eq!(whole_usage(&living[0]), ["customer=c1 30 0"]);
        redis.cli(loss);
    }
    assert_eq!(stop(stopping), Some(0));
    assert_eq!(whole_usage(&living[0]), ["customer=c1 30 0"]);

    redis.cli(&["FLUSHALL"]);
    let page = export(&living[0]);
    assert_eq!([&page["complete"], &page["usage"][0]["used"]], [&json!(false), &json!(20)]);
    assert!(page["warning"].as_str().unwrap().contains("Redis had lost records"), "{page}");
    let _returned = start_in_folder();
    assert_eq!(whole_usage(&living[0]), ["customer=c1 30 0"]);
}

#[test]
fn while_a_replica_is_cut_off_exports_say_so_and_a_refund_through_another_counts() {
    let redis = Redis::start();
    let relay = Relay::to(redis.address());
    let near = current(on_redis(&redis, &rules("")));
    let far = current(on_redis(&redis, &rules("")).env("RATELIMITD_STORE", relay.url()));
    assert!(charge(&near, "c1", 1));
    cut(&relay, &far);
    assert!(charge(&far, "c1", 50));
    let mut refund = request("saas", &["customer=c1"]).costing(20);
    refund.descriptors[0].is_negative_hits = true;
    near.grpc().call(&refund);

    let page = export(&near);
    assert!(page["complete"] == false && page["warning"].as_str().unwrap().contains("silent"), "{page}");
    let csv = admin(&near, "GET", "/api/usage?domain=saas&format=csv", None);
    assert!(csv.header("x-ratelimitd-incomplete").contains("silent"));
    for format in [&[][..], &["--csv"], &["--json"]] {
        let ended = ask(&near, &[&["usage", "saas"], format].concat(), "");
        assert!(ended.stdout.contains("customer=c1") && ended.stderr.contains("silent"), "{ended:?}");
        assert_eq!(ended.code, Some(1));
    }
    ask(&near, &["usage", "saas", "--period", "2001-01"], "").success();

    relay.delay(Duration::ZERO);
    assert_eq!(whole_usage(&near), ["customer=c1 31 0"]);
    assert_eq!(export(&near).get("warning"), None);
    ask(&near, &["usage", "saas", "--csv"], "").success();
}

#[test]
fn a_call_does_not_wait_for_the_backlog_of_an_outage() {
    let redis = Redis::start();
    let relay = Relay::to(redis.address());
    let service = current(on_redis(&redis, &rules("")).env("RATELIMITD_STORE", relay.url()));
    cut(&relay, &service);
    let client = service.grpc();
    for hundred in 0..100 {
        let customers: Vec<_> = (0..100).map(|number| format!("customer={hundred}.{number}")).collect();
        client.call(&request("saas", &customers.iter().map(String::as_str).collect::<Vec<_>>()));
    }
    // The backlog takes fifty trips.
    relay.delay(Duration::from_millis(200));
    let records = || redis.cli(&["ZLEXCOUNT", "rl1:{usage:0}:index", "(r", "(s"]).parse::<u64>().unwrap();
    wait_until("Redis to be used again", || {
        records() > 0 && service.metrics().value("ratelimitd_store_degraded", &[]) == 0.0
    });
    assert!(charge(&service, "c1", 1));
    assert!(records() < 10_000 && redis.cli(&["HKEYS", "rl1:{usage:0}:data"]).contains("=c1"));
    relay.delay(Duration::ZERO);
    wait_until("the backlog", || records() == 10_001);
}

#[test]
fn usage_moves_from_a_state_folder_to_redis_once() {
    let redis = Redis::start();
    let folder = temp_dir();
    let alone = || in_folder(Service::builder().rules(&rules("")), folder.path()).start();
    let service = alone();
    assert_eq!(admitted(&service, 30), 30);
    assert_eq!(stop(service), Some(0));
    assert_eq!(admitted(&alone(), 30), 30);

    let other = current(on_redis(&redis, &rules("")));
    assert_eq!(admitted(&other, 1), 1);
    for _ in 0..2 {
        let moved = current(in_folder(on_redis(&redis, &rules("")), folder.path()));
        assert_eq!(whole_usage(&moved), ["customer=c1 61 0"]);
        assert_eq!(stop(moved), Some(0));
    }
    assert_eq!(whole_usage(&other), ["customer=c1 61 0"]);
}

#[test]
fn after_a_move_to_redis_is_rolled_back_the_export_says_what_it_lacks() {
    let redis = Redis::start();
    let relay = Relay::to(redis.address());
    relay.cut();
    let folder = temp_dir();
    let alone = || in_folder(Service::builder().rules(&rules("")), folder.path()).start();
    assert_eq!(admitted(&alone(), 30), 30);
    let moving = in_folder(on_redis(&redis, &rules("")).env("RATELIMITD_STORE", relay.url()), folder.path());
    let moving = moving.spawn();
    wait_until("the move", || moving.process.stderr().contains("usage moves to Redis"));
    drop(moving);

    let export = export(&alone());
    assert!(export["complete"] == false && export.to_string().contains("was used with Redis"), "{export}");
    assert_eq!(
        whole_usage(&current(in_folder(on_redis(&redis, &rules("")), folder.path()))),
        ["customer=c1 30 0"]
    );
}

#[test]
fn another_prefix_gets_nothing_that_was_stored_under_the_first() {
    let redis = Redis::start();
    let folder = temp_dir();
    for prefix in ["staging:", "live:"] {
        let service =
            current(in_folder(on_redis(&redis, &rules("")), folder.path()).args(["--redis-prefix", prefix]));
        assert_eq!(admitted(&service, 3), 3);
        assert_eq!(whole_usage(&service), ["customer=c1 3 0"]);
        assert_eq!(stop(service), Some(0));
    }
}

#[test]
fn a_changed_bit_in_the_file_is_mended_and_after_worse_damage_the_export_says_so() {
    let folder = temp_dir();
    let start = || in_folder(Service::builder().rules(&rules("")), folder.path()).start();
    let service = start();
    assert!((0..200).all(|number| charge(&service, &format!("c{number:03}"), 2)));
    assert_eq!(stop(service), Some(0));
    let start_with_damage = |bits: u8| {
        let path = folder.path().join("usage.redb");
        let mut bytes = std::fs::read(&path).unwrap();
        for at in memchr::memmem::find_iter(&bytes.clone(), b"customer=c123") {
            bytes[at + 9] ^= bits;
        }
        std::fs::write(&path, bytes).unwrap();
        start()
    };

    let service = start_with_damage(0b1);
    assert_eq!(export(&service)["complete"], true);
    assert_eq!(usage(&service, "match=customer=c123"), ["customer=c123 2 0"]);
    assert_eq!(stop(service), Some(0));

    let service = start_with_damage(0b111);
    let page = export(&service);
    assert!(page["complete"] == false && page["warning"].as_str().unwrap().contains("damaged"), "{page}");
    let rows = usage(&service, "page_size=1000");
    assert!((100..200).contains(&rows.len()), "{rows:?}");
    assert!(rows.iter().all(|row| row.starts_with("customer=c") && row.ends_with(" 2 0")), "{rows:?}");
    assert!(folder.path().join("usage.redb.damaged").exists());
}

#[test]
fn the_library_on_redis_is_metered() {
    let redis = Redis::start();
    let service = current(on_redis(&redis, &rules("")));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for is_closed in [true, false] {
        runtime.block_on(async {
            let config = RedisConfig::default().timeout(TIMEOUT);
            let rules = Rules::from_yaml(&rules("")).unwrap();
            let limiter = RedisLimiter::connect_with_config(&redis.url(), rules, config).await.unwrap();
            while limiter.trouble().is_some() {
                sleep(Duration::from_millis(20)).await;
            }
            let verdict = limiter.check("saas", &[Descriptor::new([("customer", "c1")]).with_hits(60)]).await;
            assert_eq!(verdict.admitted, is_closed);
            assert!(!is_closed || limiter.close().await);
        });
    }
    wait_until("the dropped limiter to leave", || {
        runtime.block_on(async { sleep(Duration::from_millis(500)).await });
        export(&service)["complete"] == true
    });
    assert_eq!(usage(&service, ""), ["customer=c1 60 60"]);
}
