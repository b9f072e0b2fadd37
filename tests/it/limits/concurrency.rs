//! Slots, and the tokens that free them.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::json;

use super::*;
use crate::support::frames::{Frames, Gathering};
use crate::support::{
    redis::{Cluster, Redis, Twemproxy},
    temp_dir, write_file,
};

const RULES: &str = "
    domain: d
    descriptors:
      - {key: user, rate_limit: {algorithm: concurrency, max_in_flight: 2, lease: 1h}}
      - {key: model, rate_limit: {name: all, count_by: [], algorithm: concurrency, max_in_flight: 10, lease: 1h}}
      - {key: log, rate_limit: {algorithm: sliding_window_log, unit: day, requests_per_unit: 5}}";

fn one_token_frees_all_its_slots_once(first: &Service, second: &Service) {
    let both = request("d", &["user=ada", "model=big"]);
    let tokens = [first, second].map(|service| lease_of(&service.grpc().call(&both)).unwrap());
    let refused = first.grpc().call(&both);
    assert_eq!((refused.overall_code(), lease_of(&refused)), (Code::OverLimit, None));
    let limit = refused.statuses[0].current_limit.as_ref().unwrap();
    assert_eq!((limit.requests_per_unit, limit.unit), (2, 0));
    assert!(command(second, "counters", "user=ada").contains("2 in flight, 0 free"));

    for _ in 0..2 {
        release(second, &tokens[0]);
        assert_eq!([free(first, "user=ada"), free(first, "model=small")], [1, 9]);
    }
    assert_eq!([leases(second, "released"), leases(second, "unknown")], [1.0, 1.0]);
    assert_eq!(command(first, "reset", "user=ada"), "reset 1 counter\n");
    assert_eq!(free(second, "user=ada"), 2);
}

#[test]
fn a_token_frees_its_slots_in_memory_and_on_any_replica() {
    let alone = Service::with_rules(RULES);
    one_token_frees_all_its_slots_once(&alone, &alone);

    let (redis, cluster, proxy) = (Redis::start(), Cluster::start(), Twemproxy::start());
    for (url, args) in [(redis.url(), &[][..]), (cluster.url(), &[]), (proxy.url(), &["--redis-proxy"])] {
        let [first, second] = [(); 2].map(|()| connected(on_redis(RULES, &url).args(args)));
        one_token_frees_all_its_slots_once(&first, &second);
    }
}

#[test]
fn a_forged_token_changes_nothing_in_redis() {
    let redis = Redis::start();
    let service = connected(on_redis(RULES, &redis.url()));
    let real = URL_SAFE_NO_PAD.decode(&take(&service, "user=ada")[2..]).unwrap();
    let (id, lines) = real.split_at(16);
    let member = format!("{:032x}:1", u128::from_be_bytes(id.try_into().unwrap()));
    let others = ["rl1:{d,log=ada}:sl:86400", "rl1:{d,user=ada}:cc:0:paid", "theirs:{d}:cc:0"];
    others.iter().for_each(|key| drop(redis.cli(&["ZADD", key, "1", &member])));
    let contents = || Vec::from_iter(redis.keys().iter().map(|key| redis.cli(&["ZRANGE", key, "0", "-1"])));
    let before = contents();

    let token = |id: &[u8], lines: &[u8]| format!("1.{}", URL_SAFE_NO_PAD.encode([id, lines].concat()));
    release(&service, &token(&[7; 16], lines));
    release(&service, &token(id, b"2 rl1:{d,user=ada}:cc:0\n"));
    release(&service, &token(id, b"1 rl1:{d,user=nobody}:cc:0\n"));
    others.iter().for_each(|key| release(&service, &token(id, format!("1 {key}\n").as_bytes())));
    assert_eq!((contents(), leases(&service, "unknown")), (before, 6.0));
}

#[test]
fn slots_and_their_tokens_outlast_a_flood_of_fresh_keys_and_a_restart() {
    let folder = temp_dir();
    let builder = Service::builder().rules(RULES).env("RATELIMITD_STATE_DIR", folder.path());
    let service = builder.args(["--max-counters", "50"]).start();
    let tokens = [(); 2].map(|()| take(&service, "user=ada"));
    flood(&service, "log", 1_000, 1);
    flood(&service, "user", 1_000, 1);
    assert_eq!(free(&service, "user=ada"), 0);
    stop(service);

    let service = with_state_dir(RULES, folder.path());
    assert_eq!(free(&service, "user=ada"), 0);
    release(&service, &tokens[1]);
    assert_eq!(free(&service, "user=ada"), 1);
}

#[test]
fn a_replica_goes_on_from_the_slots_it_saw_and_tells_redis_later() {
    let mut redis = Redis::start();
    let undivided = || connected(on_redis(RULES, &redis.url()).args(["--expected-replicas", "1"]));
    let [first, second] = [(); 2].map(|()| undivided());
    let (from_first, _) = (take(&first, "user=ada"), take(&second, "user=ada"));
    redis.cli(&["SAVE"]);
    redis.kill();

    assert!(!is_admitted(&second, "user=ada"));
    release(&second, &from_first);
    assert_eq!(free(&second, "user=ada"), 1);
    let (_kept, crossing) = (take(&first, "user=bo"), take(&first, "user=bo"));
    assert!(!is_admitted(&first, "user=bo"));
    release(&second, &crossing);

    redis.restart();
    let observer = connected(on_redis(RULES, &redis.url()));
    wait_until("Redis to be told", || [free(&observer, "user=ada"), free(&observer, "user=bo")] == [1, 1]);
}

