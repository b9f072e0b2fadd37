//! Records that change limits at run time.
//!
//! Every replica holds all of them in a `table`, whose `index` finds those of a descriptor. A write goes to
//! `redis` or to a `file` first, as a `record`. What they do to a call is in `decision`.

mod check;
mod condition;
mod definition;
mod index;
#[cfg(feature = "server")]
pub mod lines;
pub mod record;
mod table;

pub use self::{
    check::RuleNames,
    condition::Conditions,
    definition::{Override, OverrideCause, OverrideError, OverrideFields, OverrideMode, check_id},
    record::{ActiveOverride, OverrideChange, OverrideWrite},
    table::{MAX_OVERRIDES, OverrideTable},
};
