//! What an override that was just written does for its caller, and what would help if that is not enough.

use serde::{Deserialize, Serialize};

use crate::{
    engine::{
        decision::ActiveRules,
        descriptor::{Request, notation},
        overrides::{OverrideFields, OverrideMode},
        rules::{CounterView, Explanation, LimitView, Walk, parse_network, quoted},
    },
    server::decider::{Decider, Inspection},
};

#[derive(Default, Serialize, Deserialize)]
pub struct Effect {
    /// Whether the override decides what it sets, for this caller.
    pub applies: bool,
    /// Whether the caller's next call would be let through.
    pub admitted: bool,
    /// Both, in words, with the cause.
    pub summary: String,
    /// The id of the override whose removal would help.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remove: Option<String>,
    /// The descriptor whose reset would help.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reset: Option<String>,
}

/// The caller for whom an override is meant, as things stood before it was written.
pub struct Caller<'a> {
    decider: &'a Decider,
    fields: &'a OverrideFields,
    inspection: Inspection<'a>,
    before: Explanation,
}

impl<'a> Caller<'a> {
    /// The one that sends `call`, or else the one that `match` names. `None` for a block, for an anchor alone,
    /// and if that is no one caller of a limit.
    pub fn of(
        decider: &'a Decider,
        rules: &'a ActiveRules,
        fields: &'a OverrideFields,
        call: Option<Request>,
    ) -> Option<Self> {
        if fields.mode == Some(OverrideMode::Block) || fields.effects().all(|(name, _)| name == "anchor") {
            return None;
        }
        let inspection = match call {
            Some(call) => Inspection::new(decider, rules, &call, None),
            None => {
                let descriptors = vec![notation::read(fields.entries.as_ref()?).ok()?];
                let call = Request { domain: fields.domain.clone().into(), descriptors, hits_addend: 0 };
                Inspection::new(decider, rules, &call, fields.rule.as_deref())
            }
        };
        let before = inspection.explain();
        let is_one_caller = |walk: &Walk| {
            let has_limits = !walk.limits.is_empty() || !walk.plans.is_empty();
            has_limits && (walk.counted_as.is_some() || !has_network(walk))
        };
        before.descriptors.iter().any(is_one_caller).then_some(Self { decider, fields, inspection, before })
    }

    /// A warning, if the override has made one of the caller's limits smaller.
    pub fn lowered(&self) -> Option<String> {
        // A plan is meant to change the limits, either way.
        if self.fields.plan.is_some() {
            return None;
        }
        let after = self.inspection.explain();
        let mut pairs = limits_of(&self.before).zip(limits_of(&after));
        let sizes =
            |it: &LimitView| [it.requests_per_unit, it.burst.or(it.requests_per_unit), it.max_in_flight];
        let is_lower = |old, new| sizes(old).into_iter().zip(sizes(new)).any(|(old, new)| new < old);
        let ((_, old), (_, new)) = pairs.find(|((_, old), (_, new))| is_lower(old, new))?;
        Some(format!("this lowers the limit from `{}` to `{}`", old.description, new.description))
    }

