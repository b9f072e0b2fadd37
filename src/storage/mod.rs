//! Everything that is kept, other than counters.

pub mod overrides;
#[cfg(feature = "server")]
mod state_file;

#[cfg(feature = "server")]
pub use self::state_file::StateFile;
