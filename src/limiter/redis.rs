//! A limiter that counts in Redis.

use std::{fmt, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use futures_util::future::{OptionFuture, join};
use tokio::{
    runtime::Handle,
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{LimiterConfig, Rules, Verdict};
use crate::{
    engine::{
        checks::LeaseToken,
        clock::TimeSource,
        decision::{ActiveRules, Block, Decision, Expansion, Matches, Policy, Settlements},
        descriptor::Descriptor,
        overrides::{Override, OverrideError, OverrideTable},
        requests::HttpRequest,
    },
    storage::{
        SettlingCall,
        overrides::RedisOverrides,
        usage::{Meter, MeterOptions},
    },
    store,
    store::{
        KeyLayout, RedisOptions, RedisSetupProblem, RedisStore, SharedStore, SharedStoreOptions, Store,
        Timing, UrlError,
    },
};

/// Much longer ones would overflow a timer.
const MAX_DURATION: Duration = Duration::from_secs(86_400);

const TIME_TO_JOIN: Duration = Duration::from_secs(1);
const TIME_TO_CLOSE: Duration = Duration::from_secs(2);

/// Decides calls from counters in Redis, which it shares with every limiter and every `ratelimitd` service
/// that has the same rules and the same Redis. It follows their overrides too, and adds to their records of
/// usage. It runs on Tokio.
///
/// While Redis does not answer, it decides from memory as the service does, and marks those verdicts as
/// `degraded`.
///
/// ```
/// use ratelimitd::{Descriptor, RedisLimiter, Rules};
///
/// async fn may_pass(user: &str) -> Result<bool, Box<dyn std::error::Error>> {
///     let limiter = RedisLimiter::connect("redis://127.0.0.1:6379", Rules::from_path("config")?).await?;
///     Ok(limiter.check("example", &[Descriptor::new([("user", user)])]).await.admitted)
/// }
/// ```
pub struct RedisLimiter {
    rules: Arc<ArcSwap<ActiveRules>>,
    store: Arc<SharedStore<RedisStore>>,
    overrides: Arc<OverrideTable>,
    shared_overrides: Arc<RedisOverrides>,
    meter: Arc<Meter>,
    policy: Policy,
    time: TimeSource,
    _tasks: [AbortOnDropHandle<()>; 3],
}

/// How a [`RedisLimiter`] uses Redis. To share counters with a service, give it the service's settings.
///
/// ```
/// use std::time::Duration;
///
/// let config = ratelimitd::RedisConfig::default().prefix("staging:").timeout(Duration::from_millis(20));
/// ```
#[derive(Clone, Default)]
#[must_use]
#[non_exhaustive]
pub struct RedisConfig {
    redis: RedisOptions,
    fallback: SharedStoreOptions,
    memory: LimiterConfig,
}

/// Why a [`RedisLimiter`] could never work with this URL and configuration. It does not quote the URL.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct RedisSetupError(SetupCause);

#[derive(Debug, thiserror::Error)]
enum SetupCause {
    #[error(transparent)]
    Url(UrlError),
    #[error(transparent)]
    Options(RedisSetupProblem),
}

impl RedisConfig {
    /// Goes before every key, as the service's `--redis-prefix` does.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.redis.prefix = prefix.into();
        self
    }

    /// The longest that a call waits for Redis, 250 ms by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.fallback.timeout = timeout.min(MAX_DURATION);
        self
    }

    /// Makes calls never wait for Redis, as `--sync-interval` does. They are decided from memory, and their
    /// counters are synchronised this often.
    pub fn sync_interval(mut self, interval: Duration) -> Self {
        self.fallback.sync_interval = Some(interval.clamp(Duration::from_millis(1), MAX_DURATION));
        self
    }

    /// Keeps plain fixed windows under the keys of envoyproxy/ratelimit, as `--redis-keys envoy` does.
    pub fn envoy_keys(mut self) -> Self {
        self.redis.layout = KeyLayout::Go;
        self
    }

    /// For a proxy that routes by key, as `--redis-proxy` is.
    pub fn through_proxy(mut self) -> Self {
        self.redis.through_proxy = true;
        self
    }

    /// Checks a `rediss://` server against the authorities in this PEM file, instead of the system's.
    pub fn tls_ca(mut self, file: impl Into<std::path::PathBuf>) -> Self {
        self.redis.tls.ca = Some(file.into());
        self
    }

    /// For the counters that stand in while Redis does not answer. Those in Redis follow its own clock.
    pub fn memory(self, memory: LimiterConfig) -> Self {
        Self { memory, ..self }
    }
}

