//! Calls, failures, stops and starts in any order. An export equals what was served, or says that it is incomplete.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;
use tokio::time::sleep;

use super::{
    fake_redis::{Path, Shard},
    replica::{Replica, SECOND, World},
};
use crate::{engine::budget::MemoryBudget, storage::usage::redis::SHARDS};

const STEPS: usize = 60;

struct Simulation {
    random: Rng,
    world: World,
    /// It exports, and is never stopped or cut off.
    observer: Replica,
    others: [Replica; 2],
    /// Whether each has started while it could not reach Redis, and has not reached it since. Nobody knows of it then.
    are_unknown: [bool; 2],
    served: BTreeMap<String, u64>,
    /// What a replica of Redis has, or an old dump.
    copy: [Shard; SHARDS],
    history: Vec<String>,
    complete_exports: usize,
}

impl Simulation {
    async fn new(seed: u64, have_folders: bool) -> Self {
        // For the pauses between retries.
        fastrand::seed(seed);
        let mut world = World::new();
        world.is_sharded = seed.is_multiple_of(8);
        let observer = world.started("observer", have_folders).await;
        let mut others = ["a", "b"].map(|name| world.replica(name, have_folders));
        // A flood makes it go on as a new writer.
        others[0].options.budget = MemoryBudget::of(400_000);
        for replica in &mut others {
            replica.start().await;
        }
        sleep(SECOND).await;
        Self {
            random: Rng::with_seed(seed),
            world,
            observer,
            others,
            are_unknown: [false; 2],
            served: BTreeMap::new(),
            copy: Default::default(),
            history: vec![format!("seed {seed}")],
            complete_exports: 0,
        }
    }

    async fn step(&mut self) {
        let which = self.random.usize(..2);
        let event = match self.random.u8(..24) {
            0..8 => self.call(which).await,
            8 if self.random.u8(..3) == 0 => self.flood(which).await,
            8..12 => self.change_path(which).await,
            12..16 => self.stop_or_start(which).await,
            16..20 => self.change_redis(),
            _ => self.check().await,
        };
        self.history.push(format!("{which} {event}"));
        let longest_pause = if self.random.bool() { 4 } else { 1_500 };
        sleep(Duration::from_millis(self.random.u64(..longest_pause))).await;
    }

    async fn call(&mut self, which: usize) -> String {
        let replica = Some(&self.others[which]).filter(|it| it.is_running() && self.random.u8(..4) > 0);
        let descriptor = format!("user={}", self.random.u8(..4));
        let hits = self.random.u64(1..10);
        let count = replica.unwrap_or(&self.observer).call(&descriptor, hits as i64).await;
        let served = self.served.entry(descriptor).or_default();
        *served += hits;
        assert!(count <= *served, "hits were counted twice: {:#?}", self.history);
        "calls".to_owned()
    }

    async fn flood(&mut self, which: usize) -> String {
        let replica = &self.others[which];
        for guest in (0..160).filter(|_| replica.is_running()) {
            let descriptor = format!("guest={guest}");
            replica.call(&descriptor, 1).await;
            *self.served.entry(descriptor).or_default() += 1;
        }
        "floods".to_owned()
    }

    async fn change_path(&mut self, which: usize) -> String {
        let path = [Path::Open, Path::Open, Path::Cut, Path::LosesReplies][self.random.usize(..4)];
        self.others[which].set_path(path);
        if path == Path::Open && self.are_unknown[which] && self.others[which].is_running() {
            sleep(3 * SECOND).await;
            self.are_unknown[which] = false;
        }
        format!("is {path:?}")
    }

    /// Replicas hear of each other within a second, which is no longer than a stop or a start takes.
    async fn stop_or_start(&mut self, which: usize) -> String {
        let replica = &mut self.others[which];
        let is_cut_off = replica.path() != Path::Open;
        sleep(SECOND).await;
        let event = if !replica.is_running() {
            // Without a folder, such a process could end without a trace.
            if replica.folder.is_none() {
                replica.set_path(Path::Open);
            }
            self.are_unknown[which] = is_cut_off && replica.folder.is_some();
            replica.start().await;
            "starts"
        } else if self.random.bool() {
            replica.stop().await;
            "stops"
        } else {
            replica.kill().await;
            "is killed"
        };
        sleep(SECOND).await;
        event.to_owned()
    }

    fn change_redis(&mut self) -> String {
        let mut shards = self.world.redis.shards.lock();
        let shard = if self.world.is_sharded { self.random.usize(..SHARDS) } else { 0 };
        let event = match self.random.u8(..7) {
            0..3 => {
                self.copy = shards.clone();
                "Redis is copied"
            }
            3 => {
                *shards = self.copy.clone();
                "Redis fails over to its copy"
            }
            4 => {
                *shards = Default::default();
                "Redis is emptied"
            }
            5 => {
                shards[shard].data.clear();
                "Redis evicts a shard's data"
            }
            _ => {
                shards[shard].index.clear();
                "Redis evicts a shard's index"
            }
        };
        event.to_owned()
    }

    async fn check(&mut self) -> String {
        let export = self.observer.export().await;
        let is_served = |(descriptor, used)| Some(used) <= self.served.get(descriptor);
        assert!(export.used.iter().all(is_served), "too much is billed: {:#?}", self.history);
        if export.warning.is_none() && self.are_unknown == [false; 2] {
            assert!(export.used == self.served, "hits are missing in silence: {:#?}", self.history);
            self.complete_exports += 1;
        }
        format!("exports: {:?}", export.warning)
    }

    async fn mend_all(&mut self) {
        for replica in &mut self.others {
            replica.set_path(Path::Open);
            if !replica.is_running() {
                sleep(SECOND).await;
                replica.start().await;
            }
        }
        self.are_unknown = [false; 2];
        sleep(3 * SECOND).await;
    }
}

/// `USAGE_SEEDS` asks for more of them.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("USAGE_SEEDS").map_or(8, |count| count.parse().unwrap())
}

async fn run(seed: u64, have_folders: bool) -> Simulation {
    let mut simulation = Simulation::new(seed, have_folders).await;
    for _ in 0..STEPS {
        simulation.step().await;
    }
    simulation.mend_all().await;
    simulation.check().await;
    simulation
}

#[tokio::test(start_paused = true)]
async fn with_state_folders_the_export_is_whole_once_all_replicas_are_back() {
    let mut doubts = Vec::new();
    for seed in seeds() {
        let simulation = run(seed, true).await;
        let export = simulation.observer.export().await;
        assert!(export.used == simulation.served, "{:#?}", simulation.history);
        doubts.extend(export.warning.map(|warning| (seed, warning)));
    }
    // If the reply to a writer's last batch is lost, and then Redis's data, nobody can tell that nothing is missing.
    assert!(doubts.len() <= seeds().count().div_ceil(10), "{doubts:#?}");
}

#[tokio::test(start_paused = true)]
async fn without_them_an_export_is_whole_or_says_that_it_is_not() {
    let mut complete_exports = 0;
    for seed in seeds() {
        complete_exports += run(seed, false).await.complete_exports;
    }
    assert!(complete_exports > 0);
}
