//! Background work: named tasks that run for good, and the one way in which they finish.
//!
//! Each part of the service starts its tasks here, and says what it must do before the process ends. Those steps
//! run on every way out: a signal, an error at the start, or a task that dies.

use std::{cell::RefCell, panic::AssertUnwindSafe, pin::pin, time::Duration};

use anyhow::anyhow;
use futures_util::{
    FutureExt,
    future::{self, LocalBoxFuture, join_all},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;
use tracing::error;

/// The least time that a stage gets, even if the deadline has passed.
pub const MIN_STAGE_TIME: Duration = Duration::from_secs(2);

/// Lets a step that watches its own deadline say what it has left, before it is cut off.
const TIME_TO_REPORT: Duration = Duration::from_millis(250);

/// The order in which the parts finish. The steps of one stage run side by side.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// End the work that still charges counters, such as the queue's deliveries.
    Stop,
    /// Hand what is held in memory to its store, and go on trying until the deadline.
    Send,
    /// Write to the state folder. These steps are never cut off.
    Save,
    /// Tell the other replicas and the telemetry's receivers that we have stopped.
    Leave,
}

impl Stage {
    const ALL: [Self; 4] = [Self::Stop, Self::Send, Self::Save, Self::Leave];
}

struct Step {
    stage: Stage,
    name: &'static str,
    run: Box<dyn FnOnce(Instant) -> LocalBoxFuture<'static, anyhow::Result<()>>>,
}

#[derive(Default)]
pub struct Tasks {
    /// The names of the tasks that have died, in that order.
    dead: watch::Sender<Vec<&'static str>>,
    steps: RefCell<Vec<Step>>,
}

impl Tasks {
    /// Starts a task that runs until the process ends. If it returns or panics, it has died.
    pub fn spawn(&self, name: &'static str, work: impl Future<Output = ()> + Send + 'static) {
        self.adopt(AssertUnwindSafe(work).catch_unwind().map(move |_| name));
    }

    /// Starts a task that runs until it is told to stop, in [`Stage::Stop`], which then waits for it.
    pub fn spawn_until_stopped<F>(&self, name: &'static str, work: impl FnOnce(CancellationToken) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let stop = CancellationToken::new();
        let ended = CancellationToken::new();
        let work = work(stop.clone());
        let running = ended.clone().drop_guard();
        let was_told = stop.clone();
        self.spawn(name, async move {
            work.await;
            drop(running);
            if was_told.is_cancelled() {
                future::pending().await
            }
        });
        self.on_finish(Stage::Stop, name, move |_| async move {
            stop.cancel();
            ended.cancelled().await;
            Ok(())
        });
    }

    /// Answers for tasks that were started elsewhere. `death` ends with the name of one that has died.
    pub fn adopt(&self, death: impl Future<Output = &'static str> + Send + 'static) {
        let dead = self.dead.clone();
        tokio::spawn(async move {
            let task = death.await;
            error!(task, "a background task has died");
            dead.send_modify(|dead| dead.push(task));
        });
    }

    /// Adds a step to the way out. It is given its deadline, and its error says what it has left undone.
    ///
    /// The tasks still run meanwhile, but any of them may be the one that has died.
    pub fn on_finish<F>(&self, stage: Stage, name: &'static str, step: impl FnOnce(Instant) -> F + 'static)
    where
        F: Future<Output = anyhow::Result<()>> + 'static,
    {
        let run = Box::new(|deadline| async move { step(deadline).await }.boxed_local());
        self.steps.borrow_mut().push(Step { stage, name, run });
    }

    /// Ends when a task has died. Serving on without it would mean stale rules or growing memory, in silence.
    pub async fn death(&self) {
        let _ = self.dead.subscribe().wait_for(|dead| !dead.is_empty()).await;
    }

    /// Runs every step, stage by stage, whatever becomes of the others. Once `hurry` ends, each stage gets only
    /// the least time. Fails if a task has died or a step has left something undone, and names them.
    pub async fn finish(self, deadline: Instant, hurry: impl Future<Output = ()>) -> anyhow::Result<()> {
        let hurry = pin!(hurry);
        let hurry = hurry.shared();
        let mut steps = self.steps.take();
        let mut unfinished = Vec::new();
        for stage in Stage::ALL {
            let deadline = deadline.max(Instant::now() + MIN_STAGE_TIME);
            let hurried = hurry.clone().then(|()| sleep(MIN_STAGE_TIME));
            let cut_off = async {
                if stage == Stage::Save {
                    return future::pending().await;
                }
                tokio::select! {
                    () = sleep_until(deadline + TIME_TO_REPORT) => {}
                    () = hurried => {}
                }
            };
            let cut_off = cut_off.shared();
            let of_stage = steps.extract_if(.., |step| step.stage == stage);
            let outcomes = join_all(of_stage.map(|step| step.finish(deadline, cut_off.clone()))).await;
            unfinished.extend(outcomes.into_iter().filter_map(Result::err));
        }
        let dead = self.dead.borrow();
        let deaths = dead.iter().map(|name| format!("the background task `{name}` has died"));
        let faults: Vec<_> = deaths.chain(unfinished).collect();
        if faults.is_empty() { Ok(()) } else { Err(anyhow!(faults.join("; "))) }
    }
}

