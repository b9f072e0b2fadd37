//! The service. `app` builds it from its `settings`, and runs it.
//!
//! A call comes through the `transport` to the `api`, which reads its `messages` and asks the `decider`.

pub mod api;
pub mod app;
pub mod decider;
pub mod go_compat;
pub mod messages;
pub mod queue;
pub mod rlqs;
pub mod settings;
pub mod status;
pub mod tasks;
pub mod telemetry;
pub mod transport;
pub mod usage;
pub mod version;
