//! A test of the rules: calls on recorded time, each with the verdict that it must get.

use std::time::Duration;

use super::Location;
use crate::engine::{clock::Moment, descriptor::Request};

pub struct TestCase {
    pub name: String,
    /// In force from its start.
    pub overrides: Vec<TestOverride>,
    pub calls: Vec<ExpectedCall>,
}

pub struct TestOverride {
    pub location: Location,
    /// A JSON object, as in a file of overrides.
    pub json: String,
}

pub struct ExpectedCall {
    pub location: Location,
    /// A request among its descriptors may also say how it ends.
    pub request: Request,
    /// What each descriptor is settled at.
    pub settle: Option<u64>,
    /// That of the first repeat.
    pub time: Moment,
    pub repeat: u64,
    /// Microseconds between repeats.
    pub every: u64,
    pub verdict: TestVerdict,
    /// The path of a rule that a descriptor must reach.
    pub rule: Option<String>,
    /// These two are of the last repeat.
    pub remaining: Option<u64>,
    pub delay: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum TestVerdict {
    Ok,
    OverLimit,
    /// Admitted, but only because no descriptor reaches a rule.
    NoRule,
}

impl TestVerdict {
    pub const ALL: [Self; 3] = [Self::Ok, Self::OverLimit, Self::NoRule];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::OverLimit => "over_limit",
            Self::NoRule => "no_rule",
        }
    }
}
