//! The ways for optional features to take part in a call. One that is off is not in a list, and costs nothing.

use std::time::Duration;

use super::{Answer, Call, DecideError, Origin};
use crate::{
    engine::decision::{ActiveRules, Decision},
    server::messages::Response,
};

/// Adds to what the caller is told: headers, a body or metadata.
pub trait AnswerWriter: Send + Sync {
    /// Sees every decided call, after its statuses have been written.
    fn write(&self, call: &Call, decision: &Decision<'_>, answer: &mut Answer);

    /// Whether it reads `Outcome::more_in_seconds` for gRPC calls. That is always there over HTTP.
    fn wants_more_in(&self) -> bool {
        false
    }
}

/// Watches calls for telemetry, and changes nothing.
pub trait Observer: Send + Sync {
    /// Sees every decided call, on the thread that serves it.
    fn observe(&self, call: &Call, decision: &Decision<'_>);

    /// Hears how every live call ended, decided or not, before any delay.
    fn answered(&self, _origin: Origin, _answer: Result<&Response, &DecideError>, _took: Duration) {}

    /// Hears of the fields that a domain's rules need, and that a call's gateway does not send.
    fn lacked_fields(&self, _call: &Call, _domain: &[u8], _fields: &[&str]) {}

    /// Hears of rules that are about to come into force, or with `None` of rules that were refused.
    fn reloaded(&self, _rules: Option<&ActiveRules>) {}
}