impl Step {
    /// Runs the step until `cut_off`. Logs and returns what it has left undone.
    async fn finish(self, deadline: Instant, cut_off: impl Future<Output = ()>) -> Result<(), String> {
        let Self { name, run, .. } = self;
        let left = tokio::select! {
            biased;
            outcome = AssertUnwindSafe(run(deadline)).catch_unwind() => match outcome {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(error)) => format!("{error:#}"),
                Err(_) => format!("`{name}` was stopped by an internal error"),
            },
            () = cut_off => format!("`{name}` did not finish in time"),
        };
        error!(task = name, "{left}");
        Err(left)
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use anyhow::{Context, bail};
    use tokio::time::timeout_at;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Which steps have ended, and at which second.
    #[derive(Clone)]
    struct Ended {
        start: Instant,
        steps: Rc<RefCell<Vec<(&'static str, u64)>>>,
    }

    impl Ended {
        fn new() -> Self {
            Self { start: Instant::now(), steps: Rc::default() }
        }

        fn add_step(&self, tasks: &Tasks, stage: Stage, name: &'static str, seconds: u32) {
            let this = self.clone();
            tasks.on_finish(stage, name, move |_| async move {
                sleep(seconds * SECOND).await;
                this.steps.borrow_mut().push((name, this.start.elapsed().as_secs()));
                Ok(())
            });
        }
    }

    async fn finish_within(seconds: u32, tasks: Tasks) -> Result<(), String> {
        let finished = tasks.finish(Instant::now() + seconds * SECOND, future::pending()).await;
        finished.map_err(|error| error.to_string())
    }

    #[tokio::test(start_paused = true)]
    async fn stages_run_in_order_and_the_steps_of_one_side_by_side() {
        let tasks = Tasks::default();
        let ended = Ended::new();
        ended.add_step(&tasks, Stage::Leave, "fleet", 1);
        ended.add_step(&tasks, Stage::Send, "usage", 5);
        ended.add_step(&tasks, Stage::Save, "snapshot", 1);
        ended.add_step(&tasks, Stage::Send, "counters", 3);
        tasks.spawn_until_stopped("deliveries", |stop| stop.cancelled_owned().then(|()| sleep(SECOND)));
        tasks.spawn("sweeper", future::pending());

        assert_eq!(finish_within(20, tasks).await, Ok(()));
        assert_eq!(ended.steps.take(), [("counters", 4), ("usage", 6), ("snapshot", 7), ("fleet", 8)]);
    }

    #[tokio::test(start_paused = true)]
    async fn what_is_left_at_the_deadline_is_named_and_the_later_stages_still_run() {
        let tasks = Tasks::default();
        let ended = Ended::new();
        ended.add_step(&tasks, Stage::Send, "hanging", 1_000);
        tasks.on_finish(Stage::Send, "usage", |deadline| async move {
            timeout_at(deadline, future::pending::<()>()).await.ok().context("7 hits are left")
        });
        ended.add_step(&tasks, Stage::Save, "snapshot", 30);
        ended.add_step(&tasks, Stage::Leave, "fleet", 1);

        let left = finish_within(20, tasks).await.unwrap_err();
        assert_eq!(left, "`hanging` did not finish in time; 7 hits are left");
        assert_eq!(ended.steps.take(), [("snapshot", 50), ("fleet", 51)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_step_that_fails_or_panics_keeps_no_other_from_running() {
        let tasks = Tasks::default();
        let ended = Ended::new();
        tasks.on_finish(Stage::Stop, "queue", |_| async { bail!("the disk is full") });
        tasks.on_finish(Stage::Send, "usage", |_| async { panic!("a bug") });
        ended.add_step(&tasks, Stage::Send, "counters", 1);

        let left = finish_within(20, tasks).await.unwrap_err();
        assert_eq!(left, "the disk is full; `usage` was stopped by an internal error");
        assert_eq!(ended.steps.take(), [("counters", 1)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_task_that_ends_in_any_way_is_named_and_the_rest_is_saved() {
        let deaths: [fn(&Tasks); 4] = [
            |tasks| tasks.spawn("sweeper", sleep(SECOND)),
            |tasks| tasks.spawn("sweeper", sleep(SECOND).map(|()| panic!("a bug"))),
            |tasks| tasks.spawn_until_stopped("sweeper", |_| sleep(SECOND)),
            |tasks| tasks.adopt(sleep(SECOND).map(|()| "sweeper")),
        ];
        for start in deaths {
            let tasks = Tasks::default();
            let ended = Ended::new();
            ended.add_step(&tasks, Stage::Save, "snapshot", 0);
            start(&tasks);

            tasks.death().await;
            assert_eq!(finish_within(20, tasks).await.unwrap_err(), "the background task `sweeper` has died");
            assert_eq!(ended.steps.take(), [("snapshot", 1)]);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_hurry_cuts_the_trying_short_but_not_the_saving() {
        let tasks = Tasks::default();
        let ended = Ended::new();
        ended.add_step(&tasks, Stage::Send, "counters", 1_000);
        ended.add_step(&tasks, Stage::Save, "snapshot", 10);

        let left = tasks.finish(Instant::now() + 60 * SECOND, sleep(3 * SECOND)).await.unwrap_err();
        assert_eq!(left.to_string(), "`counters` did not finish in time");
        assert_eq!(ended.steps.take(), [("snapshot", 15)]);
    }
}
