//! What a feature that keeps its own data beside the counters needs of Redis.

use std::{sync::Arc, time::Duration};

use redis::Value;
use tokio::time::{Instant, sleep};

use super::{
    batcher::MAX_BATCH_WEIGHT,
    job::{Job, JobError, Script, Task},
    keys::KeySpace,
    router::Router,
    time::ServerClock,
};
use crate::{
    engine::{clock, clock::Moment},
    store::Unavailable,
};

/// While a Cluster moves a slot, a script must wait until all of its keys are on one node.
const RETRY_AFTER: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct RedisScripts {
    pub(super) router: Arc<Router>,
    pub(super) keys: KeySpace,
    pub(super) clock: Arc<ServerClock>,
}

impl RedisScripts {
    /// Runs a script on the main server, once. `names` follow our prefix, and share a hash tag.
    /// After an error the script may have run.
    pub async fn run_script(
        &self,
        script: &'static Script,
        names: &[&str],
        args: Vec<Vec<u8>>,
    ) -> Result<Value, Unavailable> {
        let keys = names.iter().map(|name| self.keys.own(name)).collect();
        let task = Task::Script { script, args: args.into(), shared_in: None };
        let job = Arc::new(Job { keys, task, weight: MAX_BATCH_WEIGHT / 16 });
        let give_up_at = Instant::now() + self.router.context.timeout;
        loop {
            match self.router.run(job.clone()).await {
                Err(JobError::KeysApart) if Instant::now() + RETRY_AFTER < give_up_at => {
                    sleep(RETRY_AFTER).await
                }
                reply => return reply.or(Err(Unavailable { store: "Redis" })),
            }
        }
    }

    pub fn timeout(&self) -> Duration {
        self.router.context.timeout
    }

    /// When, by the server's clock, we stop waiting for a script that is sent now.
    pub fn give_up_time(&self, timeout: Duration) -> Moment {
        self.clock.now().plus(clock::micros(timeout.min(self.router.context.timeout)))
    }
}
