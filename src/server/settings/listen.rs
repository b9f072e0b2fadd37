use std::{fmt, net::SocketAddr, path::PathBuf, time::Duration};

use super::{GuardSettings, values};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Serving")]
pub struct ListenSettings {
    /// Where gateways call, over gRPC: HOST:PORT or unix:PATH
    #[arg(long, env = "RATELIMITD_GRPC", value_name = "ADDR", default_value = "0.0.0.0:8081", value_parser = endpoint)]
    pub grpc: Endpoint,

    /// Where /json, /healthcheck, /livez and /metrics are served
    #[arg(long, env = "RATELIMITD_HTTP", value_name = "ADDR", default_value = "0.0.0.0:8080", value_parser = values::address)]
    pub http: SocketAddr,

    /// Where operators look at the running service
    #[arg(long, env = "RATELIMITD_ADMIN", value_name = "ADDR", default_value = "127.0.0.1:6070", value_parser = values::address)]
    pub admin: SocketAddr,

    /// Serve metrics, /healthcheck and /livez here, and no metrics on --http
    #[arg(long, env = "RATELIMITD_METRICS", value_name = "ADDR", value_parser = values::address)]
    pub metrics: Option<SocketAddr>,

    /// The path at which metrics are served
    #[arg(long, env = "RATELIMITD_METRICS_PATH", value_name = "PATH", default_value = "/metrics", value_parser = metrics_path)]
    pub metrics_path: String,

    /// Let another process of the same user listen on the same ports (SO_REUSEPORT), as during an upgrade
    #[arg(long, env = "RATELIMITD_REUSE_PORT", value_parser = values::switch())]
    pub reuse_port: bool,

    /// Connections that each port keeps open; one more displaces the least used
    #[arg(long, env = "RATELIMITD_MAX_CONNECTIONS", value_name = "N", default_value_t = 4_096, value_parser = clap::value_parser!(u32).range(1..))]
    pub max_connections: u32,

    /// Calls in flight on each port, delayed ones included; one more is answered OVER_LIMIT
    #[arg(long, env = "RATELIMITD_MAX_CALLS", value_name = "N", default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(1..))]
    pub max_calls: u32,

    /// Buckets that all quota streams together may hold; one more is denied if it needs a share
    #[arg(long, env = "RATELIMITD_MAX_QUOTA_BUCKETS", value_name = "N", default_value_t = 250_000, value_parser = clap::value_parser!(u32).range(1..=100_000_000))]
    pub max_quota_buckets: u32,

    /// Close a connection that has had no call for this long
    #[arg(long, env = "RATELIMITD_IDLE_TIMEOUT", value_name = "DURATION", default_value = "5m", value_parser = values::positive_duration)]
    pub idle_timeout: Duration,

    /// Ask gRPC clients to reconnect after about this long, so that load spreads to new replicas; 0 is never
    #[arg(long, env = "RATELIMITD_MAX_CONNECTION_AGE", value_name = "DURATION", default_value = "0", value_parser = values::duration)]
    pub max_connection_age: Duration,

    /// How long calls may go on after that; 0 is until they are answered
    #[arg(long, env = "RATELIMITD_MAX_CONNECTION_AGE_GRACE", value_name = "DURATION", default_value = "0", value_parser = values::duration)]
    pub max_connection_age_grace: Duration,

    /// Threads that serve calls [default: one for each core]
    #[arg(long, env = "RATELIMITD_THREADS", value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,

    /// How long to go on serving after SIGTERM, while health checks already fail
    #[arg(long, env = "RATELIMITD_SHUTDOWN_DELAY", value_name = "DURATION", default_value = "0s", value_parser = values::duration)]
    pub shutdown_delay: Duration,

    /// How long a shutdown waits for delayed calls, and for a store to take the last hits
    #[arg(long, env = "RATELIMITD_SHUTDOWN_TIMEOUT", value_name = "DURATION", default_value = "20s", value_parser = values::duration)]
    pub shutdown_timeout: Duration,

    #[command(flatten)]
    pub guard: GuardSettings,
}

#[derive(Clone)]
pub enum Endpoint {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

fn endpoint(text: &str) -> Result<Endpoint, &'static str> {
    // gRPC clients also write `unix:///run/x.sock`.
    match text.strip_prefix("unix://").or_else(|| text.strip_prefix("unix:")) {
        Some("") => Err("expected a path after unix:"),
        Some(path) => Ok(Endpoint::Unix(path.into())),
        None => values::address(text).map(Endpoint::Tcp),
    }
}

fn metrics_path(text: &str) -> Result<String, &'static str> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "/-._~".contains(c);
    match text {
        "/json" | "/healthcheck" => Err("that path is taken"),
        _ if text.starts_with('/') && text.chars().all(plain) => Ok(text.to_owned()),
        _ => Err("expected a path such as /metrics"),
    }
}
