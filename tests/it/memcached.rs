//! The memcached store, against real servers.

use std::thread;

use crate::support::{
    grpc::{Code, request},
    memcached::{Memcached, YEAR, year_start},
    process::Signal,
    project_file,
    service::{Builder, Service},
    tls::SelfSigned,
    wait_for, wait_until,
};

fn replica(url: &str, limit: &str) -> Builder {
    let rules = format!("domain: d\ndescriptors:\n  - {{key: user, {limit}}}\n");
    Service::builder().rules(&rules).env("RATELIMITD_STORE", url).env("RATELIMITD_REDIS_TIMEOUT", "30s")
}

/// Ten a year, and refused hits do not count.
fn plain(url: &str) -> Builder {
    replica(url, "rate_limit: {unit: year, requests_per_unit: 10, count_rejected: never}")
}

fn connected(builder: Builder) -> Service {
    let service = builder.start();
    wait_for_mode(&service, false);
    service
}

fn wait_for_mode(service: &Service, degraded: bool) {
    wait_until("the mode", || {
        service.metrics().value("ratelimitd_store_degraded", &[]) == f64::from(degraded)
    });
}

fn fallbacks(service: &Service) -> f64 {
    service.metrics().value("ratelimitd_store_fallbacks_total", &[])
}

fn admitted(service: &Service, user: &str, times: usize) -> usize {
    let codes = service.grpc().codes(&request("d", &[&format!("user={user}")]), times);
    codes.into_iter().filter(|code| *code == Code::Ok).count()
}

fn key(user: &str) -> String {
    format!("d_user_{user}_{}", year_start())
}

#[test]
fn replicas_share_a_limit_exactly() {
    let server = Memcached::start();
    let replicas = [(); 2].map(|()| connected(plain(&server.url())));
    let total: usize = thread::scope(|scope| {
        let callers =
            [0, 1, 0, 1].map(|n| &replicas[n]).map(|it| scope.spawn(move || admitted(it, "ada", 10)));
        callers.into_iter().map(|caller| caller.join().unwrap()).sum()
    });
    assert_eq!((total, replicas.iter().map(fallbacks).sum::<f64>()), (10, 0.0));
    wait_until("refused hits to be given back", || server.count(&key("ada")) == Some(10));
    let reply = server.ask(&format!("mg {} t", key("ada")));
    let seconds_left: i64 = reply.strip_prefix("HD t").unwrap().parse().unwrap();
    assert!((YEAR - 600..YEAR + 600).contains(&seconds_left), "{reply}");
}

#[test]
fn a_count_that_shrinks_is_stored_without_padding() {
    let server = Memcached::start();
    let service = connected(plain(&server.url()));
    let stored = || server.ask(&format!("get {}", key("ada")));
    let of_one_byte = format!("VALUE {} 0 1", key("ada"));
    admitted(&service, "ada", 10);
    let mut refund = request("d", &["user=ada"]);
    refund.descriptors[0].is_negative_hits = true;
    service.grpc().call(&refund);
    assert_eq!((stored(), server.count(&key("ada"))), (of_one_byte.clone(), Some(9)));

    // This one is charged, refused, and given back.
    service.grpc().call(&request("d", &["user=ada"]).costing(500));
    wait_until("the hits to be given back", || stored() == of_one_byte);
    assert_eq!(server.count(&key("ada")), Some(9));
}

#[test]
fn keys_are_the_released_ones_and_lie_where_the_go_service_looks() {
    let servers = [(); 3].map(|()| Memcached::start());
    let list = servers.each_ref().map(|server| server.address.to_string()).join(",");
    let service = connected(plain(&format!("memcached://{list}?prefix=p:")));
    let fixture = project_file("tests/fixtures/memcached-keys-v1.tsv");
    for (user, start) in fixture.lines().skip(1).map(|line| line.split_once('\t').unwrap()) {
        assert_eq!(admitted(&service, user, 2), 2);
        let key = format!("{start}{}", year_start());
        assert_eq!(servers[crc32fast::hash(key.as_bytes()) as usize % 3].count(&key), Some(2), "{key}");
    }
    for user in ["x\r\nflush_all\r\n", &"long".repeat(100)] {
        assert_eq!(admitted(&service, user, 12), 10);
    }
    assert_eq!((admitted(&service, "ada", 12), fallbacks(&service)), (8, 0.0));
}

#[test]
fn hits_are_limited_while_it_is_gone_and_written_back() {
    let mut server = Memcached::start();
    let service = connected(plain(&server.url()));
    server.kill();
    wait_for_mode(&service, true);
    assert_eq!(admitted(&service, "ada", 12), 10);
    server.restart(&[]);
    wait_until("the write-back", || server.count(&key("ada")) == Some(10));
    assert_eq!(admitted(&connected(plain(&server.url())), "ada", 1), 0);
    wait_for_mode(&service, false);
}

#[test]
fn a_stalled_server_holds_no_call_and_loses_no_limit() {
    let server = Memcached::start();
    let service = connected(plain(&server.url()).env("RATELIMITD_REDIS_TIMEOUT", "500ms"));
    assert_eq!(admitted(&service, "ada", 4), 4);
    server.signal(Signal::STOP);
    assert_eq!(admitted(&service, "ada", 10), 6);
    wait_for_mode(&service, true);
    server.signal(Signal::CONT);
    wait_for_mode(&service, false);
    assert_eq!(admitted(&service, "ada", 3), 0);
}

#[test]
fn a_full_server_is_named_and_limits_go_on() {
    let server = Memcached::start_with(&["--memory-limit=2", "--disable-evictions"]);
    let value = "x".repeat(400_000);
    wait_until("it to fill", || {
        server.ask(&format!("set {} 0 0 400000\r\n{value}", fastrand::u64(..))) != "STORED"
    });
    // Each size of item has memory of its own, so the small ones are filled too.
    let service = connected(plain(&server.url()));
    let mut socket = std::net::TcpStream::connect(server.address).unwrap();
    let fill = String::from_iter(
        (0..40_000).map(|n| format!("set {:0>width$} 0 0 1 noreply\r\n0\r\n", n, width = key("ada").len())),
    );
    std::io::Write::write_all(&mut socket, fill.as_bytes()).unwrap();
    wait_until("small items to fill it", || {
        server.ask(&format!("set {} 0 0 1\r\n0", key(&fastrand::u16(100..999).to_string()))) != "STORED"
    });
    assert_eq!(admitted(&service, "ada", 12), 10);
    let line = wait_for("a complaint", || {
        admitted(&service, "bob", 5);
        service
            .log()
            .into_iter()
            .find(|line| line["cause"].as_str().is_some_and(|it| it.contains("out of memory")))
    });
    assert!(line["remedy"].as_str().unwrap().contains("more memory"), "{line}");
}

#[test]
fn tls_needs_a_trusted_certificate() {
    let own = SelfSigned::new("IP:127.0.0.1");
    let files = format!("ssl_chain_cert={},ssl_key={}", own.cert, own.key);
    let server = Memcached::start_with(&["--enable-ssl", "-o", &files]);
    let url = format!("memcacheds://{}", server.address);
    let service = connected(plain(&format!("{url}?tls_ca={}", own.cert)));
    assert_eq!((admitted(&service, "ada", 12), fallbacks(&service)), (10, 0.0));
    let doubter = plain(&url).start();
    wait_until("a complaint", || doubter.process.stderr().contains("not itself among the trusted"));
}
