//! The meter and its loops, on paused time.

mod fake_redis;
mod replica;
mod simulation;

use std::{fs, future::ready};

use futures_util::future::join;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use self::{
    fake_redis::{ONE_WAY, Path},
    replica::{Replica, SECOND, World},
};
use super::Span;
use crate::{
    engine::{algorithm::Settled, budget::MemoryBudget, checks::Checks, clock::Moment, decision::Matches},
    store::Store,
};

const ADA: &str = "user=ada";

#[tokio::test(start_paused = true)]
async fn a_hit_is_in_redis_before_its_call_is_answered() {
    let world = World::new();
    let mut killed = world.started("a", false).await;
    killed.call(ADA, 7).await;
    killed.kill().await;
    let export = world.started("b", false).await.export().await;
    assert_eq!(export.used[ADA], 7);
    export.assert_warns("replica a has been silent");
}

#[tokio::test(start_paused = true)]
async fn a_stop_goes_on_trying_until_redis_is_back() {
    let world = World::new();
    let replica = world.started("a", false).await;
    replica.set_path(Path::Cut);
    for _ in 0..500 {
        replica.call(ADA, 1).await;
    }
    let mend = async {
        sleep(SECOND * 3 / 10).await;
        replica.set_path(Path::Open);
    };
    join(replica.meter().send_the_rest(), mend).await;
    replica.meter().stop().await;
    assert_eq!(world.started("b", false).await.export().await.total(), 500);
}

