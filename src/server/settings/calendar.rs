use jiff::civil::Weekday;

use super::values;
use crate::engine::algorithm::Calendar;

const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

#[derive(Clone, Default, clap::Args)]
pub struct CalendarSettings {
    /// Let a fixed window of one month that names no timezone follow the UTC calendar
    #[arg(long, env = "RATELIMITD_CALENDAR_MONTHS", value_parser = values::switch())]
    calendar_months: bool,

    /// Begin a fixed window of one week that names no timezone on this day, in UTC [default: thursday]
    #[arg(long, env = "RATELIMITD_WEEK_START", value_name = "DAY", value_parser = weekday)]
    week_start: Option<Weekday>,

    /// Let a fixed window of one year that names no timezone follow the UTC calendar, from this month
    #[arg(long, env = "RATELIMITD_YEAR_START", value_name = "MONTH", value_parser = month)]
    year_start: Option<i8>,
}

impl CalendarSettings {
    pub fn calendar(&self) -> Calendar {
        // 1970 began on a Thursday, so those weeks need no calendar.
        let week_start = self.week_start.filter(|day| *day != Weekday::Thursday);
        Calendar { months: self.calendar_months, week_start, year_start: self.year_start }
    }
}

fn weekday(text: &str) -> Result<Weekday, &'static str> {
    let day = place_in(&WEEKDAYS, text).and_then(|place| Weekday::from_monday_one_offset(place).ok());
    day.ok_or("expected a day of the week, such as Monday")
}

fn month(text: &str) -> Result<i8, &'static str> {
    let number = text.trim().parse().ok().filter(|number| (1..=12).contains(number));
    number.or(place_in(&MONTHS, text)).ok_or("expected a month, such as April or 4")
}

/// From 1.
fn place_in(names: &[&str], text: &str) -> Option<i8> {
    names.iter().zip(1..).find_map(|(name, place)| name.eq_ignore_ascii_case(text.trim()).then_some(place))
}
