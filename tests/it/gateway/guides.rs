//! The guides, taken from their pages and run with only their ports changed.

use std::{fs, net::SocketAddr};

use super::{
    llm::Api,
    running::{APP, Gateway, Kind, unused_address},
};
use crate::support::{
    pages::{blocks, section, shell},
    process::{Process, run},
    project_file,
    service::Service,
    temp_dir, tool, wait_until, write_file,
};

/// A reader's terminal, in the folder of the rule file.
struct Terminal {
    service: Service,
    gateway_address: SocketAddr,
    upstream: SocketAddr,
}

impl Terminal {
    fn new(file: &str, rules: &str) -> Self {
        let service =
            Service::builder().file(file, rules).args(["--rules", file, "--client-headers"]).start();
        Self { service, gateway_address: unused_address(), upstream: *APP }
    }

    /// Types the commands of these `console` blocks, and compares what they print. `…` stands for any text on a line.
    #[track_caller]
    fn follow(&self, blocks: &[&str]) {
        let lines = blocks.iter().flat_map(|block| block.lines());
        let (commands, output): (Vec<_>, Vec<_>) = lines.partition(|line| line.starts_with("$ "));
        let commands: Vec<_> = commands.iter().map(|line| &line[2..]).collect();
        let script = commands
            .join("\n")
            .replace("127.0.0.1:10000", &self.gateway_address.to_string())
            .replace("127.0.0.1:8000", &self.upstream.to_string())
            .replace("127.0.0.1:8080", &self.service.address("http").to_string());
        let printed = shell(&script, &self.service).replace('\r', "");
        let pattern = regex::escape(&output.join("\n")).replace('…', ".*");
        assert!(
            regex::Regex::new(&format!("^{pattern}\n?$")).unwrap().is_match(&printed),
            "{script}\n{printed}"
        );
    }

    /// Runs the file that the page has printed, but failing closed, so that a 200 is our answer.
    fn start_envoy(&self) -> Gateway {
        let printed = fs::read_to_string(self.service.path("envoy.yaml")).unwrap();
        let configuration = printed
            .replace("port_value: 8081}", &format!("port_value: {}}}", self.service.address("grpc").port()))
            .replace("failure_mode_deny: false", "failure_mode_deny: true");
        Gateway::run(Kind::Envoy, &configuration, self.gateway_address)
    }
}

#[test]
fn an_api_with_plans() {
    let page = project_file("docs/api-with-plans.md");
    let terminal = Terminal::new("api.yaml", blocks(&page, "yaml")[0]);
    let console = blocks(&page, "console");
    terminal.follow(&console[..1]);
    let _envoy = terminal.start_envoy();
    terminal.follow(&console[1..]);
}

#[test]
fn an_llm_gateway() {
    let page = project_file("docs/llm-gateway.md");
    let terminal =
        Terminal { upstream: Api::start().address, ..Terminal::new("llm.yaml", blocks(&page, "yaml")[0]) };
    let [printing, asking, usage, selling, balance] = blocks(&page, "console").try_into().unwrap();
    let settled =
        || terminal.service.metrics().sum("ratelimitd_reservations_total", &[("outcome", "settled")]);
    terminal.follow(&[printing]);
    let _envoy = terminal.start_envoy();
    terminal.follow(&[asking]);
    wait_until("the first cost", || settled() == 1.0);
    terminal.follow(&[usage]);
    shell(blocks(section(&page, "Try it"), "sh")[0], &terminal.service);
    terminal.follow(&[&usage.replace("500000000", "600000000")]);
    terminal.follow(&[asking.lines().next().unwrap(), selling]);
    wait_until("the second cost", || settled() == 2.0);
    terminal.follow(&[balance]);
    assert_eq!(
        terminal.service.metrics().sum("ratelimitd_unmatched_total", &[]),
        0.0,
        "it would raise an alert"
    );
}

#[test]
fn the_tutorial() {
    let page = project_file("docs/tutorial.md");
    let writing = section(&page, "2. ");
    let rules = blocks(writing, "sh")[0].split_once("'END'\n").unwrap().1.strip_suffix("END\n").unwrap();
    let terminal = Terminal::new("tutorial.yaml", rules);
    terminal.follow(&blocks(writing, "console"));
    let _envoy = terminal.start_envoy();
    let requests = blocks(section(&page, "4. "), "console");
    terminal.follow(&[requests[0], requests[2]]);
}

/// Runs the page's code in a language, followed by a program that tries it.
fn runs_the_client(language: &str, program: &str, file: &str, trial: &str) {
    let page = project_file("docs/clients.md");
    let rules = blocks(&page, "yaml")[0];
    let address = unused_address().to_string();
    let folder = temp_dir();
    let path = folder.path().join(file);
    write_file(&path, blocks(&page, language)[0].replace("127.0.0.1:8080", &address) + trial);
    let client = |job: &str| {
        let mut command = tool(program);
        command.arg(&path).arg(job).env("no_proxy", "*");
        command
    };
    let serve = |rules| Service::builder().rules(rules).env("RATELIMITD_HTTP", &address).start();

    assert_eq!(run(&mut client("logins"), "").success().trim(), "--------------");
    let mut worker = Process::spawn(&mut client("work"));
    worker.wait_for("the worker to start", |worker| worker.stderr().contains("started").then_some(()));
    let service = serve(rules);
    worker.wait().success();
    assert_eq!(service.metrics().sum("ratelimitd_hits_allowed_total", &[("rule", "worker")]), 5.0);
    assert_eq!(run(&mut client("logins"), "").success().trim(), "++++++----+---");
    drop(service);

    let _renamed = serve(&rules.replace("key: account", "key: user"));
    assert_ne!(run(&mut client("logins"), "").code, Some(0));
}

#[test]
fn the_python_client() {
    let trial = r#"
import sys
def is_password_right(account, password): return password == "r"
if sys.argv[1] == "work":
    print("started", file=sys.stderr, flush=True)
    for _ in range(5): wait_for_turn()
else:
    print("".join("+" if log_in("ada", password) else "-" for password in "rrrrrrwwwwrwrr"))
"#;
    runs_the_client("python", "python3", "client.py", trial);
}

#[test]
fn the_node_client() {
    let trial = r#"
async function isPasswordRight(account, password) { return password === "r"; }
if (process.argv[2] === "work") {
  console.error("started");
  for (let job = 0; job < 5; job++) await waitForTurn();
} else {
  for (const password of "rrrrrrwwwwrwrr") process.stdout.write((await logIn("ada", password)) ? "+" : "-");
}
"#;
    runs_the_client("js", "node", "client.mjs", trial);
}
