//! Access logs, from bytes to requests in time order.

mod alb;
mod clf;
mod envoy;
mod field;
mod file;
mod format;
mod json;
mod lines;
mod merge;
mod parser;
mod partial;
mod row;
mod skipped;
mod sorted;
mod template;
mod time;
mod timing;

pub use merge::{LogSummary, MergedLog};
pub use parser::FieldNames;
pub use skipped::Skipped;
pub use template::{Templates, bare_field, request_fields};

use crate::engine::clock::Moment;
pub use crate::engine::descriptor::Template;

/// One request, cut down to what its descriptors need.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct LogRecord {
    /// When it began.
    pub time: Moment,
    /// `None` unless `--hits-field` is given.
    pub hits: Option<u64>,
    /// In microseconds, if the log has it.
    pub duration: Option<u64>,
    /// Written and read by [`Templates`].
    pub values: Box<[u8]>,
}
