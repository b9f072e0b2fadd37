//! What every store must do. Each test runs on each of them.

use std::{
    env,
    path::Path,
    process::{Child, Command, Stdio},
    sync::Arc,
    time::Duration,
};

use tempfile::TempDir;

use super::{
    Receipt, RedisOptions, SharedStoreOptions, Store, StoreConfig, Timing, open,
    testing::{Hit, START, TestCall, hourly},
};
use crate::engine::{
    algorithm::{Algorithm, CountRejected, Limit},
    checks::CheckResult,
    clock::Moment,
};

struct Fixture {
    store: Arc<dyn Store>,
    algorithms: &'static [Algorithm],
    server: Option<Child>,
    _folder: TempDir,
}

impl Drop for Fixture {
    fn drop(&mut self) {
        if let Some(server) = &mut self.server {
            let _ = (server.kill(), server.wait());
        }
    }
}

fn config(url: &str) -> StoreConfig {
    StoreConfig {
        url: url.parse().unwrap(),
        max_counters: 1_000,
        budget: Default::default(),
        state_dir: None,
        would_lose_data: false,
        fallback: SharedStoreOptions { timeout: Duration::from_secs(60), ..SharedStoreOptions::default() },
        redis: RedisOptions::default(),
        for_replay: false,
    }
}

fn socket_url(folder: &Path) -> String {
    format!("redis+unix://{}/socket", folder.display())
}

impl Fixture {
    /// Starts Redis in the store's folder first, if it is `with_redis`.
    async fn open(with_redis: bool, config: impl FnOnce(&Path) -> StoreConfig) -> Self {
        let redis = ["redis-server", "--port", "0", "--unixsocket", "socket", "--save", ""];
        Self::open_beside(with_redis.then_some(&redis), config).await
    }

    async fn open_beside(server: Option<&[&str]>, config: impl FnOnce(&Path) -> StoreConfig) -> Self {
        let folder = TempDir::new().unwrap();
        let tools = concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/bin");
        let server = server.map(|words| {
            let mut command = Command::new(words[0]);
            command.env("PATH", format!("{}:{tools}", env::var("PATH").unwrap_or_default()));
            command.current_dir(&folder).args(&words[1..]);
            command.stdout(Stdio::null()).spawn().expect("scripts/test installs the server")
        });
        let store = open(&config(folder.path())).await.unwrap().0;
        let fixture = Self { store, algorithms: &Algorithm::ALL, server, _folder: folder };
        let connected = async {
            while fixture.server.is_some() && fixture.store.status().trouble.is_some() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), connected).await.expect("the server starts");
        fixture
    }

    async fn call(&self, hits: &[Hit<'_>], at: Option<Moment>) -> CheckResult {
        let call = TestCall::new(hits);
        let checks = call.plan(self.store.secret(), None);
        self.store.check_and_charge(&checks, Timing::new(at, None)).await.unwrap()
    }

    async fn used(&self, limit: &Limit, user: &str, at: Moment) -> u64 {
        self.call(&[Hit::new(limit, user, 0)], Some(at)).await.outcomes[0].used
    }
}

async fn admits_exactly_the_limit_and_again_after_the_reset(store: &Fixture) {
    for &algorithm in store.algorithms {
        let limit = hourly(algorithm, 3);
        let ada = [Hit::new(&limit, "ada", 1)];
        for remaining in [2, 1, 0] {
            let checked = store.call(&ada, Some(START)).await;
            assert_eq!((checked.admitted, checked.outcomes[0].remaining), (true, remaining), "{algorithm:?}");
        }
        let refused = store.call(&ada, Some(START)).await;
        assert!(!refused.admitted, "{algorithm:?}");
        let later = Moment::from_seconds(START.seconds() + refused.outcomes[0].reset_seconds);
        assert!(store.call(&ada, Some(later)).await.admitted, "{algorithm:?}");
    }
}

async fn charges_a_refused_call_only_to_the_limits_that_ask_for_it(store: &Fixture) {
    for &algorithm in store.algorithms {
        let wide = hourly(algorithm, 100);
        let narrow = hourly(algorithm, 1);
        let always = Hit { count_rejected: CountRejected::Always, ..Hit::new(&wide, "always", 2) };
        let call = [Hit::new(&wide, "wide", 2), Hit::new(&narrow, "narrow", 2), always];
        assert!(!store.call(&call, Some(START)).await.admitted);
        for (limit, user, used) in [(&wide, "wide", 0), (&narrow, "narrow", 0), (&wide, "always", 2)] {
            assert_eq!(store.used(limit, user, START).await, used, "{user} on {algorithm:?}");
        }
    }
}

async fn a_refund_gives_hits_back_and_stops_at_zero(store: &Fixture) {
    for &algorithm in store.algorithms {
        let limit = hourly(algorithm, 10);
        for (hits, used) in [(7, 7), (-3, 4), (-9, 0), (2, 2)] {
            store.call(&[Hit::new(&limit, "refunded", hits)], Some(START)).await;
            assert_eq!(store.used(&limit, "refunded", START).await, used, "{algorithm:?}");
        }
    }
}

