//! Logs, metrics and traces.

use super::{
    listeners::listen_address,
    translation::{Translation, host_and_port},
};

pub fn map(go: &mut Translation) {
    go.set("log-level", |go| {
        let level = go.word("LOG_LEVEL", "warn").to_lowercase();
        [if matches!(&*level, "panic" | "fatal") { "error".to_owned() } else { level }]
    });
    go.set("log-format", |go| {
        Some(go.word("LOG_FORMAT", "")).filter(|format| format.eq_ignore_ascii_case("json"))
    });
    go.set("near-limit-ratio", |go| go.ratio("NEAR_LIMIT_RATIO"));
    go.copy_switches(&[("SANITIZE_DESCRIPTOR_METRIC_DOTS", "metric-replace-dots")]);
    let is_disabled = go.is_on("DISABLE_STATS");
    go.when(!is_disabled, "DISABLE_STATS is on", |go| {
        // /stats needs them too.
        go.switch("compat-metrics", |_| true);
        go.when_on("USE_PROMETHEUS", prometheus);
        let is_datadog = go.is_on("USE_DOG_STATSD");
        // The Go service has one sink at a time.
        let is_default = !is_datadog && !go.is_on("USE_PROMETHEUS");
        let is_on = go.boolean("USE_STATSD").unwrap_or(is_default) || is_datadog;
        go.when(is_on, "USE_STATSD is off", |go| statsd(go, is_datadog));
        go.when_on("USE_DOG_STATSD", |go| go.set("dogstatsd-rewrite", mogrifiers));
    });
    go.when_on("TRACING_ENABLED", traces);
}

fn prometheus(go: &mut Translation) {
    go.copy_switches(&[("PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS", "compat-milliseconds")]);
    go.copy(&[("PROMETHEUS_PATH", "metrics-path"), ("PROMETHEUS_MAPPER_YAML", "compat-mapping")]);
    go.set("metrics", |go| {
        let address = go.word("PROMETHEUS_ADDR", ":9090");
        let parts = address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
        [parts.map_or(address.clone(), |(host, port)| listen_address(host, port))]
    });
}

fn statsd(go: &mut Translation, is_datadog: bool) {
    go.set("statsd", |go| {
        [host_and_port(&go.word("STATSD_HOST", "localhost"), go.port("STATSD_PORT", 8125))]
    });
    go.set("statsd-protocol", |go| {
        let plain = go.when(!is_datadog, "USE_DOG_STATSD is on", |go| go.text("STATSD_PROTOCOL"));
        if is_datadog { Some("dogstatsd".to_owned()) } else { plain }
    });
    go.copy(&[("STATS_FLUSH_INTERVAL", "statsd-interval"), ("EXTRA_TAGS", "statsd-tags")]);
}

fn mogrifiers(go: &mut Translation) -> Vec<String> {
    let listed = go.word("USE_DOG_STATSD_MOGRIFIERS", "").to_uppercase();
    let rule = |mogrifier: &str| {
        let name = |part| format!("DOG_STATSD_MOGRIFIER_{mogrifier}_{part}");
        let tags = go.word(&name("TAGS"), "");
        let [pattern, renamed] = ["PATTERN", "NAME"].map(|part| {
            go.text(&name(part)).or_else(|| {
                go.refuse(&name(part), "must be set, since USE_DOG_STATSD_MOGRIFIERS lists it");
                None
            })
        });
        Some(format!("{} => {} {tags}", pattern?, renamed?))
    };
    listed.split(',').map(str::trim).filter(|mogrifier| !mogrifier.is_empty()).filter_map(rule).collect()
}

/// The exporter reads OTEL_EXPORTER_OTLP_* itself.
fn traces(go: &mut Translation) {
    go.switch("tracing", |_| true);
    go.set("tracing-protocol", |go| [go.word("TRACING_EXPORTER_PROTOCOL", "http")]);
    go.set("tracing-service", |go| [go.word("TRACING_SERVICE_NAME", "RateLimit")]);
    go.set("tracing-sample", |go| go.ratio("TRACING_SAMPLING_RATE"));
    go.copy(&[
        ("TRACING_SERVICE_NAMESPACE", "tracing-namespace"),
        ("TRACING_SERVICE_INSTANCE_ID", "tracing-instance"),
    ]);
}
