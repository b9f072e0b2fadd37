//! Joining jobs into as few commands as will do, and dealing each command's reply out to its jobs.

use std::{ptr, sync::Arc};

use foldhash::HashMap;
use redis::{Pipeline, Value};
use tokio::sync::oneshot;

use super::job::{Job, JobError, JobResult, Script, SendMode, Task};

/// A job on its way to a server. One that is dropped tells its caller that it may have run.
pub struct PendingJob {
    pub job: Arc<Job>,
    pub mode: SendMode,
    pub reply: oneshot::Sender<JobResult>,
}

/// The jobs of one command. There is at least one.
pub struct JoinedJobs(Vec<PendingJob>);

/// Jobs with the same one can be joined.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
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

/// The number of each job's command. A job joins the last command of its kind, unless a later one has one of
/// its keys.
fn places(jobs: &[PendingJob]) -> Vec<usize> {
    let mut last_of_kind = HashMap::default();
    let mut last_with_key = HashMap::<&[u8], usize>::with_capacity_and_hasher(jobs.len(), Default::default());
    let mut commands = 0;
    let mut places = Vec::with_capacity(jobs.len());
    for pending in jobs {
        let keys = || pending.job.keys.iter().map(Vec::as_slice);
        let earliest = keys().filter_map(|key| last_with_key.get(key).copied()).max().unwrap_or(0);
        let kind = pending.join_key();
        let joinable = kind.and_then(|kind| last_of_kind.get(&kind).copied());
        let place = joinable.filter(|&place| place >= earliest).unwrap_or(commands);
        commands = commands.max(place + 1);
        last_of_kind.extend(kind.map(|kind| (kind, place)));
        last_with_key.extend(keys().map(|key| (key, place)));
        places.push(place);
    }
    places
}

impl JoinedJobs {
    /// Makes commands of a batch. Jobs on the same key run in the order in which they came.
    pub fn join(jobs: Vec<PendingJob>) -> Vec<Self> {
        let first = jobs.first().and_then(PendingJob::join_key);
        if jobs.len() == 1 || first.is_some() && jobs.iter().all(|job| job.join_key() == first) {
            return vec![Self(jobs)];
        }
        let mut commands: Vec<Self> = Vec::new();
        for (place, job) in places(&jobs).into_iter().zip(jobs) {
            match commands.get_mut(place) {
                Some(Self(joined)) => joined.push(job),
                None => commands.push(Self(vec![job])),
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
        let mut ids = self.0.iter().flat_map(|pending| &pending.job.ids).peekable();
        if ids.peek().is_some() {
            command.arg("");
        }
        for id in ids {
            command.arg(id.as_slice());
        }
        command
    }

    /// Sends each job its part of the reply. Gives the jobs back if the reply is not of the shape that their command has.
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::redis::lua::{SINGLE_BUCKET, SINGLE_FIXED_WINDOW};

    #[test]
    fn jobs_are_joined_only_where_none_overtakes_another_on_its_key() {
        let job = |(script, key): (_, &str)| {
            let task = Task::Script { script, args: Default::default(), shared_in: Some(0) };
            let job = Arc::new(Job::on(key.into(), task));
            PendingJob { job, mode: SendMode::Plain, reply: oneshot::channel().0 }
        };
        for (one, other) in [(&SINGLE_FIXED_WINDOW, &SINGLE_BUCKET), (&SINGLE_BUCKET, &SINGLE_FIXED_WINDOW)] {
            let jobs = [(one, "a"), (other, "b"), (one, "c"), (one, "b"), (other, "c"), (other, "b")];
            assert_eq!(places(&jobs.map(job)), [0, 1, 0, 2, 1, 3]);
        }
    }
}
