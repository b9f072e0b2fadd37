//! The rules of `docs/llm-gateway.md`, through the printed Envoy and two replicas, against an API that streams.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, RwLock},
    thread,
};

use serde_json::{Value, json};

use super::running::{Gateway, Kind, Message, Request, printed_for, unused_address};
use crate::support::{
    TIMEOUT,
    clock::FakeClock,
    http,
    pages::{blocks, shell},
    project_file,
    redis::Redis,
    service::Service,
    wait_for, wait_until,
};

/// Streams the events that a request has in `x-first` and `x-last`, or else answers with JSON.
pub struct Api {
    pub address: SocketAddr,
    /// Streams stop before their last event while this is locked.
    pause: Arc<RwLock<()>>,
}

impl Api {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let api = Self { address: listener.local_addr().unwrap(), pause: Arc::default() };
        let pause = Arc::clone(&api.pause);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let pause = Arc::clone(&pause);
                thread::spawn(move || Self::answer(&stream, &pause));
            }
        });
        api
    }

    fn answer(mut stream: &TcpStream, pause: &RwLock<()>) -> io::Result<u64> {
        let request = Message::read(&mut BufReader::new(stream))?;
        let status = request.header("x-status").unwrap_or("200");
        write!(stream, "HTTP/1.1 {status} Any\r\nconnection: close\r\n")?;
        if let (Some(first), Some(last)) = (request.header("x-first"), request.header("x-last")) {
            write!(stream, "content-type: text/event-stream\r\n\r\ndata: {first}\n\n")?;
            drop(pause.read());
            write!(stream, "data: {last}\n\n")?;
        } else {
            write!(stream, "content-type: application/json\r\n\r\n{}", chat_usage(20, 7))?;
        }
        // To close with a chunked body unread would reset the connection.
        stream.shutdown(Shutdown::Write)?;
        io::copy(&mut stream, &mut io::sink())
    }
}

fn chat_usage(prompt: u64, completion: u64) -> Value {
    json!({"usage": {"prompt_tokens": prompt, "completion_tokens": completion}})
}

/// Every body is padded to this, so OpenAI's prompts are estimated at 100, and Anthropic's at 120.
const BODY_BYTES: usize = 160;

#[derive(Clone)]
struct Call {
    path: &'static str,
    body: Value,
    is_chunked: bool,
    status: u16,
    first_event: Value,
    last_event: Value,
    /// Whether the client leaves before the last event.
    leaves: bool,
}

impl Call {
    /// One with this estimate and this cost, which are multiples of 10.
    fn chat(estimate: u64, cost: u64) -> Self {
        Self {
            path: "/v1/chat/completions",
            body: json!({"model": "gpt-4o", "max_tokens": (estimate - 100) / 10}),
            is_chunked: false,
            status: 200,
            first_event: json!({"usage": null}),
            last_event: chat_usage(40, (cost - 100) / 10),
            leaves: false,
        }
    }

    /// Its estimate is 1,620, and its cost 60 + 375 + 300 + 105.
    fn message() -> Self {
        let usage = json!({
            "input_tokens": 20, "cache_creation_input_tokens": 100, "cache_read_input_tokens": 1_000, "output_tokens": 1,
        });
        Self {
            path: "/v1/messages",
            body: json!({"model": "claude-sonnet-4-5", "max_tokens": 100}),
            first_event: json!({"type": "message_start", "message": {"usage": usage}}),
            last_event: json!({"type": "message_delta", "usage": {"output_tokens": 7}}),
            ..Self::chat(1_000, 1_000)
        }
    }

    fn send(&self, team: &str, to: SocketAddr) -> BufReader<TcpStream> {
        let Self { path, status, first_event, last_event, .. } = self;
        let body = format!("{:BODY_BYTES$}", self.body.to_string());
        let framed = if self.is_chunked {
            format!("transfer-encoding: chunked\r\n\r\n{BODY_BYTES:x}\r\n{body}\r\n0\r\n\r\n")
        } else {
            format!("content-length: {BODY_BYTES}\r\n\r\n{body}")
        };
        let request = format!(
            "POST {path} HTTP/1.1\r\nhost: llm\r\nconnection: close\r\ncontent-type: application/json\r\n\
             x-team: {team}\r\nx-status: {status}\r\nx-first: {first_event}\r\nx-last: {last_event}\r\n{framed}"
        );
        let mut stream = TcpStream::connect(to).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        BufReader::new(stream)
    }
}

/// The page's set-up with a budget of 10,000, shortly before a month ends.
struct Fleet {
    envoy: Gateway,
    api: Api,
    survivor: Service,
    other: Option<Service>,
    /// Whether `other` is killed each time that requests are running.
    kills: bool,
    redis: Redis,
    clock: FakeClock,
}

fn replica(clock: &FakeClock, redis: &Redis, grpc: SocketAddr) -> Service {
    let rules = blocks(&project_file("docs/llm-gateway.md"), "yaml")[0].replace("500000000", "10000");
    let args = ["--store", &redis.url(), "--redis-timeout", "30s", "--grpc", &grpc.to_string()];
    let service = clock.service(Service::builder().rules(&rules).args(args)).start();
    wait_until("the overrides", || service.metrics().value("ratelimitd_overrides_current", &[]) == 1.0);
    service
}

