//! Figures as people read them.

use jiff::Timestamp;

pub fn grouped(number: u64) -> String {
    match number {
        ..1_000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1_000), number % 1_000),
    }
}

pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// A few are never rounded to none, nor most to all.
pub fn percent(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        _ if part == 0 => "0%".to_owned(),
        _ if part == whole => "100%".to_owned(),
        ..0.01 => "<0.01%".to_owned(),
        share => format!("{:.2}%", share.min(99.99)),
    }
}

pub fn span(from: Timestamp, to: Timestamp) -> String {
    format!("{} to {} UTC", from.strftime("%F %T"), to.strftime("%F %T"))
}
