//! Runs a manifest's ratelimitd container as a kubelet would, with paths and addresses moved.

use std::{collections::HashMap, fs, net::SocketAddr, os::unix::fs::symlink, path::Path};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::manifests::{Objects, items, named, our_container};
use crate::support::{http, metrics::Metrics, service::Service, temp_dir, write_file};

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
        let spec = objects.get("Deployment", deployment)["spec"]["template"]["spec"].clone();
        let container = our_container(&spec).clone();
        let pod = Self { spec, container, secrets: secrets.clone(), root: temp_dir() };
        for mount in items(&pod.container["volumeMounts"]) {
            assert!(mount["subPath"].is_null(), "{mount} would never be updated");
            let (name, empty) = (text(&mount["name"]), json!({}));
            let volume = named(&pod.spec["volumes"], name);
            let files = if let Some(config_map) = volume["configMap"]["name"].as_str() {
                &objects.get("ConfigMap", config_map)["data"]
            } else if let Some(secret) = volume["secret"]["secretName"].as_str() {
                &secrets[secret]
            } else if volume["emptyDir"].is_object() {
                &empty
            } else {
                objects.get("PersistentVolumeClaim", text(&volume["persistentVolumeClaim"]["claimName"]));
                assert_ne!(mount["readOnly"], true);
                &empty
            };
            pod.project(name, files);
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
        env.into_iter().fold(builder, |builder, (name, value)| builder.env(name, value)).start()
    }

    /// Where a named port is now, provided that it could be reached from outside the pod.
    #[track_caller]
    pub fn port(&self, service: &Service, name: &str) -> SocketAddr {
        let number = &named(&self.container["ports"], name)["containerPort"];
        let listener = ["grpc", "metrics", "http"].into_iter().find(|listener| {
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

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}
