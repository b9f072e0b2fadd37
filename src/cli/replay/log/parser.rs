//! From a line in any format to a record.

use anyhow::bail;

use super::{
    LogRecord, Templates,
    field::STANDARD,
    format,
    json::JsonReader,
    lines::Line,
    row::{COLUMNS, Column, LogRow},
    skipped::SkipCause,
    time::TimeReader,
    timing,
};
use crate::engine::{descriptor::Escaped, requests::HEADER_PREFIX};

/// The JSON fields that flags name.
#[derive(Clone, Copy)]
pub struct FieldNames<'a> {
    pub time: Option<&'a str>,
    pub hits: Option<&'a str>,
}

pub struct LineParser<'a> {
    templates: &'a Templates,
    names: FieldNames<'a>,
    json: JsonReader,
    times: TimeReader,
    row: LogRow,
    values: Vec<u8>,
    pub lines_read: u64,
    /// For each descriptor, the lines that lacked one of its fields.
    pub left_out: Vec<u64>,
    pub lines_without_hits: u64,
}

impl<'a> LineParser<'a> {
    pub fn new(templates: &'a Templates, names: FieldNames<'a>) -> Self {
        let chosen = [(Column::NamedTime, names.time), (Column::Hits, names.hits)];
        Self {
            templates,
            names,
            json: JsonReader::new(&templates.own_names, chosen),
            times: TimeReader::default(),
            row: LogRow::new(templates.own_names.len()),
            values: Vec::new(),
            lines_read: 0,
            left_out: vec![0; templates.count()],
            lines_without_hits: 0,
        }
    }

    pub fn parse(&mut self, line: &Line<'_>) -> Result<LogRecord, SkipCause> {
        if line.too_long {
            return Err(SkipCause::TooLong);
        }
        self.row.clear();
        self.json.was_used = false;
        format::read(&mut self.json, line.text, &mut self.row, 0)?;
        let time_field = self.names.time.filter(|_| self.json.was_used);
        let time = match time_field {
            Some(_) => self.row.get(Column::NamedTime).ok_or(SkipCause::NoNamedTime),
            _ => self.row.get(Column::Time).ok_or(SkipCause::NoTime),
        };
        let logged = self.times.read(time?).ok_or(SkipCause::BadTime)?;
        let duration = timing::duration_of(&self.row);
        let time = timing::start_of(&self.row, logged, time_field, duration);
        let hits = self.names.hits.map(|_| self.hits()).transpose()?;
        self.values.clear();
        self.templates.encode(&self.row, &mut self.values, &mut self.left_out);
        self.lines_read += 1;
        self.json.is_first_line &= !self.json.was_used;
        Ok(LogRecord { time, hits, duration, values: self.values.as_slice().into() })
    }

    fn hits(&mut self) -> Result<u64, SkipCause> {
        let Some(text) = self.row.get(Column::Hits) else {
            self.lines_without_hits += 1;
            return Ok(1);
        };
        // Envoy writes a number from its metadata as `12.0`.
        let number = str::from_utf8(text).ok().and_then(|text| text.trim().parse::<f64>().ok());
        let whole = number.filter(|number| *number >= 0.0 && number.fract() == 0.0);
        whole.map(|number| number as u64).ok_or(SkipCause::BadHits)
    }

    pub fn has_read_only_text(&self) -> bool {
        self.lines_read > 0 && self.json.is_first_line
    }

    /// Those of the first JSON line, if there is one.
    pub fn json_fields(&self) -> Vec<String> {
        self.json.first_names.iter().map(|name| Escaped(name).to_string()).collect()
    }

    /// Fails if a flag names a field that is not standard, and that no line has had.
    pub fn check_fields(&self) -> anyhow::Result<()> {
        for (flag, name, column) in [
            ("--time-field", self.names.time, Column::NamedTime),
            ("--hits-field", self.names.hits, Column::Hits),
        ] {
            if let Some(name) = name.filter(|_| !self.json.has_met(column as usize)) {
                match self.json_fields().join(", ").as_str() {
                    "" => bail!("{flag} names the field `{name}`, but only a JSON log has such fields"),
                    known => bail!("{flag} names the unknown field `{name}`; the log has {known}"),
                }
            }
        }
        // Few logs have all the headers or fields that the rules read. The report warns of those that are missing.
        let own_names = self.templates.own_names.iter().zip(COLUMNS..);
        let mut own_names =
            own_names.filter(|(name, _)| !name.starts_with(HEADER_PREFIX) && !self.templates.is_request);
        let Some((name, _)) = own_names.find(|(_, cell)| !self.json.has_met(*cell)) else { return Ok(()) };
        let mut known: Vec<_> = STANDARD.iter().map(|(name, _)| name.to_string()).collect();
        for own in self.json_fields() {
            if !known.contains(&own) {
                known.push(own);
            }
        }
        bail!("--descriptor names the unknown field {{{name}}}; the fields are {}", known.join(", "))
    }
}
