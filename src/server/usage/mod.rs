//! How much of each metered limit each caller has used, window by window.
//!
//! Calls leave their hits with the `meter`, which adds them in batches to each `record` in a `usage_store`:
//! in `redis`, or in a `file`. A record that reaches a threshold leaves an event there in the same step, and
//! `events` hands those to the queue. A `report` reads the records.

mod events;
mod file;
mod in_force;
mod meter;
mod record;
mod redis;
mod report;
mod usage_store;

pub use self::{meter::UsageMeter, record::UsageRow, report::UsageReport};
