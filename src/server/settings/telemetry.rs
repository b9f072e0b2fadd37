use std::{path::PathBuf, time::Duration};

use clap::ValueEnum;
use regex::Regex;

use super::values;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Metrics under the names of envoyproxy/ratelimit")]
pub struct TelemetrySettings {
    /// Add the ratelimit_service_* metrics to the metrics page
    #[arg(long, env = "RATELIMITD_COMPAT_METRICS", value_parser = values::switch())]
    pub compat_metrics: bool,

    /// Fill ratelimit_service_response_time_seconds with milliseconds, for dashboards that expect them
    #[arg(long, env = "RATELIMITD_COMPAT_MILLISECONDS", value_parser = values::switch())]
    pub compat_milliseconds: bool,

    /// Name those metrics by this statsd_exporter mapping file, which also gives the response time's unit
    #[arg(long, env = "RATELIMITD_COMPAT_MAPPING", value_name = "FILE")]
    pub compat_mapping: Option<PathBuf>,

    /// Names that may hold callers' values; further ones are counted together, as `overflow`
    #[arg(long, env = "RATELIMITD_MAX_METRIC_VALUES", value_name = "N", default_value = "10000")]
    pub max_metric_values: usize,

    /// Turn every dot of a key or value into `_`, so that it starts no new level of a name
    #[arg(long, env = "RATELIMITD_METRIC_REPLACE_DOTS", value_parser = values::switch())]
    pub metric_replace_dots: bool,

    /// Send metrics to this StatsD server
    #[arg(long, env = "RATELIMITD_STATSD", value_name = "HOST:PORT", value_parser = host_and_port)]
    pub statsd: Option<String>,

    /// How to send them; `dogstatsd` is UDP with Datadog's tags
    #[arg(
        long,
        env = "RATELIMITD_STATSD_PROTOCOL",
        value_name = "PROTOCOL",
        default_value = "tcp",
        ignore_case = true
    )]
    pub statsd_protocol: StatsdProtocol,

    /// How often to send them
    #[arg(long, env = "RATELIMITD_STATSD_INTERVAL", value_name = "DURATION", default_value = "10s", value_parser = values::positive_duration)]
    pub statsd_interval: Duration,

    /// Tags for every StatsD metric, with commas between them
    #[arg(long, env = "RATELIMITD_STATSD_TAGS", value_name = "KEY:VALUE", value_delimiter = ',', value_parser = tag)]
    pub statsd_tags: Vec<Tag>,

    /// Rename and tag the DogStatsD metrics that match: 'REGEX => NAME KEY:VALUE,...', where $1 is
    /// the first group. Repeat it, or give one on each line; the first that matches applies
    #[arg(long, env = "RATELIMITD_DOGSTATSD_REWRITE", value_name = "RULE", value_delimiter = '\n', value_parser = rewrite)]
    pub dogstatsd_rewrite: Vec<Rewrite>,

    #[command(flatten)]
    pub traces: TraceSettings,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Traces")]
pub struct TraceSettings {
    /// Send a span for each call to the collector in OTEL_EXPORTER_OTLP_ENDPOINT
    #[arg(long, env = "RATELIMITD_TRACING", value_parser = values::switch())]
    pub tracing: bool,

    /// How to send spans [default: as OTEL_EXPORTER_OTLP_PROTOCOL says, else http]
    #[arg(long, env = "RATELIMITD_TRACING_PROTOCOL", value_name = "PROTOCOL", ignore_case = true)]
    pub tracing_protocol: Option<TraceProtocol>,

    /// The share of calls to trace, of those that are not part of a trace already [default: as OTEL_TRACES_SAMPLER says, else 1]
    #[arg(long, env = "RATELIMITD_TRACING_SAMPLE", value_name = "RATIO", value_parser = values::ratio)]
    pub tracing_sample: Option<f64>,

    /// The spans' service.name [default: OTEL_SERVICE_NAME, else ratelimitd]
    #[arg(long, env = "RATELIMITD_TRACING_SERVICE", value_name = "NAME")]
    pub tracing_service: Option<String>,

    /// The spans' service.namespace
    #[arg(long, env = "RATELIMITD_TRACING_NAMESPACE", value_name = "NAME")]
    pub tracing_namespace: Option<String>,

    /// The spans' service.instance.id [default: a random one]
    #[arg(long, env = "RATELIMITD_TRACING_INSTANCE", value_name = "ID")]
    pub tracing_instance: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum StatsdProtocol {
    Tcp,
    Udp,
    Dogstatsd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum TraceProtocol {
    #[value(alias = "http/protobuf")]
    Http,
    Grpc,
}

pub type Tag = (String, String);

/// The name and the tags' values are templates for [`regex::Captures::expand`].
#[derive(Clone)]
pub struct Rewrite {
    pub pattern: Regex,
    pub name: String,
    pub tags: Vec<Tag>,
}

/// The host is looked up at each connect: it may not exist yet, and it may move.
fn host_and_port(text: &str) -> Result<String, &'static str> {
    let valid =
        |(host, port): (&str, &str)| !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok();
    text.rsplit_once(':')
        .is_some_and(valid)
        .then(|| text.to_owned())
        .ok_or("expected HOST:PORT, such as localhost:8125")
}

fn tag(text: &str) -> Result<Tag, &'static str> {
    let pair = text.split_once(':').map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()));
    pair.filter(|(key, _)| !key.is_empty()).ok_or("expected KEY:VALUE, such as region:eu")
}

fn rewrite(text: &str) -> anyhow::Result<Rewrite> {
    let Some((pattern, result)) = text.trim().rsplit_once(" => ") else {
        anyhow::bail!("expected 'REGEX => NAME' or 'REGEX => NAME KEY:VALUE,...'");
    };
    // Without braces, `$1_hits` would be a group of that name.
    let result = Regex::new(r"\$(\d+)")?.replace_all(result.trim(), "$${$1}");
    let (name, tags) = result.split_once(' ').unwrap_or((&result, ""));
    let tags = tags.split_terminator(',').map(tag).collect::<Result<_, _>>().map_err(anyhow::Error::msg)?;
    Ok(Rewrite { pattern: Regex::new(pattern.trim())?, name: name.to_owned(), tags })
}
