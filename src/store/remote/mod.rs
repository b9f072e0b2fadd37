//! What all stores on other machines share: splitting a call over their shards, waiting no longer than the
//! caller can, and deciding from memory when they do not answer.
//!
//! `shared_store` is the [`Store`](super::Store). It sends a `call`, and decides from the `view` of each counter.
//! What the store has not seen is `pending`, until a late reply or the `write_back` accounts for it. A flood of
//! `refusals` is answered from the last report.

mod call;
mod expiry_watch;
mod interface;
mod monitor;
mod options;
mod pending;
mod pending_restrictions;
mod pending_table;
mod refusals;
mod reservations;
mod shared_store;
#[cfg(test)]
mod simulation;
mod view;
mod write_back;

pub use self::{
    interface::{
        Delta, Expired, Failure, Group, Reachability, RemoteCounter, RemoteReply, RemoteStore, Reported,
        Reports, RestrictionWrite, SentSettlement, Trouble,
    },
    options::{OnStoreError, SharedStoreOptions},
    shared_store::SharedStore,
};
