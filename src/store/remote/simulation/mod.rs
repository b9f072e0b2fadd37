//! Several replicas and a store that misbehaves, on paused time and from fixed seeds.

mod losses;
mod store;

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use fastrand::Rng;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::sleep;

use self::store::{Behaviour, Client, GIVE_UP_AFTER, SHARDS, Server};
use super::{SharedStore, SharedStoreOptions};
use crate::{
    engine::{
        algorithm::{Algorithm, Limit, Period, Unit},
        clock::Moment,
    },
    store::{
        Store, Timing,
        properties::is_within_bound,
        testing::{Hit, TestCall, store_of},
    },
};

const SEEDS: u64 = 6;
const HEALTHY: Behaviour = Behaviour::Answers(2);
const FAULTS: [Behaviour; 5] = [
    Behaviour::Answers(50),
    Behaviour::Down,
    Behaviour::Full,
    Behaviour::DropsRequests,
    Behaviour::DropsReplies,
];
const SYNC_INTERVAL: Option<Duration> = Some(Duration::from_millis(100));

fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A leaky bucket's calls may wait for as long as it takes to drain.
fn limit_of(algorithm: Algorithm, rate: u64, unit: Unit, multiplier: u32) -> Limit {
    let limit = Limit::new(algorithm, rate, Period::new(unit, multiplier).unwrap());
    Limit { max_delay: if algorithm == Algorithm::LeakyBucket { limit.period.micros() } else { 0 }, ..limit }
}

struct Fleet {
    server: Arc<Server>,
    replicas: Vec<SharedStore<Client>>,
    limit: Limit,
    /// Each admitted call: its user, and when it was made.
    admitted: Mutex<Vec<(String, Moment)>>,
}

impl Fleet {
    async fn start(seed: u64, replicas: usize, limit: Limit, sync_interval: Option<Duration>) -> Self {
        fastrand::seed(seed);
        let mut fleet = Self {
            server: Server::new(seed, HEALTHY),
            replicas: Vec::new(),
            limit,
            admitted: Mutex::default(),
        };
        for _ in 0..replicas {
            fleet.add_replica(sync_interval).await;
        }
        fleet
    }

    async fn add_replica(&mut self, sync_interval: Option<Duration>) {
        let client = Client { server: self.server.clone(), stats: Arc::default() };
        let options =
            SharedStoreOptions { sync_interval, timeout: GIVE_UP_AFTER, ..SharedStoreOptions::default() };
        self.replicas.push(SharedStore::start(client, store_of(20_000), options).await);
    }

    /// With what Envoy's default deadline leaves. Returns the hits in use after the call.
    async fn call(&self, replica: usize, user: &str, hits: i64) -> u64 {
        let replica = &self.replicas[replica % self.replicas.len()];
        let at = self.server.now();
        let call = TestCall::new(&[Hit::new(&self.limit, user, hits)]);
        let checks = call.plan(replica.secret(), None);
        let checked = replica.check_and_charge(&checks, Timing::within(Some(millis(12)))).await.unwrap();
        if checked.admitted && hits > 0 {
            self.admitted.lock().push((user.to_owned(), at));
        }
        checked.outcomes[0].used
    }

    /// Each user makes `calls` calls, one every `pause` milliseconds, to each replica in turn.
    async fn traffic(&self, users: &[&str], calls: u64, pause: u64) {
        let one = async |user: &str, number: u64| {
            sleep(millis(number * pause)).await;
            self.call(number as usize, user, 1).await;
        };
        join_all(users.iter().flat_map(|user| (0..calls).map(|number| one(user, number)))).await;
    }

    /// Likewise for one user on each shard, while the shards fail and mend at random. Then all comes to rest.
    async fn traffic_through(&self, faults: &[Behaviour], seed: u64, calls: u64, pause: u64) {
        let mut random = Rng::with_seed(seed);
        let chaos = async {
            loop {
                let behaviour = if random.bool() { HEALTHY } else { faults[random.usize(..faults.len())] };
                self.server.shards[random.usize(..SHARDS)].lock().behaviour = behaviour;
                sleep(millis(random.u64(10..800))).await;
            }
        };
        tokio::select! {
            biased;
            () = self.traffic(&["user0", "user1"], calls, pause) => {}
            _ = chaos => {}
        }
        self.mend().await;
    }

    async fn mend(&self) {
        self.server.set_all(HEALTHY);
        sleep(millis(1_500)).await;
    }

