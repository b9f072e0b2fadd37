//! Starting, and failing to.

use std::{fs, net::TcpListener, process::Command};

use crate::support::{
    grpc::{Code, request},
    process::{Finished, run},
    project_file, project_path, ratelimitd,
    service::Service,
    temp_dir, version, write_file,
};

const RULES: &str = "
domain: shop
descriptors:
  - {key: team, rate_limit: {unit: day, unit_multiplier: 3650, requests_per_unit: 9}}
  - {key: closed, rate_limit: {unit: day, requests_per_unit: 0}}
";

#[track_caller]
fn assert_one_error_line(finished: &Finished, code: i32, words: &[&str]) {
    assert_eq!(finished.code, Some(code), "{finished:?}");
    let errors = finished.logged_errors();
    let [error] = &errors[..] else { panic!("not exactly one error: {finished:?}") };
    assert!(words.iter().all(|word| error.contains(word)), "{error} lacks one of {words:?}");
    assert!(!finished.stderr.contains(r#""ready""#), "{finished:?}");
}

#[test]
fn the_version_has_the_commit_where_it_is_known() {
    let mut git = Command::new("git");
    git.arg("--git-dir").arg(project_path(".git")).args(["rev-parse", "HEAD"]);
    let head = git.output().map(|output| String::from_utf8(output.stdout).unwrap()).unwrap_or_default();
    let commit = option_env!("SOURCE_COMMIT").filter(|commit| !commit.is_empty()).unwrap_or(&head);
    let suffix = if commit.is_empty() { String::new() } else { format!("+{commit:.12}") };
    assert_eq!(version(), format!("{}{suffix}", env!("CARGO_PKG_VERSION")));
}

#[test]
fn the_log_says_what_was_loaded_and_what_listens_and_nothing_of_calls() {
    let service = Service::builder().rules(RULES).args(["serve"]).start();
    service.grpc().codes(&request("shop", &["team=a"]), 20);

    let log = service.log();
    let messages: Vec<_> = log.iter().map(|line| line["message"].as_str().unwrap()).collect();
    assert_eq!(messages, ["state folder", "rules loaded", "listening", "listening", "listening", "ready"]);
    assert!(log[1]["rules"] == 2 && log[1]["domains"] == 1, "{}", log[1]);
    assert!(log.iter().all(|line| line["level"] == "INFO" && line["timestamp"].is_string()), "{log:?}");
    for listener in ["grpc", "http", "admin"] {
        assert_ne!(service.address(listener).port(), 0);
    }
}

#[test]
fn a_text_log_in_a_file_has_no_colours() {
    let mut service = Service::builder().rules(RULES).args(["--log-format", "text"]).spawn();
    let log = service.process.wait_for("ready", |it| Some(it.stderr()).filter(|log| log.contains("ready")));
    assert!(log.contains("rules=2") && log.contains("127.0.0.1:") && !log.contains('\x1b'), "{log}");
}

#[test]
fn a_flag_wins_over_its_variable() {
    let remaining_after_a_refusal = |flags: &[&str]| {
        let builder = Service::builder().rules(RULES).env("RATELIMITD_COUNT_REJECTED", "always");
        let service = builder.args(flags).start();
        service.grpc().call(&request("shop", &["team=a", "closed=a"])).statuses[0].limit_remaining
    };
    assert_eq!(remaining_after_a_refusal(&[]), 8);
    assert_eq!(remaining_after_a_refusal(&["--count-rejected", "own"]), 9);
}

#[test]
fn a_missing_rule_folder_is_named_with_the_remedy() {
    assert_one_error_line(&Service::builder().run_to_exit(), 1, &["config", "ratelimitd init"]);
    assert_one_error_line(&Service::builder().args(["--rules", "nowhere"]).run_to_exit(), 1, &["nowhere"]);
}

#[test]
fn a_port_in_use_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for flag in ["--grpc", "--http", "--admin"] {
        let finished = Service::builder().rules(RULES).args([flag, &address]).run_to_exit();
        assert_one_error_line(&finished, 1, &[&address, "in use"]);
    }
}

#[test]
fn a_bad_flag_is_named() {
    for [flag, value] in [
        ["--colour", "red"],
        ["--threads", "0"],
        ["--grpc", "127.0.0.1:99999"],
        ["--log-level", "loud"],
        ["--shutdown-delay", "soon"],
    ] {
        assert_one_error_line(&Service::builder().rules(RULES).args([flag, value]).run_to_exit(), 2, &[flag]);
    }
    let as_text = Service::builder().rules(RULES).args(["--log-format", "xml"]).run_to_exit();
    assert!(as_text.stderr.starts_with("error: ") && as_text.stderr.contains("--log-format"), "{as_text:?}");
}

#[test]
fn a_broken_rule_file_stops_the_start_before_any_port_opens() {
    let finished = Service::builder().rules(&RULES.replace("day, requests", "dya, requests")).run_to_exit();
    assert_one_error_line(&finished, 1, &["dya"]);
    assert!(
        finished.stderr.contains("rules.yaml:5") && !finished.stderr.contains("listening"),
        "{finished:?}"
    );
}

#[test]
fn init_then_serve_works_in_an_empty_folder() {
    let builder = Service::builder();
    run(ratelimitd().arg("init").current_dir(builder.folder()), "").success();
    let service = builder.start();
    let written = fs::read_to_string(service.path("config/example.yaml")).unwrap();
    assert_eq!(written, project_file("config/example.yaml"));
    let whole_burst = request("example", &["user=ada"]).costing(10);
    assert_eq!(service.grpc().codes(&whole_burst, 2), [Code::Ok, Code::OverLimit]);
}

#[test]
fn init_never_overwrites() {
    let folder = temp_dir();
    let file = folder.path().join("config/example.yaml");
    write_file(&file, RULES);
    let finished = run(ratelimitd().arg("init").current_dir(&folder), "");
    assert!((finished.stdout + &finished.stderr).contains("example.yaml"));
    assert_eq!(fs::read_to_string(file).unwrap(), RULES);
}
