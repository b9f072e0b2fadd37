//! Noticing that a clock has stepped, by holding it against the monotonic one.
//!
//! A step is always followed, since nothing tells a wrong one from a correction. But for an hour the time
//! before it is remembered too, so that what a wrong step has ended can be brought back.

use std::{
    sync::{
        LazyLock,
        atomic::{
            AtomicI64, AtomicU64,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    time::Instant,
};

use parking_lot::Mutex;

use super::{MICROS_PER_SECOND, Moment, micros};

/// A smaller change is no step. Counters stand still for that long at most.
pub const SMALLEST_STEP: u64 = MICROS_PER_SECOND;

/// For how long a step may turn out to be wrong.
const DOUBTED_FOR: u64 = 3_600 * MICROS_PER_SECOND;

/// A longer time between two processes may be a step.
const LONGEST_RESTART: u64 = 600 * MICROS_PER_SECOND;

/// A reading that is less than this after one that was checked goes on from it, and needs no check of its own. A
/// step back that a pause has made up for so exactly is noticed this much later.
const TRUSTED_FOR: u64 = 1_000;

/// The lead of a clock that has not been read yet.
const UNKNOWN: i64 = i64::MIN;

/// No reading is near this.
const NEVER: u64 = u64::MAX / 2;

/// Remembers one clock's steps.
pub struct StepWatch {
    /// How far the clock is ahead of the monotonic one.
    lead: AtomicI64,
    /// The last reading that was held against the monotonic clock, and showed no step.
    checked: AtomicU64,
    /// Until this time, a counter may hold what was written by a wrong clock.
    matters_until: AtomicU64,
    history: Mutex<History>,
}

struct History {
    /// The monotonic time at which the last step is believed.
    doubted_until: u64,
    /// The smallest lead that the clock has had since its steps came into doubt.
    settled_lead: i64,
    /// The latest time that it showed before a step.
    reached: Moment,
}

/// The time on a clock that has stepped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stepped {
    pub now: Moment,
    /// What the time is if the recent steps forward were wrong.
    pub settled: Moment,
    /// Whether the last step may yet turn out to be wrong.
    pub is_recent: bool,
}

/// Microseconds on a clock that never steps.
pub fn monotonic() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    micros(START.elapsed())
}

fn lead_of(time: Moment, monotonic: u64) -> i64 {
    time.0.wrapping_sub(monotonic) as i64
}

impl StepWatch {
    pub const fn new() -> Self {
        let history = History { doubted_until: 0, settled_lead: 0, reached: Moment(0) };
        Self {
            lead: AtomicI64::new(UNKNOWN),
            checked: AtomicU64::new(NEVER),
            matters_until: AtomicU64::new(0),
            history: Mutex::new(history),
        }
    }

    /// Reads the clock, and notes whether it has stepped.
    #[inline]
    pub fn read(&self, clock: impl Fn() -> Moment) -> Moment {
        let now = clock();
        if now.0.wrapping_sub(self.checked.load(Acquire)) < TRUSTED_FOR || self.shows_no_step(now) {
            return now;
        }
        self.read_carefully(&clock)
    }

    fn shows_no_step(&self, now: Moment) -> bool {
        let is_steady = lead_of(now, monotonic()).abs_diff(self.lead.load(Acquire)) <= SMALLEST_STEP;
        if is_steady {
            self.checked.store(now.0, Release);
        }
        is_steady
    }

    /// A thread that loses its core between the two clocks sees a step where there is none.
    #[cold]
    fn read_carefully(&self, clock: &dyn Fn() -> Moment) -> Moment {
        let mut history = self.history.lock();
        let before = monotonic();
        let now = clock();
        if monotonic() - before < SMALLEST_STEP / 4 {
            self.note(&mut history, now, before);
        }
        now
    }

    fn note(&self, history: &mut History, now: Moment, monotonic: u64) {
        let lead = lead_of(now, monotonic);
        let old_lead = self.lead.load(Relaxed);
        if old_lead != UNKNOWN && lead.abs_diff(old_lead) > SMALLEST_STEP {
            self.note_step(history, Moment(monotonic.saturating_add_signed(old_lead)), now, monotonic);
        }
        // Whoever sees the new lead must also see that the step matters.
        self.lead.store(lead, Release);
    }

