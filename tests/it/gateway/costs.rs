//! Costs from the response, through the printed Envoy and an upstream that answers as LLM APIs do.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    thread,
};

use serde_json::{Value, json};

use super::{
    check::{assert_says, check},
    print,
    running::{Gateway, Kind, Message, Request, printed_for, unused_address},
};
use crate::support::{TIMEOUT, grpc::request, service::Service, wait_until};

const BUDGET: u32 = 10_000_000;

const RULES: &str = r#"
domain: llm
requests:
  routes:
    - {path: /healthz, exempt: true}
    - when: {body.model: gpt-*}
      descriptors:
        - descriptor: "team={header.x-team}"
          estimate: {body.max_tokens: 10}
          cost:
            response.body.usage.prompt_tokens: 2.5
            response.body.usage.completion_tokens: 10
            response.body.usage.input_tokens: 2.5
            response.body.usage.output_tokens: 10
    - when: {body.model: claude-*}
      descriptors:
        - descriptor: "team={header.x-team}"
          estimate: {body.max_tokens: 15}
          cost: {response.body.usage.input_tokens: 3, response.body.usage.output_tokens: 15}
    - when: {body.model: priced}
      descriptors: [{descriptor: "team={header.x-team}", estimate: 700, cost: {response.header.x-cents: 10}}]
    - {path: /*, refuse: true}
descriptors:
  - {key: team, rate_limit: {unit: year, timezone: UTC, requests_per_unit: 10000000, reserve: true}}
"#;

const EVENTS: &str = "200 OK\r\ncontent-type: text/event-stream; charset=utf-8";
const JSON: &str = "200 OK\r\ncontent-type: application/json; charset=utf-8";

/// Sends the `head` and the `answer` that a request has in its body. With `stalls`, it never ends that answer.
fn answer(mut stream: BufReader<TcpStream>) -> io::Result<()> {
    let request = Message::read(&mut stream)?;
    let script: Value = serde_json::from_str(&request.body).unwrap_or(json!({"head": JSON}));
    let head = match request.header("accept-encoding") {
        Some(_) => "406 It would be compressed",
        None => script["head"].as_str().unwrap(),
    };
    let body = script["answer"].as_str().unwrap_or_default();
    write!(stream.get_mut(), "HTTP/1.1 {head}\r\nconnection: close\r\n\r\n{body}")?;
    if script["stalls"] == true {
        stream.read_to_end(&mut Vec::new())?;
    }
    Ok(())
}

struct Llm {
    gateway: Gateway,
    service: Service,
}

impl Llm {
    fn start(rules: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let upstream = listener.local_addr().unwrap().to_string();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                thread::spawn(move || answer(BufReader::new(stream)));
            }
        });
        let service = Service::with_rules(rules);
        let address = unused_address();
        let args = ["--listen", &address.to_string(), "--upstream", &upstream, "--when-down", "deny"];
        let gateway = Gateway::run(Kind::Envoy, &printed_for(Kind::Envoy, &service, "llm", &args), address);
        Self { gateway, service }
    }

    /// Sends a request, and returns the connection on which its answer comes.
    fn ask(&self, team: &str, body: &Value) -> BufReader<TcpStream> {
        let mut stream = TcpStream::connect(self.gateway.address).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        let body = body.to_string();
        let headers = "content-type: application/json\r\naccept-encoding: gzip\r\nconnection: close";
        let start = format!("POST /v1/chat HTTP/1.1\r\nhost: llm\r\nx-team: {team}\r\n{headers}");
        stream
            .write_all(format!("{start}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes())
            .unwrap();
        BufReader::new(stream)
    }

    /// What a team has used, once this many reservations have been closed in all.
    fn used(&self, team: &str, closed: u32) -> u32 {
        let count =
            |outcome| self.service.metrics().sum("ratelimitd_reservations_total", &[("outcome", outcome)]);
        wait_until(team, || count("settled") + count("unsettled") == f64::from(closed));
        let peek = request("llm", &[&format!("team={team}")]).costing(0);
        BUDGET - self.service.grpc().call(&peek).statuses[0].limit_remaining
    }
}

fn events(data: &[Value]) -> String {
    data.iter().map(|data| format!("event: any\ndata: {data}\n\n")).collect()
}

fn call(model: &str, head: &str, answer: impl ToString) -> Value {
    json!({"model": model, "max_tokens": 100, "head": head, "answer": answer.to_string()})
}

fn message_start() -> Value {
    json!({"type": "message_start", "message": {"usage": {"input_tokens": 20, "output_tokens": 1}}})
}

#[test]
fn each_shape_of_answer_is_charged_its_cost() {
    let llm = Llm::start(RULES);
    let chat = json!({"usage": {"prompt_tokens": 1_234_567, "completion_tokens": 7}});
    let usage = json!({"usage": {"input_tokens": 20, "output_tokens": 7}});
    let long = json!({"response": {"output": "x".repeat(50_000), "usage": usage["usage"]}});
    let chunk = json!({"usage": null});
    let delta = json!({"usage": {"output_tokens": 7}});
    let cases = [
        ("chat", call("gpt-4o", JSON, &chat), 3_086_488),
        (
            "chat-events",
            call("gpt-4o", EVENTS, events(&[chunk.clone(), chat]) + "data: [DONE]\n\n"),
            3_086_488,
        ),
        ("responses-events", call("gpt-4o", EVENTS, events(&[long])), 120),
        ("messages", call("claude-1", JSON, &usage), 165),
        ("messages-events", call("claude-1", EVENTS, events(&[message_start(), delta])), 165),
        ("header", call("priced", "200 OK\r\nx-cents: 0.91", ""), 10),
        ("no-usage", call("gpt-4o", EVENTS, events(&[chunk])), 1_000),
        ("negative", call("gpt-4o", JSON, json!({"usage": {"prompt_tokens": -5}})), 1_000),
        ("failure", call("gpt-4o", "503 Busy", ""), 0),
    ];
    for (closed, (team, body, cost)) in (1..).zip(cases) {
        let mut whole = String::new();
        llm.ask(team, &body).read_to_string(&mut whole).unwrap();
        assert_eq!(whole[9..12], body["head"].as_str().unwrap()[..3], "{team}");
        assert_eq!(llm.used(team, closed), cost, "{team}");
    }
}

#[test]
fn a_client_that_leaves_a_stream_pays_the_estimate() {
    let llm = Llm::start(RULES);
    let mut body = call("claude-1", EVENTS, events(&[message_start()]));
    body["stalls"] = json!(true);
    assert!(llm.ask("a", &body).lines().any(|line| line.unwrap().contains("message_start")));
    assert_eq!(llm.used("a", 1), 1_500);
}

#[test]
fn a_body_that_cannot_be_read_is_no_cheaper() {
    // The route with the smallest estimate has the largest weight.
    let rules =
        RULES.replace("{path: /*, refuse: true}", "{path: /*}").replace("x-cents: 10", "x-dollars: 1000");
    let llm = Llm::start(&rules);
    for (closed, (team, content_type)) in (1..).zip([("a", "text/plain"), ("b", "application/json")]) {
        let request =
            Request::new("POST /v1/chat").header("x-team", team).header("content-type", content_type);
        assert_eq!(llm.gateway.statuses(&request.body(b"{'model': 'claude-1'}".to_vec())), [200]);
        assert!(llm.used(team, closed) > 1_500, "{content_type}");
    }
}

#[test]
fn a_websocket_is_refused_at_once_where_bodies_are_read() {
    let upgrade =
        Request::new("GET /v1/realtime").header("connection", "upgrade").header("upgrade", "websocket");
    assert_eq!(Llm::start(RULES).gateway.statuses(&upgrade), [403]);
}

#[test]
fn a_fixed_cost_that_is_reserved_comes_back_after_a_failure() {
    let (_, limits) = RULES.split_once("\ndescriptors:").unwrap();
    let block = "{descriptors: [{descriptor: 'team={header.x-team}', cost: 9}]}";
    let llm = Llm::start(&format!("domain: llm\nrequests: {block}\ndescriptors:{limits}"));
    for (closed, (team, head, cost)) in (1..).zip([("a", "200 OK", 9), ("b", "503 Busy", 0)]) {
        let request = Request::new("POST /").header("x-team", team);
        llm.gateway.send(&request.body(call("any", head, "").to_string().into_bytes()));
        assert_eq!(llm.used(team, closed), cost, "{head}");
    }
}

#[test]
fn the_others_say_what_they_lack() {
    for (gateway, said) in
        [("istio", "lacks the filter sse_to_metadata"), ("nginx", "which nginx cannot send")]
    {
        let finished = print(RULES, &[gateway, "llm"]);
        assert!(finished.code == Some(1) && finished.stderr.contains(said), "{finished:?}");
    }
}

#[test]
fn check_finds_a_last_call_that_lacks_something() {
    let printed = print(RULES, &["envoy", "llm"]).success();
    assert!(check(RULES, &printed).success().ends_with(" 0 warnings\n"));
    let renamed = printed.replace(r#"descriptor_key: "response.header.x-cents""#, "descriptor_key: other");
    assert_says(&check(RULES, renamed), 1, &["`response.header.x-cents`, which the gateway does not send"]);
    let other_namespace =
        printed.replace("metadata_namespace: ratelimitd-llm\n", "metadata_namespace: other\n");
    assert_says(&check(RULES, other_namespace), 0, &["has `reserve`", "no estimate is settled"]);
}
