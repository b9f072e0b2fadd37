//! Kubernetes objects, as kubectl and Helm render them.

use std::process::Command;

use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{
    process::{Finished, run},
    project_path, temp_dir, tool,
};

pub const CHART: &str = "deploy/helm/ratelimitd";

/// Runs command-line clients where they cannot find the developer's cluster or credentials.
pub struct Home(pub TempDir);

impl Home {
    pub fn new() -> Self {
        Self(temp_dir())
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = tool(program);
        command.env_clear().env("HOME", self.0.path()).env("KUBECONFIG", self.0.path().join("kubeconfig"));
        command.current_dir(project_path(""));
        command
    }
}

pub struct Objects(pub Vec<Value>);

/// What an upgrade to these values in YAML would apply, its hooks included.
pub fn render_chart(values: &str) -> Finished {
    let home = Home::new();
    let args = ["template", "ratelimitd", CHART, "-n", "chart", "--is-upgrade", "--values", "-"];
    run(home.command("helm").args(args), values)
}

impl Objects {
    pub fn parse(yaml: &str) -> Self {
        let documents = serde_yaml::Deserializer::from_str(yaml).map(|it| Value::deserialize(it).unwrap());
        Self(documents.filter(|document| !document.is_null()).collect())
    }

    #[track_caller]
    pub fn kustomized(folder: &str) -> Self {
        let home = Home::new();
        Self::parse(&run(home.command("kubectl").args(["kustomize", folder]), "").success())
    }

    #[track_caller]
    pub fn of_chart(values: &str) -> Self {
        Self::parse(&render_chart(values).success())
    }

    pub fn of_kind(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |object| object["kind"] == kind)
    }

    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> &Value {
        let named = self.0.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name);
        named.unwrap_or_else(|| panic!("no {kind} is named {name}"))
    }
}

/// The items of a list that may be absent.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[track_caller]
pub fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    items(list).find(|item| item["name"] == name).unwrap_or_else(|| panic!("no {name} in {list}"))
}

#[track_caller]
pub fn our_container(pod: &Value) -> &Value {
    let mut containers = items(&pod["containers"]).chain(items(&pod["initContainers"]));
    containers.find(|container| container["name"] == "ratelimitd").unwrap()
}
