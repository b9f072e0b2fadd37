//! Where counters are kept.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

use super::{memcached, translation::Translation};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED.remove(b'/');

pub fn map(go: &mut Translation) {
    let is_in_memory = go.own("store").is_some_and(|store| store == "memory");
    let is_in_memcached = memcached::map(go);
    let otherwise = if is_in_memcached { "memcached is the store" } else { "--store is memory" };
    go.when(!is_in_memory && !is_in_memcached, otherwise, |go| {
        go.set("store", |go| {
            refuse_iam(go);
            url(go, "REDIS", "/var/run/nutcracker/ratelimit.sock")
        });
        go.when_on("REDIS_PERSECOND", |go| {
            go.set("redis-per-second", |go| {
                url(go, "REDIS_PERSECOND", "/var/run/nutcracker/ratelimitpersecond.sock")
            });
        });
        let is_default_store = go.own("store").is_none() && !go.is_set("REDIS_URL");
        // The default socket is twemproxy's, which routes by key.
        go.switch("redis-proxy", |_| is_default_store);
        go.set("redis-keys", |go| (is_default_store || go.is_set("REDIS_URL")).then(|| "envoy".to_owned()));
        if !is_in_memcached {
            go.copy(&[("CACHE_KEY_PREFIX", "redis-prefix")]);
        }
        go.copy_switches(&[("REDIS_HEALTH_CHECK_ACTIVE_CONNECTION", "health-needs-store")]);
        go.unless_given("redis-password-file", |go| go.copy(&[("REDIS_AUTH_FILE", "redis-auth-file")]));
        // These count only on a connection that uses TLS.
        let has_tls = go.is_on("REDIS_TLS") | go.is_on("REDIS_PERSECOND_TLS");
        let urls = [go.word("REDIS_URL", ""), go.own("store").unwrap_or_default().to_string_lossy().into()];
        go.when(has_tls || urls.iter().any(|url| url.starts_with("rediss")), "REDIS_TLS is off", |go| {
            go.copy(&[("REDIS_TLS_CACERT", "redis-tls-ca")]);
            go.copy_both([
                ("REDIS_TLS_CLIENT_CERT", "redis-tls-cert"),
                ("REDIS_TLS_CLIENT_KEY", "redis-tls-key"),
            ]);
            go.copy_switches(&[("REDIS_TLS_SKIP_HOSTNAME_VERIFICATION", "redis-tls-skip-hostname")]);
        });
    });
}

fn refuse_iam(go: &mut Translation) {
    if go.is_on("REDIS_AWS_IAM_AUTH") {
        go.refuse("REDIS_AWS_IAM_AUTH", "not supported; use REDIS_AUTH or REDIS_AUTH_FILE");
    }
    for name in go.names_from("REDIS_AWS_IAM_") {
        go.when(false, "IAM authentication is off", |go| go.text(name));
    }
}

/// One of our store URLs, from the variables that start with `prefix`.
fn url(go: &mut Translation, prefix: &str, default_socket: &str) -> Option<String> {
    let name = |suffix| format!("{prefix}_{suffix}");
    let listed = go.word(&name("URL"), default_socket);
    let kind = go.word(&name("TYPE"), "single").to_lowercase();
    let socket = go.parsed(&name("SOCKET_TYPE"), "tcp or unix", |text| {
        ["tcp", "tcp4", "tcp6", "unix"].into_iter().find(|known| text.eq_ignore_ascii_case(known))
    });
    let mut target = GoRedisOptions {
        tls: go.is_on(&name("TLS")),
        login: go.text(&name("AUTH")).map(GoLogin::from),
        db: None,
    };
    let sentinel_login = go.when(kind == "sentinel", &format!("{} is not sentinel", name("TYPE")), |go| {
        go.text(&name("SENTINEL_AUTH")).map(GoLogin::from)
    });

    let is_path = socket.map_or(!listed.contains(':'), |socket| socket == "unix");
    let url = match &*kind {
        "single" if is_path => target.unix(&listed),
        "single" if listed.contains(',') => Err("lists several servers, but the type is single"),
        "single" => target.tcp("", &listed),
        "cluster" => target.tcp("+cluster", &listed),
        "sentinel" => target.sentinel(&listed, sentinel_login),
        _ => {
            go.refuse(&name("TYPE"), "expected single, cluster or sentinel");
            return None;
        }
    };
    url.map_err(|reason| go.refuse(&name("URL"), reason)).ok()
}

/// Percent-encoded.
struct GoLogin {
    user: String,
    password: String,
}

