//! When a request began and how long it took. Servers log the one or the other end of it, each in its own unit.

use super::row::{Column, LogRow};
use crate::engine::{clock, clock::Moment, duration};

const NANOSECONDS: f64 = 1e-3;
const MICROSECONDS: f64 = 1.0;
const MILLISECONDS: f64 = 1e3;
const SECONDS: f64 = 1e6;

/// How long the request took, in microseconds, if the line says.
pub fn duration_of(row: &LogRow) -> Option<u64> {
    let servers_unit = match (row.has(Column::TraefikMark), row.has(Column::CaddyMark)) {
        (true, _) => NANOSECONDS,
        (_, true) => SECONDS,
        _ => MILLISECONDS,
    };
    let columns = [
        (Column::RequestTime, SECONDS),
        (Column::DurationSeconds, SECONDS),
        (Column::Duration, servers_unit),
        (Column::DurationMillis, MILLISECONDS),
        (Column::DurationMicros, MICROSECONDS),
        (Column::DurationNanos, NANOSECONDS),
    ];
    columns.into_iter().find_map(|(column, unit)| read(row.get(column)?, unit))
}

/// Reads a number in `unit`, or a duration that has a unit of its own.
fn read(text: &[u8], unit: f64) -> Option<u64> {
    let text = str::from_utf8(text).ok()?.trim();
    match text.parse::<f64>() {
        Ok(number) => (number.is_finite() && number >= 0.0).then(|| (number * unit).round() as u64),
        Err(_) => duration::parse(text).map(clock::micros),
    }
}

/// When the request began. `field` is the name of the one that `logged` came from, if a flag chose it.
pub fn start_of(row: &LogRow, logged: Moment, field: Option<&str>, duration: Option<u64>) -> Moment {
    let is_start = match field {
        Some(name) => name.as_bytes().windows(5).any(|word| word.eq_ignore_ascii_case(b"start")),
        None => row.get(Column::StartMark).is_some(),
    };
    let logs_the_end = [Column::EndMark, Column::CaddyMark, Column::TraefikMark, Column::RequestTime];
    if is_start || !logs_the_end.into_iter().any(|column| row.has(column)) {
        return logged;
    }
    Moment(logged.0.saturating_sub(duration.unwrap_or(0)))
}
