//! Which anchor a limit follows, and since when.
//!
//! A counter learns of a new anchor only when it is next charged. Until then its stored end is that of an
//! earlier anchor, so the anchors that came before are needed to tell whether its count is still alive.

use std::cmp::Reverse;

use smallvec::SmallVec;

use crate::engine::{algorithm::Period, clock::Moment, overrides::ActiveOverride};

/// An override with an anchor, and when it ended, if it has.
pub(super) type AnchorSpan<'a> = (&'a ActiveOverride, Option<Moment>);

/// The work grows with the square of this, and older ones no longer matter to any count.
const MAX_SPANS: usize = 20;

/// Takes `period` through every change of anchor, from the first. Those in force come first, the strongest in front.
pub(super) fn follow(period: &mut Period, spans: &mut [AnchorSpan<'_>]) {
    if spans.len() > MAX_SPANS {
        spans.sort_by_key(|(_, ended)| ended.map(Reverse));
    }
    let spans = &spans[..spans.len().min(MAX_SPANS)];
    let times =
        spans.iter().flat_map(|(active, ended)| [Some(active.anchored), Some(active.written), *ended]);
    let mut times: SmallVec<[Moment; 4]> = times.flatten().collect();
    times.sort_unstable();
    let mut current = None;
    for time in times {
        let in_force = spans
            .iter()
            .filter(|(active, ended)| active.anchored <= time && ended.is_none_or(|end| time < end));
        let strongest = in_force.max_by_key(|(active, _)| {
            (
                active.definition.conditions.count(),
                if active.written <= time { active.written } else { active.anchored },
            )
        });
        let anchor = strongest.and_then(|(active, _)| active.definition.fields.anchor);
        if anchor != current {
            period.change_anchor(anchor.and_then(Moment::from_timestamp), time);
            current = anchor;
        }
    }
}
