//! Explanations of a call and of a rule, with what overrides and counters make of them.

use super::{Decision, LimitResult, Matched, Matches, Overridden};
use crate::engine::{
    clock::Moment,
    descriptor::{Request, notation},
    overrides::{ActiveOverride, OverrideMode, OverrideTable},
    rules::{Choice, CounterView, Ending, Explanation, LimitView, Match, OverrideView, Rule, RuleSet, Walk},
};

impl<'a> Matches<'a> {
    /// `call` is the one that these are the matches of.
    pub fn explain(&self, call: &Request) -> Explanation {
        let mut explanation = self.rules.explain(call);
        explanation.blocked = self.is_blocked();
        explanation.exempt = self.is_exempt();
        for (index, walk) in explanation.descriptors.iter_mut().enumerate() {
            let Some(overridden) = self.overridden(index) else { continue };
            walk.limits = self.limit_views(index, overridden);
            walk.overrides = override_views(overridden);
        }
        explanation
    }

    /// Puts the call's only descriptor on a rule that it chooses counters in, wherever it had ended up.
    pub fn redirect(&mut self, chosen: Match<'a>, overrides: &OverrideTable, now: impl Fn() -> Moment) {
        debug_assert_eq!(self.matched.len(), 1, "each choice is a call of its own");
        self.matched[0] = Matched::Rule(chosen);
        self.overridden.clear();
        self.apply(overrides, now);
    }

    /// Explains a call that was redirected to this choice, with only the limits that it chooses.
    pub fn explain_choice(
        &self,
        call: &Request,
        choice: &Choice<'_>,
        decision: Option<&Decision<'_>>,
    ) -> Explanation {
        let rule = choice.rule;
        let partial = choice.is_partial();
        let lead = if partial { "counters that these entries choose in rule" } else { "rule" };
        let mut walk = Walk {
            descriptor: notation::write(&choice.descriptor),
            outcome: Ending::Rule,
            summary: format!("{lead} {} ({})", rule.path, rule.location),
            rule: Some(rule.path.clone()),
            location: Some(rule.location.to_string()),
            counted_as: choice.counted_as(),
            limits: rule.limits.iter().map(|rule_limit| LimitView::new(rule, rule_limit)).collect(),
            plans: rule.plans.iter().map(|plan| plan.name.clone()).collect(),
            partial,
            ..Walk::default()
        };
        if let Some(overridden) = self.overridden(0) {
            walk.limits = self.limit_views(0, overridden);
            walk.overrides = override_views(overridden);
        }
        let mut explanation = Explanation { descriptors: vec![walk], ..self.explain(call) };
        if let Some(decision) = decision {
            explanation = explanation.with_counters(decision);
        }
        let mut rule_limits = self.rule_limits(0).iter();
        let is_chosen = |_: &LimitView| {
            rule_limits.next().is_some_and(|it| it.limit.is_none() || choice.includes(it.count_by.as_deref()))
        };
        explanation.descriptors[0].limits.retain(is_chosen);
        explanation
    }

    fn limit_views(&self, descriptor: usize, overridden: &Overridden<'_>) -> Vec<LimitView> {
        let matched = &self.matched[descriptor];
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
            view.granted = Some(change.granted).filter(|granted| *granted > 0);
            view.description.extend(view.granted.map(|granted| format!(", {granted} of it granted")));
            let is_replaced = replaced.contains(&(self.handed_to(descriptor), &*view.name));
            view.description +=
                if is_replaced { ", replaced in this call" } else { mode_in_words(change.mode) };
            Some(view)
        });
        views.collect()
    }
}

/// The strongest first, and then the latest grants.
fn override_views(overridden: &Overridden<'_>) -> Vec<OverrideView> {
    let grants = overridden.latest_grants().map(|grant| OverrideView::from(&*grant));
    overridden.applied().map(OverrideView::from).chain(grants).collect()
}

fn mode_in_words(mode: Option<OverrideMode>) -> &'static str {
    match mode {
        Some(OverrideMode::Off) => ", turned off by an override",
        Some(_) => ", shadowed by an override",
        None => "",
    }
}

impl Explanation {
    /// Adds the counters from a decision of the same call that charged nothing.
    pub fn with_counters(mut self, decision: &Decision<'_>) -> Self {
        for result in decision.results() {
            let LimitResult { request, rule_limit, outcome, .. } = result;
            let limits = &mut self.descriptors[request.descriptor].limits;
            if rule_limit.is_none() && limits.is_empty() {
                limits.push(LimitView::of(Some(request.limit)));
            }
            limits[usize::from(request.position)].counter = Some(CounterView {
                used: outcome.used,
                remaining: outcome.remaining,
                held: request.limit.reserves().then_some(outcome.held),
                reset_seconds: outcome.reset_seconds,
                window_end: result.window_end().map(Moment::to_timestamp),
                fits: outcome.fits,
                refuses: result.is_over() && !decision.admitted,
                offences: request.lockout.map(|_| outcome.offences.into()),
                locked: request.lockout.map(|_| outcome.locked),
                over_share: request.fair_by.map(|_| outcome.is_over_share),
            });
        }
        self
    }
}

impl From<&ActiveOverride> for OverrideView {
    fn from(active: &ActiveOverride) -> Self {
        let fields = &active.definition.fields;
        Self {
            id: active.id.clone(),
            summary: fields.effects_in_words(),
            entries: fields.entries.clone(),
            rule: fields.rule.clone(),
            limit: fields.limit.clone(),
            until: fields.until,
            reason: fields.reason.clone(),
        }
    }
}

/// A rule as the overrides that reach all of its callers leave it.
pub struct RuleInForce {
    /// One for each of [`Rule::all_limits`].
    pub limits: Vec<LimitView>,
    /// The strongest first.
    pub overrides: Vec<OverrideView>,
    pub blocked: bool,
}

impl RuleInForce {
    pub fn of(rules: &RuleSet, rule: &Rule, overrides: &OverrideTable, now: Moment) -> Self {
        let found = overrides.find(rule.domain.as_bytes(), &rules.fixed_entries(rule), Some(&rule.path));
        let mut overridden = Overridden::new(found, Some(rule), None, false, &|| now);
        let has_other_plan = !std::ptr::eq(overridden.rule_limits, &*rule.limits);
        let mut limits = Vec::new();
        for (position, rule_limit) in rule.all_limits().enumerate() {
            let change = overridden.change_of(rule, rule_limit, now);
            let mut view = LimitView::resized(rule, rule_limit, change.resized.as_ref());
            if view.description != LimitView::new(rule, rule_limit).description {
                view.description += ", set by an override";
            }
            view.description += if overridden.blocked {
                ", blocked by an override"
            } else if has_other_plan && position < rule.limits.len() {
                ", replaced by an override's plan"
            } else {
                mode_in_words(change.mode)
            };
            limits.push(view);
        }
        let overrides = override_views(&overridden);
        Self { limits, overrides, blocked: overridden.blocked }
    }
}
