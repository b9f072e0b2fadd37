use std::{path::PathBuf, slice, time::Duration};

use super::values;
use crate::engine::rules::{Files, Options, Problems, Selection};
use crate::net::Address;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Rules")]
pub struct RuleSettings {
    /// A rule file, or a folder of them
    #[arg(long, env = "RATELIMITD_RULES", value_name = "PATH", default_value = "config")]
    pub rules: PathBuf,

    /// Let several files add rules to one domain
    #[arg(long, env = "RATELIMITD_MERGE_DOMAINS", value_parser = values::switch())]
    pub merge_domains: bool,

    /// Match and count ::ffff:192.0.2.1 as it is written, not as 192.0.2.1, except under a rule for networks
    #[arg(long, env = "RATELIMITD_KEEP_MAPPED_ADDRESSES", value_parser = values::switch())]
    pub keep_mapped_addresses: bool,

    /// Count each IPv6 address by itself, not by its /64, unless its rule has an ipv6_prefix
    #[arg(long, env = "RATELIMITD_WHOLE_ADDRESSES", value_parser = values::switch())]
    pub whole_addresses: bool,

    #[command(flatten)]
    pub files: FileSettings,
}

/// Which of a folder's files are rule files.
#[derive(Clone, Default, clap::Args)]
pub struct FileSettings {
    /// Of the folder's own entries, read only NAME and NAME.*
    #[arg(long, env = "RATELIMITD_RULES_NAMED", value_name = "NAME")]
    pub rules_named: Option<String>,

    /// Also read names that start with one dot
    #[arg(long, env = "RATELIMITD_DOT_FILES", value_parser = values::switch())]
    pub dot_files: bool,
}

impl FileSettings {
    pub fn selection(&self) -> Selection {
        Selection { named: self.rules_named.clone(), dot_files: self.dot_files }
    }
}

impl RuleSettings {
    /// Reads the rule files, as the service does.
    pub fn read(&self) -> Result<Files, Problems> {
        Files::read_selected(slice::from_ref(&self.rules), &self.files.selection())
    }

    pub fn options(&self, calendar: &super::CalendarSettings) -> Options {
        Options {
            merge_domains: self.merge_domains,
            keep_mapped_addresses: self.keep_mapped_addresses,
            whole_addresses: self.whole_addresses,
            calendar: calendar.calendar(),
            ..Options::default()
        }
    }
}

/// How a running service comes by its rules.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Rules")]
pub struct SourceSettings {
    /// Serve, limiting nothing, until valid rules arrive
    #[arg(long, env = "RATELIMITD_START_WITHOUT_RULES", value_parser = values::switch())]
    pub start_without_rules: bool,

    /// Fail health checks while no domain is defined
    #[arg(long, env = "RATELIMITD_HEALTH_NEEDS_RULES", value_parser = values::switch())]
    pub health_needs_rules: bool,

    #[command(flatten)]
    pub xds: XdsSettings,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Rules over xDS")]
pub struct XdsSettings {
    /// Take rules from this control plane instead of from files
    #[arg(long = "xds", env = "RATELIMITD_XDS", value_name = "HOST:PORT|unix:PATH", value_parser = server)]
    pub server: Option<Address>,

    /// The name by which the control plane knows this service
    #[arg(long, env = "RATELIMITD_XDS_NODE_ID", value_name = "ID", default_value = "default")]
    pub xds_node_id: String,

    /// Metadata of the node, separated by commas
    #[arg(long, env = "RATELIMITD_XDS_NODE_METADATA", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = metadata_entry)]
    pub xds_node_metadata: Vec<(String, String)>,

    /// Headers to send, separated by commas
    // Kept as text: a parser's error would print a token.
    #[arg(
        long,
        env = "RATELIMITD_XDS_HEADERS",
        hide_env_values = true,
        value_name = "NAME:VALUE",
        value_delimiter = ','
    )]
    pub xds_headers: Vec<String>,

    /// Connect over TLS, as each of the next four flags implies
    #[arg(long, env = "RATELIMITD_XDS_TLS", value_parser = values::switch())]
    pub xds_tls: bool,

    /// Certificate authorities to check the control plane against [default: the system's]
    #[arg(long, env = "RATELIMITD_XDS_TLS_CA", value_name = "FILE")]
    pub xds_tls_ca: Option<PathBuf>,

    /// A client certificate to show to the control plane
    #[arg(long, env = "RATELIMITD_XDS_TLS_CERT", value_name = "FILE")]
    pub xds_tls_cert: Option<PathBuf>,

    /// That certificate's private key
    #[arg(long, env = "RATELIMITD_XDS_TLS_KEY", value_name = "FILE")]
    pub xds_tls_key: Option<PathBuf>,

    /// The name that the control plane's certificate must have [default: its host]
    #[arg(long, env = "RATELIMITD_XDS_TLS_NAME", value_name = "NAME")]
    pub xds_tls_name: Option<String>,

    /// The first pause before connecting again; each further one is twice as long
    #[arg(long, env = "RATELIMITD_XDS_BACKOFF", value_name = "DURATION", default_value = "500ms", value_parser = values::positive_duration)]
    pub xds_backoff: Duration,

    /// The longest such pause
    #[arg(long, env = "RATELIMITD_XDS_MAX_BACKOFF", value_name = "DURATION", default_value = "10s", value_parser = values::positive_duration)]
    pub xds_max_backoff: Duration,

    /// The largest response to take
    #[arg(long, env = "RATELIMITD_XDS_MAX_BYTES", value_name = "N", default_value = "67108864")]
    pub xds_max_bytes: usize,
}

/// Also takes gRPC's spellings, `dns:///HOST:PORT` and `unix:///PATH`.
fn server(text: &str) -> Result<Address, &'static str> {
    const EXPECTED: &str = "expected HOST:PORT or unix:PATH, such as envoy-gateway:18001";
    if let Some(path) = text.strip_prefix("unix://").or(text.strip_prefix("unix:")) {
        return Ok(Address::Unix(path.into()));
    }
    let text = text.strip_prefix("dns:///").unwrap_or(text);
    let host = if text.starts_with(':') { "localhost" } else { "" };
    Address::parse_tcp(&format!("{host}{text}"), None).ok_or(EXPECTED)
}

fn metadata_entry(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("expected KEY=VALUE")
}
