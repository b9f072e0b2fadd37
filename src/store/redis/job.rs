//! One thing to ask of Redis, and the ways it can fail.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use redis::Value;
use smallvec::{SmallVec, smallvec};

use super::error::ErrorReply;
use crate::net::Address;
use crate::store::remote::Failure;

/// Every script returns a list with one reply for each job that it ran.
pub struct Script {
    source: &'static str,
    sha1: OnceLock<String>,
    pub(super) is_optional: bool,
    /// The forbidden commands that the log has named.
    named: Mutex<Vec<String>>,
}

impl Script {
    pub const fn new(source: &'static str) -> Self {
        Self { source, sha1: OnceLock::new(), is_optional: false, named: Mutex::new(Vec::new()) }
    }

    /// One that counting can do without. Whether the server runs or refuses it says nothing of the server's
    /// health: the Go service's user, for one, may be allowed to count but not to run scripts.
    pub const fn optional(source: &'static str) -> Self {
        Self { source, sha1: OnceLock::new(), is_optional: true, named: Mutex::new(Vec::new()) }
    }

    /// If the server forbids a command of this script, adds its name to the reply, and logs it once. Most servers
    /// only give the line.
    pub(super) fn name_forbidden_command(&self, reply: &mut ErrorReply) {
        let number = reply.script_line().filter(|_| reply.is_about_a_forbidden_command());
        let Some(line) = number.and_then(|number| self.source.lines().nth(number.checked_sub(1)?)) else {
            return;
        };
        let commands: Vec<_> =
            line.split("call('").skip(1).filter_map(|rest| rest.split('\'').next()).collect();
        if commands.is_empty() {
            return;
        }
        let command = commands.join(" or ");
        reply.details += &format!(" (the command is {command})");
        let mut named = self.named.lock();
        if !named.contains(&command) {
            let remedy = "allow it in the user's ACL, or in the settings of a managed Redis";
            tracing::error!(command, remedy, "Redis forbids a command that a script needs");
            named.push(command);
        }
    }

    /// `EVAL` or `EVALSHA`, up to its number of keys.
    pub(super) fn command(&self, with_source: bool) -> redis::Cmd {
        let sha1 = self.sha1.get_or_init(|| redis::Script::new(self.source).get_hash().to_owned());
        let (name, script) = if with_source { ("EVAL", self.source) } else { ("EVALSHA", sha1.as_str()) };
        let mut command = redis::cmd(name);
        command.arg(script);
        command
    }
}

pub struct Job {
    /// At least one. The first picks the server.
    pub keys: SmallVec<[Vec<u8>; 1]>,
    pub task: Task,
    /// For a script, the arguments that no other job has. They follow those of all the jobs that it is joined with.
    pub ids: SmallVec<[Vec<u8>; 1]>,
    /// About how long it holds Redis. A counter in a string counts 1.
    pub weight: usize,
}

pub enum Task {
    Script {
        script: &'static Script,
        args: SmallVec<[Vec<u8>; 1]>,
        /// Jobs with the same slot here may be joined into one run of their script. There, a number stands
        /// for so many more jobs with the arguments of the one before.
        shared_in: Option<u16>,
    },
    /// Its reply is the count after it. Those on one key are joined into one command.
    Increment {
        by: i64,
        expire_seconds: Option<u64>,
    },
    Get,
    Ping,
}

impl Job {
    pub fn on(key: Vec<u8>, task: Task) -> Self {
        Self { keys: smallvec![key], task, ids: SmallVec::new(), weight: 1 }
    }
}

#[derive(Clone, Debug)]
pub enum JobError {
    /// It did not run, and belongs on another node: for good, or `asking` just this once.
    Redirected { to: Address, asking: bool },
    /// It did not run, because its keys, or those of the jobs that it was joined with, are on two shards.
    KeysApart,
    /// It certainly changed nothing.
    NotRun,
    /// It may have run, so it is never sent again.
    Unknown,
    /// The server answered a script with an error.
    Refused { reply: Arc<ErrorReply>, may_have_run: bool },
}

pub type JobResult = Result<Value, JobError>;

impl From<JobError> for Failure {
    fn from(error: JobError) -> Self {
        match error {
            JobError::Redirected { .. } | JobError::NotRun => Self::NotRun,
            JobError::KeysApart => Self::KeysApart,
            JobError::Refused { may_have_run: false, .. } => Self::NotRun,
            JobError::Unknown | JobError::Refused { .. } => Self::Unknown,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum SendMode {
    Plain,
    /// After an ASK redirect.
    Asking,
    /// Sent even while the node is down.
    Probe,
}
