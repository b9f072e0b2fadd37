//! The length of a limit's period, and where its windows end.

use jiff::{
    Span,
    civil::{Date, Weekday},
    tz::TimeZone,
};

use crate::engine::clock::{MICROS_PER_SECOND, Moment};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Year,
    /// One window, from 1970 to the end of the time that we count.
    Lifetime,
}

impl Unit {
    pub const ALL: [Self; 8] = [
        Self::Second,
        Self::Minute,
        Self::Hour,
        Self::Day,
        Self::Week,
        Self::Month,
        Self::Year,
        Self::Lifetime,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Second => "second",
            Self::Minute => "minute",
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
            Self::Year => "year",
            Self::Lifetime => "lifetime",
        }
    }

    pub const fn seconds(self) -> u64 {
        const DAY: u64 = 86_400;
        match self {
            Self::Second => 1,
            Self::Minute => 60,
            Self::Hour => 3_600,
            Self::Day => DAY,
            Self::Week => 7 * DAY,
            Self::Month => 30 * DAY,
            Self::Year => 365 * DAY,
            Self::Lifetime => Moment::END.seconds(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Period {
    unit: Unit,
    multiplier: u32,
    micros: u64,
    timezone: Option<TimeZone>,
    anchor: Option<Anchor>,
    /// In UTC, for a period that names no zone. Its counters keep the names that they have without it.
    start: Option<PeriodStart>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum PeriodStart {
    Weekday(Weekday),
    Month(i8),
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Anchor {
    /// Windows start on its anniversaries. `None` if it was taken away, so that they are the calendar's again.
    at: Option<Moment>,
    /// When it came into force.
    since: Moment,
    /// Counts with a stored end after this were alive then. It is earlier if other anchors had extended them.
    alive_after: Moment,
}

/// What a new anchor does to a count that was made before it: one whose window ends between `after` and
/// `before` now ends at `end`, which is the first anniversary.
#[derive(Clone, Copy, Debug, Default)]
pub struct MovedEnd {
    pub after: Moment,
    pub end: Moment,
    pub before: Moment,
}

impl Period {
    pub const MAX_SECONDS: u64 = 10 * Unit::Year.seconds();

    /// `None` if the multiplier is 0, or the period is longer than ten years and not one lifetime.
    pub fn new(unit: Unit, multiplier: u32) -> Option<Self> {
        let seconds = unit.seconds().saturating_mul(multiplier.into());
        let is_in_range =
            (1..=Self::MAX_SECONDS).contains(&seconds) || (unit, multiplier) == (Unit::Lifetime, 1);
        is_in_range.then(|| Self {
            unit,
            multiplier,
            micros: seconds * MICROS_PER_SECOND,
            timezone: None,
            start: None,
            anchor: None,
        })
    }

    /// One day, week, month or year of the zone's calendar. `None` for another unit.
    pub fn calendar(unit: Unit, timezone: TimeZone) -> Option<Self> {
        let plain = Self::new(unit, 1)
            .filter(|_| matches!(unit, Unit::Day | Unit::Week | Unit::Month | Unit::Year))?;
        Some(Self { timezone: Some(timezone), ..plain })
    }

    pub fn week_from(day: Weekday) -> Option<Self> {
        Some(Self { start: Some(PeriodStart::Weekday(day)), ..Self::new(Unit::Week, 1)? })
    }

    /// `month` is from 1 to 12.
    pub fn year_from(month: i8) -> Option<Self> {
        Some(Self { start: Some(PeriodStart::Month(month)), ..Self::new(Unit::Year, 1)? })
    }

    /// Whether its windows are not simply counted off from 1970.
    pub fn follows_calendar(&self) -> bool {
        self.timezone.is_some() || self.start.is_some()
    }

    /// Whether its one window never ends, as that of prepaid credit.
    pub fn is_lifetime(&self) -> bool {
        self.unit == Unit::Lifetime
    }

    pub fn unit(&self) -> Unit {
        self.unit
    }

    pub fn multiplier(&self) -> u32 {
        self.multiplier
    }

    pub fn micros(&self) -> u64 {
        self.micros
    }

    pub fn seconds(&self) -> u64 {
        self.micros / MICROS_PER_SECOND
    }

    #[inline]
    pub fn timezone_name(&self) -> Option<&str> {
        Some(self.timezone.as_ref()?.iana_name().unwrap_or("UTC"))
    }

    /// Whether an anchor can move its windows. The Go service's key for a UTC month names the month's first day.
    pub fn takes_anchor(&self, has_go_key: bool) -> bool {
        self.timezone_name().is_some_and(|zone| !(has_go_key && zone == "UTC" && self.unit == Unit::Month))
    }

    /// From `since` on, a calendar's windows start on the anniversaries of `at`, to the second, or as usual.
    pub fn change_anchor(&mut self, at: Option<Moment>, since: Moment) {
        let alive_after =
            self.moved_end().filter(|moved| moved.end > since).map_or(since, |moved| moved.after);
        let at = at.map(|at| Moment::from_seconds(at.seconds()));
        self.anchor = self.timezone.is_some().then_some(Anchor { at, since, alive_after });
    }

    /// What the last change of anchor does to older counts. `None` without an anchor.
    pub fn moved_end(&self) -> Option<MovedEnd> {
        let Anchor { since, alive_after, .. } = self.anchor?;
        let end = self.window_end(since);
        Some(MovedEnd {
            after: alive_after,
            end,
            before: self.window_end(end).min(since.plus(self.longest())),
        })
    }

    /// Where a window ends that was last known to end at `stored`.
    #[inline]
    pub fn end_of(&self, stored: Moment) -> Moment {
        // Nothing from before the anchor can end this late, which spares most calls the calendar.
        let may_move =
            |anchor: Anchor| stored > anchor.alive_after && stored < anchor.since.plus(self.longest());
        let moved = self.anchor.filter(|anchor| may_move(*anchor)).and_then(|_| self.moved_end());
        moved.filter(|moved| stored < moved.before).map_or(stored, |moved| moved.end)
    }

    /// Where a window ends at `now` that was last known to end at `stored`. That may have been written by a replica
    /// that lacked the anchor, or had another: such a count belongs to the window that is open.
    #[inline]
    pub fn end_at(&self, stored: Moment, now: Moment) -> Moment {
        self.anchor.as_ref().map_or(stored, |anchor| self.anchored_end_at(anchor, stored, now))
    }

    fn anchored_end_at(&self, anchor: &Anchor, stored: Moment, now: Moment) -> Moment {
        let end = self.end_of(stored);
        let open_end = self.window_end(now);
        let is_foreign = end != open_end
            && end > self.window_start(now).max(anchor.since.min(now))
            && end != self.window_end(open_end);
        if is_foreign { open_end } else { end }
    }

    /// When the last change of anchor came into force, if there has been one.
    pub fn anchored_since(&self) -> Option<Moment> {
        Some(self.anchor?.since)
    }

    /// How long a count is kept after its window, since a new anchor may yet extend that window.
    #[inline]
    pub fn kept_for(&self) -> u64 {
        if self.timezone.is_some() { self.longest() } else { 0 }
    }

    /// No window of the calendar is longer than this.
    fn longest(&self) -> u64 {
        let days = u64::from(matches!(self.unit, Unit::Month | Unit::Year));
        self.micros + (days * Unit::Day.seconds() + 3 * Unit::Hour.seconds()) * MICROS_PER_SECOND
    }

    /// The start of the window that `now` is in.
    pub fn window_start(&self, now: Moment) -> Moment {
        self.boundary(now, 0)
    }

    /// The end of the window that `now` is in, which is always after `now`.
    pub fn window_end(&self, now: Moment) -> Moment {
        // Where clocks went back across midnight, the old date shows again in the new window.
        match self.boundary(now, 1) {
            end if end > now => end,
            _ => self.boundary(now, 2),
        }
    }

    /// The start of the window that is `ahead` windows after the current one.
    fn boundary(&self, now: Moment, ahead: u8) -> Moment {
        let in_calendar = |zone: &TimeZone| {
            if let Some(at) = self.anchor.and_then(|anchor| anchor.at) {
                return self.anniversary(zone, at, now, ahead.into());
            }
            let today = zone.to_datetime(now.to_timestamp()).date();
            let midnight = self.first_day(today, ahead.into())?.at(0, 0, 0, 0);
            Moment::from_timestamp(zone.to_timestamp(midnight).ok()?)
        };
        let from_epoch = || Moment(now.0 - now.0 % self.micros).plus(u64::from(ahead) * self.micros);
        if !self.follows_calendar() {
            return from_epoch();
        }
        in_calendar(self.timezone.as_ref().unwrap_or(&TimeZone::UTC)).unwrap_or_else(from_epoch)
    }

    /// The anniversary that is `ahead` after the last one. Each is counted from the anchor itself, so that the 31st
    /// comes back after a shorter month.
    fn anniversary(&self, zone: &TimeZone, anchor: Moment, now: Moment, ahead: i64) -> Option<Moment> {
        let [first, today] = [anchor, now].map(|moment| zone.to_datetime(moment.to_timestamp()));
        let years = i64::from(today.year() - first.year());
        let days = || first.date().duration_until(today.date()).as_hours() / 24;
        let mut count = match self.unit {
            Unit::Year => years,
            Unit::Month => 12 * years + i64::from(today.month() - first.month()),
            Unit::Week => days().div_euclid(7),
            _ => days(),
        };
        let nth = |count: i64| {
            let span = match self.unit {
                Unit::Year => Span::new().try_years(count),
                Unit::Month => Span::new().try_months(count),
                Unit::Week => Span::new().try_weeks(count),
                _ => Span::new().try_days(count),
            };
            zone.to_timestamp(first.checked_add(span.ok()?).ok()?).ok()
        };
        while nth(count)? > now.to_timestamp() {
            count -= 1;
        }
        Moment::from_timestamp(nth(count + ahead)?)
    }

    /// The first day of the calendar window that is `ahead` windows after the one with `today`.
    fn first_day(&self, today: Date, ahead: i64) -> Option<Date> {
        let (weekday, month) = match self.start {
            Some(PeriodStart::Weekday(day)) => (day, 1),
            Some(PeriodStart::Month(month)) => (Weekday::Monday, month),
            None => (Weekday::Monday, 1),
        };
        let days_in = today.weekday().since(weekday);
        let months_in = (today.month() - month).rem_euclid(12);
        let (from, span) = match self.unit {
            Unit::Year => (today.first_of_month(), Span::new().months(12 * ahead - i64::from(months_in))),
            Unit::Month => (today.first_of_month(), Span::new().months(ahead)),
            Unit::Week => (today, Span::new().days(7 * ahead - i64::from(days_in))),
            _ => (today, Span::new().days(ahead)),
        };
        from.checked_add(span).ok()
    }
}
