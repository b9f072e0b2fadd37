//! Clients that do not read their answers.

use std::io::Write;

use super::{JSON_CALL, assert_grpc_healthy, builder, call};
use crate::support::{
    frames::{self, Event, Frames},
    grpc::{Code, request},
    http,
    process::Signal,
    service::Service,
    wait_until,
};

const CUT_OFF: &str = "a connection was closed because its client does not read its answers";

fn shed(service: &Service) -> f64 {
    service.metrics().value("ratelimitd_shed_calls_total", &[("reason", "overloaded")])
}

fn with_no_window(service: &Service, port: &str) -> Frames {
    let mut client = Frames::connect(service.address(port));
    client.set_stream_window(0);
    client
}

#[test]
fn an_answer_counts_as_a_call_in_flight_until_it_is_written() {
    let service = builder(&["--max-calls", "8", "--threads", "1"]).start();
    let mut client = with_no_window(&service, "grpc");
    (0..20).for_each(|_| _ = client.start_call(&call()));
    wait_until("the rest to be shed", || shed(&service) == 12.0);
    assert_grpc_healthy(&["-plaintext"], &service.address("grpc").to_string());

    client.set_stream_window(1 << 16);
    let admitted = (0..20).filter(|_| matches!(client.event(), Event::Answer { code: Code::Ok, .. }));
    assert_eq!(admitted.count(), 8);
    assert_eq!(client.call(&call()), Some(Code::Ok));
}

#[test]
fn a_client_that_reads_is_not_shed_for_sending_many_calls_at_once() {
    let service = builder(&["--max-calls", "8"]).start();
    let mut client = Frames::connect(service.address("grpc"));
    assert_eq!(client.call(&call()), Some(Code::Ok));
    service.process.signal(Signal::STOP);
    (0..200).for_each(|_| _ = client.start_call(&call()));
    service.process.signal(Signal::CONT);
    assert!((0..200).all(|_| matches!(client.event(), Event::Answer { code: Code::Ok, .. })));
}

#[test]
fn large_answers_to_small_calls_share_the_bytes_of_large_calls() {
    let limit = format!("{{name: {}, unit: day, requests_per_unit: 1000000}}", "n".repeat(4 << 10));
    let rules = format!("{{domain: example, descriptors: [{{key: k, rate_limit: {limit}}}]}}");
    let service = Service::with_rules(&rules);
    // Each answer is a little over 1 MiB.
    let small = request("example", &["k=v"; 256]);
    let mut client = with_no_window(&service, "grpc");
    // These calls pass a new connection's window, so the service must first have widened it.
    client.sync();
    (0..70).for_each(|_| _ = client.start_call(&small));
    wait_until("the rest to be shed", || shed(&service) == 6.0);
    assert_eq!(service.grpc().codes(&call(), 1), [Code::Ok]);
    drop(client);
    wait_until("room", || service.grpc().codes(&small, 1) == [Code::Ok]);
}

#[test]
fn json_over_http2_is_counted_in_the_same_way() {
    let service = builder(&["--max-calls", "2"]).start();
    let status = || http::post(service.address("http"), "/json", &[], JSON_CALL).status;
    let mut client = with_no_window(&service, "http");
    wait_until("a refusal", || {
        let stream = client.begin("/json", &[]);
        client.finish(stream, JSON_CALL);
        client.sync();
        status() == 429
    });
    drop(client);
    wait_until("room", || status() == 200);
}

#[test]
fn a_client_that_keeps_calling_and_never_reads_is_cut_off() {
    let grpc_call = frames::framed(&call());
    for (port, path, body) in [("grpc", frames::DECIDE, &grpc_call[..]), ("http", "/json", JSON_CALL)] {
        let service = builder(&["--idle-timeout", "3s"]).start();
        let (mut client, mut reader) =
            (with_no_window(&service, port), Frames::connect(service.address("grpc")));
        wait_until("the connection to be closed", || {
            assert_eq!(reader.call(&call()), Some(Code::Ok));
            let stream = client.begin(path, &[]);
            client.finish(stream, body);
            client.sync().contains(&Event::Closed)
        });
        wait_until("the warning", || !service.logged(CUT_OFF).is_empty());
    }
}

#[test]
fn a_client_that_does_not_read_its_socket_is_cut_off() {
    let service = builder(&["--idle-timeout", "3s"]).start();
    let mut socket = frames::connect(service.address("admin"));
    // More than the kernel's buffers hold.
    let requests = b"GET /status.css HTTP/1.1\r\nHost: localhost\r\n\r\n".repeat(2_000);
    let _ = socket.write_all(&requests);
    wait_until("the warning", || !service.logged(CUT_OFF).is_empty());
}
