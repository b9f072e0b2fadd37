//! Which windows a question about usage asks for.

use std::str::FromStr;

use anyhow::Context;
use jiff::{
    ToSpan,
    civil::{Date, DateTime},
    tz::TimeZone,
};

use crate::{
    engine::{
        algorithm::{Period, Unit},
        clock::Moment,
    },
    storage::usage::{Record, Span},
};

#[derive(Clone, Copy)]
pub enum UsagePeriod {
    Current,
    /// The window just before the current one, if it has a record.
    Previous,
    /// The window that holds this time.
    At(Moment),
    /// The windows that start in this month or on this day, in their limit's zone. For a limit with a longer
    /// period, it is the window in which the month or the day starts.
    Calendar {
        first: Date,
        next: Date,
        unit: Unit,
    },
    All,
}

impl FromStr for UsagePeriod {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        const EXPECTED: &str = "`period` must be current, previous, all, a month such as 2027-01, a day such as \
            2027-01-15, or a time such as 2027-01-15T00:00:00Z";
        let calendar = |day: &str, unit, length| {
            let first = Date::strptime("%Y-%m-%d", day).ok()?;
            start_of(first, &TimeZone::UTC)?;
            Some(Self::Calendar { first, next: first.checked_add(length).ok()?, unit })
        };
        let period = match text.trim() {
            "current" => Some(Self::Current),
            "previous" => Some(Self::Previous),
            "all" => Some(Self::All),
            text => calendar(&format!("{text}-01"), Unit::Month, 1.month())
                .or_else(|| calendar(text, Unit::Day, 1.day()))
                .or_else(|| text.parse().ok().and_then(Moment::from_timestamp).map(Self::At)),
        };
        period.context(EXPECTED)
    }
}

fn start_of(day: Date, zone: &TimeZone) -> Option<Moment> {
    Moment::from_timestamp(zone.to_timestamp(DateTime::from(day)).ok()?)
}

/// From the start of one day to that of another, in a zone that is named, or else in UTC.
fn between(first: Date, next: Date, zone: Option<&str>) -> Span {
    let zone = zone.and_then(|name| TimeZone::get(name).ok()).unwrap_or(TimeZone::UTC);
    Span {
        from: start_of(first, &zone).unwrap_or(Span::ALL.from),
        until: start_of(next, &zone).unwrap_or(Span::ALL.until),
    }
}

impl UsagePeriod {
    pub fn asks_for(self, record: &Record, now: Moment) -> bool {
        let start = record.window.start;
        let holds = |time: Moment| (start..record.end).contains(&time.seconds());
        match self {
            Self::Current => now.seconds() < record.end,
            Self::Previous => (record.end..record.window.next_end).contains(&now.seconds()),
            Self::At(time) => holds(time),
            Self::Calendar { first, next, unit } => {
                let (seconds, zone) = record.period();
                let Span { from, until } = between(first, next, zone);
                if seconds > unit.seconds() {
                    holds(from)
                } else {
                    (from.seconds()..until.seconds()).contains(&start)
                }
            }
            Self::All => true,
        }
    }

    /// The time that the windows which it asks for can cover, under a limit with this period. With `has_anchors`,
    /// a caller's windows may start at any time, and the first of an anchor may last for two periods.
    pub fn span(self, period: &Period, has_anchors: bool, now: Moment) -> Span {
        let before = |time: Moment, micros| Moment(time.0.saturating_sub(micros));
        let slack = if has_anchors && period.timezone_name().is_some() { period.kept_for() } else { 0 };
        let window_at = |time| match slack {
            0 => Span { from: period.window_start(time), until: period.window_end(time) },
            _ => Span { from: before(time, 2 * slack), until: time.plus(2 * slack) },
        };
        match self {
            Self::Current => window_at(now),
            Self::Previous if slack > 0 => Span { from: before(now, 3 * slack), until: now },
            Self::Previous => window_at(before(period.window_start(now), 1)),
            Self::At(time) => window_at(time),
            Self::Calendar { first, next, unit } => {
                let Span { from, until } = between(first, next, period.timezone_name());
                if period.seconds() > unit.seconds() {
                    return window_at(from);
                }
                Span { from, until: window_at(before(until, 1)).until }
            }
            Self::All => Span::ALL,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Moment {
        Moment::from_timestamp(text.parse().unwrap()).unwrap()
    }

    fn record(kind: &str, start: &str, end: &str) -> Record {
        let mut record =
            Record { key: format!("d\tk=v\tn\t{kind}/0\t"), end: at(end).seconds(), ..Record::default() };
        record.window.start = at(start).seconds();
        record
    }

    #[test]
    fn a_month_has_the_windows_that_start_in_it_in_their_own_zone() {
        let months_of = |record: Record| {
            let asks = |month: &&str| month.parse::<UsagePeriod>().unwrap().asks_for(&record, Moment(0));
            ["2026-12", "2027-01", "2027-02"].into_iter().filter(asks).collect::<Vec<_>>()
        };
        let berlin = record("2592000/Europe/Berlin", "2026-12-31T23:00:00Z", "2027-01-31T23:00:00Z");
        assert_eq!(months_of(berlin), ["2027-01"]);
        let anchored = record("2592000/UTC", "2027-01-31T09:30:00Z", "2027-02-28T09:30:00Z");
        assert_eq!(months_of(anchored), ["2027-01"]);
        let extended = record("2592000/UTC", "2026-12-20T00:00:00Z", "2027-02-05T00:00:00Z");
        assert_eq!(months_of(extended), ["2026-12"]);
        assert_eq!(months_of(record("3600/", "2027-01-31T23:00:00Z", "2027-02-01T00:00:00Z")), ["2027-01"]);
        let year = record("31536000/UTC", "2027-01-01T00:00:00Z", "2028-01-01T00:00:00Z");
        assert_eq!(months_of(year), ["2027-01", "2027-02"]);
    }

    #[test]
    fn a_closed_month_spans_only_its_own_time() {
        let month = Period::calendar(Unit::Month, TimeZone::UTC).unwrap();
        let january = Span { from: at("2027-01-01T00:00:00Z"), until: at("2027-02-01T00:00:00Z") };
        for text in ["previous", "2027-01", "2027-01-15", "2027-01-31T23:59:59Z"] {
            let period: UsagePeriod = text.parse().unwrap();
            assert_eq!(period.span(&month, false, at("2027-02-03T00:00:00Z")), january, "{text}");
        }
    }

    #[test]
    fn what_is_no_period_is_refused() {
        for text in ["", "2027", "2027-13", "2027-02-30", "1960-01", "last", "2027-01-15T00:00"] {
            assert!(text.parse::<UsagePeriod>().is_err(), "{text}");
        }
    }
}
