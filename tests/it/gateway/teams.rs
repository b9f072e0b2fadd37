//! The guide "Several teams": a real Envoy, two replicas on Redis, and a ConfigMap for each team in one volume.

use std::{
    cell::Cell,
    fs,
    net::SocketAddr,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::running::{APP, Gateway, Kind, Request, unused_address};
use crate::support::{
    pages::{blocks, section, shell},
    process::{Signal, run},
    project_file, ratelimitd,
    redis::Redis,
    service::Service,
    temp_dir, wait_until, write_file,
};

/// A projected volume, laid out as the kubelet does it.
struct Volume {
    path: PathBuf,
    sources: Vec<Value>,
    config_maps: Vec<Value>,
    version: u32,
}

impl Volume {
    fn of(page: &str, path: &Path) -> Self {
        let objects =
            blocks(page, "yaml").into_iter().map(|block| serde_yaml::from_str::<Value>(block).unwrap());
        let (config_maps, pod): (Vec<_>, Vec<_>) = objects.partition(|object| object["kind"] == "ConfigMap");
        let sources = pod[0]["volumes"][0]["projected"]["sources"].as_array().unwrap().clone();
        let mut volume = Self { path: path.to_owned(), sources, config_maps, version: 0 };
        volume.project();
        volume
    }

    fn file(&mut self, team: &str) -> &mut Value {
        let name = format!("{team}.yaml");
        self.config_maps.iter_mut().find_map(|it| it["data"].get_mut(&name)).unwrap()
    }

    /// Writes every file anew, and swaps them all at once.
    fn project(&mut self) {
        self.version += 1;
        let version = format!("..{}", self.version);
        let mut names = Vec::new();
        for source in self.sources.iter().map(|source| &source["configMap"]) {
            let config_map =
                self.config_maps.iter().find(|it| it["metadata"]["name"] == source["name"]).unwrap();
            for item in source["items"].as_array().unwrap() {
                let [key, name] = ["key", "path"].map(|field| item[field].as_str().unwrap());
                write_file(&self.path.join(&version).join(name), config_map["data"][key].as_str().unwrap());
                names.push(name);
            }
        }
        symlink(version, self.path.join("..data_tmp")).unwrap();
        fs::rename(self.path.join("..data_tmp"), self.path.join("..data")).unwrap();
        if self.version == 1 {
            names.iter().for_each(|name| symlink(format!("..data/{name}"), self.path.join(name)).unwrap());
        } else {
            fs::remove_dir_all(self.path.join(format!("..{}", self.version - 1))).unwrap();
        }
    }

    /// Changes a team's file, and waits until each replica has loaded or refused it.
    fn apply(&mut self, team: &str, text: &str, replicas: &[Service]) {
        let reloads = |replica: &Service| replica.metrics().sum("ratelimitd_reloads_total", &[]);
        let before: Vec<_> = replicas.iter().map(reloads).collect();
        *self.file(team) = text.into();
        self.project();
        wait_until("the reloads", || replicas.iter().zip(&before).all(|(it, before)| reloads(it) > *before));
    }
}

/// Runs the file that the page has printed, but on these replicas, and failing closed.
fn start_envoy(printed: &str, replicas: [SocketAddr; 2], address: SocketAddr) -> Gateway {
    let mut configuration: Value =
        serde_yaml::from_str(&printed.replace("failure_mode_deny: false", "failure_mode_deny: true"))
            .unwrap();
    let clusters = configuration["static_resources"]["clusters"].as_array_mut().unwrap();
    let ours = clusters.iter_mut().find(|cluster| cluster.to_string().contains(":8081")).unwrap();
    let endpoints = &mut ours["load_assignment"]["endpoints"][0]["lb_endpoints"];
    let template = endpoints[0].to_string();
    let at = |replica: SocketAddr| {
        template.replace(":8081", &format!(":{}", replica.port())).parse::<Value>().unwrap()
    };
    *endpoints = replicas.map(at).into_iter().collect();
    Gateway::run(Kind::Envoy, &serde_yaml::to_string(&configuration).unwrap(), address)
}

#[test]
fn nothing_that_search_does_harms_payments() {
    let page = project_file("docs/teams.md");
    let redis = Redis::start();
    let mount = temp_dir();
    let mut volume = Volume::of(&page, mount.path());
    let addresses = [unused_address(), unused_address()];
    // Each is a new pod, with an empty state folder.
    let start = |address: SocketAddr| {
        let builder = Service::builder().file("tokens", blocks(&page, "text")[0]);
        symlink(mount.path(), builder.folder().join("limits")).unwrap();
        let builder = builder.args(["--rules", "limits", "--admin-named-tokens-file", "tokens"]);
        builder
            .args(["--store", &redis.url(), "--redis-timeout", "10s", "--grpc", &address.to_string()])
            .start()
    };
    let mut replicas = addresses.map(start);

    let listen = unused_address();
    let commands = blocks(section(&page, "Connect the gateway"), "sh")[0];
    let commands =
        commands.replace("127.0.0.1:10000", &listen.to_string()).replace("127.0.0.1:8000", &APP.to_string());
    shell(&commands, &replicas[0]);
    let envoy = start_envoy(&fs::read_to_string(replicas[0].path("envoy.yaml")).unwrap(), addresses, listen);
    let check = |replica: &Service| {
        run(
            ratelimitd().current_dir(replica.path("")).args(["check", "limits", "--gateway", "envoy.yaml"]),
            "",
        )
    };

    // How many of 20 requests pass to search, and then how many of the same new user's to payments.
    let users = Cell::new(0);
    let passes = || {
        let user = users.replace(users.get() + 1).to_string();
        ["search", "pay"].map(|host| {
            let request = Request::new("GET /").host(&format!("{host}.example.com")).header("x-user", &user);
            let statuses = envoy.statuses::<20>(&request);
            assert!(statuses.iter().all(|status| [200, 429].contains(status)), "{statuses:?}");
            statuses.iter().filter(|status| **status == 200).count()
        })
    };
    let counted = |replicas: &[Service], domain| {
        let of_one = |it: &Service| it.metrics().sum("ratelimitd_hits_allowed_total", &[("domain", domain)]);
        replicas.iter().map(of_one).collect::<Vec<_>>()
    };
    let is_broken =
        |it: &Service| it.metrics().sum("ratelimitd_domain_broken", &[("domain", "search")]) == 1.0;
    assert_eq!(passes(), [10, 5]);
    assert!(counted(&replicas, "edge").iter().all(|hits| *hits > 0.0));

    let [search, payments] =
        ["search", "payments"].map(|team| volume.file(team).as_str().unwrap().to_owned());
    let (head, _) = search.split_once("    rate_limit").unwrap();
    let limit = |fields: &str| {
        format!(
            "{head}    rate_limit: {{{fields}, unit: hour, requests_per_unit: 15, algorithm: token_bucket}}"
        )
    };
    for (text, to_search) in [
        (format!("{head}    exempt: true"), 20),
        (limit("replaces: [{name: payments}, {name: per-client}]"), 15),
        (limit("name: payments"), 15),
    ] {
        let before: f64 = counted(&replicas, "edge").iter().sum();
        volume.apply("search", &text, &replicas);
        assert!(!replicas.iter().any(is_broken), "{text}");
        assert_eq!(passes(), [to_search, 5], "{text}");
        assert_eq!(counted(&replicas, "edge").iter().sum::<f64>() - before, to_search as f64 + 5.0, "{text}");
    }

    volume.apply("search", &search.replace("x-user", "x-tenant"), &replicas);
    let checked = check(&replicas[0]);
    assert!(checked.code == Some(1) && checked.stderr.contains("x-tenant"), "{}", checked.stderr);

    volume.apply("search", &search, &replicas);
    for text in [
        format!("{search}---\n{}", payments.replace("per_unit: 5", "per_unit: 500")),
        search.replace("requests:\n", "requests:\n  routes: [{path: '/*', domain: edge}]\n"),
        String::new(),
        search.replace("hour", "huor"),
    ] {
        volume.apply("search", &text, &replicas);
        assert!(replicas.iter().all(is_broken), "{text}");
        assert_eq!(passes(), [10, 5], "{text}");
    }
    assert_eq!(check(&replicas[0]).code, Some(1));
    volume.apply("payments", &payments.replace("per_unit: 5", "per_unit: 6"), &replicas);
    assert_eq!(passes(), [10, 6]);

    for (replica, address) in replicas.iter_mut().zip(addresses) {
        replica.process.signal(Signal::KILL);
        replica.process.wait();
        *replica = start(address);
    }
    let probe = Request::new("GET /healthz");
    wait_until("Envoy to find the new replicas", || envoy.statuses::<8>(&probe) == [200; 8]);
    assert!(replicas.iter().all(is_broken));
    assert_eq!(passes(), [10, 6]);

    let console = blocks(section(&page, "Give each team a token"), "console")[0];
    let (commands, output): (Vec<_>, Vec<_>) = console.lines().partition(|line| line.starts_with("$ "));
    let script: Vec<_> = commands.iter().map(|line| &line[2..]).collect();
    let printed = shell(&format!("set +e\nexec 2>&1\n{}\ntrue", script.join("\n")), &replicas[0]);
    assert!(output.iter().flat_map(|line| line.split('…')).all(|part| printed.contains(part)), "{printed}");
    wait_until("search's own override", || passes() == [20, 6]);
}
