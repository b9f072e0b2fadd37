//! Records that change limits at run time.
//!
//! Every replica holds all of them in a `table`, whose `index` finds those of a descriptor. A write goes to
//! `redis` or to a `file` first, as a `record`. What they do to a call is in `decision`.

mod check;
mod condition;
mod index;
#[cfg(feature = "server")]
pub mod lines;
pub mod record;
mod stated;
mod table;

pub use self::{
    check::RuleNames,
    condition::Conditions,
    record::{ActiveOverride, OverrideChange, OverrideWrite},
    stated::{Override, OverrideCause, OverrideError, OverrideFields, OverrideMode, check_id},
    table::{MAX_OVERRIDES, OverrideTable},
};
