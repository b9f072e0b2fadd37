//! A call with the circumstances in which it came, and its answer.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::value::RawValue;

use super::{delayed::RoomToWait, leases::LeaseGuard};
use crate::{
    engine::descriptor::Request,
    server::messages::Response,
    store::{Timing, Unavailable},
};

const GRPC_TIMEOUT: &str = "grpc-timeout";
const ENVOY_TIMEOUT: &str = "x-envoy-expected-rq-timeout-ms";

/// The way by which a call came in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Grpc,
    Json,
    ForwardAuth,
    Recording,
}

impl Origin {
    /// Whether the answer has headers of its own for a client.
    pub fn is_http(self) -> bool {
        matches!(self, Self::Json | Self::ForwardAuth)
    }
}

pub struct Call {
    pub request: Request,
    pub origin: Origin,
    pub headers: HeaderMap,
    pub received: Instant,
    /// How long the caller waits for the answer.
    pub deadline: Option<Duration>,
    /// What to pass on with the call if it is queued.
    pub payload: Option<Box<RawValue>>,
}

pub struct Answer {
    pub response: Response,
    /// For a call that came over HTTP, the headers of its response.
    pub http_headers: Vec<(HeaderName, HeaderValue)>,
    /// The call's id, if it was queued.
    pub queued: Option<String>,
    /// How long to hold the answer back.
    pub delay: Duration,
    /// For the slots that the call took. Whoever sends the answer marks it as delivered.
    pub lease: Option<Arc<LeaseGuard>>,
    pub(super) is_overdrawn: bool,
    /// Held until the answer has been sent.
    pub(super) _room: RoomToWait,
}

impl From<Response> for Answer {
    fn from(response: Response) -> Self {
        Self {
            response,
            http_headers: Vec::new(),
            queued: None,
            delay: Duration::ZERO,
            lease: None,
            is_overdrawn: false,
            _room: RoomToWait::NotNeeded,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum DecideError {
    #[error("{0}")]
    Invalid(&'static str),
    #[error(transparent)]
    Store(#[from] Unavailable),
}

impl Call {
    /// A call that has just arrived, with the deadline that its headers give.
    pub fn live(request: Request, origin: Origin, headers: HeaderMap) -> Self {
        Self {
            request,
            origin,
            deadline: deadline_in(&headers),
            headers,
            received: Instant::now(),
            payload: None,
        }
    }

    /// A call from a recording or a test, for which nobody waits.
    pub fn recorded(request: Request, deadline: Option<Duration>) -> Self {
        Self { deadline, ..Self::live(request, Origin::Recording, HeaderMap::new()) }
    }

    /// What is left of the time that the stores may take, all steps together.
    pub(super) fn time_left_for_stores(&self) -> Option<Duration> {
        let timeout = Timing::new(None, self.deadline).timeout?;
        Some(timeout.saturating_sub(self.received.elapsed()))
    }

    /// Refuses a call that no rule could apply to, as the Go service does.
    pub(super) fn validate(&self) -> Result<(), DecideError> {
        if self.request.domain.is_empty() {
            return Err(DecideError::Invalid("the call has no domain"));
        }
        if self.request.descriptors.is_empty() {
            return Err(DecideError::Invalid("the call has no descriptors"));
        }
        Ok(())
    }
}

/// How long the caller says that it will wait.
///
/// A header that cannot be read is left out, since an error would let the call through. A call has
/// so few headers that a pass over them costs less than hashing two names.
fn deadline_in(headers: &HeaderMap) -> Option<Duration> {
    let deadlines = headers.iter().filter_map(|(name, value)| match name.as_str() {
        GRPC_TIMEOUT => grpc_timeout(value.to_str().ok()?),
        // Envoy writes 0 for no timeout.
        ENVOY_TIMEOUT => {
            value.to_str().ok()?.parse().ok().filter(|&millis| millis > 0).map(Duration::from_millis)
        }
        _ => None,
    });
    deadlines.min()
}

fn grpc_timeout(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let number: u64 = number.parse().ok()?;
    Some(match unit {
        "H" => Duration::from_secs(number.saturating_mul(3_600)),
        "M" => Duration::from_secs(number.saturating_mul(60)),
        "S" => Duration::from_secs(number),
        "m" => Duration::from_millis(number),
        "u" => Duration::from_micros(number),
        "n" => Duration::from_nanos(number),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn millis(grpc: &str, envoy: &str) -> Option<u128> {
        let headers = [(GRPC_TIMEOUT, grpc), (ENVOY_TIMEOUT, envoy)];
        let headers = headers.map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap()));
        deadline_in(&headers.into_iter().collect()).map(|deadline| deadline.as_millis())
    }

    #[test]
    fn the_shorter_of_the_two_headers_counts() {
        assert_eq!(millis("20m", "50"), Some(20));
        assert_eq!(millis("2S", "50"), Some(50));
        assert_eq!(millis("1M", "0"), Some(60_000));
        assert_eq!(millis("19000u", "soon"), Some(19));
        assert_eq!(millis("m", ""), None);
    }
}
