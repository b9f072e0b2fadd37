//! What a call asks of a store, and the one function that checks and charges it for every store.

mod charge;
mod extra;
mod key;
mod lease;
mod list;
pub mod name;
mod outcome;

pub use self::{charge::*, extra::*, key::*, lease::*, list::*, outcome::*};
