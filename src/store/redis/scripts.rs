//! The one way in which a feature that keeps its own data beside the counters calls a script.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::BoxFuture;
use redis::{FromRedisValue, ParsingError, ToRedisArgs};
use tokio::time::Instant;

use super::{
    batcher::MAX_BATCH_WEIGHT,
    error::{ErrorKind, ErrorReply, LACKS_PERMISSION},
    job::{Job, JobError, Script, Task},
    keys::KeySpace,
    router::Router,
    time::ServerClock,
};
use crate::{
    engine::{clock, clock::Moment},
    net::{Address, Backoff},
};

/// While a Cluster moves a slot, a script must wait until all of its keys are on one node.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct RedisScripts {
    pub(super) router: Arc<Router>,
    pub(super) keys: KeySpace,
    pub(super) clock: Arc<ServerClock>,
    pub(super) name: Arc<str>,
    pub(super) has_failovers: bool,
}

/// Why a script gave no result.
#[derive(Debug, thiserror::Error)]
pub enum ScriptError {
    #[error("Redis is unavailable ({cause})")]
    Unavailable { cause: String, is_forbidden: bool },
    #[error("Redis refused a script ({0})")]
    Refused(Arc<ErrorReply>),
    #[error("Redis's reply is not that of our script ({0})")]
    StrangeReply(ParsingError),
}

impl ScriptError {
    /// Whether Redis does not let our user run the script, so that trying again soon is of no use.
    pub fn is_forbidden(&self) -> bool {
        match self {
            Self::Unavailable { is_forbidden, .. } => *is_forbidden,
            Self::Refused(reply) => {
                reply.is_about_a_forbidden_command()
                    || matches!(reply.kind(), ErrorKind::LacksPermission | ErrorKind::UnknownCommand)
            }
            Self::StrangeReply(_) => false,
        }
    }
}

impl RedisScripts {
    /// Runs a script on the main server, once, and reads its reply as a `T`.
    ///
    /// `keys` follow our prefix, and share a hash tag. After an error the script may have run.
    pub fn call<T: FromRedisValue>(
        &self,
        script: &'static Script,
        keys: &[impl AsRef<str>],
        args: impl ToRedisArgs,
    ) -> BoxFuture<'static, Result<T, ScriptError>> {
        let keys = keys.iter().map(|name| self.keys.own(name.as_ref())).collect();
        let task = Task::Script { script, args: args.to_redis_args().into(), shared_in: None };
        let job = Arc::new(Job { keys, task, ids: Default::default(), weight: MAX_BATCH_WEIGHT / 16 });
        let router = self.router.clone();
        Box::pin(
            async move { T::from_redis_value(run(&router, job).await?).map_err(ScriptError::StrangeReply) },
        )
    }

    /// Tells this installation from another, by its addresses, its database and our prefix. It has no secret.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The master that has this key now. `None` if that is unknown, or if the URL names only one server.
    pub fn master_of(&self, key: &str) -> Option<Address> {
        self.has_failovers.then(|| self.router.address_of(&self.keys.own(key))).flatten()
    }

    /// What goes before every key.
    pub fn prefix(&self) -> &str {
        &self.keys.prefix
    }

    /// Whether keys may lie on several servers.
    pub fn is_sharded(&self) -> bool {
        self.router.context.by_slot.load(Relaxed)
    }

    pub fn timeout(&self) -> Duration {
        self.router.context.timeout
    }

    /// When, by the server's clock, we stop waiting for a script that is sent now.
    pub fn give_up_time(&self, timeout: Duration) -> Moment {
        self.clock.now().plus(clock::micros(timeout.min(self.router.context.timeout)))
    }
}

async fn run(router: &Router, job: Arc<Job>) -> Result<redis::Value, ScriptError> {
    let give_up_at = Instant::now() + router.context.timeout;
    let mut backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
    loop {
        match router.run(job.clone()).await {
            Ok(reply) => return Ok(reply),
            Err(JobError::KeysApart) if Instant::now() + LONGEST_PAUSE < give_up_at => backoff.wait().await,
            Err(JobError::KeysApart) => {
                let cause = "the script's keys are on two shards".to_owned();
                return Err(ScriptError::Unavailable { cause, is_forbidden: false });
            }
            Err(JobError::Refused { reply, .. }) => return Err(ScriptError::Refused(reply)),
            Err(_) => {
                let trouble = router.context.last_error.lock().clone();
                let cause = trouble.map_or_else(|| "it has not answered".to_owned(), |trouble| trouble.cause);
                let is_forbidden = cause.contains(LACKS_PERMISSION);
                return Err(ScriptError::Unavailable { cause, is_forbidden });
            }
        }
    }
}
