//! The validated, immutable rule tree, and the ways to get one.
//!
//! A source (`yaml` or `xds`) yields a `spec`, which `builder` validates into a domain's `tree`. For files,
//! `loader` does so domain by domain, and puts the trees together in a `set`.

mod address;
mod address_keys;
mod builder;
mod by_index;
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
mod loader;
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
mod rule_file;
mod set;
mod sharing;
mod sizing;
pub mod spec;
mod test_case;
#[cfg(test)]
mod tests;
mod tree;
mod variant;
mod yaml;

pub use address::{behind_nat64, parse_network};
pub use builder::{Loaded, Options, compile};
pub use by_index::ByIndex;
pub use chosen::Choice;
pub use explain::{CounterView, Ending, Explanation, LimitView, OverrideView, RequestView, Walk};
pub use files::{Files, Selection};
pub use forward_auth::ForwardAuth;
pub use loader::{Broken, LastGood, Load, Loader};
pub use matcher::Matcher;
pub use metadata::{Metadata, MetadataValue};
pub use problem::{Fault, Problems, Report, Source, Span, choose_from, closest, quoted};
pub use rule::{LimitSettings, Location, Rule, RuleLimit, RulePlan};
pub use rule_file::{RuleFile, RulePath};
pub use set::RuleSet;
pub use sizing::LimitSize;
pub use test_case::{ExpectedCall, TestCase, TestOverride, TestVerdict};
pub use tree::{Domain, Match};
pub use yaml::{YamlFile, YamlNode, YamlValue, schema};