async fn says_when_more_will_remain_if_it_is_asked(store: &Fixture) {
    let mut random = fastrand::Rng::with_seed(3);
    for (case, algorithm) in (0..200).zip(store.algorithms.iter().copied().cycle()) {
        let capacity = random.u64(1..8);
        let limit = Limit { ceiling: capacity + random.u64(..3), ..hourly(algorithm, capacity) };
        let user = format!("paced-{case}");
        let mut now = START;
        let count_rejected = if random.bool() { CountRejected::Always } else { CountRejected::Never };
        let hit = |hits| [Hit { count_rejected, ..Hit::new(&limit, &user, hits) }];
        for _ in 0..random.u8(..8) {
            let unasked = store.call(&hit(random.i64(1..3)), Some(now)).await;
            assert_eq!(unasked.outcomes[0].more_in_seconds, 0);
            now = now.plus(random.u64(..600_000_000));
        }
        let call = TestCall::new(&hit(random.i64(-2..4)));
        let mut checks = call.plan(store.store.secret(), None);
        checks.wants_more_in = true;
        let told =
            store.store.check_and_charge(&checks, Timing::new(Some(now), None)).await.unwrap().outcomes[0];
        let context = format!("case {case}, {algorithm:?}: {told:?}");
        if told.used == 0 {
            assert_eq!(told.more_in_seconds, told.reset_seconds, "{context}");
            continue;
        }
        let remaining_after = async |seconds| {
            capacity.saturating_sub(store.used(&limit, &user, now.plus(seconds * 1_000_000)).await)
        };
        assert_eq!(remaining_after(told.more_in_seconds - 1).await, told.remaining, "{context}");
        // A soft limit has room for a refused call before any of its capacity is back.
        let fits_sooner = !told.fits && told.more_in_seconds == told.reset_seconds;
        assert!(fits_sooner || remaining_after(told.more_in_seconds).await > told.remaining, "{context}");
    }
}

async fn a_reset_empties_the_counters_of_a_call(store: &Fixture) {
    let limit = hourly(Algorithm::SlidingWindowLog, 1);
    let hits = [Hit::new(&limit, "reset", 1), Hit::new(&limit, "unknown", 0)];
    store.call(&hits, None).await;
    let call = TestCall::new(&hits);
    let reset = store.store.reset(&call.plan(store.store.secret(), None)).await;
    // Without its server, a remote store says that it could reset only its own memory.
    assert_eq!(reset.ok(), store.store.status().trouble.is_none().then_some(1));
    assert!(store.call(&hits, None).await.admitted);
}

async fn a_call_with_a_receipt_is_never_decided_from_a_fallback(store: &Fixture) {
    let limit = hourly(Algorithm::TokenBucket, 5);
    let call = TestCall::new(&[Hit::new(&limit, "queued", 1)]);
    let checks = call.plan(store.store.secret(), None);
    let receipt = Receipt { counter: &checks.counter_name(0), id: "1" };
    let charged = store.store.check_and_charge_once(&checks, receipt).await;
    let used = charged.ok().map(|checked| checked.unwrap().outcomes[0].used);
    assert_eq!(used, store.store.status().trouble.is_none().then_some(1));
}

macro_rules! for_each_store {
    ($($name:ident: $with_redis:literal, $config:expr;)*) => {$(
        #[tokio::test]
        async fn $name() {
            let store = Fixture::open($with_redis, $config).await;
            admits_exactly_the_limit_and_again_after_the_reset(&store).await;
            charges_a_refused_call_only_to_the_limits_that_ask_for_it(&store).await;
            a_refund_gives_hits_back_and_stops_at_zero(&store).await;
            says_when_more_will_remain_if_it_is_asked(&store).await;
            a_reset_empties_the_counters_of_a_call(&store).await;
            a_call_with_a_receipt_is_never_decided_from_a_fallback(&store).await;
        }
    )*};
}

for_each_store! {
    memory: false, |_| config("memory");
    memory_with_a_state_folder: false, |folder| StoreConfig { state_dir: Some(folder.into()), ..config("memory") };
    redis: true, |folder| config(&socket_url(folder));
    redis_one_key_at_a_time: true, |folder| {
        let redis = RedisOptions { through_proxy: true, ..RedisOptions::default() };
        StoreConfig { redis, ..config(&socket_url(folder)) }
    };
    the_fallback_while_redis_is_gone: false, |folder| config(&socket_url(folder));
}

/// It has no queue, and so no receipts.
#[tokio::test]
async fn memcached() {
    let server = ["memcached", "--user=root", "--unix-socket=socket"];
    let url = |folder: &Path| config(&format!("memcached://{}/socket", folder.display()));
    let mut store = Fixture::open_beside(Some(&server), url).await;
    store.algorithms = &[Algorithm::FixedWindow];
    admits_exactly_the_limit_and_again_after_the_reset(&store).await;
    charges_a_refused_call_only_to_the_limits_that_ask_for_it(&store).await;
    a_refund_gives_hits_back_and_stops_at_zero(&store).await;
    says_when_more_will_remain_if_it_is_asked(&store).await;
    assert_eq!(store.store.status().remote.unwrap().fallbacks.get(), 0);
}
