//! Allotments in Redis. `allotments.lua` describes the keys.

use std::sync::Arc;

use futures_util::future::join_all;
use tracing::debug;

use super::allotment::{ALLOTMENT_TIME, AllotmentReply, AllotmentRequest};
use crate::{
    engine::{algorithm::max_min::DemandGroup, clock},
    storage::lua,
    store::{RedisScripts, Script},
};

static SCRIPT: Script = Script::new(lua!("allotments.lua"));

/// Keeps a script well under a millisecond.
const LIMITS_PER_SCRIPT: usize = 16;
pub const LIMITS_PER_ROUND: usize = 8 * LIMITS_PER_SCRIPT;

#[derive(Clone)]
pub struct RedisAllotments {
    scripts: RedisScripts,
    replica: Arc<str>,
}

#[derive(Default)]
pub struct AllotmentRound {
    /// `None` where Redis gave no answer.
    pub replies: Vec<(Arc<str>, Option<AllotmentReply>)>,
    /// The limits that other replicas have changed.
    pub changed: Vec<String>,
    /// Where to go on reading changes.
    pub seen: Option<u64>,
}

type ScriptReply = (Vec<(u64, bool, String)>, Vec<String>, String);

impl RedisAllotments {
    pub fn new(scripts: RedisScripts) -> Self {
        Self { scripts, replica: format!("{:016x}", fastrand::u64(..)).into() }
    }

    /// Renews the allotments of the named limits, and reads the changes after `seen`.
    pub async fn exchange(self, requests: Vec<(Arc<str>, AllotmentRequest)>, seen: u64) -> AllotmentRound {
        let mut batches: Vec<_> = requests.chunks(LIMITS_PER_SCRIPT).collect();
        batches.resize(batches.len().max(1), &[]);
        let runs =
            batches.iter().enumerate().map(|(index, batch)| self.run(batch, (index == 0).then_some(seen)));
        let mut round = AllotmentRound::default();
        for (batch, reply) in batches.iter().zip(join_all(runs).await) {
            let (allotments, changed, seen) = reply.unwrap_or_default();
            let mut allotments = allotments.into_iter().map(|(granted, was_known, elsewhere)| {
                AllotmentReply { granted, was_known, elsewhere: parse_demands(&elsewhere) }
            });
            round.replies.extend(batch.iter().map(|(name, _)| (name.clone(), allotments.next())));
            let by_others =
                changed.iter().filter_map(|it| it.split_once(' ').filter(|it| *it.0 != *self.replica));
            round.changed.extend(by_others.map(|(_, name)| name.to_owned()));
            round.seen = round.seen.or(seen.parse().ok());
        }
        round
    }

    async fn run(&self, batch: &[(Arc<str>, AllotmentRequest)], seen: Option<u64>) -> Option<ScriptReply> {
        let mut keys = vec!["{quota}:changes".to_owned()];
        let seen = seen.map(|seen| seen.to_string()).unwrap_or_default();
        let mut args = vec![self.replica.to_string(), clock::micros(ALLOTMENT_TIME).to_string(), seen];
        for (name, AllotmentRequest { limit, assigned, wanted, demands, announce }) in batch {
            keys.push(format!("{{quota}}:leases:{name}"));
            let demands: Vec<_> = demands.iter().map(|it| format!("{} {}", it.callers, it.demand)).collect();
            args.push(name.to_string());
            args.extend([limit, assigned, wanted].map(u64::to_string));
            args.extend([demands.join(" "), u8::from(*announce).to_string()]);
        }
        let reply = self.scripts.call(&SCRIPT, &keys, args).await;
        reply.inspect_err(|error| debug!(%error, "allotments were not renewed")).ok()
    }
}

fn parse_demands(text: &str) -> Vec<DemandGroup> {
    let numbers: Vec<u64> = text.split(' ').map_while(|number| number.parse().ok()).collect();
    let groups = numbers.as_chunks().0.iter().map(|&[callers, demand]| DemandGroup { callers, demand });
    groups.filter(|group| group.callers > 0).collect()
}
