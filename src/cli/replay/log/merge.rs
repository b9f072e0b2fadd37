//! The records of all files in time order, through one bounded buffer.

use std::{cmp::Reverse, collections::BinaryHeap, io::Read, time::Duration};

use anyhow::bail;

use super::{
    LogRecord, Skipped, Templates,
    file::{LogFile, median},
    parser::{FieldNames, LineParser},
    skipped::SkipCause,
    sorted::SortedQueue,
};
use crate::engine::{clock, clock::Moment};

/// Lines that are read from a file at a time. Their median says how far the file has come.
const BATCH: usize = 256;

/// Buffered whatever their times, since so few cost nothing.
const MIN_BUFFERED_LINES: usize = 10_000;
const MAX_BUFFERED_BYTES: usize = 128 << 20;

/// Sorts by time, then by file, then by line.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct BufferedRecord {
    time: Moment,
    file: usize,
    line: u64,
    record: LogRecord,
}

impl BufferedRecord {
    fn size(&self) -> usize {
        size_of::<Self>() + self.record.values.len()
    }
}

pub struct MergedLog<'a> {
    parser: LineParser<'a>,
    skipped: Skipped,
    files: Vec<LogFile>,
    /// How far each unfinished file has come. The one that lags is read next.
    progress: BinaryHeap<Reverse<(Moment, usize)>>,
    buffered: SortedQueue<BufferedRecord>,
    buffered_bytes: usize,
    /// In microseconds.
    window: u64,
    released: Moment,
}

/// What is known of a log once it has been read.
pub struct LogSummary {
    pub skipped: Skipped,
    /// For each descriptor, the lines that lacked one of its fields.
    pub left_out: Vec<u64>,
    pub lines_without_hits: u64,
    pub json_fields: Vec<String>,
}

impl<'a> MergedLog<'a> {
    pub fn open(
        inputs: Vec<(String, Box<dyn Read>)>,
        templates: &'a Templates,
        names: FieldNames<'a>,
        window: Duration,
    ) -> anyhow::Result<Self> {
        let mut parser = LineParser::new(templates, names);
        let mut skipped = Skipped::default();
        let mut files = Vec::new();
        for (name, input) in inputs {
            let mut log_file = LogFile::new(name, input)?;
            log_file.look_ahead(&mut parser, &mut skipped)?;
            files.push(log_file);
        }
        if parser.has_read_only_text() {
            parser.check_fields()?;
        }
        // Ties go to the older file, in whichever order the files were named.
        files.sort_by_cached_key(|log_file| (log_file.upcoming(), log_file.name.clone()));
        Ok(Self {
            parser,
            skipped,
            progress: (0..files.len()).map(|file| Reverse((Moment(0), file))).collect(),
            files,
            buffered: SortedQueue::new(),
            buffered_bytes: 0,
            window: clock::micros(window),
            released: Moment(0),
        })
    }

    pub fn read(&mut self) -> anyhow::Result<Option<LogRecord>> {
        while let Some(&Reverse((reached, file))) = self.progress.peek()
            && !self.may_release(reached)
        {
            self.progress.pop();
            if let Some(further) = self.read_batch(file)? {
                self.progress.push(Reverse((reached.max(further), file)));
            }
        }
        Ok(self.buffered.pop().map(|buffered| {
            self.buffered_bytes -= buffered.size();
            self.released = buffered.time;
            buffered.record
        }))
    }

    fn may_release(&self, reached: Moment) -> bool {
        let is_due = |oldest: &BufferedRecord| oldest.time.plus(self.window) < reached;
        self.buffered_bytes > MAX_BUFFERED_BYTES
            || self.buffered.len() > MIN_BUFFERED_LINES && self.buffered.first().is_some_and(is_due)
    }

    /// Returns the time that the file has come to, or `None` at its end.
    fn read_batch(&mut self, file: usize) -> anyhow::Result<Option<Moment>> {
        let log_file = &mut self.files[file];
        let mut times = [Moment(0); BATCH];
        for time in &mut times {
            let Some((line, record)) = log_file.read(&mut self.parser, &mut self.skipped)? else {
                return Ok(None);
            };
            *time = record.time;
            if record.time < self.released {
                log_file.skip(line, &record, SkipCause::Late, &mut self.skipped);
                continue;
            }
            let buffered = BufferedRecord { time: record.time, file, line, record };
            self.buffered_bytes += buffered.size();
            self.buffered.push(buffered);
        }
        Ok(median(&mut times))
    }

    pub fn finish(self) -> anyhow::Result<LogSummary> {
        if self.parser.lines_read == 0 {
            if self.skipped.total() == 0 {
                bail!("the log is empty");
            }
            let examples: String = self.skipped.examples.iter().map(|line| format!("\n  {line}")).collect();
            bail!(
                "no line of the log can be read; expected JSON, or the default format of Envoy, Istio, \
                 Apache, nginx or an AWS load balancer, plain or gzipped{examples}"
            );
        }
        self.parser.check_fields()?;
        Ok(LogSummary {
            skipped: self.skipped,
            json_fields: self.parser.json_fields(),
            lines_without_hits: self.parser.lines_without_hits,
            left_out: self.parser.left_out,
        })
    }
}