impl Fleet {
    fn start(kills: bool) -> Self {
        let clock = FakeClock::at("2027-01-31T23:50:00Z");
        let redis = clock.redis();
        let api = Api::start();
        let [survivor, other] = [(); 2].map(|()| replica(&clock, &redis, unused_address()));
        let address = unused_address();
        let [listen, upstream] = [address, api.address].map(|it| it.to_string());
        let args = ["--when-down", "deny", "--listen", &listen, "--upstream", &upstream];
        // As a name with two addresses would give.
        let port = |service: &Service| format!("port_value: {}}}", service.address("grpc").port());
        let printed = printed_for(Kind::Envoy, &survivor, "llm", &args);
        let second = format!(
            "}}}}}}, {{endpoint: {{address: {{socket_address: {{address: 127.0.0.1, {}",
            port(&other)
        );
        let configuration = printed.replace(&port(&survivor), &(port(&survivor) + &second));
        let envoy = Gateway::run(Kind::Envoy, &configuration, address);
        let fleet = Self { envoy, api, survivor, other: Some(other), kills, redis, clock };
        fleet.wait_for_both();
        fleet
    }

    fn replicas(&self) -> [&Service; 2] {
        [&self.survivor, self.other.as_ref().unwrap()]
    }

    fn wait_for_both(&self) {
        wait_until("Envoy to ask both replicas", || {
            assert_eq!(self.envoy.statuses(&Request::new("POST /")), [429; 3]);
            self.replicas().iter().all(|it| it.metrics().sum("ratelimitd_decisions_total", &[]) > 0.0)
        });
    }

    /// A team's budget or credit, once none of its requests is running.
    fn balance(&self, team: &str) -> Value {
        wait_for("the requests to be settled", || {
            let headers = [("x-team", team.as_bytes())];
            let mut answer =
                http::get(self.survivor.address("http"), "/limits/llm/v1/models", &headers).json();
            (answer["limits"][1]["used"] == 0).then(|| answer["limits"][2].take())
        })
    }

    /// Runs so many of a call at once, and returns how many reached the API.
    fn run(&mut self, team: &str, call: &Call, count: usize, meanwhile: impl FnOnce(&Self)) -> usize {
        let pause = Arc::clone(&self.api.pause);
        let paused = pause.write().unwrap();
        let mut streams = Vec::from_iter((0..count).map(|_| call.send(team, self.envoy.address)));
        streams.retain_mut(|stream| {
            let status = Message::read(stream).unwrap().status();
            assert!([429, call.status].contains(&status), "{team}: {status}");
            status != 429 && stream.lines().any(|line| line.unwrap().starts_with("data:"))
        });
        let admitted = streams.len();
        meanwhile(self);
        let killed = self.other.take_if(|_| self.kills && admitted > 0).map(|it| it.address("grpc"));
        if call.leaves {
            streams.clear();
            self.balance(team);
        }
        drop(paused);
        for mut stream in streams {
            io::copy(&mut stream, &mut io::sink()).unwrap();
        }
        self.balance(team);
        if let Some(address) = killed {
            self.other = Some(replica(&self.clock, &self.redis, address));
            self.wait_for_both();
        }
        admitted
    }

    /// Checks how many of these calls are admitted, and what the team has then used.
    #[track_caller]
    fn expect(&mut self, team: &str, call: &Call, count: usize, admitted: usize, used: u64) {
        assert_eq!(self.run(team, call, count, |_| {}), admitted, "{team}");
        wait_until(&format!("{team} to have used {used}, after {}", self.balance(team)), || {
            self.balance(team)["used"] == used
        });
    }

    /// The `used` of a team's usage records, in the order of their windows.
    fn billed(&self, team: &str) -> Vec<u64> {
        let path = format!("/api/usage?domain=llm&period=all&match=team={team}");
        let mut export = http::get(self.survivor.address("admin"), &path, &[]).json();
        let rows = export["usage"].as_array_mut().unwrap();
        rows.sort_by_key(|row| row["start"].to_string());
        rows.iter().map(|row| row["used"].as_u64().unwrap()).collect()
    }

    #[track_caller]
    fn expect_bills(&self, bills: &[(&str, &[u64])]) {
        for (team, used) in bills {
            wait_until(&format!("{team} to be billed {used:?}, after {:?}", self.billed(team)), || {
                self.billed(team) == *used
            });
        }
    }
}

