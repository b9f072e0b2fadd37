//! Standard error as a pipe, whose reader may stop or go away.

use std::{
    collections::HashMap,
    io::{self, BufRead, BufReader, Lines, PipeReader},
    net::SocketAddr,
};

use serde_json::Value;

use crate::support::{
    grpc::{Client, Code, request},
    http,
    metrics::Metrics,
    process::Signal,
    service::Service,
    wait_until,
};

const RULES: &str =
    "{domain: shop, descriptors: [{key: user, rate_limit: {unit: day, requests_per_unit: 0}}]}";

struct Piped {
    service: Service,
    log: Lines<BufReader<PipeReader>>,
    http: SocketAddr,
    client: Client,
}

fn parse(line: io::Result<String>) -> Value {
    serde_json::from_str(&line.unwrap()).unwrap()
}

/// The log is read up to `ready`.
fn start() -> Piped {
    let (service, pipe) =
        Service::builder().rules(RULES).args(["--log-level", "debug"]).spawn_with_log_pipe();
    let mut log = BufReader::new(pipe).lines();
    let lines = log.by_ref().map(parse).take_while(|line| line["message"] != "ready");
    let address =
        |line: Value| Some((line["listener"].as_str()?.to_owned(), line["address"].as_str()?.parse().ok()?));
    let addresses: HashMap<String, SocketAddr> = lines.filter_map(address).collect();
    Piped { service, log, http: addresses["http"], client: Client::connect(addresses["grpc"]) }
}

fn dropped(http: SocketAddr) -> u64 {
    Metrics::from(http::get(http, "/metrics", &[])).value("ratelimitd_log_lines_dropped_total", &[]) as u64
}

/// Returns the number of refusals, each of which has a line of about 13 KB.
fn refuse_until_lines_are_dropped(client: &Client, http: SocketAddr) -> u64 {
    let long = vec![format!("other={}", "x".repeat(200)); 16].join(",");
    let (call, mut refusals) = (request("shop", &["user=ada", &long, &long, &long, &long]), 0);
    wait_until("dropped lines", || {
        assert_eq!(client.codes(&call, 100), [Code::OverLimit; 100]);
        refusals += 100;
        dropped(http) > 0
    });
    refusals
}

#[test]
fn a_log_that_nobody_reads_stops_neither_calls_nor_a_shutdown() {
    let Piped { mut service, log: _open, http, client } = start();
    refuse_until_lines_are_dropped(&client, http);
    assert_eq!(http::get(http, "/healthcheck", &[]).status, 200);
    service.process.signal(Signal::TERM);
    assert_eq!(service.process.wait().code, Some(0));
}

#[test]
fn a_reader_that_comes_back_gets_whole_lines_and_the_number_that_it_missed() {
    let Piped { service: _service, log, http, client } = start();
    let refusals = refuse_until_lines_are_dropped(&client, http);
    // The long descriptors reach no rule, which is logged once.
    let mut lines = log.map(parse).filter(|line| line["reason"] != "no_rule");
    let written = lines.by_ref().take((refusals - dropped(http)) as usize);
    assert!(written.into_iter().all(|line| line["message"] == "refused"));
    assert_eq!(lines.next().unwrap()["lines"], dropped(http));
}

#[test]
fn a_closed_pipe_only_loses_lines() {
    let Piped { mut service, log, http, client } = start();
    drop(log);
    refuse_until_lines_are_dropped(&client, http);
    service.process.signal(Signal::TERM);
    assert_eq!(service.process.wait().code, Some(0));
}

#[test]
fn the_last_lines_and_a_fatal_error_are_written_before_the_exit() {
    let Piped { service, log, .. } = start();
    service.process.signal(Signal::TERM);
    assert!(log.map(parse).any(|line| line["message"] == "stopped"));

    let (_service, pipe) = Service::builder().rules(RULES).args(["--json-token", " "]).spawn_with_log_pipe();
    let last: serde_json::Value =
        serde_json::from_str(io::read_to_string(pipe).unwrap().lines().last().unwrap()).unwrap();
    assert!(last["level"] == "ERROR" && last["message"] == "--json-token is empty", "{last}");

    let as_text = Service::builder().rules(RULES).args(["--json-token", " ", "--log-format", "text"]);
    assert!(as_text.run_to_exit().stderr.ends_with("error: --json-token is empty\n"));
}
