//! Runs a manifest's ratelimitd container as a kubelet would, with paths and addresses moved.

use std::{collections::HashMap, fs, net::SocketAddr, os::unix::fs::symlink, path::Path};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::manifests::{Objects, items, named, our_container};
use crate::support::{
    http,
    metrics::Metrics,
    service::{Builder, Service},
    temp_dir, write_file,
};

pub struct Pod {
    pub spec: Value,
    pub container: Value,
    secrets: Value,
    /// Stands for the container's `/`, and outlives its restarts.
    root: TempDir,
}

impl Pod {
    /// `secrets` has each Secret's files, by its name.
    pub fn new(objects: &Objects, deployment: &str, secrets: &Value) -> Self {
        Self::with_root(temp_dir(), objects, objects.get("Deployment", deployment), secrets)
    }

    pub fn of_job(objects: &Objects, job: &str) -> Self {
        Self::with_root(temp_dir(), objects, objects.get("Job", job), &Value::Null)
    }

    /// The pod of the Deployment `ratelimitd` after an update, which finds this one's volumes as they are.
    pub fn replaced(self, objects: &Objects, secrets: &Value) -> Self {
        Self::with_root(self.root, objects, objects.get("Deployment", "ratelimitd"), secrets)
    }

    fn with_root(root: TempDir, objects: &Objects, owner: &Value, secrets: &Value) -> Self {
        let spec = owner["spec"]["template"]["spec"].clone();
        let container = our_container(&spec).clone();
        let pod = Self { spec, container, secrets: secrets.clone(), root };
        for mount in items(&pod.container["volumeMounts"]) {
            assert!(mount["subPath"].is_null(), "{mount} would never be updated");
            let name = text(&mount["name"]);
            let volume = named(&pod.spec["volumes"], name);
            let files = if volume["configMap"].is_object() {
                files_of(objects, [volume])
            } else if volume["projected"].is_object() {
                files_of(objects, items(&volume["projected"]["sources"]))
            } else if let Some(secret) = volume["secret"]["secretName"].as_str() {
                secrets[secret].clone()
            } else if volume["emptyDir"].is_object() {
                json!({})
            } else {
                objects.get("PersistentVolumeClaim", text(&volume["persistentVolumeClaim"]["claimName"]));
                assert_ne!(mount["readOnly"], true);
                json!({})
            };
            pod.project(name, &files);
        }
        pod
    }

    /// Fills or updates a volume: its files are links into a hidden folder, which is swapped whole.
    pub fn project(&self, volume: &str, files: &Value) {
        let folder = self.inside(text(&named(&self.container["volumeMounts"], volume)["mountPath"]));
        let (folder, files) = (Path::new(&folder), files.as_object().unwrap());
        fs::create_dir_all(folder).unwrap();
        if files.is_empty() {
            return;
        }
        let version = format!("..{}", fs::read_dir(folder).unwrap().count());
        for (name, contents) in files {
            write_file(&folder.join(&version).join(name), text(contents));
            if !folder.join(name).is_symlink() {
                symlink(format!("..data/{name}"), folder.join(name)).unwrap();
            }
        }
        symlink(version, folder.join("..data_tmp")).unwrap();
        fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
    }

    pub fn env(&self, name: &str) -> &str {
        text(&named(&self.container["env"], name)["value"])
    }

    /// `overrides` are variables that take the place of the manifest's.
    #[track_caller]
    pub fn start(&self, overrides: &[(&str, &str)]) -> Service {
        self.builder(overrides).start()
    }

    #[track_caller]
    pub fn builder(&self, overrides: &[(&str, &str)]) -> Builder {
        let mut words = items(&self.container["command"]).chain(items(&self.container["args"])).map(text);
        assert_eq!(words.next(), Some("/bin/ratelimitd"));

        let mut env: HashMap<&str, String> = HashMap::new();
        for variable in items(&self.container["env"]) {
            let value = match &variable["valueFrom"]["secretKeyRef"] {
                Value::Null => &variable["value"],
                secret => &self.secrets[text(&secret["name"])][text(&secret["key"])],
            };
            env.insert(text(&variable["name"]), self.moved(text(value)));
        }
        // Each start stands for another pod, which has an emptyDir of its own.
        if items(&self.spec["volumes"]).any(|it| it["name"] == "state" && it["emptyDir"].is_object()) {
            let own = TempDir::new_in(&env["RATELIMITD_STATE_DIR"]).unwrap().keep();
            env.insert("RATELIMITD_STATE_DIR", own.display().to_string());
        }
        env.extend(overrides.iter().map(|&(name, value)| (name, value.to_owned())));
        let builder = Service::builder().args(words.map(|word| self.moved(word)));
        env.into_iter().fold(builder, |builder, (name, value)| builder.env(name, value))
    }

    /// Where a named port is now, provided that it could be reached from outside the pod.
    #[track_caller]
    pub fn port(&self, service: &Service, name: &str) -> SocketAddr {
        let number = &named(&self.container["ports"], name)["containerPort"];
        let listener = ["grpc", "metrics", "http", "admin"].into_iter().find(|listener| {
            let address: SocketAddr =
                self.env(&format!("RATELIMITD_{}", listener.to_uppercase())).parse().unwrap();
            address.ip().is_unspecified() && *number == address.port()
        });
        service.address(listener.unwrap_or_else(|| panic!("nothing listens on the port {name}")))
    }

    /// The status that a probe such as `readinessProbe` gets.
    #[track_caller]
    pub fn probe(&self, service: &Service, probe: &str) -> u16 {
        let request = &self.container[probe]["httpGet"];
        http::get(self.port(service, text(&request["port"])), text(&request["path"]), &[]).status
    }

    /// How many calls it has decided, by its metrics port.
    pub fn decisions(&self, service: &Service) -> u64 {
        let metrics = Metrics::from(http::get(self.port(service, "http-metrics"), "/metrics", &[]));
        metrics.sum("ratelimitd_decisions_total", &[]) as u64
    }

    fn moved(&self, value: &str) -> String {
        match value.parse::<SocketAddr>() {
            Ok(_) => "127.0.0.1:0".to_owned(),
            Err(_) if value.starts_with('/') => self.inside(value),
            Err(_) => value.replace("_file=/", &format!("_file={}", self.inside("/"))),
        }
    }

    /// Where one of the container's paths is.
    pub fn inside(&self, path: &str) -> String {
        format!("{}{path}", self.root.path().display())
    }
}

/// All files of the ConfigMaps that these sources name.
fn files_of<'a>(objects: &Objects, sources: impl IntoIterator<Item = &'a Value>) -> Value {
    let config_maps = sources.into_iter().map(|it| objects.get("ConfigMap", text(&it["configMap"]["name"])));
    config_maps.flat_map(|it| it["data"].as_object().unwrap().clone()).collect()
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}
