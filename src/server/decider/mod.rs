//! Deciding calls for the server. gRPC, `/json`, the queue and replays all go through [`Decider`].
//!
//! `decide` has the steps of one call. A `live` call goes through them while its caller waits.

pub mod answers;
mod call;
mod decide;
mod delayed;
mod drift;
mod expand;
mod hooks;
mod inspect;
mod leases;
mod live;
mod meter;
mod own_limits;
mod queue;
mod record;
mod reload;
mod response;
mod settle;

pub use self::{
    call::{Answer, Call, DecideError, Origin},
    decide::{Decider, Parts},
    delayed::DelayedCalls,
    hooks::{AnswerWriter, Observer},
    inspect::Inspection,
    leases::LeaseGuard,
    queue::{Backlog, CallQueue, QUEUED_HEADER, QueuedCharge},
    reload::replace_and_free,
};
