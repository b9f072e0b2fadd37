//! How many connections there may be, and for how long.

use std::{io::Write, process::Command};

use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

use super::{assert_grpc_healthy, builder, call, last_words, strict_envoy};
use crate::support::{
    frames::{self, DECIDE, Event, Frames},
    grpc::{Code, request},
    process::Process,
    project_path, wait_until,
};

const FIRST_GOAWAY: Event = Event::GoAway { last_stream: i32::MAX as u32, error: 0 };

#[test]
fn an_old_connection_is_told_twice_and_loses_no_call() {
    let service = builder(&["--max-connection-age", "500ms"]).start();
    let mut client = Frames::connect(service.address("grpc"));
    assert_eq!(client.event(), FIRST_GOAWAY);
    // As if it had crossed the GOAWAY on the wire.
    let stream = client.begin(DECIDE, &[]);
    assert_eq!(client.event(), Event::GoAway { last_stream: stream, error: 0 });
    client.finish(stream, &frames::framed(&call()));
    assert_eq!([client.event(), client.event()], [Event::Answer { stream, code: Code::Ok }, Event::Closed]);
}

#[test]
fn the_grace_ends_a_connection_whose_call_goes_on() {
    let service = builder(&["--max-connection-age", "2s", "--max-connection-age-grace", "100ms"]).start();
    let mut client = Frames::connect(service.address("grpc"));
    let held_for_minutes = request("example", &["queue=q"]).costing(5);
    client.start_call(&held_for_minutes);
    client.start_call(&held_for_minutes);
    let events: Vec<_> =
        std::iter::repeat_with(|| client.event()).take_while(|it| *it != Event::Closed).collect();
    assert_eq!(events.iter().filter(|event| matches!(event, Event::Answer { .. })).count(), 1, "{events:?}");
}

#[test]
fn envoy_loses_no_call_to_age_or_idleness() {
    for flag in ["--max-connection-age", "--idle-timeout"] {
        let service = builder(&[flag, "300ms"]).start();
        let envoy = strict_envoy(&service, "60s", |_| {});
        let mut pauses = (0..).map(|step| std::time::Duration::from_millis(step % 12 * 50));
        wait_until("several reconnections", || {
            assert_eq!(envoy.statuses("/", &[], 5), [200; 5], "{flag}");
            std::thread::sleep(pauses.next().unwrap());
            envoy.stat("cluster.ratelimitd.upstream_cx_total") >= 4
        });
    }
}

#[test]
fn silent_and_slow_connections_are_closed_on_every_port() {
    let service = builder(&["--idle-timeout", "1s", "--metrics", "127.0.0.1:0"]).start();
    let starts =
        [&b""[..], b"PRI * HTTP/2", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"GET /healthcheck HTTP/1.1\r\nHos"];
    let mut sockets = Vec::new();
    for port in ["grpc", "http", "admin", "metrics"] {
        for start in starts {
            sockets.push(frames::connect(service.address(port)));
            sockets.last().unwrap().write_all(start).unwrap();
        }
    }
    sockets.into_iter().for_each(|socket| drop(last_words(socket)));
}

#[test]
fn a_body_that_stalls_is_refused() {
    let service = builder(&["--idle-timeout", "2s"]).start();
    let mut client = Frames::connect(service.address("grpc"));
    let stream = client.begin(DECIDE, &[]);
    client.send_part(stream, &frames::prefix(100));
    let mut socket = frames::connect(service.address("http"));
    socket.write_all(b"POST /json HTTP/1.1\r\nHost: x\r\nContent-Length: 100\r\n\r\n{").unwrap();

    assert_eq!(client.event(), Event::Answer { stream, code: Code::OverLimit });
    let said = last_words(socket);
    assert!(said.starts_with("HTTP/1.1 408") && said.contains("limit of 2s"), "{said}");
}

#[test]
fn a_flood_of_silent_connections_locks_nobody_out() {
    let service = builder(&["--max-connections", "16"]).start();
    let (grpc, http) = (service.address("grpc"), service.address("http"));
    let mut gateway = Frames::connect(grpc);
    assert_eq!(gateway.call(&call()), Some(Code::Ok));

    let _flood: Vec<_> = (0..100).flat_map(|_| [grpc, http]).map(frames::connect).collect();
    assert_grpc_healthy(&["-plaintext"], &grpc.to_string());
    assert_eq!(service.get("/healthcheck").status, 200);
    assert_eq!(gateway.call(&call()), Some(Code::Ok));
    assert_eq!(service.logged("at --max-connections, so the least used are being closed")[0]["limit"], 16);
}

#[test]
fn a_full_port_asks_its_least_used_connection_to_leave() {
    let service = builder(&["--max-connections", "2"]).start();
    let used_connection = || {
        let mut client = Frames::connect(service.address("grpc"));
        assert_eq!(client.call(&call()), Some(Code::Ok));
        client
    };
    let [mut first, mut second, mut third] = [(); 3].map(|()| used_connection());
    assert_eq!(first.event(), FIRST_GOAWAY);
    assert_eq!([second.call(&call()), third.call(&call())], [Some(Code::Ok); 2]);
}

#[test]
fn running_out_of_descriptors_passes() {
    let service = builder(&[]).start();
    let (grpc, pid, plenty) =
        (service.address("grpc"), Some(service.process.id()), getrlimit(Resource::Nofile));
    prlimit(pid, Resource::Nofile, Rlimit { current: Some(3), ..plenty }).unwrap();
    let mut client = Frames::connect(grpc);
    wait_until("a warning", || !service.logged("cannot accept a connection").is_empty());
    prlimit(pid, Resource::Nofile, plenty).unwrap();
    assert_eq!(client.call(&call()), Some(Code::Ok));
}

#[test]
fn the_limit_on_open_files_is_raised_and_shared_out() {
    let mut command = Command::new("/bin/sh");
    command.env_clear().args(["-c", r#"ulimit -Sn 64 && ulimit -Hn 256 && exec "$@""#, "sh"]);
    command.args([
        env!("CARGO_BIN_EXE_ratelimitd"),
        "--threads=1",
        "--state-dir=none",
        "--log-format=json",
        "--rules",
    ]);
    command.arg(project_path("config/example.yaml"));
    command.args(["grpc", "http", "admin"].map(|port| format!("--{port}=127.0.0.1:0")));
    // Half of the 256 are kept back, and each of three ports may hold twice its number.
    Process::spawn(&mut command).wait_for("the lower number of connections", |process| {
        process.stderr().contains(r#""max_connections":21}"#).then_some(())
    });
}
