//! Durations as people write them, in rules, tests, flags and files alike.

use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo};

/// Reads `250ms`, `1.5s`, `1h 30m`, `7d` or `2w`. A day is 24 hours, and only `0` needs no unit.
/// `None` for a negative duration, and for months and years, which have no one length.
pub fn parse(text: &str) -> Option<Duration> {
    let text = text.trim();
    if text == "0" {
        return Some(Duration::ZERO);
    }
    let span: Span = text.parse().ok()?;
    span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}

/// Writes microseconds as [`parse`] reads them, such as `1h 30m`.
pub fn in_words(micros: u64) -> String {
    format!("{:#}", SignedDuration::from_micros(micros.try_into().unwrap_or(i64::MAX)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_unit_up_to_a_week_is_read() {
        for (text, millis) in [
            ("0", 0),
            ("0.020s", 20),
            (" 250ms ", 250),
            ("1h30m", 5_400_000),
            ("1h 30m", 5_400_000),
            ("PT1M", 60_000),
            ("1d", 86_400_000),
            ("2 weeks", 1_209_600_000),
        ] {
            assert_eq!(parse(text), Some(Duration::from_millis(millis)), "{text}");
            assert_eq!(parse(&in_words(millis * 1_000)), parse(text), "{text}");
        }
    }

    #[test]
    fn what_has_no_one_length_is_refused() {
        for text in ["", "5", "-1s", "1s ago", "1mo", "1y", "soon", "99999999999999999999d"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
