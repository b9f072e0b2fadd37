//! Recorded traffic through the serving code, on the recording's own time.

mod against;
mod callers;
mod command;
pub mod coverage;
mod decisions;
pub mod log;
pub mod log_replay;
mod player;
mod record_file;
pub mod report;
pub mod rule_tests;
mod run;
mod stats;
mod suggest;
mod timeline;

pub use command::Replay;
pub use player::Player;
pub use run::RunConfig;
pub use suggest::Percentage;
