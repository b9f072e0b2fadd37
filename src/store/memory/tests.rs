use std::{
    sync::{Barrier, atomic::Ordering::Relaxed, mpsc},
    thread,
    time::Duration,
};

use crate::{
    engine::{
        algorithm::{Algorithm, Limit, Period, Unit},
        clock::Moment,
    },
    store::{
        MemoryStore,
        testing::{Hit, START, hourly, store_of},
    },
};

fn after_seconds(seconds: u64) -> Moment {
    Moment::from_seconds(START.seconds() + seconds)
}

fn monthly(rate: u64) -> Limit {
    Limit::new(Algorithm::FixedWindow, rate, Period::new(Unit::Month, 1).unwrap())
}

fn names(prefix: &str, count: usize) -> impl Iterator<Item = String> {
    (0..count).map(move |number| format!("{prefix}{number}"))
}

fn flood(store: &MemoryStore, limit: &Limit, keys: usize, calls_each: usize) {
    for user in names("flood", keys) {
        (0..calls_each).for_each(|_| _ = store.hit(limit, &user, 1, START));
    }
}

#[test]
fn many_threads_on_one_counter_admit_exactly_the_limit() {
    for algorithm in Algorithm::ALL {
        let store = store_of(10);
        let limit = hourly(algorithm, 5_000);
        let together = Barrier::new(8);
        let press = || {
            together.wait();
            (0..1_500).filter(|_| store.hit(&limit, "all", 1, START).fits).count()
        };
        let admitted: usize = thread::scope(|scope| {
            [(); 8].map(|()| scope.spawn(press)).into_iter().map(|thread| thread.join().unwrap()).sum()
        });
        assert_eq!(admitted, 5_000, "{algorithm:?}");
    }
}

#[test]
fn calls_that_name_counters_in_opposite_order_are_atomic_and_do_not_deadlock() {
    let store: &MemoryStore = Box::leak(Box::new(store_of(100)));
    let wide = hourly(Algorithm::TokenBucket, 1_000_000);
    let narrow = hourly(Algorithm::FixedWindow, 9_000);
    let (done, admitted) = mpsc::channel();
    for reversed in [false, true, false, true] {
        let wide = wide.clone();
        let narrow = narrow.clone();
        let done = done.clone();
        thread::spawn(move || {
            let mut hits = [Hit::new(&wide, "a", 1), Hit::new(&narrow, "b", 1), Hit::new(&wide, "c", 1)];
            if reversed {
                hits.reverse();
            }
            done.send((0..5_000).filter(|_| store.call(&hits, None, START).admitted).count())
        });
    }
    let admitted: usize =
        (0..4).map(|_| admitted.recv_timeout(Duration::from_secs(120)).expect("a deadlock")).sum();
    assert_eq!(admitted, 9_000);
    assert_eq!(["a", "c"].map(|user| store.hit(&wide, user, 0, START).used), [9_000, 9_000]);
}

#[test]
fn a_call_with_more_counters_than_shards_locks_each_shard_once() {
    let store = store_of(10_000);
    let limit = hourly(Algorithm::FixedWindow, 1);
    let users: Vec<_> = names("user", 3_000).collect();
    let hits: Vec<_> = users.iter().map(|user| Hit::new(&limit, user, 1)).collect();
    assert!(store.call(&hits, None, START).admitted);
    assert_eq!(store.counters(), 3_000);
}

#[test]
fn a_peek_or_a_refund_on_an_unknown_key_stores_nothing() {
    let store = store_of(10);
    for algorithm in Algorithm::ALL {
        assert!([0, -5].iter().all(|&hits| store.hit(&hourly(algorithm, 10), "new", hits, START).fits));
    }
    assert_eq!(store.counters(), 0);
}

#[test]
fn a_sweep_frees_a_counter_only_once_it_no_longer_matters() {
    for algorithm in Algorithm::ALL {
        let store = store_of(10);
        let limit = hourly(algorithm, 10);
        let reset = store.hit(&limit, "ada", 10, START).reset_seconds;
        store.sweep_at(after_seconds(reset - 1));
        assert_eq!(store.hit(&limit, "ada", 0, after_seconds(reset - 1)).used.min(1), 1, "{algorithm:?}");
        store.sweep_at(after_seconds(reset + 1));
        assert_eq!(store.counters(), 0, "{algorithm:?}");
    }
}

