//! How long a request took, in whichever unit its server logs that.

use super::row::{Column, LogRow};

/// In microseconds.
pub fn of(row: &LogRow) -> Option<u64> {
    let micros_per_unit = match (row.has(Column::TraefikMark), row.has(Column::CaddyMark)) {
        (true, _) => 1e-3,
        (_, true) => 1e6,
        _ => 1e3,
    };
    let read = |column, micros_per_unit: f64| {
        let number: f64 = str::from_utf8(row.get(column)?).ok()?.trim().trim_end_matches('s').parse().ok()?;
        (number >= 0.0).then(|| (number * micros_per_unit).round() as u64)
    };
    read(Column::DurationSeconds, 1e6).or_else(|| read(Column::Duration, micros_per_unit))
}
