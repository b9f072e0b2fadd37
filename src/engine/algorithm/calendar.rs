//! Where the service lets a fixed window begin, if its limit names no time zone.

use jiff::{civil::Weekday, tz::TimeZone};

use super::{Period, Unit};

/// By default, windows are counted off from 1970, with months of 30 days and years of 365.
#[derive(Clone, Copy, Debug, Default)]
pub struct Calendar {
    pub months: bool,
    pub week_start: Option<Weekday>,
    /// A month, from 1 to 12.
    pub year_start: Option<i8>,
}

impl Calendar {
    /// The period in UTC that takes the place of `period`, if any does.
    pub fn window(self, period: &Period) -> Option<Period> {
        match Some(period.unit()).filter(|_| period.multiplier() == 1)? {
            Unit::Month if self.months => Period::calendar(Unit::Month, TimeZone::UTC),
            Unit::Week => Period::week_from(self.week_start?),
            Unit::Year => Period::year_from(self.year_start?),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::engine::clock::Moment;

    #[test]
    fn weeks_and_years_begin_on_the_chosen_day() {
        let week = |day| (Calendar { week_start: Some(day), ..Calendar::default() }, Unit::Week);
        let year = |month| (Calendar { year_start: Some(month), ..Calendar::default() }, Unit::Year);
        let moment = |time: &str| Moment::from_timestamp(time.parse::<Timestamp>().unwrap()).unwrap();
        for ((calendar, unit), now, start, end) in [
            (week(Weekday::Sunday), "2024-03-02T23:59:59Z", "2024-02-25", "2024-03-03"),
            (week(Weekday::Sunday), "2024-03-03T00:00:00Z", "2024-03-03", "2024-03-10"),
            (week(Weekday::Monday), "2025-01-01T12:00:00Z", "2024-12-30", "2025-01-06"),
            (year(1), "2024-12-31T23:59:59Z", "2024-01-01", "2025-01-01"),
            (year(4), "2024-03-31T23:59:59Z", "2023-04-01", "2024-04-01"),
            (year(4), "2024-04-01T00:00:00Z", "2024-04-01", "2025-04-01"),
            (year(12), "2024-02-29T00:00:00Z", "2023-12-01", "2024-12-01"),
        ] {
            let period = calendar.window(&Period::new(unit, 1).unwrap()).unwrap();
            let found = [period.window_start(moment(now)), period.window_end(moment(now))];
            assert_eq!(
                found,
                [start, end].map(|day| moment(&format!("{day}T00:00:00Z"))),
                "{calendar:?} at {now}"
            );
            assert_eq!(calendar.window(&Period::new(unit, 2).unwrap()), None);
        }
    }
}
