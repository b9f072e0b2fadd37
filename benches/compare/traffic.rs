//! Random calls that follow the rules' trees, and now and then stray from them.

use serde_json::{Value as Json, json};
use serde_yaml::Value;

use crate::{
    rules::{Rules, children, text},
    scenarios::Scenario,
};

/// Few, so that limits are overrun.
const VALUES: [&str; 7] = ["ada", "", "192.0.2.1", "::ffff:192.0.2.1", "2001:db8::1", "a.b:c|d", "é x"];
const UNITS: [&str; 6] = ["SECOND", "MINUTE", "HOUR", "DAY", "MONTH", "YEAR"];

/// Of the descriptors that bring a limit of their own.
pub const OVERRIDE_KEY: &str = "override";

pub struct Traffic {
    random: fastrand::Rng,
    has_refunds: bool,
    /// Beside a shadow limit or a quota that is over, the Go service may charge nothing. An odd call shows that.
    sends_soft_limits_alone: bool,
}

impl Traffic {
    pub fn new(seed: u64, scenario: &Scenario) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            has_refunds: scenario.has_refunds,
            sends_soft_limits_alone: scenario.sets("STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT"),
        }
    }

    pub fn chance(&mut self, percent: u8) -> bool {
        self.random.u8(..100) < percent
    }

    /// A `RateLimitRequest`, as JSON.
    pub fn next_call(&mut self, rules: &Rules) -> Json {
        // A domain with more rules gets more calls.
        let places = rules.domains.iter().flat_map(|domain| vec![domain; children(domain).len().max(1)]);
        let domain = self.random.choice(places.collect::<Vec<_>>()).expect("there are rules");
        // Each starts at another rule, since two on one counter are among the odd calls.
        let count = self.random.usize(1..=3);
        let mut starts = self.random.choose_multiple(children(domain), count);
        self.random.shuffle(&mut starts);
        let alone = starts.iter().find(|rule| self.sends_soft_limits_alone && has_soft_limit(rule));
        if let Some(rule) = alone {
            return json!({"domain": text(&domain["domain"]), "descriptors": [self.descriptor(rule)]});
        }
        let mut descriptors: Vec<_> = starts.into_iter().map(|rule| self.descriptor(rule)).collect();
        if descriptors.is_empty() || self.chance(8) {
            descriptors.push(json!({"entries": [{"key": "unlisted", "value": "x"}]}));
        }
        if self.chance(6) {
            let unit = UNITS[self.random.usize(..UNITS.len())];
            let rate = self.random.u8(..3);
            let entry = json!({"key": OVERRIDE_KEY, "value": format!("{rate}-{unit}")});
            descriptors.push(json!({"entries": [entry], "limit": {"requestsPerUnit": rate, "unit": unit}}));
        }
        let name = if self.chance(3) { "unlisted".into() } else { text(&domain["domain"]) };
        let hits = if self.chance(25) { self.random.u8(..5) } else { 0 };
        json!({"domain": name, "descriptors": descriptors, "hitsAddend": hits})
    }

    fn descriptor(&mut self, mut rule: &Value) -> Json {
        let mut entries = vec![self.entry(rule)];
        while let Some(child) = self.random.choice(children(rule)).filter(|_| self.chance(70)) {
            entries.push(self.entry(child));
            rule = child;
        }
        if self.chance(4) {
            entries.push(json!({"key": "extra", "value": "x"}));
        }
        let mut descriptor = json!({ "entries": entries });
        if self.chance(15) {
            descriptor["hitsAddend"] = self.random.u8(..7).into();
        }
        if self.has_refunds && self.chance(20) {
            descriptor["isNegativeHits"] = true.into();
        }
        descriptor
    }

    fn entry(&mut self, rule: &Value) -> Json {
        let pattern = text(&rule["value"]);
        let any = VALUES[self.random.usize(..VALUES.len())];
        json!({"key": text(&rule["key"]), "value": if pattern.is_empty() { any.into() } else { pattern.replace('*', any) }})
    }
}

fn has_soft_limit(rule: &Value) -> bool {
    rule["shadow_mode"] == true || rule["quota_mode"] == true || children(rule).iter().any(has_soft_limit)
}
