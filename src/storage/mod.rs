//! Everything that is kept, other than counters.
//!
//! A replica's [`Storage`] is a state folder and, apart from that, perhaps a Redis. A feature keeps its data in a
//! [`StateFile`] of the folder, or in Redis through a script that begins with `prelude.lua`.

#[cfg(feature = "server")]
mod folder;
pub mod overrides;
#[cfg(feature = "server")]
mod places;
#[cfg(feature = "server")]
pub mod rules;
mod settling_call;
#[cfg(feature = "server")]
mod state_file;
pub mod usage;

pub use self::settling_call::SettlingCall;
#[cfg(feature = "server")]
pub use self::{
    folder::{StateFolder, StateFolderError},
    places::Storage,
    state_file::{FileFormat, StateFile},
};

/// The source of a script: `prelude.lua`, and then these files, which lie beside the caller's.
macro_rules! lua {
    ($($file:literal),+) => {
        concat!(
            include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/storage/prelude.lua")),
            $(include_str!($file)),+
        )
    };
}

pub(crate) use lua;
