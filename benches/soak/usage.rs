//! Compares the export of a metered limit with all the answers that its callers have got.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::{
    harness::{
        TIMEOUT,
        client::{Outcome, Verdicts},
        request::DIGITS,
    },
    replica::{Replica, UNAVAILABLE},
    traffic::{DOMAIN, LAST_CALLER, METERED, Round},
};

const LAST_CALLS: usize = 20;

/// The answers of the whole run, by descriptor. So a fault that loses an old record shows too.
#[derive(Default)]
pub struct Served(BTreeMap<String, Verdicts>);

pub struct Comparison {
    pub is_complete: bool,
    /// Hits that the export has too many, or lacks without saying so.
    pub wrong: u64,
}

#[derive(Default, Deserialize)]
struct Export {
    usage: Vec<Row>,
    next: Option<String>,
    complete: bool,
}

#[derive(Deserialize)]
struct Row {
    descriptor: String,
    used: u64,
    refused: u64,
}

impl Served {
    pub fn add_round(&mut self, round: &Round, outcomes: &[Outcome]) {
        for class in METERED {
            let served = self.of(&value_of(round, class));
            for outcome in outcomes {
                served.admitted += outcome.of(class).admitted;
                served.refused += outcome.of(class).refused;
            }
        }
    }

    /// Makes a few calls to a replica that is about to end.
    pub fn add_last_calls(&mut self, round: &Round, replica: &Replica) -> Result<()> {
        let caller = value_of(round, LAST_CALLER);
        let served = self.of(&caller);
        for _ in 0..LAST_CALLS {
            if replica.call("metered", &[&caller], 1, TIMEOUT)?["overallCode"] == "OK" {
                served.admitted += 1;
            } else {
                served.refused += 1;
            }
        }
        Ok(())
    }

    pub fn hits(&self) -> u64 {
        self.0.values().map(|served| served.admitted + served.refused).sum()
    }

    pub fn compare_with_export_of(&self, replica: &Replica) -> Result<Comparison> {
        let export = export(replica)?;
        let mut missing = self.0.clone();
        let mut wrong = 0;
        for row in export.usage {
            let served = missing.entry(row.descriptor).or_default();
            for (left, recorded) in [(&mut served.admitted, row.used), (&mut served.refused, row.refused)] {
                wrong += recorded.saturating_sub(*left);
                *left = left.saturating_sub(recorded);
            }
        }
        if export.complete {
            wrong += Self(missing).hits();
        }
        Ok(Comparison { is_complete: export.complete, wrong })
    }

    fn of(&mut self, caller: &str) -> &mut Verdicts {
        self.0.entry(format!("metered={caller}")).or_default()
    }
}

fn value_of(round: &Round, class: usize) -> String {
    format!("{:0DIGITS$}", round.caller(class, 0))
}

/// All pages as one. An export that is refused for now counts as incomplete.
fn export(replica: &Replica) -> Result<Export> {
    let mut whole = Export { complete: true, ..Export::default() };
    let mut after = String::new();
    loop {
        let path = format!("usage?domain={DOMAIN}&period=all&page_size=1000{after}");
        let (status, body) = replica.admin("GET", &path, "")?;
        if status == UNAVAILABLE {
            return Ok(Export::default());
        }
        ensure!(status == 200, "/api/usage answered {status}: {body}");
        let page: Export = serde_json::from_str(&body)?;
        whole.usage.extend(page.usage);
        whole.complete &= page.complete;
        let Some(next) = page.next else { return Ok(whole) };
        after = format!("&after={next}");
    }
}
