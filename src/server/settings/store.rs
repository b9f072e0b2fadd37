use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use anyhow::Context;
use clap::{ValueEnum, builder::PossibleValue};

use super::{StateDir, memory, values};
use crate::{
    engine::budget::MemoryBudget,
    net::tls::ClientTls,
    store::{
        KeyLayout, LoginFile, OnStoreError, RedisOptions, SettingNames, SharedStoreOptions, StoreConfig,
        StoreUrl,
    },
};

/// URLs are parsed by [`Self::config`] and not by clap, whose errors would print them, password and all.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Counters")]
pub struct StoreSettings {
    /// `memory`, or a URL: redis://, rediss://, redis+unix://, redis+sentinel://, redis+cluster://, memcached://
    #[arg(
        long,
        env = "RATELIMITD_STORE",
        hide_env_values = true,
        value_name = "memory|URL",
        default_value = "memory"
    )]
    store: String,

    /// Memory to stay within; past this, the rule that holds most gives way [default: the container's limit, or 512MiB]
    #[arg(long, env = "RATELIMITD_MAX_MEMORY", value_name = "SIZE", value_parser = memory::size)]
    max_memory: Option<usize>,

    /// Counters to hold in memory; past this, the least valuable make room
    #[arg(long, env = "RATELIMITD_MAX_COUNTERS", value_name = "N", default_value = "2000000")]
    pub max_counters: NonZeroUsize,

    /// The folder in which counters, overrides, usage and queued calls outlive a restart, or `none` [default: /var/lib/ratelimitd in the image, else one under $XDG_STATE_HOME/ratelimitd]
    #[arg(long, env = "RATELIMITD_STATE_DIR", value_name = "DIR|none")]
    pub state_dir: Option<StateDir>,

    /// How often the counters are saved there
    #[arg(long, env = "RATELIMITD_SNAPSHOT_INTERVAL", value_name = "DURATION", default_value = "5s", value_parser = values::positive_duration)]
    pub snapshot_interval: Duration,

    /// How to decide a call when Redis does not answer
    #[arg(long, env = "RATELIMITD_ON_STORE_ERROR", value_name = "POLICY", default_value = "local")]
    pub on_store_error: OnStoreError,

    /// While Redis is down, divide what is left of each limit among this many replicas [default: those that the fleet last showed]
    #[arg(long, env = "RATELIMITD_EXPECTED_REPLICAS", value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    pub expected_replicas: Option<u16>,

    /// Decide plain limits from memory without waiting for Redis, and synchronise their counters this often
    #[arg(long, env = "RATELIMITD_SYNC_INTERVAL", value_name = "DURATION", value_parser = values::positive_duration)]
    pub sync_interval: Option<Duration>,

    /// Whose settings a remedy names. The command line decides it.
    #[arg(skip)]
    pub names: SettingNames,

    /// Fail health checks while Redis is down
    #[arg(long, env = "RATELIMITD_HEALTH_NEEDS_STORE", value_parser = values::switch())]
    pub health_needs_store: bool,

    #[command(flatten)]
    pub redis: RedisSettings,
}

impl StoreSettings {
    pub fn is_memory(&self) -> bool {
        matches!(self.store.parse(), Ok(StoreUrl::Memory))
    }

    /// It has no state folder yet: only a service opens one.
    pub fn config(&self) -> anyhow::Result<StoreConfig> {
        let url = self.store.parse().context("--store")?;
        let has_redis_options = !self.redis.redis_prefix.is_empty()
            || self.redis.options(self.names)?.tls != ClientTls::default();
        anyhow::ensure!(
            !(has_redis_options && matches!(url, StoreUrl::Memcached(_))),
            "--redis-prefix and the --redis-tls flags are not for memcached, whose URL takes ?prefix= and ?tls_ca="
        );
        Ok(StoreConfig {
            url,
            max_counters: self.max_counters.get(),
            budget: MemoryBudget::within(self.max_memory.unwrap_or_else(memory::default_size)),
            state_dir: None,
            would_lose_data: false,
            fallback: SharedStoreOptions {
                on_store_error: self.on_store_error,
                expected_replicas: self.expected_replicas,
                timeout: self.redis.redis_timeout,
                sync_interval: self.sync_interval,
                ..SharedStoreOptions::default()
            },
            redis: self.redis.options(self.names)?,
            for_replay: false,
        })
    }
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Redis")]
pub struct RedisSettings {
    /// The longest that a call waits for Redis
    #[arg(long, env = "RATELIMITD_REDIS_TIMEOUT", value_name = "DURATION", default_value = "250ms", value_parser = values::positive_duration)]
    pub redis_timeout: Duration,

