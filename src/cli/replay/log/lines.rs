//! The entries of one file, plain or gzipped: its lines or, if it is a JSON list, its objects.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use flate2::read::MultiGzDecoder;

use super::partial::PartialLines;

/// Envoy takes 60 KiB of headers by default, and a log may write each byte as four.
pub const MAX_LINE_BYTES: usize = 1 << 20;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const BOM: &[u8] = "\u{feff}".as_bytes();

pub struct Lines {
    input: BufReader<Box<dyn Read>>,
    text: Vec<u8>,
    line_feeds: u64,
    /// Whether entries end with their closing brace, as in a list or in indented JSON.
    is_split_by_braces: bool,
    partial: PartialLines,
}

pub struct Line<'a> {
    pub number: u64,
    /// Without the blanks around it. Only its start, if it is too long.
    pub text: &'a [u8],
    pub too_long: bool,
}

impl Lines {
    pub fn new(input: impl Read + 'static) -> io::Result<Self> {
        let (magic, input) = peek(Box::new(input), GZIP_MAGIC.len())?;
        let input = if magic == GZIP_MAGIC { Box::new(MultiGzDecoder::new(input)) } else { input };
        let (start, input) = peek(input, 64)?;
        Ok(Self {
            input: BufReader::with_capacity(32 << 10, input),
            text: Vec::new(),
            line_feeds: 0,
            is_split_by_braces: match start.strip_prefix(BOM).unwrap_or(&start).trim_ascii_start() {
                [b'[', rest @ ..] => rest.trim_ascii_start().starts_with(b"{"),
                [b'{', b'\r' | b'\n', ..] => true,
                _ => false,
            },
            partial: PartialLines::new(MAX_LINE_BYTES + 1),
        })
    }

    pub fn read(&mut self) -> io::Result<Option<Line<'_>>> {
        let number = if self.is_split_by_braces { self.read_object()? } else { self.read_whole_line()? };
        // Files that were joined have a mark at each seam.
        let text = self.text.strip_prefix(BOM).unwrap_or(&self.text).trim_ascii();
        Ok(number.map(|number| Line { number, text, too_long: self.text.len() > MAX_LINE_BYTES }))
    }

    /// Returns its number.
    fn read_whole_line(&mut self) -> io::Result<Option<u64>> {
        let number = self.line_feeds + 1;
        while self.read_line()? {
            if self.text.len() > MAX_LINE_BYTES || self.partial.join(&mut self.text) {
                return Ok(Some(number));
            }
        }
        Ok(self.partial.take_unfinished().map(|start| self.text = start).and(Some(number)))
    }

    /// `false` at the end of the file.
    fn read_line(&mut self) -> io::Result<bool> {
        self.text.clear();
        loop {
            let available = self.input.fill_buf()?;
            if available.is_empty() {
                return Ok(!self.text.is_empty());
            }
            let end = memchr::memchr2(b'\n', b'\r', available);
            let length = end.unwrap_or(available.len());
            self.text.extend_from_slice(&available[..length.min(MAX_LINE_BYTES + 1 - self.text.len())]);
            self.line_feeds += u64::from(available.get(length) == Some(&b'\n'));
            self.input.consume(length + usize::from(end.is_some()));
            if end.is_some() {
                return Ok(true);
            }
        }
    }

    /// Returns the number of its first line. A JSON parser would hold an object of any size, and stop
    /// at the first one that is broken.
    fn read_object(&mut self) -> io::Result<Option<u64>> {
        self.text.clear();
        let mut number = None;
        let mut depth = 0_u64;
        let mut in_string = false;
        let mut is_escaped = false;
        for byte in self.input.by_ref().bytes() {
            let byte = byte?;
            self.line_feeds += u64::from(byte == b'\n');
            if number.is_none()
                && (byte.is_ascii_whitespace() || b"[],".contains(&byte) || BOM.contains(&byte))
            {
                continue;
            }
            number.get_or_insert(self.line_feeds + 1);
            if self.text.len() <= MAX_LINE_BYTES {
                self.text.push(byte);
            }
            match byte {
                b'\n' => in_string = false,
                b'"' if !is_escaped => in_string = !in_string,
                b'{' if !in_string => depth += 1,
                b'}' if !in_string => depth = depth.saturating_sub(1),
                _ => {}
            }
            is_escaped = byte == b'\\' && !is_escaped;
            if depth == 0 && !in_string && matches!(byte, b'}' | b'\n') {
                break;
            }
        }
        Ok(number)
    }
}

/// The first bytes of `input`, and all of it.
fn peek(mut input: Box<dyn Read>, length: usize) -> io::Result<(Vec<u8>, Box<dyn Read>)> {
    let mut start = Vec::new();
    input.by_ref().take(length as u64).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(input))))
}