impl RedisLimiter {
    /// Takes any URL that the service's `--store` takes for Redis. It waits a second at most for the first
    /// connection, and then goes on trying in the background; [`Self::trouble`] says how that is going.
    pub async fn connect(url: &str, rules: Rules) -> Result<Self, RedisSetupError> {
        Self::connect_with_config(url, rules, RedisConfig::default()).await
    }

    /// Likewise, with a configuration of your own.
    pub async fn connect_with_config(
        url: &str,
        rules: Rules,
        config: RedisConfig,
    ) -> Result<Self, RedisSetupError> {
        let url = url.parse().map_err(|error| RedisSetupError(SetupCause::Url(error)))?;
        let redis = RedisStore::start(
            &url,
            &config.redis,
            config.fallback.store_timeout(),
            config.memory.time.clone(),
        )
        .map_err(|error| RedisSetupError(SetupCause::Options(error)))?;
        let policy = Policy { go_keys: config.redis.layout == KeyLayout::Go, ..Policy::default() };
        let scripts = redis.scripts();
        let time = config.memory.time.clone();
        let metering = MeterOptions::named("program").on_redis(&config.fallback);
        let store = Arc::new(SharedStore::start(redis, config.memory.memory(), config.fallback).await);
        let meter = Arc::new(Meter::on_redis(scripts.clone(), store.clone(), metering));
        let _ = timeout(TIME_TO_JOIN, meter.join(rules.active.has_metered)).await;
        let rules = Arc::new(ArcSwap::from(rules.active));
        let in_force = rules.clone();
        let running = meter.clone();
        let overrides = Arc::<OverrideTable>::default();
        let shared_overrides = Arc::new(RedisOverrides::load(scripts, overrides.clone()).await);
        let followed = shared_overrides.clone();
        let tasks = [
            tokio::spawn(store::keep_sweeping(store.clone())),
            tokio::spawn(async move { followed.follow().await }),
            tokio::spawn(async move { running.run(|| in_force.load().has_metered).await }),
        ];
        let _tasks = tasks.map(AbortOnDropHandle::new);
        Ok(Self { rules, store, overrides, shared_overrides, meter, policy, time, _tasks })
    }

    /// As [`Limiter::check`](crate::Limiter::check). If you drop the future early, the hits may still be charged.
    pub async fn check(&self, domain: &str, descriptors: &[Descriptor]) -> Verdict {
        let rules = self.rules.load_full();
        let expansion = Expansion::of(&rules, Block::Requests, domain.as_bytes(), descriptors, 1);
        let descriptors = expansion.as_ref().map_or(descriptors, |expansion| &expansion.descriptors);
        if descriptors.iter().any(|descriptor| descriptor.lease_token().is_some()) {
            Box::pin(self.end_leases(domain, descriptors)).await;
        }
        let mut matches =
            Matches::find(&rules, self.policy, domain.as_bytes(), descriptors).on_route(expansion.as_ref());
        matches.apply(&self.overrides, || self.time.now());
        let checks = matches.plan(1, self.store.secret(), None);
        let meter = rules.has_metered.then_some(&*self.meter);
        let started = meter.map(|_| Instant::now());
        let time_left = || Some(meter?.timeout().saturating_sub(started?.elapsed()));
        if let Some(restored) = meter.and_then(|meter| meter.restore(&matches, &checks, None)) {
            restored.await;
        }
        let checked = self.store.check_and_charge(&checks, Timing::within(time_left())).await;
        let checked = checked.expect("the policy is to decide from memory, and never to fail");
        if let Some(stored) = meter.and_then(|meter| meter.note(&matches, &checks, &checked, time_left())) {
            stored.await;
        }
        Verdict::new(&Decision::new(&matches, &checks, &checked), &checks, &checked)
    }

