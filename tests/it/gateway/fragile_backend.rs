//! The recipe "A fragile backend", through the printed Envoy, in front of a backend that has stalled.

use std::{
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::mpsc::{self, Receiver, Sender},
    thread,
};

use super::running::{Gateway, Kind, Request, printed_for, unused_address};
use crate::{
    recipes::yaml_blocks,
    support::{TIMEOUT, service::Service, wait_until},
};

const ANSWER: &[u8] = b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

/// What became of a request.
enum Fate {
    /// The backend has it, and has not answered.
    Held(TcpStream),
    Refused,
}

/// Answers only its health check.
fn stalled_backend(fates: Sender<Fate>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: String = lines.take_while(|line| !line.is_empty()).collect();
            if head.contains("/healthz") {
                let _ = stream.write_all(ANSWER);
            } else {
                let _ = fates.send(Fate::Held(stream));
            }
        }
    });
    address
}

/// Sends a request again and again until it is refused. Returns those that the backend holds.
fn fill(gateway: &Gateway, request: &Request, fates: &(Sender<Fate>, Receiver<Fate>)) -> Vec<TcpStream> {
    let send = || {
        let address = gateway.address;
        let request = request.clone();
        let sender = fates.0.clone();
        thread::spawn(move || {
            if request.try_send(address).is_ok_and(|answer| answer.status() == 429) {
                sender.send(Fate::Refused).unwrap();
            }
        });
        match fates.1.recv_timeout(TIMEOUT).unwrap() {
            Fate::Held(stream) => Some(stream),
            Fate::Refused => None,
        }
    };
    std::iter::from_fn(send).take(100).collect()
}

#[test]
fn a_stalled_backend_gets_no_more_than_it_can_take_and_keeps_its_reserve() {
    let rules = &yaml_blocks("A fragile backend")[0];
    // On a slow machine, no lease may end.
    let service = Service::with_rules(&rules.replace("30s", "10m"));
    let fates = mpsc::channel();
    let address = unused_address();
    let [listen, upstream] = [address, stalled_backend(fates.0.clone())].map(|it| it.to_string());
    let args = ["--listen", &listen, "--upstream", &upstream, "--when-down", "deny"];
    let gateway = Gateway::run(Kind::Envoy, &printed_for(Kind::Envoy, &service, "example", &args), address);
    let ask = |name, value| {
        let request = Request::new("GET /orders").header(name, value);
        fill(&gateway, &request, &fates)
    };

    let mut held = ["a", "b", "c"].map(|tenant| ask("x-tenant", tenant));
    let critical = ask("x-priority", "critical");
    assert_eq!((held.each_ref().map(Vec::len), critical.len()), ([20, 20, 5], 5));

    for stream in &mut held[0] {
        stream.write_all(ANSWER).unwrap();
    }
    let released = || service.metrics().value("ratelimitd_leases_total", &[("event", "released")]);
    wait_until("the slots to be freed", || released() >= 20.0);
    assert_eq!(ask("x-tenant", "d").len(), 15);
}