#[test]
fn a_slow_redis_ends_up_with_the_slots_that_were_handed_out() {
    let redis = Redis::start();
    let service = connected(on_redis(RULES, &redis.url()).env("RATELIMITD_REDIS_TIMEOUT", "500ms"));
    assert_eq!(free(&service, "user=ada"), 2);
    redis.signal(Signal::STOP);
    let (_kept, ended) = (take(&service, "user=ada"), take(&service, "user=ada"));
    assert!(!is_admitted(&service, "user=ada"));
    release(&service, &ended);
    redis.signal(Signal::CONT);

    let observer = connected(on_redis(RULES, &redis.url()));
    wait_until("Redis to agree", || free(&observer, "user=ada") == 1);
}

#[test]
fn a_replay_holds_each_slot_for_the_duration_in_the_log() {
    let folder = temp_dir();
    write_file(&folder.path().join("rules.yaml"), RULES);
    // A request each second, of 2.5 seconds: two in three find a slot.
    let formats: [fn(String) -> String; 5] = [
        |time| {
            format!(r#"[{time}] "GET / HTTP/1.1" 200 - 0 5 2500 2499 "-" "curl" "id" "shop" "10.0.0.1:80""#)
        },
        |time| json!({"start_time": time, "method": "GET", "duration": 2500}).to_string(),
        |time| json!({"time": time, "method": "GET", "request_time": "2.500"}).to_string(),
        |time| {
            json!({"ts": time, "request": {"method": "GET", "proto": "HTTP/1.1"}, "duration": 2.5})
                .to_string()
        },
        |time| json!({"StartUTC": time, "RequestMethod": "GET", "Duration": 2_500_000_000_u64}).to_string(),
    ];
    let replay = |line: fn(String) -> String| {
        let log: String =
            (0..9).map(|second| line(format!("2030-01-01T00:00:0{second}.000Z")) + "\n").collect();
        let mut command = ratelimitd();
        command.args(["replay", "--json", "--descriptor", "user=ada", "--rules"]).arg(folder.path()).arg("-");
        serde_json::from_str::<Value>(&run(&mut command, &log).success()).unwrap()
    };
    for line in formats {
        let report = replay(line);
        assert_eq!(report["refused"], 3, "{report}");
    }
    let report = replay(|time| json!({"time": time, "method": "GET"}).to_string());
    assert!(report["warnings"].to_string().contains("9 lines had no duration"), "{report}");
}

#[test]
fn a_replay_names_the_limit_as_explain_does() {
    let folder = temp_dir();
    let limits = "[{algorithm: concurrency, max_in_flight: 2, lease: 1h}, \
                  {name: trial, algorithm: concurrency, max_in_flight: 1, dry_run: true}]";
    let (rules, page) = (folder.path().join("rules.yaml"), folder.path().join("report.html"));
    write_file(&rules, format!("{{domain: d, descriptors: [{{key: user, rate_limits: {limits}}}]}}"));
    let log = format!("{}\n", json!({"start_time": "2030-01-01T00:00:00Z", "duration": 900})).repeat(3);
    let replay = |args: &[&str]| {
        let mut command = ratelimitd();
        command.args(["replay", "--descriptor", "user=ada", "--suggest", "100", "--rules"]).arg(&rules);
        run(command.args(args).arg("-"), &log).success()
    };

    let explained = run(ratelimitd().args(["explain", "d", "user=ada", "--rules"]).arg(&rules), "").success();
    let text = replay(&["--html", page.to_str().unwrap()]);
    for report in [text, std::fs::read_to_string(&page).unwrap()] {
        for words in ["2 in flight, lease 1h", "trial: 1 in flight, lease 5m, dry run"] {
            assert!(explained.contains(words) && report.contains(words), "{explained}{report}");
        }
        assert!(report.contains("dry run of 1 in flight") && report.contains("3 in flight"), "{report}");
        assert!((1..=3).all(|slots| !report.contains(&format!("{slots} per second"))), "{report}");
    }
    let limit = &serde_json::from_str::<Value>(&replay(&["--json"])).unwrap()["rules"][0]["limits"][0];
    assert_eq!((&limit["max_in_flight"], &limit["suggested"]), (&2.into(), &3.into()));
    assert_eq!((limit.get("unit"), limit.get("requests_per_unit")), (None, None));
}

#[test]
fn on_redis_a_call_does_not_overtake_the_release_that_came_before_it() {
    let redis = Redis::start();
    let rules =
        "{domain: d, descriptors: [{key: user, rate_limit: {algorithm: concurrency, max_in_flight: 1}}]}";
    for (setup, args) in [("direct", &[][..]), ("proxy", &["--redis-proxy"])] {
        let service = connected(on_redis(rules, &redis.url()).args(args));
        let mut gateway = Frames::over(Gathering::to(service.address("grpc")));
        for number in 0..10 {
            let user = format!("user={setup}{number}");
            gateway.start_call(&request("d", &[&format!("ratelimitd.lease={}", take(&service, &user))]));
            assert_eq!(gateway.call(&request("d", &[&user])), Some(Code::Ok), "{user}");
        }
    }
}
