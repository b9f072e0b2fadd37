//! The queue for calls that a limit with `on_reject: enqueue` refuses.

use std::{path::PathBuf, time::Duration};

use clap::value_parser;

use super::values;

/// The URL is kept as text here: a parser's error would print it, password and all.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Queue")]
pub struct QueueSettings {
    /// POST each queued call here, once its limits have room
    #[arg(long, env = "RATELIMITD_OVERFLOW_WEBHOOK", hide_env_values = true, value_name = "URL")]
    pub overflow_webhook: Option<String>,

    /// Sign each delivery with this HMAC key
    #[arg(long, env = "RATELIMITD_OVERFLOW_SECRET", hide_env_values = true, value_name = "TEXT")]
    pub overflow_secret: Option<String>,

    /// Like --overflow-secret, from a file
    #[arg(
        long,
        env = "RATELIMITD_OVERFLOW_SECRET_FILE",
        value_name = "FILE",
        conflicts_with = "overflow_secret"
    )]
    pub overflow_secret_file: Option<PathBuf>,

    /// Certificate authorities to check the webhook against [default: the system's]
    #[arg(long, env = "RATELIMITD_OVERFLOW_TLS_CA", value_name = "FILE")]
    pub overflow_tls_ca: Option<PathBuf>,

    /// The longest that one delivery may take
    #[arg(long, env = "RATELIMITD_OVERFLOW_TIMEOUT", value_name = "DURATION", default_value = "10s", value_parser = span)]
    pub overflow_timeout: Duration,

    /// Queues that this replica delivers from at once
    #[arg(long, env = "RATELIMITD_OVERFLOW_CONCURRENCY", value_name = "N", default_value = "64", value_parser = value_parser!(u16).range(1..=1024))]
    pub overflow_concurrency: u16,

    /// Failed deliveries after which a call is a dead letter
    #[arg(long, env = "RATELIMITD_OVERFLOW_MAX_ATTEMPTS", value_name = "N", default_value = "15", value_parser = value_parser!(u32).range(1..))]
    pub overflow_max_attempts: u32,

    /// The wait after a first failure; it doubles with each further one, up to 5 minutes
    #[arg(long, env = "RATELIMITD_OVERFLOW_BACKOFF", value_name = "DURATION", default_value = "1s", value_parser = span)]
    pub overflow_backoff: Duration,

    /// The age at which a waiting call is a dead letter
    #[arg(long, env = "RATELIMITD_OVERFLOW_MAX_AGE", value_name = "DURATION", default_value = "24h", value_parser = span)]
    pub overflow_max_age: Duration,

    /// Calls that may wait behind one counter
    #[arg(long, env = "RATELIMITD_OVERFLOW_MAX_PER_COUNTER", value_name = "N", default_value = "10000", value_parser = value_parser!(u64).range(1..))]
    pub overflow_max_per_counter: u64,

    /// Calls that may wait in all
    #[arg(long, env = "RATELIMITD_OVERFLOW_MAX_CALLS", value_name = "N", default_value = "100000", value_parser = value_parser!(u64).range(1..))]
    pub overflow_max_calls: u64,

    /// The size of all waiting calls together
    #[arg(long, env = "RATELIMITD_OVERFLOW_MAX_BYTES", value_name = "BYTES", default_value = "268435456", value_parser = value_parser!(u64).range(1..))]
    pub overflow_max_bytes: u64,

    /// The size of one call's payload, and likewise of its descriptors
    #[arg(long, env = "RATELIMITD_OVERFLOW_MAX_PAYLOAD", value_name = "BYTES", default_value = "65536")]
    pub overflow_max_payload: usize,

    /// Dead letters to keep; past this, the oldest are dropped
    #[arg(long, env = "RATELIMITD_OVERFLOW_MAX_DEAD_LETTERS", value_name = "N", default_value = "10000")]
    pub overflow_max_dead_letters: u64,
}

/// Short enough to add to any time.
fn span(text: &str) -> Result<Duration, &'static str> {
    const YEAR: Duration = Duration::from_secs(365 * 86_400);
    Some(values::positive_duration(text)?).filter(|span| *span <= YEAR).ok_or("expected 365 days at most")
}
