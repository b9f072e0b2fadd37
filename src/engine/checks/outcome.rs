//! What one limit made of a call.

use crate::engine::clock::Moment;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    pub fits: bool,
    /// It would have fitted, had the caller been able to wait for longer.
    pub too_late: bool,
    /// Whether the counter lacked the room, whatever else kept the call from fitting.
    pub is_over_count: bool,
    /// Whether it had the room, but not within the caller's fair share.
    pub is_over_share: bool,
    /// For a limit with `lockout`, as the call leaves it.
    pub locked: bool,
    pub starts_lockout: bool,
    pub offences: u16,
    /// Whole hits in use before the call, and after it.
    pub used_before: u64,
    pub used: u64,
    pub remaining: u64,
    /// The estimates that can still be settled. It is 0 unless the checks ask for it.
    pub held: u64,
    pub reset_seconds: u64,
    /// Seconds until `remaining` rises, and `reset_seconds` at most. It is 0 unless the checks ask for it.
    pub more_in_seconds: u64,
    /// In microseconds.
    pub delay: u64,
    /// Microseconds until there is room, if the refusal is provisional and room will come.
    pub room_in: u64,
    /// For a fixed window.
    pub window_end: Moment,
}
