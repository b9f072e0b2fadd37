//! Which anchor a limit follows, and since when.
//!
//! A counter learns of a new anchor only when it is next charged. Until then its stored end is that of an
//! earlier anchor, so the anchors that came before are needed to tell whether its count is still alive.

use smallvec::SmallVec;

use crate::engine::{algorithm::Period, clock::Moment, overrides::ActiveOverride};

/// An override with an anchor, and when it ended, if it has.
pub(super) type AnchorSpan<'a> = (&'a ActiveOverride, Option<Moment>);

/// Takes `period` through every change of anchor, from the first.
pub(super) fn follow(period: &mut Period, spans: &[AnchorSpan<'_>]) {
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
