//! Records that change limits at run time.
//!
//! Every replica holds all of them in a `table`, whose `index` finds those of a descriptor. A write is
//! stored first, as a `record`. What they do to a call is in `decision`.

mod check;
mod condition;
mod definition;
mod ended_anchors;
mod grants;
mod id;
mod index;
mod reach;
pub mod record;
mod replacing;
mod table;
#[cfg(test)]
mod tests;

pub use self::{
    check::RuleNames,
    condition::Conditions,
    definition::{MAX_JSON_BYTES, Override, OverrideCause, OverrideError, OverrideFields, OverrideMode},
    grants::GrantPool,
    id::{check_id, read_with_id},
    record::{ActiveOverride, OverrideChange, OverrideWrite},
    table::{Found, MAX_OVERRIDES, OverrideTable},
};
