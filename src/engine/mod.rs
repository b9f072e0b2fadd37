//! From rules and a call to a verdict. Nothing here waits, or knows where counters are kept.
//!
//! A call's `descriptor`s are matched against the `rules` and the `overrides` by `decision`, which lists the
//! `checks` for a store. Those are compared and charged with the arithmetic in `algorithm`. If a gateway sends
//! a whole request, `requests` first makes the descriptors.

pub mod algorithm;
pub mod budget;
mod capabilities;
pub mod checks;
pub mod clock;
pub mod confinement;
pub mod decision;
pub mod descriptor;
pub mod duration;
pub mod overrides;
pub mod requests;
pub mod rules;
pub mod stats;
mod wildcard;

pub use self::capabilities::Capabilities;
