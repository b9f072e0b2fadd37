//! The recipe for agentgateway, with the calls that its `remoteRateLimit` policy makes of that configuration.

use serde_json::Value;

use crate::{
    recipes::yaml_blocks,
    support::{
        grpc::{Code, request},
        http,
        service::Service,
    },
};

struct Gateway {
    service: Service,
    policy: Value,
}

impl Gateway {
    fn of_the_recipe() -> Self {
        let [rules, config] = yaml_blocks("LLM tokens behind agentgateway").try_into().unwrap();
        let mut config: Value = serde_yaml::from_str(&config).unwrap();
        Self { service: Service::with_rules(&rules), policy: config["policies"]["remoteRateLimit"].take() }
    }

    fn descriptor(&self, kind: &str) -> &Value {
        self.policy["descriptors"].as_array().unwrap().iter().find(|it| it["type"] == kind).unwrap()
    }

    /// Each type of descriptor has calls of its own, whose own `hits_addend` is 0.
    fn call(&self, kind: &str, team: &str, hits: Option<u64>) -> bool {
        let descriptor = format!("{}={team}", self.descriptor(kind)["entries"][0]["key"].as_str().unwrap());
        let mut call = request(self.policy["domain"].as_str().unwrap(), &[&descriptor]);
        call.hits_addend = 0;
        call.descriptors[0].hits_addend = hits;
        self.service.grpc().call(&call).overall_code() == Code::Ok
    }

    /// Whether a request with so long a prompt is admitted. Only a descriptor with no `cost` sends the prompt.
    fn begin(&self, team: &str, prompt: u64) -> bool {
        self.call("requests", team, None) && self.call("tokens", team, Some(self.sent_first(prompt)))
    }

    /// The answer to this call is ignored.
    fn end(&self, team: &str, prompt: u64, completion: u64) {
        self.call("tokens", team, Some(prompt + completion - self.sent_first(prompt)));
    }

    fn sent_first(&self, prompt: u64) -> u64 {
        if self.descriptor("tokens")["cost"].is_null() { prompt } else { 0 }
    }

    fn billed(&self) -> Value {
        http::get(self.service.address("admin"), "/api/usage?domain=example", &[]).json()["usage"][0]["used"]
            .take()
    }
}

#[test]
fn every_served_token_is_charged_and_no_refused_one() {
    let gateway = Gateway::of_the_recipe();
    for (prompt, completion) in [(400_000, 100_000), (300_000, 350_000)] {
        assert!(gateway.begin("search", prompt));
        gateway.end("search", prompt, completion);
    }
    assert!(!gateway.begin("search", 5_000));
    assert_eq!(gateway.billed(), 1_150_000);
    assert!(gateway.begin("ads", 5_000));
}

#[test]
fn few_requests_pass_the_peek_together() {
    let gateway = Gateway::of_the_recipe();
    assert!((0..10).all(|_| gateway.begin("search", 1)));
    assert!((0..200).any(|_| !gateway.begin("search", 1)));
}
