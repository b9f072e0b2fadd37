//! The example of `docs/concurrency.md`, through two real Envoys and two replicas.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    thread,
    time::Duration,
};

use serde_json::json;

use super::*;
use crate::support::{
    envoy::{self, Envoy},
    frames::{Event, Frames},
    project_file,
    redis::Redis,
};

/// An application that ends a request only when the test does.
struct Deployment {
    app: TcpListener,
    envoys: Vec<Envoy>,
    replicas: [Service; 2],
    _redis: Redis,
}

impl Deployment {
    fn start(change_rules: impl Fn(&str) -> String) -> Self {
        let page = project_file("docs/concurrency.md");
        let blocks: Vec<_> =
            page.split("```yaml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
        let (redis, app) = (Redis::start(), TcpListener::bind("127.0.0.1:0").unwrap());
        app.set_nonblocking(true).unwrap();
        let replicas = [(); 2].map(|()| connected(on_redis(&change_rules(blocks[0]), &redis.url())));

        let mut config = envoy::example_with_long_timeout();
        envoy::virtual_host(&mut config, 0)["routes"] = serde_yaml::from_str(blocks[1]).unwrap();
        config["static_resources"]["listeners"].as_array_mut().unwrap().truncate(1);
        let endpoints = &mut config["static_resources"]["clusters"][0]["load_assignment"]["endpoints"][0];
        let second = json!({"endpoint": {"address": {"socket_address": {"port_value": 8082}}}});
        endpoints["lb_endpoints"].as_array_mut().unwrap().push(second);
        let [first, second] = replicas.each_ref().map(|replica| replica.address("grpc"));
        let upstreams = [(8081, first), (8082, second), (10001, app.local_addr().unwrap())];
        let envoys = (0..2).map(|_| Envoy::start(config.clone(), &upstreams)).collect();
        Self { app, envoys, replicas, _redis: redis }
    }

    fn send(&self, envoy: usize) -> TcpStream {
        let mut client = TcpStream::connect(self.envoys[envoy].listeners[0]).unwrap();
        client
            .write_all(b"GET / HTTP/1.1\r\nhost: shop\r\nx-user: ada\r\nx-request-id: same\r\n\r\n")
            .unwrap();
        client.set_nonblocking(true).unwrap();
        client
    }

    /// Sends requests at once. Returns the clients that still wait, and the application's ends of those requests.
    fn burst(&self, requests: usize) -> (Vec<TcpStream>, Vec<TcpStream>) {
        let mut waiting: Vec<_> = (0..requests).map(|number| self.send(number % self.envoys.len())).collect();
        let mut running = Vec::new();
        wait_until("each request to be refused, or to run", || {
            waiting.retain_mut(|client| {
                let mut status = [0; 12];
                client.read_exact(&mut status).map(|()| assert_eq!(&status, b"HTTP/1.1 429")).is_err()
            });
            running.extend(self.app.incoming().map_while(Result::ok));
            waiting.len() == running.len()
        });
        (waiting, running)
    }

    fn wait_for_free_slots(&self, slots: u64) {
        wait_until("the free slots", || {
            let path = "/api/explain?domain=example&descriptor=user=ada";
            let explained = http::get(self.replicas[0].address("admin"), path, &[]).json();
            explained["descriptors"][0]["limits"][0]["counter"]["remaining"] == slots
        });
    }

    fn leases(&self, event: &str) -> f64 {
        self.replicas.iter().map(|replica| leases(replica, event)).sum()
    }
}

#[test]
fn exactly_five_run_at_once_however_their_requests_end() {
    let deployment = Deployment::start(str::to_owned);
    type Ending = fn(&mut Vec<TcpStream>, &mut Vec<TcpStream>);
    let endings: [Ending; 3] = [
        |_, running| {
            for mut request in running.iter() {
                assert!(request.read(&mut [0; 4096]).unwrap() > 0);
                request.write_all(b"HTTP/1.1 204 OK\r\nconnection: close\r\n\r\n").unwrap();
            }
        },
        |clients, _| clients.clear(),
        |_, running| running.clear(),
    ];
    for end in endings.repeat(2) {
        let (mut clients, mut running) = deployment.burst(16);
        assert_eq!(running.len(), 5);
        // The refusals have freed nothing.
        assert_eq!(deployment.burst(6).1.len(), 0);
        end(&mut clients, &mut running);
        deployment.wait_for_free_slots(5);
    }
    wait_until("every release to be counted", || deployment.leases("released") == 30.0);
    assert_eq!(["taken", "unknown", "undelivered"].map(|event| deployment.leases(event)), [30.0, 0.0, 0.0]);
}

#[test]
fn the_slots_of_a_killed_envoy_return_when_their_leases_end() {
    let mut deployment = Deployment::start(|rules| rules.replace("lease: 2m", "lease: 2s"));
    let _open = deployment.burst(5);
    deployment.envoys.clear();
    deployment.wait_for_free_slots(5);
    assert_eq!([deployment.leases("taken"), deployment.leases("released")], [5.0, 0.0]);
}

#[test]
fn a_client_who_leaves_before_the_answer_holds_no_slot() {
    let slow = "{algorithm: leaky_bucket, unit: second, unit_multiplier: 50, requests_per_unit: 1, burst: 2}";
    let deployment = Deployment::start(|rules| {
        rules.replace("rate_limit: {", "rate_limits: [{").replace("2m}", &format!("1h}}, {slow}]"))
    });
    let _first = deployment.burst(1);
    let delayed = deployment.send(0);
    deployment.wait_for_free_slots(3);
    drop(delayed);
    deployment.wait_for_free_slots(4);
    wait_until("the lease to be counted", || deployment.leases("undelivered") == 1.0);
}

#[test]
fn a_cancellation_that_crosses_the_answer_frees_that_calls_slot_and_no_other() {
    let service = Service::with_rules(
        "{domain: d, descriptors: [{key: user, rate_limit: {algorithm: concurrency, max_in_flight: 9, lease: 1h}}]}",
    );
    let ada = request("d", &["user=ada"]);
    let mut gateway = Frames::connect(service.address("grpc"));
    assert_eq!(gateway.call(&ada), Some(Code::Ok));
    let cancelled = gateway.start_call(&ada);
    assert_eq!(gateway.event(), Event::Answer { stream: cancelled, code: Code::Ok });
    gateway.reset(cancelled);
    wait_until("the slot to be freed", || leases(&service, "undelivered") == 1.0);
    assert_eq!(free(&service, "user=ada"), 8);
}

#[test]
fn clients_who_hang_up_at_any_moment_leave_no_slot_taken() {
    let deployment = Deployment::start(|rules| rules.replace("5, lease: 2m", "1000, lease: 1h"));
    for number in 0..300 {
        let client = deployment.send(number % 2);
        // From before the call is sent until after it is answered.
        thread::sleep(Duration::from_micros(number as u64 * 20));
        drop(client);
        deployment.app.incoming().map_while(Result::ok).for_each(drop);
    }
    assert!(deployment.leases("taken") > 0.0);
    deployment.wait_for_free_slots(1_000);
}
