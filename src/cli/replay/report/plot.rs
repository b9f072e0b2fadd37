//! Admitted and refused requests over time, as SVG.

use std::fmt::{self, Display, Formatter};

use super::numbers::grouped;
use crate::{cli::replay::timeline::Timeline, engine::clock::Moment};

const LEFT: f64 = 56.0;
const RIGHT: f64 = 28.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 24.0;

/// Seconds between the marks of the time axis. Past these, it is whole days.
const TICKS: [u64; 17] =
    [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1_800, 3_600, 7_200, 10_800, 21_600, 43_200];

pub struct Plot<'a> {
    timeline: &'a Timeline,
    width: f64,
    height: f64,
    /// The count at the top of the axis.
    ceiling: u64,
}

impl<'a> Plot<'a> {
    pub fn wide(timeline: &'a Timeline) -> Self {
        let most = timeline.steps.iter().map(|step| step.admitted + step.refused).max().unwrap_or(0);
        Self { timeline, width: 1000.0, height: 260.0, ceiling: 2 * round_up(most.div_ceil(2)) }
    }

    pub fn small(timeline: &'a Timeline) -> Self {
        Self { width: 480.0, height: 160.0, ..Self::wide(timeline) }
    }

    fn x(&self, step: usize) -> f64 {
        LEFT + (self.width - LEFT - RIGHT) * step as f64 / self.timeline.steps.len() as f64
    }

    fn y(&self, count: u64) -> f64 {
        TOP + (self.height - TOP - BOTTOM) * (1.0 - count as f64 / self.ceiling as f64)
    }

    fn time(&self, step: usize) -> jiff::Timestamp {
        Moment::from_seconds(self.timeline.start + step as u64 * self.timeline.width).to_timestamp()
    }

    fn axes(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for count in [0, self.ceiling / 2, self.ceiling] {
            let y = self.y(count);
            let end = self.width - RIGHT;
            write!(f, r#"<path class="grid" d="M{LEFT} {y:.1}H{end}"/>"#)?;
            write!(
                f,
                r#"<text x="{}" y="{:.1}" text-anchor="end">{}</text>"#,
                LEFT - 6.0,
                y + 4.0,
                grouped(count)
            )?;
        }
        let Timeline { start, width, steps } = self.timeline;
        let at_least = steps.len().div_ceil(self.width as usize / 110) as u64;
        let round = TICKS.into_iter().find(|seconds| *seconds >= at_least * width && seconds % width == 0);
        let every =
            round.map_or(at_least.next_multiple_of((86_400 / width).max(1)), |seconds| seconds / width);
        let format = match every * width {
            ..60 => "%T",
            _ if steps.len() as u64 * width <= 86_400 => "%R",
            60..86_400 => "%b %-d %R",
            _ => "%F",
        };
        for step in (0..=steps.len()).filter(|&step| (start / width + step as u64).is_multiple_of(every)) {
            let x = self.x(step);
            let y = self.height - 6.0;
            let label = self.time(step).strftime(format);
            write!(f, r#"<path class="grid" d="M{x:.1} {:.1}v5"/>"#, self.y(0))?;
            write!(f, r#"<text x="{x:.1}" y="{y}" text-anchor="middle">{label}</text>"#)?;
        }
        Ok(())
    }

    fn bars(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let width = (self.x(1) - self.x(0)) * 0.86;
        for (place, step) in
            self.timeline.steps.iter().enumerate().filter(|(_, it)| it.admitted + it.refused > 0)
        {
            let admitted = grouped(step.admitted);
            let refused = grouped(step.refused);
            write!(
                f,
                "<g><title>{}: {admitted} admitted, {refused} refused</title>",
                self.time(place).strftime("%F %T")
            )?;
            let x = self.x(place);
            let mut y = self.y(0);
            for (class, count) in [("admitted", step.admitted), ("refused", step.refused)] {
                if count > 0 {
                    // Even one request shows.
                    let height = (self.y(0) - self.y(count)).max(1.0);
                    y -= height;
                    write!(
                        f,
                        r#"<path class="{class}" d="M{x:.1} {y:.1}h{width:.1}v{height:.1}H{x:.1}z"/>"#
                    )?;
                }
            }
            f.write_str("</g>")?;
        }
        Ok(())
    }
}

impl Display for Plot<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let label = "Admitted and refused requests over time";
        write!(f, r#"<svg viewBox="0 0 {} {}" role="img" aria-label="{label}">"#, self.width, self.height)?;
        self.axes(f)?;
        self.bars(f)?;
        f.write_str("</svg>")
    }
}

/// To a number that reads well on an axis.
fn round_up(count: u64) -> u64 {
    let magnitude = 10_u64.pow(count.max(1).ilog10());
    let candidates = [10, 15, 20, 25, 30, 40, 50, 60, 80].map(|tenths| magnitude * tenths / 10);
    candidates.into_iter().find(|&round| round >= count).unwrap_or(10 * magnitude)
}
