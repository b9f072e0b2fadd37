//! How much of each metered limit each caller has used, window by window.
//!
//! A process is a `writer`. For each `record` that it has served, it keeps running totals in memory and in its
//! `journal`, and sends them to a `ledger`: in `redis`, or in a `file`. Sending totals twice does no harm, so whatever
//! the ledger lacks is simply sent again. The ledger's `roster` says how far each writer has reported, from which
//! an export learns its `gaps`.
//!
//! Calls come in through the `meter`, `sending` and `upkeep` run behind them, and `reading` gives the rows.

// The library only writes.
#![cfg_attr(not(feature = "server"), allow(dead_code))]

mod counters;
mod events;
#[cfg(feature = "server")]
mod file;
mod gaps;
mod journal;
mod ledger;
mod meter;
#[cfg(feature = "server")]
mod open;
mod reading;
mod record;
mod redis;
mod roster;
mod sending;
mod settlements;
#[cfg(all(test, feature = "server"))]
mod tests;
mod upkeep;
mod version_1;
mod waiting_settlements;
mod writer;

pub use self::meter::{Meter, MeterOptions};
#[cfg(feature = "server")]
pub use self::{
    events::UsageEvent,
    gaps::Span,
    meter::{Reported, plan_of},
    reading::{Joined, RecordReader, Windows},
    record::{Record, hex_digest, key_of},
    upkeep::PAUSE_BETWEEN_PAGES,
};
