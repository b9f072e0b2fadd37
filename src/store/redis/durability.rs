//! Whether Redis keeps what it is given.

use std::time::Duration;

use futures_util::future::join_all;
use redis::InfoDict;
use tokio::time::timeout;

use super::{health::NodeContext, scripts::RedisScripts};
use crate::net::Address;

const ANSWER_TIME: Duration = Duration::from_secs(5);

impl RedisScripts {
    /// How its masters can lose data, each with the remedy. `None` if none says: a proxy or an ACL may not let it.
    pub async fn risks_to_data(&self) -> Option<Vec<&'static str>> {
        let masters = self.router.masters();
        let asked = masters
            .iter()
            .map(|(_, node)| timeout(ANSWER_TIME, ask(&node.health.address, &self.router.context)));
        let answers: Vec<_> = join_all(asked).await.into_iter().flatten().flatten().collect();
        let mut risks = answers.concat();
        risks.sort_unstable();
        risks.dedup();
        (!answers.is_empty()).then_some(risks)
    }
}

/// On a connection of its own, since twemproxy hangs up on these commands.
async fn ask(address: &Address, context: &NodeContext) -> Option<Vec<&'static str>> {
    let connection = context.connector.connect(address).await.ok()?;
    let info: InfoDict = connection.query(&redis::cmd("INFO")).await.ok()?;
    let figure = |name| info.get::<u64>(name).unwrap_or(0);
    let mut risks = Vec::new();
    if figure("aof_enabled") == 0 {
        let save_points: Result<(String, String), _> =
            connection.query(redis::cmd("CONFIG").arg("GET").arg("save")).await;
        match save_points {
            Ok((_, points)) if points.is_empty() => {
                risks.push("Redis has no persistence (set `appendonly yes`)")
            }
            Err(_) if figure("rdb_saves") == 0 => {
                risks.push("Redis shows no sign of persistence (set `appendonly yes`)")
            }
            _ => {}
        }
    }
    let policy: Option<String> = info.get("maxmemory_policy");
    if figure("maxmemory") > 0 && policy.is_some_and(|policy| policy != "noeviction") {
        risks.push("Redis evicts keys when it is full (set `maxmemory-policy noeviction`)");
    }
    Some(risks)
}
