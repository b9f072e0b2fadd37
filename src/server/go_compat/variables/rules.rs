//! Where rules come from.

use super::translation::Translation;

pub fn map(go: &mut Translation) {
    go.copy_switches(&[
        ("MERGE_DOMAIN_CONFIG", "merge-domains"),
        ("FORCE_START_WITHOUT_INITIAL_CONFIG", "start-without-rules"),
        ("HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED", "health-needs-rules"),
    ]);
    go.switch("keep-mapped-addresses", |_| true);
    go.switch("whole-addresses", |_| true);
    go.unless_given("rules", |go| {
        let is_xds = go.parsed("CONFIG_TYPE", "FILE or GRPC_XDS_SOTW", |text| match &*text.to_uppercase() {
            "FILE" => Some(false),
            "GRPC_XDS_SOTW" => Some(true),
            _ => None,
        });
        let is_xds = is_xds.unwrap_or(false) || go.own("xds").is_some();
        go.when(!is_xds, "rules come over xDS", files);
        go.when(is_xds, "rules come from files", xds);
    });
}

fn files(go: &mut Translation) {
    let root = go.text("RUNTIME_ROOT").unwrap_or_else(|| "/srv/runtime_data/current".to_owned());
    let folder = go.text("RUNTIME_SUBDIRECTORY").map_or(root.clone(), |name| format!("{root}/{name}"));
    let app = go.text("RUNTIME_APPDIRECTORY").unwrap_or_else(|| "config".to_owned());
    let app = app.trim_matches('/');
    // Watching the root, the Go service reads `config.yaml` as well as `config/`.
    if go.boolean("RUNTIME_WATCH_ROOT").unwrap_or(true) && !app.contains('/') {
        go.set("rules", |_| [folder]);
        go.set("rules-named", |_| [app.to_owned()]);
    } else {
        go.set("rules", |_| [format!("{folder}/{app}")]);
    }
    go.switch("dot-files", |go| !go.is_on("RUNTIME_IGNOREDOTFILES"));
}

fn xds(go: &mut Translation) {
    go.set("xds", |go| [go.word("CONFIG_GRPC_XDS_SERVER_URL", "localhost:18000")]);
    go.copy(&[
        ("CONFIG_GRPC_XDS_NODE_ID", "xds-node-id"),
        ("CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS", "xds-headers"),
    ]);
    go.set("xds-node-metadata", |go| {
        let entries = go.text("CONFIG_GRPC_XDS_NODE_METADATA").unwrap_or_default();
        entries.split(',').filter(|entry| entry.contains('=')).map(str::to_owned).collect::<Vec<_>>()
    });
    go.set("xds-max-bytes", |go| go.text("XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES").filter(|bytes| bytes != "0"));
    go.set("xds-backoff", |go| go.positive_duration("XDS_CLIENT_BACKOFF_INITIAL_INTERVAL"));
    go.set("xds-max-backoff", |go| {
        let default = go.is_set("XDS_CLIENT_BACKOFF_INITIAL_INTERVAL").then(|| "60s".to_owned());
        go.positive_duration("XDS_CLIENT_BACKOFF_MAX_INTERVAL").or(default)
    });
    go.when_on("CONFIG_GRPC_XDS_SERVER_USE_TLS", |go| {
        go.switch("xds-tls", |_| true);
        go.copy(&[
            ("CONFIG_GRPC_XDS_SERVER_TLS_CACERT", "xds-tls-ca"),
            ("CONFIG_GRPC_XDS_SERVER_TLS_SAN", "xds-tls-name"),
        ]);
        go.copy_both([
            ("CONFIG_GRPC_XDS_CLIENT_TLS_CERT", "xds-tls-cert"),
            ("CONFIG_GRPC_XDS_CLIENT_TLS_KEY", "xds-tls-key"),
        ]);
    });
}
