//! Stopping without losing a call or a hit.

use std::{io, time::Duration};

use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    time::{Instant, sleep, timeout, timeout_at},
};
use tracing::info;

use crate::server::{
    api::{Health, HealthCondition},
    decider::DelayedCalls,
    settings::ListenSettings,
    tasks::Tasks,
    transport::Drain,
};

/// Time for calls that are on their way to arrive and be answered. A connection that is open
/// after that has no call on it: its client is silent, or only watches our health.
const LINGER: Duration = Duration::from_secs(2);

const DELAYED_CALLS_POLL: Duration = Duration::from_millis(20);

/// Keeps a huge `--shutdown-timeout` within what a clock can count.
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    pub fn listen() -> io::Result<Self> {
        // With a handler, a write past the limit on a file's size only fails, as on a full disk.
        drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

/// What a service whose ports are open needs in order to close them.
pub struct Serving {
    pub health: Health,
    pub drain: Drain,
    pub delayed_calls: &'static DelayedCalls,
}

/// Answers the calls in flight, and then finishes the tasks. All share one deadline, `--shutdown-timeout` after
/// the ports close. Another signal cuts the waiting short, but every call is still answered.
pub async fn stop(
    settings: &ListenSettings,
    serving: Option<&Serving>,
    tasks: Tasks,
    mut signals: StopSignals,
) -> anyhow::Result<()> {
    let time_allowed = settings.shutdown_timeout.min(MAX_TIMEOUT);
    let Some(serving) = serving else {
        return tasks.finish(Instant::now() + time_allowed, signals.next()).await;
    };
    info!("shutting down");
    serving.health.set(HealthCondition::NotStopping, false).await;
    let graceful = async {
        sleep(settings.shutdown_delay).await;
        let deadline = Instant::now() + time_allowed;
        serving.drain.start();
        let _ = timeout_at(deadline, serving.delayed_calls_answered()).await;
        deadline
    };
    let deadline = tokio::select! {
        deadline = graceful => deadline,
        () = signals.next() => Instant::now(),
    };
    serving.drain.start();
    serving.delayed_calls.release_all();
    let _ = timeout(LINGER, serving.drain.finished()).await;
    let finished = tasks.finish(deadline, signals.next()).await;
    info!("stopped");
    finished
}

impl Serving {
    /// Ends when no call is being delayed, or no connection is left.
    async fn delayed_calls_answered(&self) {
        while timeout(DELAYED_CALLS_POLL, self.drain.finished()).await.is_err()
            && self.delayed_calls.taken() > 0
        {}
    }
}
