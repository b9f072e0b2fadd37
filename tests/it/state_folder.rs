//! The state folder: which one a service has, and what it does with one that is read-only, full or damaged.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use crate::support::{
    grpc::{Code, request},
    http::{self, Reply},
    process::Signal,
    redis::Redis,
    service::{Builder, Service},
    temp_dir, tool, wait_until, write_file,
};

const PLAIN: &str = "{domain: saas, descriptors: [{key: user, rate_limit: {name: yearly, unit: year, requests_per_unit: 3}}]}";

const AT_RISK: &str = "rules are metered, but usage can be lost";

fn metered() -> String {
    PLAIN.replace("3}", "3, metered: true}")
}

fn in_folder(folder: &Path) -> Builder {
    Service::builder().rules(&metered()).env("RATELIMITD_STATE_DIR", folder)
}

fn is_admitted(service: &Service, user: &str) -> bool {
    service.grpc().call(&request("saas", &[&format!("user={user}")])).overall_code() == Code::Ok
}

fn block(service: &Service, user: &str) -> Reply {
    let body = json!({"domain": "saas", "match": format!("user={user}"), "mode": "block"}).to_string();
    http::send("PUT", service.address("admin"), &format!("/api/overrides/{user}"), &[], Some(body.as_bytes()))
}

fn api(service: &Service, path: &str) -> Value {
    http::get(service.address("admin"), &format!("/api/{path}"), &[]).json()
}

fn folder_of(service: &Service) -> PathBuf {
    service.logged("state folder")[0]["folder"].as_str().unwrap().into()
}

/// Blocks `mallory`, spends two of `adalovelace`'s three hits, and stops.
fn use_and_stop(mut service: Service) {
    assert_eq!(block(&service, "mallory").status, 200);
    assert!(is_admitted(&service, "adalovelace") && is_admitted(&service, "adalovelace"));
    service.process.signal(Signal::TERM);
    service.process.wait().success();
}

#[track_caller]
fn assert_has_what_was_kept(service: &Service) {
    let usage = api(service, "usage?domain=saas");
    assert_eq!(usage["usage"][0]["used"], 2, "{usage}");
    assert!(usage.to_string().contains("adalovelace"), "{usage}");
    let admitted = ["mallory", "adalovelace", "adalovelace"].map(|user| is_admitted(service, user));
    assert_eq!(admitted, [false, true, false]);
}

#[test]
fn with_no_flags_a_restart_keeps_everything_and_other_services_get_other_folders() {
    let home = temp_dir();
    let start = |rules: &str| {
        write_file(&home.path().join(rules), metered());
        let builder = Service::builder().env("HOME", home.path()).env("XDG_STATE_HOME", "");
        builder.env("RATELIMITD_RULES", home.path().join(rules)).start()
    };
    let first = start("one.yaml");
    let folder = folder_of(&first);
    assert_eq!(folder.parent().unwrap(), home.path().join(".local/state/ratelimitd"));
    assert!(!first.process.stderr().contains(AT_RISK));
    use_and_stop(first);

    let again = start("one.yaml");
    assert_has_what_was_kept(&again);
    // The second has the same address, since both ask for any port.
    for other in [start("other.yaml"), start("one.yaml")] {
        assert!(folder_of(&other) != folder && is_admitted(&other, "mallory"));
    }
}

#[test]
fn none_keeps_nothing_and_says_so() {
    let service = in_folder(Path::new("none")).start();
    assert!(block(&service, "mallory").json()["warning"].as_str().unwrap().contains("will not outlive"));
    assert!(!service.path("none").exists() && !service.path(".state").exists());
    assert!(service.process.stderr().contains(AT_RISK));
    assert!(api(&service, "status")["store"]["warning"].as_str().unwrap().contains("no persistence"));
}

