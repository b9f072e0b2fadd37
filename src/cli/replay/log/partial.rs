//! Container runtimes cut a long line into parts of 16 KiB. This puts them together again.

use std::{mem, ops::Range};

use serde::Deserialize;

use super::row::{is_space, split_once};

/// The length of a part in Docker's JSON. A character that was cut in two makes it a little longer.
const DOCKER_PART_BYTES: Range<usize> = 16_384..16_400;

pub struct PartialLines {
    /// What has come so far of a line on standard output, and of one on standard error.
    unfinished: [Vec<u8>; 2],
    max_bytes: usize,
}

#[derive(Deserialize)]
struct DockerEntry {
    log: String,
    stream: String,
    time: String,
}

impl PartialLines {
    pub fn new(max_bytes: usize) -> Self {
        Self { unfinished: Default::default(), max_bytes }
    }

    /// Whether `line` now holds a whole line. If not, it has been kept until the rest comes.
    pub fn join(&mut self, line: &mut Vec<u8>) -> bool {
        let is_waiting = self.unfinished.iter().any(|start| !start.is_empty());
        let whole = if let Some(([time, stream, text], is_last)) = cri_entry(line) {
            if is_last && !is_waiting {
                return true;
            }
            self.add(time, stream, text, is_last)
        } else if (is_waiting || line.len() > DOCKER_PART_BYTES.start)
            && line.starts_with(br#"{"log":"#)
            && let Ok(DockerEntry { log, stream, time }) = serde_json::from_slice(line)
        {
            let is_last = log.ends_with('\n') || !DOCKER_PART_BYTES.contains(&log.len());
            if is_last && !is_waiting {
                return true;
            }
            self.add(time.as_bytes(), stream.as_bytes(), log.as_bytes(), is_last)
        } else {
            return true;
        };
        whole.map(|whole| *line = whole).is_some()
    }

    /// A line whose last part never came.
    pub fn take_unfinished(&mut self) -> Option<Vec<u8>> {
        self.unfinished.iter_mut().find(|start| !start.is_empty()).map(mem::take)
    }

    fn add(&mut self, time: &[u8], stream: &[u8], text: &[u8], is_last: bool) -> Option<Vec<u8>> {
        let line = &mut self.unfinished[usize::from(stream == b"stderr")];
        if line.is_empty() {
            *line = [time, b" "].concat();
        }
        line.extend_from_slice(text);
        line.truncate(self.max_bytes);
        is_last.then(|| mem::take(line))
    }
}

/// The time, stream and text of `TIME stdout P TEXT`, and whether it is a last part, which has `F` for `P`.
fn cri_entry(line: &[u8]) -> Option<([&[u8]; 3], bool)> {
    let (time, rest) = split_once(line, b" ").filter(|(_, rest)| rest.starts_with(b"std"))?;
    let mut words = rest.splitn(3, is_space);
    let stream = words.next().filter(|stream| matches!(*stream, b"stdout" | b"stderr"))?;
    let tag = words.next().filter(|tag| matches!(*tag, b"P" | b"F"))?;
    Some(([time, stream, words.next().unwrap_or_default()], tag == b"F"))
}
