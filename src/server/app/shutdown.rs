//! Stopping without losing a call.

use std::{io, time::Duration};

use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    time::{sleep, timeout},
};
use tracing::info;

use crate::server::{
    api::{Health, HealthCondition},
    decider::DelayedCalls,
    settings::ListenSettings,
    transport::Drain,
};

/// Time for calls that are on their way to arrive and be answered. A connection that is open
/// after that has no call on it: its client is silent, or only watches our health.
const LINGER: Duration = Duration::from_secs(2);

const HOLDS_POLL: Duration = Duration::from_millis(20);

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

/// A second signal cuts the waiting short, but every call is still answered.
pub async fn drain(
    settings: &ListenSettings,
    health: &Health,
    drain: &Drain,
    holds: &DelayedCalls,
    mut signals: StopSignals,
) {
    info!("shutting down");
    health.set(HealthCondition::NotStopping, false).await;
    let delayed_calls_answered =
        async { while timeout(HOLDS_POLL, drain.finished()).await.is_err() && holds.taken() > 0 {} };
    let graceful = async {
        sleep(settings.shutdown_delay).await;
        drain.start();
        let _ = timeout(settings.shutdown_timeout, delayed_calls_answered).await;
    };
    tokio::select! {
        () = graceful => {}
        () = signals.next() => drain.start(),
    }
    holds.release_all();
    let _ = timeout(LINGER, drain.finished()).await;
    info!("stopped");
}