impl From<String> for GoLogin {
    fn from(auth: String) -> Self {
        let (user, password) = auth.split_once(':').unwrap_or(("", &auth));
        Self { user: escape(user), password: escape(password) }
    }
}

struct GoRedisOptions {
    tls: bool,
    login: Option<GoLogin>,
    db: Option<u32>,
}

impl GoRedisOptions {
    fn unix(&self, path: &str) -> Result<String, &'static str> {
        if self.tls {
            return Err("TLS needs a socket type of tcp");
        }
        if path.contains(':') && !path.contains('/') || path.contains("://") {
            return Err("expected a socket's path; for HOST:PORT, set the socket type to tcp");
        }
        let path = std::path::absolute(path).map_err(|_| "expected a socket's path")?;
        Ok(format!(
            "redis+unix://{}{}",
            self.userinfo(),
            utf8_percent_encode(&path.to_string_lossy(), ESCAPED_IN_PATH)
        ))
    }

    fn sentinel(&mut self, listed: &str, login: Option<GoLogin>) -> Result<String, &'static str> {
        let (master, sentinels) = listed.split_once(',').ok_or("expected MASTER,HOST:PORT,HOST:PORT,...")?;
        let (hosts, logins) = self.servers(sentinels)?;
        // A login in a Sentinel's URL is for that Sentinel alone.
        let logins: Vec<_> = logins.iter().map(|own| login.as_ref().or(own.as_ref())).collect();
        let option = |name: &str, part: fn(&GoLogin) -> &str| {
            let mut values: Vec<_> = logins.iter().map(|login| login.map_or("", part)).collect();
            if values.iter().all(|value| *value == values[0]) {
                values.truncate(usize::from(!values[0].is_empty()));
            }
            Vec::from_iter(values.iter().map(|value| format!("sentinel_{name}={value}")))
        };
        let query = [option("username", |it| &it.user), option("password", |it| &it.password)].concat();
        let url = self.url("+sentinel", &format!("{hosts}/{}", escape(master.trim())));
        Ok(if query.is_empty() { url } else { format!("{url}?{}", query.join("&")) })
    }

    fn tcp(&mut self, kind: &str, listed: &str) -> Result<String, &'static str> {
        let (hosts, logins) = self.servers(listed)?;
        self.login = self.login.take().or(logins.into_iter().flatten().next());
        Ok(self.url(kind, &hosts))
    }

    fn url(&self, kind: &str, location: &str) -> String {
        let secure = if self.tls { "s" } else { "" };
        let db = self.db.map(|db| format!("/{db}"));
        format!("redis{secure}{kind}://{}{location}{}", self.userinfo(), db.unwrap_or_default())
    }

    /// The addresses, joined by commas, and the login that each came with.
    fn servers(&mut self, listed: &str) -> Result<(String, Vec<Option<GoLogin>>), &'static str> {
        let servers = listed.split(',').map(str::trim).filter(|server| !server.is_empty());
        let servers: Option<(Vec<_>, _)> = servers.map(|server| self.server(server)).collect();
        let (hosts, logins) = servers.filter(|(hosts, _)| !hosts.is_empty()).ok_or("expected HOST:PORT")?;
        Ok((hosts.join(","), logins))
    }

    /// The Go service's client also takes a `redis://` URL for a server, with a login and a database.
    fn server(&mut self, text: &str) -> Option<(String, Option<GoLogin>)> {
        let text = if text.starts_with(':') { format!("localhost{text}") } else { text.to_owned() };
        let url = Url::parse(&if text.contains("://") { text } else { format!("redis://{text}") }).ok()?;
        self.tls |= ["redis", "rediss"].into_iter().find(|known| url.scheme() == *known)? == "rediss";
        let option = |wanted: &str, otherwise: &str| match url.query_pairs().find(|(name, _)| name == wanted)
        {
            Some((_, value)) => escape(&value),
            None => escape(&percent_decode_str(otherwise).decode_utf8_lossy()),
        };
        let user = option("username", url.username());
        let password = option("password", url.password().unwrap_or(""));
        let login = (!password.is_empty()).then_some(GoLogin { user, password });
        let db = option("db", url.path().trim_start_matches('/'));
        if !db.is_empty() {
            self.db = Some(db.parse().ok()?).filter(|db| *db > 0);
        }
        Some((format!("{}:{}", url.host_str()?, url.port().unwrap_or(6379)), login))
    }

    fn userinfo(&self) -> String {
        self.login
            .as_ref()
            .map(|GoLogin { user, password }| format!("{user}:{password}@"))
            .unwrap_or_default()
    }
}

pub(super) fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}
