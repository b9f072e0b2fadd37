//! What a call asks of a store, and the one function that checks and charges it for every store.

mod charge;
mod key;
mod lease;
mod list;
pub mod name;
mod outcome;
mod reservations;
mod restrictions;

pub use self::{charge::*, key::*, lease::*, list::*, outcome::*, reservations::*, restrictions::*};
