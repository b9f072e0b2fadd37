//! The validated, immutable rule tree, and the ways to get one.
//!
//! A source (`yaml` or `xds`) yields a `spec`, which `builder` validates into a `tree`.

mod address;
mod address_keys;
mod builder;
mod by_name;
mod chosen;
mod concurrency;
mod count_by;
mod credit;
mod explain;
mod files;
mod forward_auth;
mod handing;
mod label;
mod level;
mod limits;
mod literal_values;
mod lockout;
mod matcher;
mod metadata;
mod metering;
mod open_prefixes;
mod patterns;
mod plans;
mod problem;
mod reach;
mod regexes;
mod request_warnings;
mod requests;
mod reserve;
mod rule;
mod sharing;
mod sizing;
pub mod spec;
mod test_case;
#[cfg(test)]
mod tests;
mod tree;
mod variant;
mod yaml;

pub use address::parse_network;
pub use builder::{Builder, Loaded, Options};
pub use chosen::Choice;
pub use explain::{CounterView, Ending, Explanation, LimitView, OverrideView, RequestView, Walk};
pub use files::{Files, Selection};
pub use forward_auth::ForwardAuth;
pub use matcher::Matcher;
pub use metadata::{Metadata, MetadataValue};
pub use problem::{Fault, Problems, Report, Source, Span, choose_from, closest, quoted};
pub use rule::{LimitSettings, Location, Rule, RuleLimit, RulePlan};
pub use sizing::LimitSize;
pub use test_case::{ExpectedCall, TestCase, TestOverride, TestVerdict};
pub use tree::{Domain, Match, RuleSet};
pub use yaml::{YamlFile, YamlNode, YamlValue, schema};