fn a_budget_holds(kills: bool) {
    let mut fleet = Fleet::start(kills);
    let exact = Call::chat(2_000, 2_000);
    fleet.expect("at-once", &exact, 50, 5, 10_000);

    let failure = Call { status: 503, last_event: json!({"error": "busy"}), ..exact.clone() };
    fleet.expect("failures", &failure, 5, 5, 0);

    for (admitted, used) in [(1, 4_500), (1, 9_000), (1, 13_500), (0, 13_500)] {
        fleet.expect("dearer", &Call::chat(1_000, 4_500), 1, admitted, used);
    }

    fleet.expect("leaves", &Call { leaves: true, ..Call::message() }, 2, 2, 3_240);
    fleet.expect("no-usage", &Call { last_event: json!({}), ..exact.clone() }, 2, 2, 4_000);
    fleet.expect("no-price", &Call { body: json!({"model": "o1-pro"}), ..exact.clone() }, 2, 0, 0);
    fleet.expect("fraction", &Call { last_event: chat_usage(1, 0), ..exact.clone() }, 2, 2, 6);

    // What January gets back is no gift to February, which is spent meanwhile.
    let spend_february = |fleet: &Fleet| {
        fleet.clock.step_to("2027-02-01T00:00:01Z");
        let spend = json!({"domain": "llm", "descriptors": [
            {"entries": [{"key": "team", "value": "month-end"}], "hitsAddend": 10_000}]});
        wait_until("February", || fleet.survivor.post_json(&spend).status == 200);
    };
    assert_eq!(fleet.run("month-end", &Call::chat(2_000, 200), 5, spend_february), 5);
    fleet.expect("month-end", &Call::chat(200, 200), 1, 0, 10_000);

    fleet.expect_bills(&[
        ("at-once", &[10_000]),
        ("failures", &[]),
        ("dearer", &[13_500]),
        ("leaves", &[3_240]),
        ("no-usage", &[4_000]),
        ("no-price", &[]),
        ("fraction", &[6]),
        ("month-end", &[1_000, 10_000]),
    ]);
}

#[test]
fn a_budget_holds_however_requests_end() {
    a_budget_holds(false);
}

#[test]
fn a_budget_holds_when_a_replica_is_killed_before_each_settlement() {
    a_budget_holds(true);
}

#[test]
fn each_payment_counts_once_and_spent_credit_never_comes_back() {
    let mut fleet = Fleet::start(true);
    shell("ratelimitd overrides set llm team=acme --plan prepaid", &fleet.survivor);
    let payments = "for id in 0 1 2 3 4 5 6 7 8 9; do
        ratelimitd grant llm team=acme --limit credit --add 1200 --id payment-$id; done";
    let both_say = |text: &str| {
        let says = |replica| shell("ratelimitd counters llm team=acme", replica).contains(text);
        wait_until(text, || fleet.replicas().into_iter().all(says));
    };
    both_say("never resets");
    thread::scope(|scope| {
        for replica in fleet.replicas() {
            scope.spawn(move || shell(payments, replica));
        }
    });
    both_say("12000 remaining");
    fleet.expect("acme", &Call::chat(2_000, 1_900), 10, 6, 11_400);
    fleet.clock.step_to("2030-01-01T00:00:00Z");
    fleet.expect("acme", &Call::chat(600, 600), 3, 1, 12_000);
    fleet.expect_bills(&[("acme", &[12_000])]);
}

#[test]
fn each_protocol_is_charged_its_prices_and_no_request_gets_round_them() {
    let mut fleet = Fleet::start(false);
    fleet.expect("messages", &Call::message(), 1, 1, 840);
    let response = Call {
        path: "/v1/responses",
        body: json!({"model": "gpt-4o", "max_output_tokens": 100}),
        last_event: json!({"response": {"usage": {"input_tokens": 20, "output_tokens": 7}}}),
        ..Call::message()
    };
    fleet.expect(
        "responses",
        &Call { first_event: json!({"response": {"usage": null}}), ..response },
        1,
        1,
        120,
    );

    let silent = Call { last_event: json!({}), ..Call::chat(110, 110) };
    fleet.expect("chunked", &Call { is_chunked: true, ..silent.clone() }, 1, 1, 110);
    fleet.expect("batch", &Call { path: "/v1/batches", ..silent.clone() }, 1, 0, 0);
    // An assumed output takes a tenth of so small a budget.
    for (team, body, admitted, used) in [
        ("no-maximum", json!({"model": "gpt-4o"}), 1, 1_100),
        ("negative", json!({"model": "gpt-4o", "max_tokens": -9}), 1, 1_100),
        ("words", json!({"model": "gpt-4o", "max_tokens": "many"}), 1, 1_100),
        ("huge", json!({"model": "gpt-4o", "max_tokens": 1e300}), 0, 0),
        ("several", json!({"model": "gpt-4o", "max_tokens": 1, "n": 100}), 0, 0),
        ("priority", json!({"model": "gpt-4o", "max_tokens": 1, "service_tier": "priority"}), 0, 0),
        ("no-model", json!({"max_tokens": 1}), 0, 0),
    ] {
        fleet.expect(team, &Call { body, ..silent.clone() }, 1, admitted, used);
    }
    let post = || Request::new("POST /v1/chat/completions");
    let no_team = post().body(br#"{"model": "gpt-4o", "max_tokens": 1}"#.to_vec());
    let not_json = post().header("x-team", "a").body(b"{'model': 'gpt-4o'}".to_vec());
    assert_eq!([no_team, not_json].map(|request| fleet.envoy.send(&request).status()), [429; 2]);
}
