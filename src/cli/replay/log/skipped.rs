//! The lines that a replay leaves out, and why.

use std::fmt;

use serde::Serialize;

use crate::engine::descriptor::Escaped;

const EXAMPLES: usize = 5;

#[derive(Clone, Copy)]
pub enum SkipCause {
    UnknownFormat,
    NotText,
    BrokenJson,
    NoRequest,
    NoTime,
    NoNamedTime,
    BadHits,
    BadTime,
    TooLong,
    Connection,
    OutlierTime,
    Late,
}

impl SkipCause {
    fn text(self) -> &'static str {
        match self {
            Self::UnknownFormat => "not in a known format",
            Self::NotText => "not UTF-8 text, but perhaps UTF-16 or compressed other than by gzip",
            Self::BrokenJson => "not valid JSON",
            Self::NoTime => "no time under a usual name; name its field with --time-field",
            Self::NoNamedTime => "no time in the field that --time-field names",
            Self::NoRequest => "a message, but no request in a known format",
            Self::BadHits => "its hits are not a whole number, 0 or more",
            Self::BadTime => "its time cannot be read, or is not from 1970 to 2199",
            Self::TooLong => "longer than 1 MiB",
            Self::Connection => "a TCP connection, not a request",
            Self::OutlierTime => "its time is far from that of the lines around it",
            Self::Late => "too far out of order",
        }
    }
}

#[derive(Default, Serialize)]
pub struct Skipped {
    pub unreadable: u64,
    pub late: u64,
    #[serde(rename = "stray_time")]
    pub outlier_time: u64,
    /// The first few.
    pub examples: Vec<SkippedLine>,
}

#[derive(Serialize)]
pub struct SkippedLine {
    file: String,
    line: u64,
    cause: &'static str,
    /// The line or, where its time is the trouble, that. Escaped and cut short.
    text: String,
}

impl Skipped {
    pub(super) fn add(&mut self, file: &str, line: u64, cause: SkipCause, text: &[u8]) {
        *match cause {
            SkipCause::Late => &mut self.late,
            SkipCause::OutlierTime => &mut self.outlier_time,
            _ => &mut self.unreadable,
        } += 1;
        if self.examples.len() < EXAMPLES {
            let file = file.to_owned();
            let text = Escaped(text).to_string();
            self.examples.push(SkippedLine { file, line, cause: cause.text(), text });
        }
    }

    pub fn total(&self) -> u64 {
        self.unreadable + self.late + self.outlier_time
    }
}

impl fmt::Display for SkippedLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}: {}", self.file, self.line, self.cause, self.text)
    }
}
