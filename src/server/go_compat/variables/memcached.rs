//! `BACKEND_TYPE=memcache`.

use super::{redis::escape, translation::Translation};

/// Whether memcached is the store.
pub fn map(go: &mut Translation) -> bool {
    let backend = go.unless_given("store", |go| {
        go.parsed("BACKEND_TYPE", "redis or memcache", |text| {
            ["redis", "memcache"].into_iter().find(|known| text.eq_ignore_ascii_case(known))
        })
    });
    let own = go.own("store").map(|store| store.to_string_lossy().starts_with("memcache"));
    let is_used = own.unwrap_or(backend == Some("memcache"));
    go.when(is_used, "memcached is not used", |go| {
        go.set("store", |go| url(go, is_used));
        go.when(false, "all calls share one connection to each server", |go| {
            go.text("MEMCACHE_MAX_IDLE_CONNS")
        });
        go.when(false, "SRV records are not looked up", |go| go.text("MEMCACHE_SRV_REFRESH"));
    });
    is_used
}

fn url(go: &mut Translation, is_used: bool) -> Option<String> {
    let listed = go.word("MEMCACHE_HOST_PORT", "");
    if go.text("MEMCACHE_SRV").is_some() {
        go.refuse("MEMCACHE_SRV", "not supported; list its targets in MEMCACHE_HOST_PORT, sorted as text");
    } else if listed.is_empty() {
        go.refuse("MEMCACHE_HOST_PORT", "must list the servers when BACKEND_TYPE is memcache");
    }
    let server = |server: &str| match std::path::absolute(server) {
        Ok(path) if server.contains('/') => escape(&path.to_string_lossy()).replace("%2F", "/"),
        _ if server.starts_with(':') => format!("localhost{server}"),
        _ => server.to_owned(),
    };
    let servers = Vec::from_iter(listed.split(',').map(str::trim).filter(|it| !it.is_empty()).map(server));

    let has_tls = go.is_on("MEMCACHE_TLS");
    let mut options = go.when(has_tls, "MEMCACHE_TLS is off", |go| {
        // The Go service shows a client certificate only if it also has the key.
        let (cert, key) = go.text("MEMCACHE_TLS_CLIENT_CERT").zip(go.text("MEMCACHE_TLS_CLIENT_KEY")).unzip();
        let skip = go.is_on("MEMCACHE_TLS_SKIP_HOSTNAME_VERIFICATION").then(|| "true".to_owned());
        vec![
            ("tls_ca", go.text("MEMCACHE_TLS_CACERT")),
            ("tls_cert", cert),
            ("tls_key", key),
            ("tls_skip_hostname", skip),
        ]
    });
    options.retain(|_| has_tls);
    if is_used {
        options.push(("prefix", go.text("CACHE_KEY_PREFIX")));
    }
    let options = options.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", escape(&value?))));
    let query = Vec::from_iter(options).join("&");
    let secure = if has_tls { "s" } else { "" };
    let mark = if query.is_empty() { "" } else { "?" };
    Some(format!("memcached{secure}://{}{mark}{query}", servers.join(",")))
}