    /// Put before every key, so that installations can share a server
    #[arg(
        long,
        env = "RATELIMITD_REDIS_PREFIX",
        value_name = "TEXT",
        default_value = "",
        hide_default_value = true
    )]
    pub redis_prefix: String,

    /// `envoy` keeps plain fixed windows under the keys of envoyproxy/ratelimit
    #[arg(long, env = "RATELIMITD_REDIS_KEYS", value_name = "LAYOUT", default_value = "native")]
    pub redis_keys: KeyLayout,

    /// Touch one key in each script, for a proxy that routes by key
    #[arg(long, env = "RATELIMITD_REDIS_PROXY", value_parser = values::switch())]
    pub redis_proxy: bool,

    /// A second Redis, for the limits whose unit is `second`
    #[arg(long, env = "RATELIMITD_REDIS_PER_SECOND", hide_env_values = true, value_name = "URL")]
    redis_per_second: Option<String>,

    /// A file that holds the password, read at every connect
    #[arg(long, env = "RATELIMITD_REDIS_PASSWORD_FILE", value_name = "FILE")]
    pub redis_password_file: Option<PathBuf>,

    /// Likewise, but it may hold USER:PASSWORD
    #[arg(
        long,
        env = "RATELIMITD_REDIS_AUTH_FILE",
        value_name = "FILE",
        conflicts_with = "redis_password_file"
    )]
    pub redis_auth_file: Option<PathBuf>,

    /// Certificate authorities to check Redis against [default: the system's]
    #[arg(long, env = "RATELIMITD_REDIS_TLS_CA", value_name = "FILE")]
    pub redis_tls_ca: Option<PathBuf>,

    /// A client certificate to show to Redis
    #[arg(long, env = "RATELIMITD_REDIS_TLS_CERT", value_name = "FILE")]
    pub redis_tls_cert: Option<PathBuf>,

    /// That certificate's private key
    #[arg(long, env = "RATELIMITD_REDIS_TLS_KEY", value_name = "FILE")]
    pub redis_tls_key: Option<PathBuf>,

    /// Check who signed Redis's certificate, but not the name in it
    #[arg(long, env = "RATELIMITD_REDIS_TLS_SKIP_HOSTNAME", value_parser = values::switch())]
    pub redis_tls_skip_hostname: bool,

    /// Accept any certificate from Redis
    #[arg(long, env = "RATELIMITD_REDIS_TLS_SKIP_VERIFY", value_parser = values::switch())]
    pub redis_tls_skip_verify: bool,
}

impl RedisSettings {
    fn options(&self, names: SettingNames) -> anyhow::Result<RedisOptions> {
        let per_second = self.redis_per_second.as_deref().map(str::parse).transpose();
        let password_file = self.redis_password_file.clone().map(LoginFile::Password);
        Ok(RedisOptions {
            prefix: self.redis_prefix.clone(),
            layout: self.redis_keys,
            through_proxy: self.redis_proxy,
            per_second: per_second.context("--redis-per-second")?,
            login_file: password_file.or(self.redis_auth_file.clone().map(LoginFile::Either)),
            tls: ClientTls {
                ca: self.redis_tls_ca.clone(),
                cert: self.redis_tls_cert.clone(),
                key: self.redis_tls_key.clone(),
                skip_verify: self.redis_tls_skip_verify,
                skip_name: self.redis_tls_skip_hostname,
            },
            names,
            scratch: false,
        })
    }
}

impl ValueEnum for OnStoreError {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(self.name().into())
    }
}

impl ValueEnum for KeyLayout {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Native, Self::Go]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(if *self == Self::Native { "native" } else { "envoy" }.into())
    }
}
