//! The Unix socket, the metrics port and HTTP/2 without TLS.

use std::{fs, os::unix::net::UnixStream};

use super::{builder, call};
use crate::support::{
    frames::{Event, Frames},
    grpc::Code,
    http,
    process::Signal,
    service::Service,
    temp_dir,
};

#[test]
fn a_unix_socket_replaces_a_stale_file_but_not_a_live_one() {
    let folder = temp_dir();
    let path = folder.path().join("grpc.sock");
    let on_the_socket = || builder(&["--grpc", &format!("unix:{}", path.display())]);
    drop(on_the_socket().start());
    assert!(path.exists(), "a killed process leaves its socket");

    let mut service = on_the_socket().start();
    let second = on_the_socket().run_to_exit();
    assert!(second.stderr.contains("cannot listen on unix:"), "{second:?}");
    assert_eq!(Frames::over(UnixStream::connect(&path).unwrap()).call(&call()), Some(Code::Ok));

    service.process.signal(Signal::TERM);
    service.process.wait().success();
    assert!(!path.exists());

    fs::write(&path, "someone's").unwrap();
    assert_eq!(on_the_socket().run_to_exit().code, Some(1));
    assert_eq!(fs::read_to_string(&path).unwrap(), "someone's");
}

#[test]
fn metrics_move_to_their_own_port_without_json() {
    let service = builder(&["--metrics", "127.0.0.1:0", "--metrics-path", "/stats/prometheus"]).start();
    let own = |path| http::get(service.address("metrics"), path, &[]);
    assert!(own("/stats/prometheus").body.contains("ratelimitd_rules"));
    assert_eq!(["/healthcheck", "/metrics", "/json"].map(|path| own(path).status), [200, 404, 404]);
    let shared = ["/healthcheck", "/metrics", "/stats/prometheus"].map(|path| service.get(path).status);
    assert_eq!(shared, [200, 404, 404]);
}

#[test]
fn a_metrics_path_that_cannot_be_routed_is_refused() {
    for path in ["metrics", "/json", "/{x}"] {
        assert_eq!(builder(&["--metrics-path", path]).run_to_exit().code, Some(2), "{path}");
    }
}

#[test]
fn the_http_port_speaks_http2() {
    let service = builder(&[]).start();
    assert_eq!(Frames::connect(service.address("http")).sync(), [] as [Event; 0]);
}

#[tokio::test]
async fn an_answer_to_head_over_http2_has_no_body() {
    let service = builder(&[]).start();
    let address = service.address("http");
    let socket = tokio::net::TcpStream::connect(address).await.unwrap();
    let (mut client, connection) = h2::client::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    for (path, status) in [("/json", 400), ("/auth/nobody", 404), ("/livez", 200)] {
        let request = ::http::Request::head(format!("http://{address}{path}")).body(()).unwrap();
        let response = client.send_request(request, true).unwrap().0.await.unwrap();
        assert_eq!((response.status().as_u16(), response.body().is_end_stream()), (status, true), "{path}");
    }
}

#[test]
fn metrics_may_lie_below_the_path_of_forward_auth() {
    let service = builder(&["--metrics-path", "/auth/metrics"]).start();
    assert!(service.get("/auth/metrics").body.starts_with("# "));
}

#[test]
fn liveness_is_on_the_http_port_unless_metrics_have_its_path() {
    for (metrics_path, start) in [("/metrics", "OK"), ("/livez", "# ")] {
        let service = Service::builder().rules("domain: d").args(["--metrics-path", metrics_path]).start();
        let reply = service.get("/livez");
        assert!(reply.status == 200 && reply.body.starts_with(start), "{}", reply.body);
    }
}
