//! What must hold for each algorithm, whatever the limit and the traffic.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::testing::{Hit, START, store_of};
use crate::engine::{
    algorithm::{Algorithm, CountRejected, Level, Limit, MAX_HITS, MAX_LIMIT, Period, Unit},
    clock::{MICROS_PER_SECOND, Moment},
};

fn config() -> Config {
    Config {
        cases: 150,
        rng_seed: RngSeed::Fixed(20_260_101),
        failure_persistence: None,
        ..Config::default()
    }
}

fn limits(
    algorithm: Algorithm,
    sizes: impl Strategy<Value = u64> + Clone,
    seconds: impl Strategy<Value = u32>,
) -> impl Strategy<Value = Limit> {
    (sizes.clone(), sizes, seconds, 0..50_u64, prop_oneof![Just(0), 0..5 * MICROS_PER_SECOND])
        .prop_map(move |(rate, burst, seconds, soft_percent, max_delay)| {
            let is_bucket = algorithm.is_bucket() && rate > 0;
            let capacity = if is_bucket { burst.max(1) } else { rate };
            let period = Period::new(Unit::Second, seconds).unwrap();
            let ceiling = (capacity + capacity * soft_percent / 100).min(MAX_LIMIT);
            Limit {
                lease: 0,
                algorithm,
                period,
                rate,
                capacity,
                ceiling,
                max_delay: if is_bucket { max_delay } else { 0 },
            }
        })
        .prop_filter("the reach is too large", |limit| limit.reach() <= limit.level(MAX_LIMIT))
}

fn small_limits(algorithm: Algorithm) -> impl Strategy<Value = Limit> {
    limits(algorithm, 0..20_u64, 1..8_u32)
}

fn policies() -> impl Strategy<Value = CountRejected> {
    prop_oneof![Just(CountRejected::Never), Just(CountRejected::Own), Just(CountRejected::Always)]
}

/// The pause before each call, and its hits.
fn traffic() -> impl Strategy<Value = Vec<(u64, i64)>> {
    let pause =
        prop_oneof![Just(0), 0..300_000_u64, (0..4_u64).prop_map(|seconds| seconds * MICROS_PER_SECOND)];
    prop::collection::vec((pause, prop_oneof![3 => Just(1), 1 => 1..12_i64]), 1..60)
}

/// Whether `hits`, admitted from `first` to `last`, are within what the algorithm promises.
pub fn is_within_bound(limit: &Limit, first: Moment, last: Moment, hits: u64, first_hits: u64) -> bool {
    let period = limit.period.micros();
    let windows = last.0 / period - first.0 / period + 1;
    match limit.algorithm {
        Algorithm::Concurrency => unreachable!("it limits no rate"),
        Algorithm::FixedWindow | Algorithm::SlidingWindowCounter => hits <= windows * limit.ceiling,
        Algorithm::SlidingWindowLog => hits <= (last.since(first) / period + 1) * limit.ceiling,
        // These are the times at which calls leave, after their delay, which is rounded up. One
        // call may be larger than the bucket, if it waits for the rest.
        Algorithm::TokenBucket | Algorithm::LeakyBucket => {
            limit.level(hits)
                <= limit.level(limit.ceiling.max(first_hits))
                    + Level::from((last.since(first) + 1) * limit.rate)
        }
    }
}

fn never_admits_more_than_its_bound(limit: &Limit, count_rejected: CountRejected, traffic: &[(u64, i64)]) {
    let store = store_of(10);
    let mut now = START;
    let mut admitted = Vec::new();
    for &(pause, hits) in traffic {
        now = now.plus(pause);
        let outcome =
            store.call(&[Hit { count_rejected, ..Hit::new(limit, "ada", hits) }], None, now).outcomes[0];
        if outcome.fits {
            assert!(outcome.delay <= limit.max_delay);
            admitted.push((now.plus(outcome.delay), hits as u64));
        }
    }
    for (index, &(first, first_hits)) in admitted.iter().enumerate() {
        let mut total = 0;
        for &(last, hits) in &admitted[index..] {
            if limit.algorithm == Algorithm::LeakyBucket {
                assert!(
                    limit.level(total) <= Level::from((last.since(first) + 1) * limit.rate),
                    "left too soon"
                );
            }
            total += hits;
            assert!(
                is_within_bound(limit, first, last, total, first_hits),
                "{total} hits from {first:?} to {last:?}"
            );
        }
    }
}