#[test]
fn without_a_default_folder_it_limits_and_refuses_what_would_be_lost_unless_it_has_redis() {
    let homeless = |rules: &str| Service::builder().rules(rules).env("XDG_STATE_HOME", "/dev/null");
    let service = homeless(PLAIN).start();
    assert_eq!([(); 4].map(|()| is_admitted(&service, "ada")), [true, true, true, false]);
    let refused = block(&service, "mallory");
    assert!(refused.status == 400 && refused.body.contains("set --state-dir"), "{refused:?}");
    let ended = homeless(&metered()).run_to_exit();
    assert!(ended.code == Some(1) && ended.stderr.contains("--state-dir none accepts the loss"), "{ended:?}");

    let redis = Redis::start();
    let service = homeless(&metered()).args(["--store", &redis.url(), "--redis-timeout", "30s"]).start();
    wait_until("a write", || block(&service, "mallory").status == 200);
}

#[test]
fn a_folder_that_is_read_only_or_full_is_read_and_an_empty_one_is_a_mistake() {
    let folder = temp_dir();
    use_and_stop(in_folder(folder.path()).start());
    let service = in_folder(folder.path()).run_by(tool("prlimit").arg("--fsize=8000:")).start();
    assert_has_what_was_kept(&service);
    assert_eq!(block(&service, "eve").status, 503);
    drop(service);

    let folder = temp_dir();
    use_and_stop(in_folder(folder.path()).start());
    let empty = temp_dir();
    let files = fs::read_dir(&folder).unwrap().map(|file| file.unwrap().path());
    for path in files.chain([folder.path().into(), empty.path().into()]) {
        fs::set_permissions(path, Permissions::from_mode(0o500)).unwrap();
    }
    // Root may write anywhere, so it runs as another user.
    let as_a_user = |folder| in_folder(folder).run_by(tool("unshare").arg("--map-user=65532"));
    let service = as_a_user(folder.path()).start();
    assert_has_what_was_kept(&service);
    assert_eq!(block(&service, "eve").status, 503);
    let ended = as_a_user(empty.path()).run_to_exit();
    assert!(ended.code == Some(1) && ended.stderr.contains("fsGroup"), "{ended:?}");
    fs::set_permissions(&folder, Permissions::from_mode(0o700)).unwrap();
}

#[test]
fn a_changed_bit_is_logged_and_blocks_or_bills_nobody_else() {
    let folder = temp_dir();
    use_and_stop(in_folder(folder.path()).start());
    for (name, caller) in [("overrides.redb", &b"user=mallory"[..]), ("usage.redb", b"adalovelace")] {
        let path = folder.path().join(name);
        let mut bytes = fs::read(&path).unwrap();
        for page in bytes.chunks_mut(4_096) {
            if let Some(start) = page.windows(caller.len()).position(|text| text == caller) {
                page[start + caller.len() - 1] ^= 1;
            }
        }
        fs::write(path, bytes).unwrap();
    }
    let service = in_folder(folder.path()).start();
    assert_eq!(
        service.logged("a state file is damaged; it is set aside, and what is sound in it is kept").len(),
        2
    );
    assert!(
        ["overrides", "usage"].iter().all(|name| folder.path().join(format!("{name}.redb.damaged")).exists())
    );
    assert_has_what_was_kept(&service);
    assert!(is_admitted(&service, "mallorx"));
}

#[test]
fn a_redis_that_can_lose_usage_is_named_while_rules_are_metered() {
    let warning = |rules: &str, args: &[&str], wanted: Option<&str>| {
        let redis = Redis::start_with(args);
        let service = Service::builder().rules(rules).args(["--store", &redis.url()]).start();
        let shown = || api(&service, "status")["store"]["warning"].as_str().map(str::to_owned);
        match wanted {
            Some(words) => wait_until(words, || {
                shown()
                    .is_some_and(|shown| shown.ends_with(words) && service.process.stderr().contains(&shown))
            }),
            None => assert_eq!(shown(), None),
        }
    };
    warning(&metered(), &[], Some("lost: Redis has no persistence (set `appendonly yes`)"));
    warning(
        &metered(),
        &["--appendonly", "yes", "--maxmemory", "100mb", "--maxmemory-policy", "volatile-lru"],
        Some("lost: Redis evicts keys when it is full (set `maxmemory-policy noeviction`)"),
    );
    warning(&metered(), &["--appendonly", "yes"], None);
    warning(PLAIN, &[], None);
}
