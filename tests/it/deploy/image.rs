//! The image's own files as the root folder, entered as a container engine would. It needs user namespaces.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf, process::Command};

use serde_json::Value;
use tempfile::TempDir;

use super::manifests::items;
use crate::support::{
    grpc::{Code, request},
    process::run,
    project_file, project_path,
    redis::Redis,
    service::{Builder, Service},
    temp_dir, tool, wait_until, write_file,
};

/// Only these keep the service on loopback, and its log readable, whichever variables it reads.
const CONTAINED: &str = "RATELIMITD_GRPC=127.0.0.1:0 RATELIMITD_HTTP=127.0.0.1:0 RATELIMITD_ADMIN=127.0.0.1:0
                         RATELIMITD_LOG_FORMAT=json RATELIMITD_LOG_LEVEL=info RATELIMITD_THREADS=2 USE_STATSD=false";

const RULES: &str =
    "{domain: shop, descriptors: [{key: user, rate_limit: {unit: day, requests_per_unit: 1}}]}";

struct Image(TempDir);

impl Image {
    fn new() -> Self {
        let root = temp_dir();
        let mut script = Command::new(project_path("scripts/image-files"));
        run(script.arg(env!("CARGO_BIN_EXE_ratelimitd")).arg(root.path()), "").success();
        Self(root)
    }

    fn path(&self, inside: &str) -> PathBuf {
        self.0.path().join(inside.trim_start_matches('/'))
    }

    /// As in a pod, an empty `command` stands for the entry point. All three are split at spaces.
    fn container(&self, command: &str, args: &str, variables: &str) -> Command {
        let dockerfile = project_file("Dockerfile");
        let instruction = |name| dockerfile.lines().rev().find_map(|line| line.strip_prefix(name));
        assert_eq!([instruction("CMD "), instruction("ENV ")], [None; 2], "these are not imitated");
        let [entry_point]: [String; 1] = serde_json::from_str(instruction("ENTRYPOINT ").unwrap()).unwrap();

        let mut unshare = tool("unshare");
        unshare.args(["--map-user=65532", "--map-group=65532", "--root"]).arg(self.0.path());
        unshare.args(["--wd", instruction("WORKDIR ").unwrap()]);
        unshare.arg(if command.is_empty() { &entry_point } else { command }).args(args.split_whitespace());
        let pairs = [CONTAINED, variables].into_iter().flat_map(str::split_whitespace);
        unshare.env_clear().env("PATH", "/usr/bin:/bin").envs(pairs.map(|it| it.split_once('=').unwrap()));
        unshare
    }

    #[track_caller]
    fn serve(&self, command: &str, args: &str, variables: &str) -> Service {
        Builder::of(self.container(command, args, variables), temp_dir()).start()
    }
}

fn has_warned(service: &Service, words: &str) -> bool {
    service.log().iter().any(|line| line["level"] == "WARN" && line.to_string().contains(words))
}

#[test]
fn a_container_written_for_the_go_service_has_its_rules_and_its_redis() {
    let (image, redis) = (Image::new(), Redis::start());
    let counts_in_redis = |command, args, rules: &str| {
        redis.cli(&["FLUSHALL"]);
        let variables = format!("REDIS_SOCKET_TYPE=tcp REDIS_URL={} {rules}", redis.address());
        let service = image.serve(command, args, &variables);
        wait_until(&format!("a count in Redis with {command:?} {args:?} {rules:?}"), || {
            service.grpc().call(&request("shop", &["user=ada"]));
            redis.keys().iter().any(|key| key.starts_with("shop_user_ada_"))
        });
        assert!(!has_warned(&service, "REDIS_URL"));
    };

    write_file(&image.path("/data/ratelimit/config/shop.yaml"), RULES);
    for (command, args) in [
        ("", ""),
        ("", "--quotaRateLimitServiceAddr=ratelimit:8081"),
        ("", "/data -v 2"),
        ("", "/bin/ratelimit"),
        ("", "ratelimit --unknown"),
        ("/bin/ratelimit", ""),
    ] {
        counts_in_redis(command, args, "RUNTIME_ROOT=/data RUNTIME_SUBDIRECTORY=ratelimit");
    }

    write_file(&image.path("/srv/runtime_data/current/ratelimit/config/shop.yaml"), RULES);
    counts_in_redis("", "", "RUNTIME_SUBDIRECTORY=ratelimit");
    write_file(&image.path("/srv/runtime_data/current/config/shop.yaml"), RULES);
    counts_in_redis("", "", "");
}

#[test]
fn a_container_of_our_own_may_name_the_program_or_not() {
    let image = Image::new();
    write_file(&image.path("/etc/ratelimitd/config/shop.yaml"), RULES);
    for (command, args) in [
        ("", ""),
        ("", "/bin/ratelimitd"),
        ("", "ratelimitd serve"),
        ("", "--threads 1"),
        ("/bin/ratelimitd", ""),
    ] {
        // A platform's own variables, which the Go service would have read.
        let service = image.serve(command, args, "REDIS_URL=redis://127.0.0.1:1 SHADOW_MODE=true");
        let codes = service.grpc().codes(&request("shop", &["user=ada"]), 3);
        assert!(codes[0] == Code::Ok && codes.contains(&Code::OverLimit), "{command:?} {args:?}: {codes:?}");
        assert!(has_warned(&service, "REDIS_URL is set but not read"));
    }
    assert!(!has_warned(&image.serve("", "--store memory", "REDIS_URL=127.0.0.1:1"), "REDIS_URL"));

    let finished = |args| run(&mut image.container("", args, ""), "");
    for args in ["ratelimitd --version", "--version"] {
        assert_eq!(finished(args).success(), format!("ratelimitd {}\n", crate::support::version()));
    }
    for args in ["/bin/ratelimitd check config", "check config"] {
        finished(args).success();
    }
    assert_eq!(
        ["--unknown", "ratelimitd --unknown", "/bin/sh -c true"].map(|it| finished(it).code),
        [Some(2); 3]
    );
}

#[test]
fn its_state_folder_is_the_volumes_and_a_pod_that_cannot_write_there_still_limits() {
    let image = Image::new();
    write_file(&image.path("/srv/runtime_data/current/config/shop.yaml"), RULES);
    let service = image.serve("/bin/ratelimitd", "", "");
    assert_eq!(service.logged("state folder")[0]["folder"], "/var/lib/ratelimitd");
    drop(service);

    let folder = image.path("/var/lib/ratelimitd");
    fs::remove_dir_all(&folder).unwrap();
    fs::create_dir(&folder).unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o555)).unwrap();
    let service = image.serve("/bin/ratelimit", "", "RATELIMITD_STORE=memory");
    assert!(has_warned(&service, "there is no state folder"));
    assert!(service.grpc().codes(&request("shop", &["user=ada"]), 3).contains(&Code::OverLimit));
}

#[test]
fn a_replay_has_room_for_its_temporary_files() {
    let image = Image::new();
    assert_eq!(fs::metadata(image.path("/tmp")).unwrap().permissions().mode() & 0o7777, 0o1777);
    let args = "replay --suggest 100 --json --descriptor remote_address={client_ip}";
    let log = project_file("tests/it/replay/logs/combined.log");
    let report: Value =
        serde_json::from_str(&run(&mut image.container("", args, ""), &log).success()).unwrap();
    assert!(items(&report["rules"]).any(|rule| rule["limits"][0]["suggested"].is_u64()), "{report}");
}
