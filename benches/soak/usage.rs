//! Compares the records of a metered limit with the answers that its callers got.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::{
    POLL_INTERVAL,
    harness::{
        client::{Outcome, Verdicts},
        request::DIGITS,
        wait_until,
    },
    replica::{Replica, UNAVAILABLE},
    traffic::{DOMAIN, Fault, METERED, METERED_AFTER_LOSS, Round},
};

#[derive(Default)]
pub struct UsageResults {
    /// The hits, served or refused, that the records must have exactly.
    pub compared: u64,
    pub wrong: u64,
}

pub fn compare(round: &Round, replicas: &[Replica], outcomes: &[Outcome]) -> Result<UsageResults> {
    // A replica answers only when it has stored its own hits.
    replicas.iter().try_for_each(|replica| recorded(replica, 0).map(drop))?;
    let mut results = UsageResults::default();
    for class in METERED.chain(METERED_AFTER_LOSS) {
        let reader = &replicas[class % replicas.len()];
        let record = recorded(reader, round.caller(class, 0))?;
        let sum = |part: fn(Verdicts) -> u64| outcomes.iter().map(|it| part(it.of(class))).sum::<u64>();
        for (recorded, true_count) in
            [(record.admitted, sum(|it| it.admitted)), (record.refused, sum(|it| it.refused))]
        {
            // Records are not put back, so these may lack hits.
            if round.fault == Fault::Restart && METERED.contains(&class) {
                results.wrong += recorded.saturating_sub(true_count);
            } else {
                results.compared += true_count;
                results.wrong += recorded.abs_diff(true_count);
            }
        }
    }
    Ok(results)
}

fn recorded(replica: &Replica, caller: u32) -> Result<Verdicts> {
    let path = format!("usage?domain={DOMAIN}&period=all&match=metered%3D{caller:0DIGITS$}");
    let mut answer = (UNAVAILABLE, String::new());
    wait_until("usage to be stored", POLL_INTERVAL, || {
        answer = replica.admin("GET", &path, "")?;
        Ok(answer.0 != UNAVAILABLE)
    })?;
    ensure!(answer.0 == 200, "/api/usage answered {answer:?}");
    let page: Value = serde_json::from_str(&answer.1)?;
    let sum =
        |field| page["usage"].as_array().into_iter().flatten().filter_map(|row| row[field].as_u64()).sum();
    Ok(Verdicts { admitted: sum("used"), refused: sum("refused") })
}
