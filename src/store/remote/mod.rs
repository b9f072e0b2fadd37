//! What all stores on other machines share: splitting a call over their shards, waiting no longer than the
//! caller can, and deciding from memory when they do not answer.
//!
//! `shared_store` is the [`Store`](super::Store). It sends a `call`, and decides from the `view` of each counter.
//! What the store has not seen is `pending`, until a late reply or the `write_back` accounts for it. A flood of
//! `refusals` is answered from the last report. What the store loses is `put_back` from the replicas'
//! `sightings`, unless a `mark` shows that it was given back.

mod call;
mod expiry_watch;
mod interface;
mod keeper;
mod mark;
mod monitor;
mod options;
mod pending;
#[cfg(feature = "server")]
mod pending_file;
mod pending_restrictions;
mod pending_table;
mod put_back;
mod refusals;
mod reservations;
mod shared_store;
mod sharers;
mod sightings;
#[cfg(test)]
mod simulation;
mod table;
mod view;
mod write_back;

#[cfg(feature = "server")]
pub use self::pending_file::PendingFile;
pub use self::{
    interface::{
        Delta, Expired, Failure, Group, Reachability, RemoteCounter, RemoteReply, RemoteStore, Reported,
        Reports, RestrictionWrite, SentSettlement, StoreKey, Trouble,
    },
    mark::{Mark, Reading, Repair, Restoration},
    options::{OnStoreError, SharedStoreOptions},
    shared_store::SharedStore,
};