#[test]
fn a_flood_frees_nobody_erases_no_other_budget_and_leaves_newcomers_limited() {
    // With a limit of 1, each key of the flood is itself at its limit.
    for rate in [3, 1] {
        let store = store_of(2_000);
        let limit = hourly(Algorithm::FixedWindow, rate);
        let budget = monthly(1_000);
        for user in names("user", 300) {
            store.hit(&budget, &user, 1, START);
            (0..=rate).for_each(|_| _ = store.hit(&limit, &user, 1, START));
        }
        flood(&store, &limit, 20_000, 1);

        assert_eq!((store.counters(), store.evictions.load(Relaxed)), (2_000, 20_600 - 2_000));
        for user in names("user", 300) {
            assert!(!store.hit(&limit, &user, 1, START).fits, "{user} was freed");
            assert_eq!(store.hit(&budget, &user, 0, START).used, 1, "{user} lost a budget");
        }
        assert_eq!((0..10).filter(|_| store.hit(&limit, "newcomer", 1, START).fits).count() as u64, rate);
    }
}

#[test]
fn a_flood_that_exhausts_each_of_its_keys_cannot_push_out_a_small_rule() {
    let store = store_of(2_000);
    let limit = hourly(Algorithm::FixedWindow, 1);
    let budget = monthly(1_000);
    names("user", 300).for_each(|user| _ = store.hit(&budget, &user, 1, START));
    flood(&store, &limit, 10_000, 2);
    assert!(names("user", 300).all(|user| store.hit(&budget, &user, 0, START).used == 1));
}

#[test]
fn expired_counters_make_room_first_and_are_no_evictions() {
    let store = store_of(1_000);
    let budget = monthly(1_000);
    flood(&store, &hourly(Algorithm::FixedWindow, 5), 1_000, 1);
    names("user", 200).for_each(|user| _ = store.hit(&budget, &user, 1, after_seconds(3_600)));
    assert_eq!((store.counters(), store.evictions.load(Relaxed)), (1_000, 0));
}

#[test]
fn a_long_log_counts_toward_the_cap_by_its_size() {
    let store = store_of(1_000);
    let log = hourly(Algorithm::SlidingWindowLog, 10_000);
    flood(&store, &hourly(Algorithm::FixedWindow, 5), 1_000, 1);
    (0..120).for_each(|micros| _ = store.hit(&log, "ada", 1, START.plus(micros)));
    assert_eq!((store.counters(), store.evictions.load(Relaxed)), (1_000, 16));
    store.hit(&log, "ada", -120, START.plus(120));
    assert_eq!(store.counters(), 984);
}

#[test]
fn calls_larger_than_the_cap_keep_to_it_and_erase_no_other_budget() {
    let store = store_of(100);
    let limit = hourly(Algorithm::FixedWindow, 5);
    let budget = monthly(1_000);
    names("user", 5).for_each(|user| _ = store.hit(&budget, &user, 1, START));
    for users in Vec::from_iter(names("flood", 1_500)).chunks(150) {
        store.call(&Vec::from_iter(users.iter().map(|user| Hit::new(&limit, user, 1))), None, START);
        assert_eq!(store.counters(), 100);
    }
    assert!(names("user", 5).all(|user| store.hit(&budget, &user, 0, START).used == 1));
}

#[test]
fn busy_logs_free_nobody_and_are_never_reset_by_their_own_size() {
    for logs in [1, 30] {
        let store = store_of(2_000);
        let small = hourly(Algorithm::FixedWindow, 1);
        let log = hourly(Algorithm::SlidingWindowLog, 60_000 / logs);
        names("user", 200).for_each(|user| (0..2).for_each(|_| _ = store.hit(&small, &user, 1, START)));
        let busy: Vec<_> = names("busy", logs as usize).collect();
        let fits =
            |call: u64| store.hit(&log, &busy[(call % logs) as usize], 1, START.plus(call * 1_000)).fits;
        assert_eq!((0..70_000).filter(|&call| fits(call)).count(), 60_000);
        assert!(store.counters() <= 2_000 && store.evictions.load(Relaxed) == 0);
        assert!(names("user", 200).all(|user| !store.hit(&small, &user, 1, START).fits));

        // Half of the hits are an hour old now. Joined entries expire a little late, never early.
        let used = store.hit(&log, "busy0", 0, after_seconds(3_630)).used * logs;
        assert!((29_970..32_500).contains(&used), "{used}");
    }
}

#[test]
fn a_flood_makes_a_long_log_coarser_and_does_not_evict_it() {
    let store = store_of(16_000);
    let log = hourly(Algorithm::SlidingWindowLog, 10_000);
    (0..5_000).for_each(|micros| _ = store.hit(&log, "ada", 1, START.plus(micros)));
    flood(&store, &hourly(Algorithm::FixedWindow, 5), 30_000, 1);
    assert_eq!(store.hit(&log, "ada", 0, START.plus(5_000)).used, 5_000);
}