#[tokio::test(start_paused = true)]
async fn what_a_stop_leaves_is_sent_by_the_next_start_and_only_once() {
    let world = World::new();
    let other = world.started("b", false).await;
    let mut replica = world.started("a", true).await;
    replica.call(ADA, 1).await;
    replica.set_path(Path::LosesReplies);
    replica.call(ADA, 2).await;
    sleep(SECOND).await;
    replica.set_path(Path::Cut);
    replica.call(ADA, 4).await;
    assert!(!replica.stop().await);
    other.export().await.assert_warns("replica a has been silent");
    replica.set_path(Path::Open);
    for _ in 0..2 {
        replica.start().await;
        assert!(replica.stop().await);
        assert_eq!(other.export().await.total(), 7);
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_replica_casts_no_doubt_on_the_time_that_it_has_reported() {
    let world = World::new();
    let other = world.started("b", false).await;
    let replica = world.started("a", false).await;
    let closed = Span { from: Moment(0), until: other.meter().now() };
    sleep(SECOND).await;
    replica.set_path(Path::Cut);
    sleep(10 * SECOND).await;
    assert_eq!(other.meter().completeness(|_| closed, false).await.unwrap().warning, None);
    other.export().await.assert_warns("replica a");
}

#[tokio::test(start_paused = true)]
async fn a_backlog_holds_up_no_call() {
    let world = World::new();
    let replica = world.started("a", false).await;
    replica.set_path(Path::Cut);
    for guest in 0..4_000 {
        replica.call(&format!("guest={guest}"), 1).await;
    }
    replica.set_path(Path::Open);
    while replica.meter().is_failing() {
        sleep(ONE_WAY).await;
    }
    let started = Instant::now();
    replica.call(ADA, 1).await;
    assert!(started.elapsed() <= 8 * ONE_WAY && replica.meter().holds_hits(), "{:?}", started.elapsed());
    assert_eq!(replica.export().await.total(), 4_001);
}

#[tokio::test(start_paused = true)]
async fn a_lost_counter_is_raised_to_its_record_and_a_reset_stays_a_reset() {
    let world = World::new();
    let first = world.started("a", false).await;
    first.call(ADA, 60).await;
    first.call(ADA, -10).await;
    first.lose_counter(ADA).await;
    assert_eq!(world.started("b", false).await.call(ADA, 1).await, 51);

    let reset = async |matches: &Matches<'_>, checks: &Checks<'_>| {
        first.meter().note_reset(matches, checks).await.unwrap();
        world.counters.reset(checks).await.unwrap()
    };
    first.with_call(ADA, 0, reset).await;
    let last = world.started("c", false).await;
    assert_eq!(last.call(ADA, 1).await, 1);
    assert_eq!(last.export().await.used[ADA], 52);
}

#[tokio::test(start_paused = true)]
async fn a_flood_in_an_outage_stays_within_the_budget_and_only_its_own_rule_gives_way() {
    let world = World::new();
    let budget = MemoryBudget::of(200_000);
    let mut replica = world.replica("a", false);
    replica.options.budget = budget.clone();
    replica.start().await;
    replica.set_path(Path::Cut);
    sleep(SECOND).await;
    for guest in 0..1_000 {
        replica.call(&format!("guest={guest}"), 1).await;
    }
    replica.call(ADA, 5).await;
    assert!(budget.free() > 0);

    replica.set_path(Path::Open);
    let export = replica.export().await;
    export.assert_warns("no memory left");
    assert_eq!(export.used[ADA], 5);
    assert_eq!(export.used.values().sum::<u64>() + replica.meter().unmetered_hits(), 1_005);
}

#[tokio::test(start_paused = true)]
async fn with_a_state_folder_such_a_flood_loses_nothing() {
    let world = World::new();
    let budget = MemoryBudget::of(400_000);
    let mut replica = world.replica("a", true);
    replica.options.budget = budget.clone();
    replica.start().await;
    replica.set_path(Path::Cut);
    for guest in 0..2_000 {
        replica.call(&format!("guest={guest}"), 1).await;
        sleep(ONE_WAY).await;
        assert!(budget.free() > 0);
    }
    replica.set_path(Path::Open);
    sleep(SECOND).await;
    assert_eq!(replica.export().await.total(), 2_000);
}

#[tokio::test(start_paused = true)]
async fn a_record_does_not_grow_with_each_restart() {
    let world = World::new();
    let mut replica = world.replica("a", false);
    for _ in 0..20 {
        replica.start().await;
        replica.call(ADA, 1).await;
        replica.stop().await;
    }
    replica.start().await;
    let records = replica.meter().reader("", "~").next().await.unwrap().unwrap();
    assert_eq!((records[0].parts.len(), records[0].totals().billed()), (2, 20));
}

#[tokio::test(start_paused = true)]
async fn the_records_of_a_hundred_earlier_processes_are_put_back() {
    let world = World::new();
    let mut replica = world.replica("a", true);
    for _ in 0..100 {
        replica.start().await;
        replica.call(ADA, 1).await;
        replica.stop().await;
    }
    replica.start().await;
    *world.redis.shards.lock() = Default::default();
    sleep(60 * SECOND).await;
    assert_eq!(replica.export().await.total(), 100);
}

#[tokio::test(start_paused = true)]
async fn a_changed_bit_in_a_journal_costs_one_line_and_exports_say_so() {
    let world = World::new();
    let mut replica = world.started("a", true).await;
    replica.set_path(Path::Cut);
    replica.call(ADA, 3).await;
    replica.call("user=bob", 4).await;
    replica.kill().await;
    let files = fs::read_dir(replica.folder.as_ref().unwrap().path().join("usage")).unwrap();
    let journal =
        files.map(|file| file.unwrap().path()).find(|it| it.extension() == Some("journal".as_ref()));
    let journal = journal.unwrap();
    fs::write(&journal, fs::read_to_string(&journal).unwrap().replace("bob", "cob")).unwrap();

    replica.set_path(Path::Open);
    replica.start().await;
    let export = replica.export().await;
    export.assert_warns("its journal is damaged");
    assert_eq!(export.used, [(ADA.to_owned(), 3)].into());
}

async fn events(replica: &Replica) -> Vec<(u64, u64)> {
    let events = Mutex::new(Vec::new());
    let keep = |event: super::UsageEvent| {
        events.lock().push((event.percent, event.used));
        ready(Ok(()))
    };
    replica.meter().hand_over_events(keep).await.unwrap();
    events.into_inner()
}

#[tokio::test(start_paused = true)]
async fn a_threshold_that_is_passed_in_an_outage_gives_one_event() {
    let world = World::new();
    let replicas = [world.started("a", false).await, world.started("b", false).await];
    for replica in &replicas {
        replica.set_path(Path::Cut);
        replica.call(ADA, 300_000).await;
        replica.set_path(Path::Open);
    }
    sleep(SECOND).await;
    assert_eq!(events(&replicas[0]).await, [(50, 600_000)]);
    replicas[1].call(ADA, 1).await;
    sleep(20 * SECOND).await;
    assert_eq!(events(&replicas[1]).await, []);
}

#[tokio::test(start_paused = true)]
async fn a_settlement_on_another_replica_moves_the_record_up_or_down() {
    let world = World::new();
    let first = world.started("a", false).await;
    let second = world.started("b", false).await;
    for (cost, total) in [(30, 30), (250, 280)] {
        first.call(ADA, 100).await;
        let window_end = first.meter().reader("", "~").next().await.unwrap().unwrap()[0].end;
        let window_end = Moment::from_seconds(window_end);
        let settled = Settled {
            window_end,
            estimate: 100,
            hits: cost as i64 - 100,
            used: Some(total),
            was_reset: false,
        };
        let settle = async |matches: &Matches<'_>, checks: &Checks<'_>| {
            second.meter().note_settlement(matches, checks, 0, settled, Some(cost), None).await;
        };
        second.with_call(ADA, 0, settle).await;
        assert_eq!(first.export().await.total(), total);
    }
}
