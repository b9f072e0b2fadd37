//! Standing in for envoyproxy/ratelimit: its variables, the names of its figures, and its pages.

pub mod pages;
pub mod stats;
mod variables;

pub use self::variables::{Invocation, is_set_up_for_go};
