//! Deciding calls for the server. gRPC, `/json`, the queue and replays all go through [`Decider`].

pub mod answers;
mod call;
mod deadline;
mod decide;
mod delayed;
mod hooks;
mod inspect;
mod leases;
mod meter;
mod payment;
mod queue;
mod record;
mod replace;
mod response;
mod unstoppable;

pub use self::{
    call::{Answer, Call, DecideError, Origin},
    decide::Decider,
    delayed::DelayedCalls,
    hooks::{AnswerWriter, Hooks, Observer},
    leases::LeaseGuard,
    meter::Meter,
    payment::Payment,
    queue::{Backlog, CallQueue, QUEUED_HEADER},
    replace::replace_and_free,
};