    /// As [`Limiter::check_request`](crate::Limiter::check_request).
    pub async fn check_request(&self, domain: &str, request: &HttpRequest) -> Verdict {
        self.check(domain, std::slice::from_ref(&request.0)).await
    }

    /// As [`Limiter::release`](crate::Limiter::release), for a lease from any limiter or service on this Redis.
    /// If Redis does not answer, it is told later.
    pub async fn release(&self, lease: &str) -> bool {
        let Some(token) = LeaseToken::parse(lease.as_bytes()) else { return false };
        self.store.release(&token, Timing::within(None)).await
    }

    /// As [`Limiter::settle`](crate::Limiter::settle), for a lease from any limiter or service on this Redis. If
    /// Redis does not answer, this returns `false` and Redis is told later.
    pub async fn settle(&self, domain: &str, lease: &str, costs: &[(Descriptor, u64)]) -> bool {
        self.end_leases(domain, &super::settling(lease, costs)).await
    }

    /// Frees the slots of the tokens that these descriptors bring back. Returns whether it also settled anything.
    async fn end_leases(&self, domain: &str, descriptors: &[Descriptor]) -> bool {
        let timing = Timing::within(None);
        let settling_call = SettlingCall {
            rules: self.rules.load_full(),
            policy: self.policy,
            overrides: self.overrides.clone(),
            store: self.store.clone(),
            meter: Some(self.meter.clone()),
            domain: domain.to_owned().into(),
            now: self.time.now(),
            timing,
        };
        let settling = Settlements::of(descriptors, 0).map(|settlements| settling_call.settle(settlements));
        for token in LeaseToken::all_in(descriptors).flatten() {
            self.store.release(&token, timing).await;
        }
        OptionFuture::from(settling).await == Some(true)
    }

    /// Puts other rules in force. A limit keeps its counts unless its algorithm or period changes.
    pub fn set_rules(&self, rules: Rules) {
        self.rules.store(rules.active);
    }

    /// As [`Limiter::set_override`](crate::Limiter::set_override), for every limiter and service on this Redis.
    pub async fn set_override(&self, id: &str, change: Override) -> Result<(), OverrideError> {
        let change = Rules::checked(&self.rules.load(), id, change, self.policy.go_keys)?;
        self.shared_overrides.write(&[change], "").await.map(drop).map_err(OverrideError)
    }

    /// Returns whether there was an override with this id.
    pub async fn remove_override(&self, id: &str) -> Result<bool, OverrideError> {
        let made = self.shared_overrides.write(&[(id.to_owned(), None)], "").await.map_err(OverrideError)?;
        Ok(made.contains(&true))
    }

    /// Writes back the hits that Redis has not seen yet, which dropping the limiter may lose, and tells exports of
    /// usage not to wait for more. It goes on trying for two seconds, and returns `false` if something was left.
    pub async fn close(self) -> bool {
        let closing = join(self.store.close(), self.meter.stop());
        matches!(timeout(TIME_TO_CLOSE, closing).await, Ok((Ok(()), ())))
    }

    /// Why calls are being decided without Redis, if they are. Its advice names the service's settings, whose
    /// counterparts are the URL and [`RedisConfig`].
    pub fn trouble(&self) -> Option<String> {
        self.store.status().trouble
    }
}

/// A limiter that meters and is not closed would leave exports incomplete. So this tries, while the runtime lasts.
impl Drop for RedisLimiter {
    fn drop(&mut self) {
        if let Ok(runtime) = Handle::try_current()
            && self.meter.must_stop()
        {
            let meter = self.meter.clone();
            runtime.spawn(async move { timeout(TIME_TO_CLOSE, meter.stop()).await });
        }
    }
}

impl fmt::Debug for RedisLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisLimiter").field("trouble", &self.trouble()).finish_non_exhaustive()
    }
}

impl fmt::Debug for RedisConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisConfig").field("prefix", &self.redis.prefix).finish_non_exhaustive()
    }
}
