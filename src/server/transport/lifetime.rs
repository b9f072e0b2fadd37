//! When a connection is closed, and how, so that no call is lost.

use std::{
    fmt::Display,
    future,
    pin::{Pin, pin},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use hyper_util::server::graceful::GracefulConnection;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use super::connections::ConnectionActivity;
use crate::server::telemetry::logs::Throttle;

/// For a TLS handshake, for a connection's first call, and for the body of each call.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// After GOAWAY, time for calls that are on their way to arrive, and for answers to leave.
const LINGER: Duration = Duration::from_secs(2);

/// Longer than a leaky bucket holds a call by default.
const EVICTED_GRACE: Duration = Duration::from_secs(70);

/// A connection that is served for as long as it is polled.
pub trait Connection: Future<Output = Result<(), <Self as Connection>::Error>> {
    type Error: Display + Send;

    /// Takes no more calls, and ends once those in flight are answered.
    fn close_gracefully(self: Pin<&mut Self>);
}

impl<C: GracefulConnection<Error: Display + Send>> Connection for C {
    type Error = <C as GracefulConnection>::Error;

    fn close_gracefully(self: Pin<&mut Self>) {
        self.graceful_shutdown();
    }
}

#[derive(Clone, Copy)]
pub struct Lifetime {
    pub idle: Duration,
    /// Zero is no limit, for both.
    pub max_age: Duration,
    pub age_grace: Duration,
}

impl Lifetime {
    pub fn read_timeout(&self) -> Duration {
        READ_TIMEOUT.min(self.idle)
    }

    pub(super) async fn run(
        self,
        connection: impl Connection,
        activity: &ConnectionActivity,
        stop: &CancellationToken,
    ) {
        let mut connection = pin!(connection);
        let mut unread = pin!(self.answers_unread(activity));
        let close_or_cut_off = async {
            tokio::select! {
                () = unread.as_mut() => None,
                grace = self.time_to_close(activity, stop) => Some(grace),
            }
        };
        // The set polls its one future only when that is woken, not at each of the connection's reads.
        let mut time_to_close = FuturesUnordered::from_iter([close_or_cut_off]);
        let grace = tokio::select! {
            biased;
            ended = connection.as_mut() => return report(ended),
            grace = time_to_close.next() => grace.flatten(),
        };
        drop(time_to_close);
        let Some(grace) = grace else { return };
        if activity.evicted.is_cancelled() && activity.events() == 0 {
            return;
        }
        // For HTTP/2, a first GOAWAY that refuses nothing, and the real one after a round trip.
        connection.as_mut().close_gracefully();
        let evicted = async {
            activity.evicted.cancelled().await;
            sleep(EVICTED_GRACE).await;
        };
        tokio::select! {
            biased;
            ended = connection => report(ended),
            () = quiet_for(LINGER, activity) => {}
            () = expiry(grace) => {}
            () = evicted => {}
            () = unread => {}
        }
    }

    /// Ends with the grace that calls in flight are given.
    async fn time_to_close(&self, activity: &ConnectionActivity, stop: &CancellationToken) -> Duration {
        // A tenth either way, so that clients that came together do not return together.
        let age = self.max_age.mul_f64(0.9 + 0.2 * fastrand::f64());
        tokio::select! {
            () = stop.cancelled() => {}
            () = activity.evicted.cancelled() => {}
            () = self.idleness(activity) => {}
            () = expiry(age) => return self.age_grace,
        }
        Duration::ZERO
    }

    /// Ends once the client has left an answer unread for between one and two timeouts.
    async fn answers_unread(&self, activity: &ConnectionActivity) {
        static CUT_OFF: Throttle = Throttle::new();
        let timeout = self.read_timeout().max(LINGER);
        while !activity.has_stale_writes() {
            sleep(timeout).await;
        }
        if CUT_OFF.allows() {
            warn!(?timeout, "a connection was closed because its client does not read its answers");
        }
    }

    async fn idleness(&self, activity: &ConnectionActivity) {
        sleep(self.read_timeout()).await;
        if activity.events() != 0 {
            quiet_for(self.idle, activity).await;
            while activity.has_streams() {
                quiet_for(self.idle, activity).await;
            }
        }
    }
}

/// Checks a few times in each `span`, which spares each call a timer.
async fn quiet_for(span: Duration, activity: &ConnectionActivity) {
    const CHECKS: u32 = 4;
    let mut events = activity.events();
    let mut quiet_checks = 0;
    while quiet_checks < CHECKS {
        sleep(span / CHECKS).await;
        quiet_checks = if activity.events() == events && !activity.is_busy() { quiet_checks + 1 } else { 0 };
        events = activity.events();
    }
}

async fn expiry(span: Duration) {
    if span.is_zero() { future::pending().await } else { sleep(span).await }
}

fn report(ended: Result<(), impl Display>) {
    if let Err(error) = ended {
        debug!(%error, "a connection ended badly");
    }
}
