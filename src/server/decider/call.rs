//! A call with the circumstances in which it came, and its answer.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use http::HeaderMap;
use serde_json::value::RawValue;

use super::{deadline, delayed::DelayPermit, leases::LeaseGuard};
use crate::{
    engine::descriptor::Request,
    server::messages::{HeaderValue, Response},
    store::Unavailable,
};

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
    pub http_headers: Vec<HeaderValue>,
    /// The call's id, if it was queued.
    pub queued: Option<String>,
    /// How long to hold the answer back.
    pub delay: Duration,
    /// For the slots that the call took. Whoever sends the answer marks it as delivered.
    pub lease: Option<Arc<LeaseGuard>>,
    pub(super) is_overdrawn: bool,
    pub(super) _permit: Option<DelayPermit>,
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
            _permit: None,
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
    pub fn live(request: Request, origin: Origin, headers: HeaderMap) -> Self {
        Self {
            request,
            origin,
            deadline: deadline::from_headers(&headers),
            headers,
            received: Instant::now(),
            payload: None,
        }
    }

    pub fn recorded(request: Request, deadline: Option<Duration>) -> Self {
        Self { deadline, ..Self::live(request, Origin::Recording, HeaderMap::new()) }
    }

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
