//! `ratelimitd replay` on access logs.

mod against;
mod collected;
mod durations;
mod formats;
mod hits;
mod mistakes;
mod order;
mod page;
mod real_envoy;
mod report;
mod suggest;

use std::{fs, path::PathBuf};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{
    process::{Finished, run},
    ratelimitd, temp_dir,
};

/// 2026-01-01T12:00:00Z.
const NOON: u64 = 1_767_268_800;

const BY_IP: [&str; 2] = ["--descriptor", "ip={client_ip}"];

/// A folder with rules, to save logs in and run replays from.
struct Workspace(TempDir);

impl Workspace {
    /// `rules` are the items of `descriptors`, in YAML's flow style.
    fn with_rules(rules: &str) -> Self {
        let workspace = Self(temp_dir());
        workspace.save("rules.yaml", format!("domain: shop\ndescriptors: [{rules}]"));
        workspace
    }

    fn with_limit_per_ip(limit: &str) -> Self {
        Self::with_rules(&format!("{{key: ip, rate_limit: {{{limit}}}}}"))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn save(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn run(&self, args: &[&[&str]], input: &str) -> Finished {
        run(
            ratelimitd().current_dir(&self.0).args(["replay", "--rules", "rules.yaml"]).args(args.concat()),
            input,
        )
    }

    #[track_caller]
    fn report(&self, args: &[&[&str]], input: &str) -> Value {
        serde_json::from_str(&self.run(&[&args.concat(), &["--json"]], input).success()).unwrap()
    }
}

/// A JSON line, `millis` after noon.
fn line(millis: u64, ip: &str) -> String {
    format!("{{\"time\":{},\"client_ip\":\"{ip}\"}}\n", NOON * 1_000 + millis)
}

/// Requests, refused and skipped.
fn totals(report: &Value) -> [u64; 3] {
    ["requests", "refused", "skipped"].map(|name| report[name].as_u64().unwrap())
}

/// Each of a rule's worst hit callers, and how often it was refused.
fn worst_hit(rule: &Value) -> Vec<(&str, u64)> {
    let callers = rule["worst_hit"].as_array().unwrap().iter();
    callers.map(|it| (it["caller"].as_str().unwrap(), it["refused"].as_u64().unwrap())).collect()
}

fn column(list: &Value, name: &str) -> Vec<u64> {
    list.as_array().unwrap().iter().map(|item| item[name].as_u64().unwrap()).collect()
}
