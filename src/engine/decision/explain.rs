//! A call's explanation, with what overrides make of it.

use super::{Matched, Matches, Overridden};
use crate::engine::{
    descriptor::Request,
    overrides::OverrideMode,
    rules::{Explanation, LimitView, OverrideView},
};

impl Matches<'_> {
    /// `call` is the one that these are the matches of.
    pub fn explain(&self, call: &Request) -> Explanation {
        let mut explanation = self.rules.explain(call);
        explanation.blocked = self.is_blocked();
        explanation.exempt = self.is_exempt();
        for (index, walk) in explanation.descriptors.iter_mut().enumerate() {
            let Some(overridden) = self.overridden(index) else { continue };
            walk.limits = self.limit_views(&self.matched[index], overridden);
            let views = overridden.applied().map(|active| OverrideView {
                id: active.id.clone(),
                summary: active.definition.fields.effects_in_words(),
                until: active.definition.fields.until,
                reason: active.definition.fields.reason.clone(),
            });
            walk.overrides = views.collect();
        }
        explanation
    }

    fn limit_views(&self, matched: &Matched<'_>, overridden: &Overridden<'_>) -> Vec<LimitView> {
        let replaced = self.replaced_names();
        let views = overridden.limits.iter().enumerate().filter_map(|(position, change)| {
            let resized = change.resized.as_ref();
            let mut view = match matched {
                Matched::Nothing | Matched::Release => return None,
                Matched::OwnLimit(limit, _) => LimitView::of(resized.or(Some(&**limit))),
                Matched::Rule(found) => {
                    LimitView::resized(found.rule, &overridden.rule_limits[position], resized)
                }
            };
            view.description += match change.mode {
                _ if replaced.contains(&&*view.name) => ", replaced in this call",
                Some(OverrideMode::Off) => ", turned off by an override",
                Some(_) => ", shadowed by an override",
                None => "",
            };
            Some(view)
        });
        views.collect()
    }
}