    fn note_step(&self, history: &mut History, from: Moment, to: Moment, monotonic: u64) {
        let lower_lead = lead_of(from.min(to), monotonic);
        let is_doubted = monotonic < history.doubted_until;
        history.settled_lead = if is_doubted { history.settled_lead.min(lower_lead) } else { lower_lead };
        self.checked.store(NEVER, Relaxed);
        history.doubted_until = monotonic + DOUBTED_FOR;
        history.reached = history.reached.max(from);
        self.matters_until.store(history.reached.max(to.plus(DOUBTED_FOR)).0, Relaxed);
    }

    /// Takes the time from an earlier process's last to `now` for a step, unless a restart explains it.
    pub fn resume(&self, reached: Moment, now: Moment) {
        if reached > now.plus(SMALLEST_STEP) || reached.plus(LONGEST_RESTART) < now {
            self.note_step(&mut self.history.lock(), reached, now, monotonic());
        }
    }

    /// Whether a counter may hold what a wrong clock wrote.
    #[inline]
    pub fn has_stepped(&self, now: Moment) -> bool {
        now.0 < self.matters_until.load(Relaxed)
    }

    /// What is known of the clock, which has just shown `now`.
    pub fn stepped(&self, now: Moment) -> Stepped {
        self.history.lock().at(now, monotonic())
    }

    /// The latest time that the clock has shown.
    pub fn reached(&self, now: Moment) -> Moment {
        self.history.lock().reached.max(now)
    }
}

impl Default for StepWatch {
    fn default() -> Self {
        Self::new()
    }
}

impl History {
    fn at(&self, now: Moment, monotonic: u64) -> Stepped {
        let is_recent = monotonic < self.doubted_until;
        let unstepped = Moment(monotonic.saturating_add_signed(self.settled_lead));
        Stepped { now, settled: if is_recent { unstepped.min(now) } else { now }, is_recent }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Shows the watch a time, both in seconds. Returns the settled time, and whether steps matter.
    fn show(watch: &StepWatch, monotonic: u64, time: u64) -> (u64, bool) {
        let now = Moment::from_seconds(time);
        let mut history = watch.history.lock();
        watch.note(&mut history, now, monotonic * MICROS_PER_SECOND);
        (history.at(now, monotonic * MICROS_PER_SECOND).settled.seconds(), watch.has_stepped(now))
    }

    #[test]
    fn a_step_forward_is_settled_after_an_hour() {
        let watch = StepWatch::new();
        assert_eq!(show(&watch, 0, 1_000), (1_000, false));
        assert_eq!(show(&watch, 10, 50_010), (1_010, true));
        assert_eq!(show(&watch, 3_609, 53_609), (4_609, true));
        assert_eq!(show(&watch, 3_610, 53_610), (53_610, false));
    }

    #[test]
    fn the_first_reading_after_a_step_either_way_notices_it() {
        let start = Moment::from_seconds(1_000_000);
        for stepped in [start.plus(DOUBTED_FOR), start.minus(DOUBTED_FOR)] {
            let watch = StepWatch::new();
            (0..3).for_each(|later| _ = watch.read(|| start.plus(later)));
            assert_eq!(watch.read(|| stepped), stepped);
            assert!(watch.has_stepped(stepped));
        }
    }

    #[test]
    fn a_corrected_step_matters_until_the_clock_has_caught_up() {
        let watch = StepWatch::new();
        show(&watch, 0, 1_000);
        show(&watch, 10, 50_010);
        assert_eq!(show(&watch, 12, 1_012), (1_012, true));
        assert_eq!(watch.reached(Moment::from_seconds(1_012)).seconds(), 50_012);
        assert_eq!(show(&watch, 49_011, 50_011), (50_011, true));
        assert_eq!(show(&watch, 49_012, 50_012), (50_012, false));
    }
}
