//! Each round writes an override on one replica, and removes an older one on another than wrote it.

use std::{
    ops::RangeInclusive,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use serde_json::json;

use crate::{
    POLL_INTERVAL,
    harness::{TIMEOUT, wait_until},
    replica::{Replica, UNAVAILABLE},
    traffic::{DOMAIN, Fault, ROUND, Round, USUAL_LIMIT},
};

/// An override is kept through every kind of fault, and is then watched through each of them twice more.
const KEPT_FOR: u32 = Fault::CYCLE.len() as u32;
const WATCHED_FOR: u32 = 3 * KEPT_FOR;
const WATCH_INTERVAL: Duration = Duration::from_millis(400);
/// docs/overrides.md promises this.
const IN_FORCE_WITHIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct OverrideResults {
    pub changes: u64,
    /// How often an earlier round's override was missing on a replica, or had returned.
    pub wrong: u64,
    /// Whether all replicas had this round's changes in time.
    pub was_prompt: bool,
}

/// Makes the round's changes, at a moment that differs from round to round, and watches all replicas meanwhile.
pub fn change_and_watch(round: &Round, replicas: &[Replica]) -> Result<OverrideResults> {
    let started = Instant::now();
    let number = round.number;
    let mut results = OverrideResults::default();
    let removed = number.checked_sub(KEPT_FOR).filter(|&customer| customer > 0);
    let mut watch_until = |end: Instant| -> Result<()> {
        while Instant::now() < end {
            for replica in replicas {
                let is_settled = |customer: &&u32| **customer != number && Some(**customer) != removed;
                results.wrong += wrong_on(replica, round)?.iter().filter(is_settled).count() as u64;
            }
            thread::sleep(WATCH_INTERVAL.min(end.saturating_duration_since(Instant::now())));
        }
        Ok(())
    };
    // So that no replica always meets the same fault.
    let writer = |customer: u32, after: u32| {
        &replicas[(customer + customer / KEPT_FOR + after) as usize % replicas.len()]
    };

    watch_until(started + Duration::from_millis(fastrand::u64(..1_500)))?;
    let limit = USUAL_LIMIT + u64::from(number);
    let body = json!({"domain": DOMAIN, "match": format!("customer={number}"), "requests_per_unit": limit});
    change(writer(number, 0), "PUT", number, &body.to_string())?;
    if let Some(customer) = removed {
        change(writer(customer, 1), "DELETE", customer, "")?;
    }
    watch_until(Instant::now() + IN_FORCE_WITHIN)?;
    let was_prompt = count_wrong(round, replicas)? == 0;
    watch_until(started + ROUND)?;
    Ok(OverrideResults { changes: 1 + u64::from(removed.is_some()), was_prompt, ..results })
}

/// Tries until the change is stored. One that got 503 may have been made all the same.
fn change(replica: &Replica, method: &str, customer: u32, body: &str) -> Result<()> {
    let mut is_retry = false;
    wait_until("an override to be stored", POLL_INTERVAL, || {
        match replica.admin(method, &format!("overrides/{customer}"), body)? {
            (200..300, _) => Ok(true),
            (404, _) if is_retry => Ok(true),
            (UNAVAILABLE, _) => {
                is_retry = true;
                Ok(false)
            }
            (status, answer) => bail!("{method} of override {customer} got {status}: {answer}"),
        }
    })
}

/// Once the round's changes are made: how many customers have the wrong limit, over all of `replicas`.
pub fn count_wrong(round: &Round, replicas: &[Replica]) -> Result<u64> {
    replicas.iter().map(|replica| Ok(wrong_on(replica, round)?.len() as u64)).sum()
}

fn wrong_on(replica: &Replica, round: &Round) -> Result<Vec<u32>> {
    let last =
        |rounds: u32| -> RangeInclusive<u32> { round.number.saturating_sub(rounds) + 1..=round.number };
    let customers: Vec<_> = last(WATCHED_FOR).collect();
    let answer = replica.call("customer", &customers, 0, TIMEOUT)?;
    let is_wrong = |&(index, customer): &(usize, u32)| {
        let more = if last(KEPT_FOR).contains(&customer) { customer } else { 0 };
        answer["statuses"][index]["currentLimit"]["requestsPerUnit"] != USUAL_LIMIT + u64::from(more)
    };
    Ok(customers.into_iter().enumerate().filter(is_wrong).map(|(_, customer)| customer).collect())
}
