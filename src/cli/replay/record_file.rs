//! A log's records in a temporary file, to be played again.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write},
};

use super::log::LogRecord;
use crate::engine::clock::Moment;

/// The file has no name, so it goes when the process does.
pub struct RecordFile(BufWriter<File>);

pub struct RecordReader<'a>(BufReader<&'a File>);

impl RecordFile {
    pub fn new() -> io::Result<Self> {
        Ok(Self(BufWriter::new(tempfile::tempfile()?)))
    }

    pub fn push(&mut self, record: &LogRecord) -> io::Result<()> {
        self.0.write_all(&record.time.0.to_le_bytes())?;
        for number in [record.hits, record.duration] {
            self.0.write_all(&[u8::from(number.is_some())])?;
            self.0.write_all(&number.unwrap_or(0).to_le_bytes())?;
        }
        self.0.write_all(&record.values.len().to_le_bytes())?;
        self.0.write_all(&record.values)
    }

    pub fn play(&mut self) -> io::Result<RecordReader<'_>> {
        self.0.rewind()?;
        Ok(RecordReader(BufReader::new(self.0.get_ref())))
    }
}

impl RecordReader<'_> {
    pub fn read(&mut self) -> io::Result<Option<LogRecord>> {
        if self.0.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let time = Moment(u64::from_le_bytes(self.bytes()?));
        let hits = self.optional()?;
        let duration = self.optional()?;
        let mut values = vec![0; usize::from_le_bytes(self.bytes()?)].into_boxed_slice();
        self.0.read_exact(&mut values)?;
        Ok(Some(LogRecord { time, hits, duration, values }))
    }

    fn optional(&mut self) -> io::Result<Option<u64>> {
        Ok((self.bytes()? == [1]).then_some(u64::from_le_bytes(self.bytes()?)))
    }

    fn bytes<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }
}
