//! One file's records in the file's order, without those whose time cannot be right.

use std::{collections::VecDeque, io::Read};

use anyhow::Context;

use super::{LogRecord, Skipped, lines::Lines, parser::LineParser, skipped::SkipCause};
use crate::engine::clock::Moment;

/// The lines after one that its time is held against. A run of up to half as many outliers is found.
const LOOKAHEAD: usize = 31;

const DAY: u64 = Moment::from_seconds(86_400).0;

pub struct LogFile {
    pub name: String,
    /// `None` once it has ended.
    lines: Option<Lines>,
    /// With their line numbers.
    ahead: VecDeque<(u64, LogRecord)>,
    previous: Option<Moment>,
}

impl LogFile {
    pub fn new(name: String, input: impl Read + 'static) -> anyhow::Result<Self> {
        let lines = Lines::new(input).with_context(|| format!("cannot read {name}"))?;
        Ok(Self { name, lines: Some(lines), ahead: VecDeque::new(), previous: None })
    }

    pub fn read(
        &mut self,
        parser: &mut LineParser<'_>,
        skipped: &mut Skipped,
    ) -> anyhow::Result<Option<(u64, LogRecord)>> {
        loop {
            self.look_ahead(parser, skipped)?;
            let Some((number, record)) = self.ahead.pop_front() else { return Ok(None) };
            if !self.is_outlier(record.time) {
                self.previous = Some(record.time);
                return Ok(Some((number, record)));
            }
            self.skip(number, &record, SkipCause::OutlierTime, skipped);
        }
    }

    pub fn skip(&self, number: u64, record: &LogRecord, cause: SkipCause, skipped: &mut Skipped) {
        skipped.add(&self.name, number, cause, record.time.to_timestamp().to_string().as_bytes());
    }

    pub fn look_ahead(&mut self, parser: &mut LineParser<'_>, skipped: &mut Skipped) -> anyhow::Result<()> {
        while self.ahead.len() <= LOOKAHEAD
            && let Some(lines) = &mut self.lines
        {
            match lines.read().with_context(|| format!("cannot read {}", self.name))? {
                None => self.lines = None,
                Some(line) if line.text.is_empty() && !line.too_long => {}
                Some(line) => match parser.parse(&line) {
                    Ok(record) => self.ahead.push_back((line.number, record)),
                    Err(cause) => skipped.add(&self.name, line.number, cause, line.text),
                },
            }
        }
        Ok(())
    }

    /// The median time of the next lines.
    pub fn upcoming(&self) -> Option<Moment> {
        median(&mut self.ahead.iter().map(|(_, record)| record.time).collect::<Vec<_>>())
    }

    /// After a gap in a log the next lines follow; after an outlier they go back.
    fn is_outlier(&self, time: Moment) -> bool {
        let is_beyond =
            |a: Moment, b: Moment, slack| a.min(b).since(time) > slack || time.since(a.max(b)) > slack;
        if self.previous.is_some_and(|previous| !is_beyond(previous, previous, DAY)) {
            return false;
        }
        // At either end of a file an outlier looks like a gap, so it has to be a much longer one.
        match (self.previous, self.upcoming()) {
            (Some(before), Some(after)) => is_beyond(before, after, DAY),
            (Some(before), None) => is_beyond(before, before, 366 * DAY),
            (None, Some(after)) => self.ahead.len() > 2 && is_beyond(after, after, 366 * DAY),
            (None, None) => false,
        }
    }
}

pub fn median(times: &mut [Moment]) -> Option<Moment> {
    let middle = times.len().checked_sub(1)? / 2;
    Some(*times.select_nth_unstable(middle).1)
}
