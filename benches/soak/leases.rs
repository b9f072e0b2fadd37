//! Workers who compete for a few slots, and give each token back to any replica.

use std::{
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use crate::{
    harness::{TIMEOUT, client::join},
    replica::Replica,
    traffic::{ROUND, Round, SLOTS},
};

const WORKERS: usize = 6;
/// How long a worker holds a slot, or waits after a refusal, at most.
const MAX_PAUSE_MILLIS: u64 = 300;

pub struct LeaseResults {
    pub taken: u64,
    pub most_held: u64,
}

pub fn compete(round: &Round, replicas: &[Replica]) -> Result<LeaseResults> {
    let started = Instant::now();
    let deadline = round.fault.deadline();
    let [held, most_held, taken] = [0; 3].map(AtomicU64::new);
    let any_replica = || &replicas[fastrand::usize(..replicas.len())];
    let pause = || thread::sleep(Duration::from_millis(fastrand::u64(..MAX_PAUSE_MILLIS)));
    let work = || -> Result<()> {
        while started.elapsed() < ROUND {
            let answer = any_replica().call("job", &[round.number], 1, deadline)?;
            if answer["overallCode"] != "OK" {
                pause();
                continue;
            }
            let token =
                answer["dynamicMetadata"]["lease"].as_str().context("an admitted call has no lease")?;
            // Counted from after the answer to before the release, so never more than the service has.
            most_held.fetch_max(held.fetch_add(1, SeqCst) + 1, SeqCst);
            taken.fetch_add(1, SeqCst);
            pause();
            held.fetch_sub(1, SeqCst);
            any_replica().call("ratelimitd.lease", &[token], 1, deadline)?;
        }
        Ok(())
    };
    thread::scope(|scope| [(); WORKERS].map(|()| scope.spawn(work)).into_iter().try_for_each(join))?;
    Ok(LeaseResults { taken: taken.into_inner(), most_held: most_held.into_inner() })
}

/// The most that any of `replicas` takes to be in use.
pub fn slots_in_use(round: &Round, replicas: &[Replica]) -> Result<u64> {
    replicas.iter().try_fold(0, |most, replica| {
        let answer = replica.call("job", &[round.number], 0, TIMEOUT)?;
        // Proto3 JSON leaves a 0 out.
        Ok(most.max(SLOTS.abs_diff(answer["statuses"][0]["limitRemaining"].as_u64().unwrap_or(0))))
    })
}
