//! Calls and answers as proto3 JSON. Reflection on the protos would cost more than all the rest of a call, so the
//! fields are spelled out here, and the tests compare the result with reflection's.

mod answer;
mod call;
#[cfg(test)]
mod tests;

pub use answer::JsonAnswer;
pub use call::{JsonCall, JsonError};