    /// What the override with this id has made of the caller. `None` if the store cannot say.
    pub async fn effect_of(&self, id: &str) -> Option<Effect> {
        let (admitted, now) = self.inspection.peek().await.ok()?;
        let mut effect = Effect { admitted, ..Effect::default() };
        let mut clauses = Vec::new();
        let mut applied = now.descriptors.iter().flat_map(|walk| &walk.overrides);
        if let Some((rival, summary)) = now.descriptors.iter().find_map(|walk| self.rival_in(walk, id)) {
            clauses.push(format!("the override {} ({summary}) wins over this one", quoted(&rival)));
            effect.remove = Some(rival);
        } else if applied.any(|view| view.id == id) {
            effect.applies = true;
        } else {
            clauses.push("this override changes none of the caller's limits".to_owned());
        }

        let refusing = limits_of(&now).find_map(|(walk, limit)| {
            Some((walk, limit, limit.counter.as_ref().filter(|counter| counter.refuses)?))
        });
        if admitted && now.descriptors.iter().any(|walk| walk.partial) {
            clauses.push("the counters of these entries have room".to_owned());
        } else if admitted {
            clauses.push("the next call would be admitted".to_owned());
        } else if let Some(block) = self.block_in(&now) {
            clauses.push(format!(
                "the caller is still refused, since the override {} blocks it",
                quoted(&block)
            ));
            effect.remove = Some(block);
        } else if let Some((walk, limit, counter)) = refusing {
            clauses.push(format!("the caller is still refused, since {}", cause(limit, counter)));
            // A reset of credit would give back all that was ever spent.
            effect.reset =
                Some(walk.descriptor.clone()).filter(|_| effect.remove.is_none() && !limit.is_credit());
        } else {
            clauses.push("the caller is still refused".to_owned());
        }
        Some(Effect { summary: clauses.join(", and "), ..effect })
    }

    /// The id and the effects of a stronger override that decides one of our fields.
    fn rival_in(&self, walk: &Walk, id: &str) -> Option<(String, String)> {
        let ours = self.fields;
        if ours.rule.is_some() && ours.rule != walk.rule {
            return None;
        }
        let own_strength = self.decider.overrides().get(id)?.definition.conditions.count();
        walk.overrides.iter().take_while(|view| view.id != id).find_map(|view| {
            let other = self.decider.overrides().get(&view.id)?;
            let theirs = &other.definition.fields;
            let is_stronger = other.definition.conditions.count() >= own_strength;
            let has_same_limit = ours.limit.is_none() || theirs.limit.is_none() || ours.limit == theirs.limit;
            // Grants add up, so none wins over another.
            let mut rivalled = ours.effects().filter(|(name, _)| !matches!(*name, "add" | "folded"));
            let has_same_field = rivalled.any(|(name, _)| theirs.effects().any(|it| it.0 == name));
            (is_stronger && has_same_limit && has_same_field).then(|| (view.id.clone(), view.summary.clone()))
        })
    }

    fn block_in(&self, explanation: &Explanation) -> Option<String> {
        let applied = explanation.descriptors.iter().flat_map(|walk| &walk.overrides);
        let mut overrides = applied.filter_map(|view| self.decider.overrides().get(&view.id));
        let block = overrides.find(|active| active.definition.fields.mode == Some(OverrideMode::Block))?;
        Some(block.id.clone())
    }
}

fn limits_of(explanation: &Explanation) -> impl Iterator<Item = (&Walk, &LimitView)> {
    explanation.descriptors.iter().flat_map(|walk| walk.limits.iter().map(move |limit| (walk, limit)))
}

/// Whether a value is a network, and so stands for many callers.
fn has_network(walk: &Walk) -> bool {
    let is_network = |text: &str| text.contains('/') && parse_network(text).is_some();
    let descriptor = notation::read(&walk.descriptor).unwrap_or_default();
    descriptor.entries.iter().any(|entry| str::from_utf8(&entry.value).is_ok_and(is_network))
}

/// Why a limit refuses.
fn cause(limit: &LimitView, counter: &CounterView) -> String {
    let name = format!("`{}`", limit.description);
    let CounterView { used, reset_seconds, .. } = counter;
    if counter.locked == Some(true) {
        format!("it is locked out of {name} for {reset_seconds} s more")
    } else if counter.over_share == Some(true) {
        format!("it is over its fair share of {name}")
    } else if limit.max_in_flight.is_some() {
        format!("it has {used} in flight under {name}")
    } else if limit.algorithm.as_ref().is_some_and(|algorithm| algorithm.ends_with("_bucket")) {
        format!("the bucket of {name} is empty, and a new number does not refill it")
    } else {
        format!("it has used {used} of {name}")
    }
}
