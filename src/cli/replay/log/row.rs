//! What a line says, whatever its format.

use std::ops::Range;

/// The cells that every row has. Those of JSON fields that are asked for by name come after them.
#[derive(Clone, Copy)]
pub enum Column {
    Time,
    Peer,
    ForwardedFor,
    RequestLine,
    Method,
    Path,
    Protocol,
    Status,
    UserAgent,
    Host,
    Referer,
    User,
    /// In milliseconds, but in seconds from Caddy and in nanoseconds from Traefik.
    Duration,
    DurationSeconds,
    DurationMillis,
    DurationMicros,
    DurationNanos,
    /// nginx's `$request_time`, in seconds. nginx logs when a request ended.
    RequestTime,
    /// These say that the line's time is when the request began, and when it ended.
    StartMark,
    EndMark,
    CaddyMark,
    TraefikMark,
    /// The fields that `--time-field` and `--hits-field` name.
    NamedTime,
    Hits,
    /// These only tell a request from the other things in a JSON log.
    Message,
    Stream,
    Logger,
    ResponseCode,
}

pub const COLUMNS: usize = Column::ResponseCode as usize + 1;

/// One is used for all lines, so that reading allocates nothing.
pub struct LogRow {
    bytes: Vec<u8>,
    cells: Vec<Option<Range<usize>>>,
}

impl LogRow {
    pub fn new(named_cells: usize) -> Self {
        Self { bytes: Vec::new(), cells: vec![None; COLUMNS + named_cells] }
    }

    pub fn empty_copy(&self) -> Self {
        Self::new(self.cells.len() - COLUMNS)
    }

    /// Whether the line has this field, even with no value.
    pub fn has(&self, column: Column) -> bool {
        self.has_cell(column as usize)
    }

    pub fn has_cell(&self, cell: usize) -> bool {
        self.cells[cell].is_some()
    }

    /// Whether the line has a field that a descriptor or `--hits-field` asks for by its own name.
    pub fn has_named_cell(&self) -> bool {
        self.has(Column::Hits) || self.cells[COLUMNS..].iter().any(Option::is_some)
    }

    /// Takes the time and the fields that are asked for by name from a wrapper, where this line lacks them.
    pub fn inherit(&mut self, wrapper: &Self) {
        if self.get(Column::Time).or(self.get(Column::NamedTime)).is_none() {
            self.set(Column::EndMark, b"");
        }
        let columns = [Column::Time, Column::NamedTime, Column::Hits].map(|column| column as usize);
        for cell in columns.into_iter().chain(COLUMNS..self.cells.len()) {
            if let (None, Some(value)) = (self.cell(cell), wrapper.cell(cell)) {
                self.write(cell, |bytes| bytes.extend_from_slice(value));
            }
        }
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.cells.fill(None);
    }

    pub fn get(&self, column: Column) -> Option<&[u8]> {
        self.cell(column as usize)
    }

    pub fn cell(&self, cell: usize) -> Option<&[u8]> {
        present(&self.bytes[self.cells[cell].clone()?])
    }

    pub fn set(&mut self, column: Column, value: &[u8]) {
        self.write(column as usize, |bytes| bytes.extend_from_slice(value));
    }

    pub fn write(&mut self, cell: usize, value: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        value(&mut self.bytes);
        self.cells[cell] = Some(start..self.bytes.len());
    }
}

/// Servers log `-` for what a request did not have.
pub fn present(value: &[u8]) -> Option<&[u8]> {
    (!matches!(value, b"" | b"-")).then_some(value)
}

pub fn is_number(word: &[u8]) -> bool {
    !word.is_empty() && word.iter().all(u8::is_ascii_digit)
}

pub fn is_number_or_absent(word: &[u8]) -> bool {
    word == b"-" || is_number(word)
}

pub fn is_space(byte: &u8) -> bool {
    *byte == b' '
}

/// What comes before the first `mark`, and what comes after it.
pub fn split_once<'a>(text: &'a [u8], mark: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = memchr::memchr_iter(mark[0], text).find(|&at| text[at..].starts_with(mark))?;
    Some((&text[..at], &text[at + mark.len()..]))
}

pub fn rsplit_once<'a>(text: &'a [u8], mark: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = memchr::memrchr_iter(mark[0], text).find(|&at| text[at..].starts_with(mark))?;
    Some((&text[..at], &text[at + mark.len()..]))
}