fn reset_is_the_shortest_wait(
    limit: &Limit,
    count_rejected: CountRejected,
    traffic: &[(u64, i64)],
    deadline: Option<u64>,
) {
    let store = store_of(10);
    let mut now = START;
    for &(pause, hits) in traffic {
        now = now.plus(pause);
        let hit = Hit::new(limit, "ada", hits);
        let outcome = store.call(&[Hit { count_rejected, ..hit }], deadline, now).outcomes[0];
        if !outcome.fits && limit.room_for(hits, deadline).is_some() && pause % 2 == 0 {
            let after = |seconds| now.plus(seconds * MICROS_PER_SECOND);
            assert!(
                !store.call(&[hit], deadline, after(outcome.reset_seconds - 1)).admitted,
                "it fitted sooner"
            );
            now = after(outcome.reset_seconds);
            assert!(store.call(&[hit], deadline, now).admitted, "it still does not fit");
        }
    }
}

/// Overflow panics in a test build.
fn extremes_stay_in_range(limit: &Limit, count_rejected: CountRejected, traffic: &[(u64, i64)]) {
    let store = store_of(10);
    for &(time, hits) in traffic {
        let hit = Hit { count_rejected, ..Hit::new(limit, "ada", hits) };
        let outcome = store.call(&[hit, hit], None, Moment(time)).outcomes[0];
        assert!(outcome.remaining <= limit.capacity && outcome.used <= 2 * MAX_HITS);
        assert!(outcome.delay <= limit.max_delay && (outcome.fits || hits >= 0));
        assert!(outcome.fits || outcome.reset_seconds >= 1);
    }
}

macro_rules! for_each_algorithm {
    ($($module:ident: $algorithm:ident),*) => {$(
        mod $module {
            use super::*;

            const ALGORITHM: Algorithm = Algorithm::$algorithm;
            const MAX: i64 = MAX_HITS as i64;

            proptest! {
                #![proptest_config(config())]

                #[test]
                fn it_never_admits_more_than_its_bound(
                    limit in small_limits(ALGORITHM), policy in policies(), traffic in traffic(),
                ) {
                    never_admits_more_than_its_bound(&limit, policy, &traffic);
                }

                #[test]
                fn a_refused_call_is_admitted_after_its_reset_and_no_sooner(
                    limit in small_limits(ALGORITHM), policy in policies(), traffic in traffic(),
                    deadline in prop::option::of(0..2 * MICROS_PER_SECOND),
                ) {
                    reset_is_the_shortest_wait(&limit, policy, &traffic, deadline);
                }

                #[test]
                fn no_size_or_time_overflows(
                    limit in limits(
                        ALGORITHM,
                        prop_oneof![Just(0), Just(1), Just(MAX_LIMIT), 0..=MAX_LIMIT],
                        prop_oneof![Just(1), Just(Period::MAX_SECONDS as u32), 1..=Period::MAX_SECONDS as u32],
                    ),
                    policy in policies(),
                    traffic in prop::collection::vec(
                        (
                            prop_oneof![Just(0), Just(START.0), 0..1_u64 << 53],
                            prop_oneof![Just(0), Just(1), Just(MAX), Just(-MAX), -MAX..=MAX],
                        ),
                        1..30,
                    ),
                ) {
                    extremes_stay_in_range(&limit, policy, &traffic);
                }
            }
        }
    )*};
}

for_each_algorithm!(
    fixed_window: FixedWindow,
    sliding_window_log: SlidingWindowLog,
    sliding_window_counter: SlidingWindowCounter,
    token_bucket: TokenBucket,
    leaky_bucket: LeakyBucket
);
