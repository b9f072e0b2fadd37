//! Joining jobs into as few commands as will do, and dealing each command's reply out to its jobs.

use std::{ptr, sync::Arc};

use redis::{Pipeline, Value};
use tokio::sync::oneshot;

use super::job::{Job, JobError, JobResult, Script, SendMode, Task};

/// One that is dropped tells its caller that it may have run.
pub struct PendingJob {
    pub job: Arc<Job>,
    pub mode: SendMode,
    pub reply: oneshot::Sender<JobResult>,
}

/// The jobs of one command. There is at least one.
pub struct JoinedJobs(Vec<PendingJob>);

/// Jobs with the same one can be joined.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum JoinKey<'a> {
    Script(usize, u16),
    Increment(&'a [u8]),
}

impl PendingJob {
    fn join_key(&self) -> Option<JoinKey<'_>> {
        match self.job.task {
            _ if self.mode != SendMode::Plain => None,
            Task::Script { script, shared_in, .. } => {
                Some(JoinKey::Script(ptr::from_ref(script).addr(), shared_in?))
            }
            Task::Increment { .. } => Some(JoinKey::Increment(&self.job.keys[0])),
            Task::Get | Task::Ping => None,
        }
    }

    fn increment(&self) -> i64 {
        if let Task::Increment { by, .. } = self.job.task { by } else { 0 }
    }
}

impl JoinedJobs {
    /// Jobs that are joined keep their order.
    pub fn join(mut jobs: Vec<PendingJob>) -> Vec<Self> {
        jobs.sort_by(|a, b| a.join_key().cmp(&b.join_key()));
        let mut commands: Vec<Self> = Vec::new();
        for job in jobs {
            match commands.last_mut() {
                Some(Self(last)) if job.join_key().is_some() && job.join_key() == last[0].join_key() => {
                    last.push(job)
                }
                _ => commands.push(Self(vec![job])),
            }
        }
        commands
    }

    pub fn first_key(&self) -> &[u8] {
        &self.0[0].job.keys[0]
    }

    /// The script that they run, if they run one.
    pub fn script(&self) -> Option<&'static Script> {
        if let Task::Script { script, .. } = self.0[0].job.task { Some(script) } else { None }
    }

    pub fn are_optional(&self) -> bool {
        self.script().is_some_and(|script| script.is_optional)
    }

    /// Adds the command, with those that go around it. Returns where in the pipeline the command itself is.
    pub fn write(&self, pipeline: &mut Pipeline, with_source: bool) -> usize {
        let first = &self.0[0];
        let jobs = || self.0.iter().map(|pending| &pending.job);
        let mut add = |command| {
            if first.mode == SendMode::Asking {
                pipeline.cmd("ASKING");
            }
            pipeline.add_command(command).len() - 1
        };
        let on_key = |name| {
            let mut command = redis::cmd(name);
            command.arg(first.job.keys[0].as_slice());
            command
        };
        match first.job.task {
            Task::Script { script, .. } => add(self.with_script_arguments(script.command(with_source))),
            Task::Increment { .. } => {
                let mut increment = on_key("INCRBY");
                increment.arg(self.0.iter().map(PendingJob::increment).sum::<i64>());
                let position = add(increment);
                let expiry = |job: &Arc<Job>| {
                    if let Task::Increment { expire_seconds, .. } = job.task { expire_seconds } else { None }
                };
                if let Some(seconds) = jobs().filter_map(expiry).max() {
                    let mut expire = on_key("EXPIRE");
                    expire.arg(seconds);
                    add(expire);
                }
                position
            }
            Task::Get => add(on_key("GET")),
            Task::Ping => add(redis::cmd("PING")),
        }
    }

    fn with_script_arguments(&self, mut command: redis::Cmd) -> redis::Cmd {
        fn args(pending: &PendingJob) -> &[Vec<u8>] {
            if let Task::Script { args, .. } = &pending.job.task { args } else { &[] }
        }
        command.arg(self.0.iter().map(|pending| pending.job.keys.len()).sum::<usize>());
        for key in self.0.iter().flat_map(|pending| &pending.job.keys) {
            command.arg(key.as_slice());
        }
        for alike in self.0.chunk_by(|a, b| args(a) == args(b)) {
            command.arg(args(&alike[0]));
            if alike.len() > 1 {
                command.arg(alike.len() - 1);
            }
        }
        command
    }

    /// Gives the jobs back if the reply is not of the shape that their command has.
    pub fn answer(mut self, reply: Value) -> Result<(), Self> {
        let replies = match (&self.0[0].job.task, reply) {
            (Task::Script { .. }, Value::Array(values)) if values.len() == self.0.len() => values,
            (Task::Increment { .. }, Value::Int(total)) => {
                let mut count = total.saturating_sub(self.0.iter().map(PendingJob::increment).sum());
                let after = |pending: &PendingJob| {
                    count = count.saturating_add(pending.increment());
                    Value::Int(count)
                };
                self.0.iter().map(after).collect()
            }
            (Task::Get | Task::Ping, reply) => vec![reply],
            _ => return Err(self),
        };
        self.0.drain(..).zip(replies).for_each(|(pending, reply)| drop(pending.reply.send(Ok(reply))));
        Ok(())
    }

    pub fn fail(self, error: &JobError) {
        self.0.into_iter().for_each(|pending| drop(pending.reply.send(Err(error.clone()))));
    }
}