    fn admitted(&self, user: &str) -> Vec<Moment> {
        let all = self.admitted.lock();
        let mut times: Vec<_> = all.iter().filter(|(of, _)| of == user).map(|(_, at)| *at).collect();
        times.sort();
        times
    }

    fn charged(&self, user: &str) -> usize {
        self.server.shard_of(user).lock().charged.get(user).map_or(0, |&hits| hits as usize)
    }

    fn trouble(&self) -> Option<String> {
        self.replicas[0].status().trouble
    }
}

fn cases() -> impl Iterator<Item = (Algorithm, u64, Option<Duration>)> {
    let seeds =
        |algorithm| (0..SEEDS).map(move |seed| (algorithm, seed, SYNC_INTERVAL.filter(|_| seed % 3 == 2)));
    Algorithm::ALL.into_iter().flat_map(seeds)
}

#[tokio::test(start_paused = true)]
async fn a_lone_replica_never_admits_more_than_the_limit() {
    for (algorithm, seed, sync_interval) in cases() {
        for (limit, slack) in
            [(limit_of(algorithm, 100, Unit::Day, 1), 0), (limit_of(algorithm, 20, Unit::Second, 2), 70_000)]
        {
            let fleet = Fleet::start(seed, 1, limit, sync_interval).await;
            fleet.traffic_through(&FAULTS, seed, 250, 7 + 4 * seed).await;
            for user in ["user0", "user1"] {
                let times = fleet.admitted(user);
                assert!(times.len() >= 20);
                for (index, &first) in times.iter().enumerate() {
                    for (hits, &last) in (1..).zip(&times[index..]) {
                        // A call is decided up to a round trip after it was made.
                        let is_within = is_within_bound(&fleet.limit, first, last.plus(slack), hits, 1);
                        assert!(
                            is_within,
                            "{algorithm:?}, seed {seed}: {hits} hits from {first:?} to {last:?}"
                        );
                    }
                }
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_at_four_fifths_of_the_limit_is_never_refused() {
    for (algorithm, seed, sync_interval) in cases() {
        let fleet = Fleet::start(
            seed,
            1 + seed as usize % 2 * 2,
            limit_of(algorithm, 100, Unit::Second, 2),
            sync_interval,
        )
        .await;
        fleet.traffic_through(&FAULTS, seed, 250, 25).await;
        assert_eq!(
            ["user0", "user1"].map(|user| fleet.admitted(user).len()),
            [250; 2],
            "{algorithm:?}, seed {seed}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_store_ends_with_each_hit_at_most_once_and_with_all_that_it_certainly_lacked() {
    for (algorithm, seed, sync_interval) in cases() {
        for (faults, is_exact) in [(&FAULTS[..], false), (&FAULTS[..3], true)] {
            let fleet =
                Fleet::start(seed, 3, limit_of(algorithm, 1_000, Unit::Year, 10), sync_interval).await;
            fleet.traffic_through(faults, seed, 80, 40).await;
            for user in ["user0", "user1"] {
                let charged = fleet.charged(user);
                let admitted = fleet.admitted(user).len();
                assert!(
                    charged == admitted || !is_exact && charged < admitted,
                    "{algorithm:?}, seed {seed}: {charged} of {admitted}"
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn with_a_slow_store_replicas_exceed_the_limit_by_a_round_trip_and_say_so() {
    for algorithm in Algorithm::ALL {
        let fleet = Fleet::start(1, 3, limit_of(algorithm, 100, Unit::Day, 1), None).await;
        fleet.server.set_all(Behaviour::Answers(50));
        fleet.traffic(&["user0"], 600, 5).await;
        assert!(
            (100..=112).contains(&fleet.admitted("user0").len()),
            "{algorithm:?}: {}",
            fleet.admitted("user0").len()
        );
        let status = fleet.replicas[0].status();
        assert!(
            status.trouble.unwrap().contains("ms, but the gateway's deadline leaves 12 ms")
                && !status.is_down
        );

        fleet.server.set_all(HEALTHY);
        fleet.traffic(&["user0"], 800, 5).await;
        assert_eq!(fleet.trouble(), None);
    }
}

#[tokio::test(start_paused = true)]
async fn in_the_background_mode_replicas_exceed_the_limit_by_two_intervals_at_most() {
    for algorithm in Algorithm::ALL {
        let fleet = Fleet::start(1, 3, limit_of(algorithm, 100, Unit::Day, 1), SYNC_INTERVAL).await;
        fleet.server.set_all(Behaviour::Answers(50));
        fleet.traffic(&["user0"], 600, 5).await;
        // The two other replicas get 40 calls in two intervals and two round trips.
        assert!(
            (100..=140).contains(&fleet.admitted("user0").len()),
            "{algorithm:?}: {}",
            fleet.admitted("user0").len()
        );
        assert_eq!(fleet.trouble(), None);
    }
}

#[tokio::test(start_paused = true)]
async fn in_the_background_mode_replicas_share_a_buckets_drain() {
    let fleet =
        Fleet::start(1, 3, limit_of(Algorithm::TokenBucket, 50, Unit::Second, 1), SYNC_INTERVAL).await;
    // Each replica alone sees less than the rate.
    fleet.traffic(&["user0"], 2_500, 8).await;
    assert!((1_000..=1_100).contains(&fleet.admitted("user0").len()), "{}", fleet.admitted("user0").len());
}

#[tokio::test(start_paused = true)]
async fn a_new_replica_refuses_a_caller_who_spent_the_limit_in_an_outage() {
    for algorithm in Algorithm::ALL {
        let mut fleet = Fleet::start(1, 2, limit_of(algorithm, 100, Unit::Day, 1), None).await;
        fleet.traffic(&["user0"], 30, 5).await;
        fleet.server.set_all(Behaviour::Down);
        fleet.traffic(&["user0"], 72, 5).await;
        fleet.call(0, "user0", -2).await;
        fleet.mend().await;
        fleet.add_replica(None).await;
        assert_eq!(fleet.call(2, "user0", 1).await, 100, "{algorithm:?}");
        assert_eq!(fleet.admitted("user0").len(), 102);
        assert_eq!(fleet.replicas[0].status().remote.unwrap().pending_counters.load(Relaxed), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn hits_go_back_to_their_own_window_and_a_store_that_restarts_empty_gets_them_all() {
    let fleet = Fleet::start(1, 1, limit_of(Algorithm::FixedWindow, 100, Unit::Second, 10), None).await;
    fleet.server.set_all(Behaviour::Down);
    fleet.traffic(&["user0"], 13, 1_000).await;
    fleet.mend().await;
    assert_eq!(fleet.call(0, "user0", 5).await, 3 + 5);

    fleet.server.set_all(Behaviour::Down);
    fleet.call(0, "user0", 2).await;
    fleet.server.shard_of("user0").lock().states.clear();
    fleet.mend().await;
    assert_eq!(fleet.call(0, "user0", 0).await, 3 + 5 + 2);
}

#[tokio::test(start_paused = true)]
async fn a_flood_in_an_outage_takes_bounded_memory_and_its_write_back_is_paced() {
    let fleet = Fleet::start(1, 1, limit_of(Algorithm::FixedWindow, 100, Unit::Day, 1), None).await;
    fleet.server.set_all(Behaviour::Down);
    fleet.call(0, "user0", 90).await;
    for number in 0..6_000 {
        fleet.call(0, &format!("flood{number}"), 1).await;
    }
    let stats = fleet.replicas[0].status().remote.unwrap();
    let pending = stats.pending_counters.load(Relaxed);
    let dropped = stats.dropped_counters.load(Relaxed);
    assert!(pending <= 4_096 && pending + dropped == 6_001, "{pending} and {dropped}");

    fleet.server.set_all(HEALTHY);
    let written = || fleet.server.shards.iter().map(|shard| shard.lock().states.len()).sum::<usize>();
    while written() < pending as usize {
        let before = written();
        sleep(millis(100)).await;
        assert!(written() - before <= 1_000);
    }
    assert_eq!(fleet.charged("user0"), 90);
}

#[tokio::test(start_paused = true)]
async fn one_stall_changes_no_mode_and_a_store_that_flaps_stays_degraded() {
    let fleet = Fleet::start(1, 1, limit_of(Algorithm::FixedWindow, 100_000, Unit::Day, 1), None).await;
    let mut changes = 0;
    let mut traffic_while = async |behaviour, calls| {
        let before = fleet.trouble().is_some();
        fleet.server.set_all(behaviour);
        fleet.traffic(&["user0"], calls, 10).await;
        changes += usize::from(before != fleet.trouble().is_some());
        changes
    };
    traffic_while(HEALTHY, 100).await;
    traffic_while(Behaviour::Answers(200), 60).await;
    assert_eq!(traffic_while(HEALTHY, 500).await, 0);
    for _ in 0..10 {
        traffic_while(Behaviour::Down, 20).await;
        assert_eq!(traffic_while(HEALTHY, 100).await, 1);
    }
    assert_eq!(traffic_while(HEALTHY, 300).await, 2);
}
