//! When each format says that a request began, and for how long it ran.

use jiff::{SignedDuration, Timestamp};

use super::{BY_IP, NOON, Workspace, worst_hit};

/// Each request's client, start and length, in the order of their ends. Only the second client's overlap.
const REQUESTS: [(&str, i64, i64); 6] = [
    ("192.0.2.1", 0, 10),
    ("192.0.2.1", 11, 1),
    ("192.0.2.1", 13, 1),
    ("192.0.2.2", 31, 1),
    ("192.0.2.2", 33, 1),
    ("192.0.2.2", 30, 10),
];

const COMBINED: &str = r#""GET / HTTP/1.1" 200 9 "-" "curl/8.5""#;

#[test]
fn every_format_puts_the_same_requests_in_flight() {
    let workspace = Workspace::with_limit_per_ip("algorithm: concurrency, max_in_flight: 1, lease: 2m");
    for format in [
        r#"{"ts": "END", "request": {"remote_ip": "CLIENT", "method": "GET"}, "duration": SECONDS.0}"#,
        r#"{"ts": "END", "request": {"remote_ip": "CLIENT", "method": "GET"}, "duration": "SECONDS000ms"}"#,
        r#"END INFO handled request {"request": {"remote_ip": "CLIENT", "method": "GET"}, "duration": SECONDS}"#,
        r#"{"time_iso8601": "END", "remote_addr": "CLIENT", "request_time": "SECONDS.000"}"#,
        r#"{"start_time": "START", "time": "END", "remote_addr": "CLIENT", "request_time": SECONDS}"#,
        r#"{"start_time": "START", "client_ip": "CLIENT", "duration": SECONDS000}"#,
        r#"{"time": "START", "client_ip": "CLIENT", "duration": "SECONDS.0s"}"#,
        r#"{"time": "END", "StartUTC": "START", "ClientHost": "CLIENT", "Duration": SECONDS000000000}"#,
        r#"{"@timestamp": "END", "client": {"ip": "CLIENT"}, "event": {"start": "START", "duration": SECONDS000000000}}"#,
        r#"{"timestamp": "START", "httpRequest": {"remoteIp": "CLIENT", "latency": "SECONDS.0s"}}"#,
        r#"{"time": "END", "log": "{\"client_ip\": \"CLIENT\", \"duration_ms\": SECONDS000}"}"#,
        r#"CLIENT - - [START] COMBINED 1 "shop@file" "http://10.0.0.5:80" SECONDS000ms"#,
        r#"CLIENT - - [END] COMBINED SECONDS.000 0.001"#,
        r#"CLIENT - - [END] COMBINED "SECONDS.000""#,
        r#"CLIENT - - [END] COMBINED "-" uct="0.001" rt=SECONDS.000 urt="0.002""#,
        r#"CLIENT - - [END] COMBINED 80 SECONDS.000 [shop-web-80] [] 10.0.0.5:80 9 0.001 200 0a1b"#,
        r#"http END app/shop/0a1b CLIENT:4000 10.0.0.5:80 0 SECONDS 0 200 200 0 9 "GET / HTTP/1.1" "-""#,
        r#"START shop CLIENT:4000 10.0.0.5:80 0 SECONDS 0 200 200 0 9 "GET / HTTP/1.1" "-""#,
    ] {
        let line = |(client, start, seconds): (&str, i64, i64)| {
            let start = Timestamp::from_second(NOON as i64 + start).unwrap();
            let end = start + SignedDuration::from_secs(seconds);
            let line = format.replace("START", &start.to_string()).replace("END", &end.to_string());
            line.replace("COMBINED", COMBINED)
                .replace("CLIENT", client)
                .replace("SECONDS", &seconds.to_string())
        };
        let report = workspace.report(&[&BY_IP], &REQUESTS.map(line).join("\n"));
        assert_eq!(worst_hit(&report["rules"][0]), [("ip=192.0.2.2", 2)], "{format}");
        assert_eq!(report["from"], "2026-01-01T12:00:00Z", "{format}");
    }
}
