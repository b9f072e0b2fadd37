//! The ways in which logs write a time.

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use super::row::{is_number, split_once};
use crate::engine::clock::Moment;

/// Remembers the last time, which the next line often repeats.
#[derive(Default)]
pub struct TimeReader {
    text: Vec<u8>,
    time: Option<Moment>,
}

impl TimeReader {
    pub fn read(&mut self, text: &[u8]) -> Option<Moment> {
        if text != self.text {
            text.clone_into(&mut self.text);
            self.time = parse(text);
        }
        self.time
    }
}

fn parse(text: &[u8]) -> Option<Moment> {
    let (whole, fraction) = split_once(text, b".").unwrap_or((text, b"0"));
    let timestamp = if is_number(whole) && is_number(fraction) {
        since_epoch(whole, fraction)
    } else if text.get(2) == Some(&b'/') {
        with_format("%d/%b/%Y:%H:%M:%S%.f", text)
    } else if text.get(4) == Some(&b'/') {
        with_format("%Y/%m/%d %T%.f", text)
    } else {
        let rfc_3339 = str::from_utf8(text).ok()?.parse().ok();
        rfc_3339
            .or_else(|| with_format(if text.get(10) == Some(&b'T') { "%FT%T%.f" } else { "%F %T%.f" }, text))
    };
    Moment::from_timestamp(timestamp?)
}

/// The first date and time in the prefix of a line.
pub fn find(prefix: &[u8]) -> Option<&[u8]> {
    let is_date =
        |text: &[u8]| matches!(text, [b'1' | b'2', _, _, _, b'-' | b'/', _, _, _, _, _, b'T' | b' ']);
    let rest = &prefix[prefix.windows(11).position(is_date)?..];
    // The date, the time and the offset may each be a word.
    let ends: Vec<_> = (0..rest.len()).filter(|&at| b" \t]".contains(&rest[at])).take(3).collect();
    ends.into_iter().rev().map(|end| &rest[..end]).find(|text| parse(text).is_some())
}

/// An offset may follow. Without one, the time is UTC.
fn with_format(format: &str, text: &[u8]) -> Option<Timestamp> {
    let (time, length) = jiff::fmt::strtime::BrokenDownTime::parse_prefix(format, text).ok()?;
    let civil: DateTime = time.to_datetime().ok()?;
    let offset = match text[length..].trim_ascii_start() {
        b"" | b"Z" | b"UTC" | b"GMT" => return TimeZone::UTC.to_timestamp(civil).ok(),
        offset => jiff::fmt::strtime::parse(if offset.contains(&b':') { "%:z" } else { "%z" }, offset),
    };
    offset.ok()?.offset()?.to_timestamp(civil).ok()
}

/// The number of digits tells seconds from their thousandths, millionths and billionths.
fn since_epoch(whole: &[u8], fraction: &[u8]) -> Option<Timestamp> {
    let digits_of_micros = match whole.len() {
        ..=10 => whole.len() + 6,
        11..=13 => whole.len() + 3,
        14..=16 => whole.len(),
        17..=19 => whole.len() - 3,
        _ => return None,
    };
    let digits = whole.iter().chain(fraction).chain(std::iter::repeat(&b'0')).take(digits_of_micros);
    Timestamp::from_microsecond(digits.fold(0, |micros, digit| micros * 10 + i64::from(digit - b'0'))).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_one_moment_reads_the_same() {
        for text in [
            "2026-01-01T12:00:00.250Z",
            "2026-01-01T21:00:00.25+09:00",
            "2026-01-01T07:00:00.250-0500",
            "2026-01-01 12:00:00.250",
            "2026-01-01T12:00:00.250",
            "2026-01-01 13:00:00.250 +0100",
            "2026-01-01 12:00:00.250 UTC",
            "01/Jan/2026:17:30:00.250 +0530",
            "01/Jan/2026:04:00:00.250 -08:00",
            "2026/01/01 12:00:00.250",
            "1767268800.25",
            "1767268800250",
            "1767268800250000",
            "1767268800250000999",
        ] {
            assert_eq!(parse(text.as_bytes()), Some(Moment(1_767_268_800_250_000)), "{text}");
        }
    }

    #[test]
    fn what_is_no_time_or_out_of_range_is_refused() {
        for text in ["", "soon", "31/Feb/2026:12:00:00 +0000", "9999999999", "2026-01-01 12:00:00 CET", "-5"]
        {
            assert_eq!(parse(text.as_bytes()), None, "{text}");
        }
    }
}
