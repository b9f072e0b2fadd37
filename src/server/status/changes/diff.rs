//! The differences between two sets of rules, in one pass over the domains that they do not share.

use std::collections::{BTreeMap, HashMap};

use super::{
    DomainPart, RuleName,
    meaning::{
        PlanLimit, TryingOrder, Visitor, domain_settings, limits_of, routes_of, rule_digest, rule_settings,
    },
};
use crate::engine::{
    descriptor::notation,
    requests::Route,
    rules::{Domain, Rule, RuleSet, quoted},
};

const MAX_LINES: usize = 20;
const MAX_LINE_BYTES: usize = 400;

#[derive(Default)]
pub struct RuleDiff {
    pub added: usize,
    pub changed: usize,
    pub removed: usize,
    /// The first few: of what changed, then of what was removed, then of what was added.
    pub(super) lines: Vec<DiffLine>,
    pub(super) more: usize,
    pub(super) by_domain: BTreeMap<String, DomainPart>,
}

pub(super) struct DiffLine {
    domain: String,
    pub text: String,
    pub rule: Option<RuleName>,
}

/// Counts all, and puts only the first few into words.
#[derive(Default)]
struct Lines {
    count: usize,
    first: Vec<DiffLine>,
    /// By domain, how many there are, and how many of those are about a rule.
    counts: HashMap<String, (usize, usize)>,
}

impl Lines {
    fn add(&mut self, domain: &str, rule: Option<&Rule>, words: impl FnOnce() -> String) {
        self.count += 1;
        let (lines, of_rules) = self.counts.entry(domain.to_owned()).or_default();
        *lines += 1;
        *of_rules += usize::from(rule.is_some());
        if self.first.len() < MAX_LINES {
            let domain = notation::write_text(domain.as_bytes());
            let path = rule.map(|rule| format!("{}: ", quoted(&rule.path))).unwrap_or_default();
            let mut text = format!("{domain}: {path}{}", words());
            if text.len() > MAX_LINE_BYTES {
                text.replace_range(text.floor_char_boundary(MAX_LINE_BYTES).., "…");
            }
            let rule = rule.filter(|rule| domain.len() + rule.path.len() <= MAX_LINE_BYTES);
            let rule = rule.map(|rule| RuleName { domain: domain.clone(), rule: rule.path.to_string() });
            self.first.push(DiffLine { domain, text, rule });
        }
    }
}

impl RuleDiff {
    pub fn between(old: &RuleSet, new: &RuleSet) -> Self {
        let [mut changed, mut removed, mut added] = <[Lines; 3]>::default();
        let old_rules = || not_shared(old, new).flat_map(|domain| domain.rules());
        let mut gone: HashMap<_, _> = old_rules().map(|rule| (name(rule), rule)).collect();
        let mut order = TryingOrder::default();
        // Of each of a domain's new rules, where it was among the old.
        let mut old_places = Vec::new();
        for rule in not_shared(new, old).flat_map(|domain| domain.rules()) {
            let earlier = gone.remove(&name(rule));
            old_places.truncate(rule.place());
            old_places.push(earlier.map(Rule::place));
            let Some(earlier) = earlier else {
                added.add(&rule.domain, Some(rule), || format!("added{}", whole_rule(rule)));
                continue;
            };
            let moved_ahead =
                order.before(rule).filter(|before| old_places[before.place()] > Some(earlier.place()));
            if moved_ahead.is_some() || rule_digest(earlier) != rule_digest(rule) {
                let moved = moved_ahead.map(|before| format!("now tried after {}", quoted(&before.path)));
                changed.add(&rule.domain, Some(rule), || rule_changes(earlier, rule, moved));
            }
        }
        for rule in old_rules().filter(|rule| gone.contains_key(&name(rule))) {
            removed.add(&rule.domain, Some(rule), || format!("removed{}", whole_rule(rule)));
        }
        let counts = (added.count, removed.count);
        for domain in not_shared(new, old) {
            let earlier = old.domain(domain.name().as_bytes());
            let changes = setting_changes(
                |visit| domain_settings(earlier, visit),
                |visit| domain_settings(Some(domain), visit),
            );
            if earlier.is_none() {
                added.add(domain.name(), None, || "the domain is added".to_owned());
            } else if !changes.is_empty() {
                changed.add(domain.name(), None, || changes.join("; "));
            }
            for change in
                earlier.iter().flat_map(|&earlier| route_changes(routes_of(earlier), routes_of(domain)))
            {
                changed.add(domain.name(), None, || change);
            }
        }
        for domain in old.domains().filter(|domain| new.domain(domain.name().as_bytes()).is_none()) {
            removed.add(domain.name(), None, || "the domain is removed".to_owned());
        }
        let all = changed.count + removed.count + added.count;
        let mut by_domain = parts_of(&changed, &removed, &added);
        let lines: Vec<_> =
            changed.first.into_iter().chain(removed.first).chain(added.first).take(MAX_LINES).collect();
        for (place, line) in lines.iter().enumerate() {
            by_domain.entry(line.domain.clone()).or_default().details.push(place);
        }
        let more = all.saturating_sub(MAX_LINES);
        Self { added: counts.0, changed: changed.count, removed: counts.1, lines, more, by_domain }
    }

    pub(super) fn summary(&self) -> String {
        Self::summary_of(self.added, self.changed, self.removed)
    }

    /// Such as `2 added, 1 changed`.
    pub(super) fn summary_of(added: usize, changed: usize, removed: usize) -> String {
        let counts = [(added, "added"), (changed, "changed"), (removed, "removed")];
        let said: Vec<_> =
            counts.iter().filter(|it| it.0 > 0).map(|(n, what)| format!("{n} {what}")).collect();
        if said.is_empty() { "no rule changed".to_owned() } else { said.join(", ") }
    }
}

fn not_shared<'a>(rules: &'a RuleSet, others: &RuleSet) -> impl Iterator<Item = Domain<'a>> {
    rules.domains().filter(|domain| !others.shares(*domain))
}

/// Counts for each domain as [`RuleDiff`] does for all.
fn parts_of(changed: &Lines, removed: &Lines, added: &Lines) -> BTreeMap<String, DomainPart> {
    let part = |domain: &String| {
        let [changed, removed, added] =
            [changed, removed, added].map(|it| it.counts.get(domain).copied().unwrap_or_default());
        let lines = changed.0 + removed.0 + added.0;
        let part =
            DomainPart { added: added.1, changed: changed.0, removed: removed.1, lines, details: Vec::new() };
        (notation::write_text(domain.as_bytes()), part)
    };
    [changed, removed, added].into_iter().flat_map(|it| it.counts.keys()).map(part).collect()
}

/// A route is known by its conditions. Of two with the same ones, only the first is ever reached.
fn route_changes(old: &[Route], new: &[Route]) -> Vec<String> {
    let old_places = first_places(old);
    let new_places = first_places(new);
    let mut changes = Vec::new();
    let mut before: Option<&Route> = None;
    for (place, route) in new.iter().enumerate() {
        let name = quoted(&route.name);
        let Some(&old_place) = old_places.get(&*route.name) else {
            changes.push(format!("the route {name} is added: {}", route.effects()));
            continue;
        };
        if new_places[&*route.name] != place {
            continue;
        }
        if old[old_place].effects() != route.effects() {
            changes.push(format!("the route {name}: {} → {}", old[old_place].effects(), route.effects()));
        }
        if let Some(before) = before.replace(route).filter(|before| old_places[&*before.name] > old_place) {
            changes.push(format!("the route {name} is now tried after {}", quoted(&before.name)));
        }
    }
    for route in old.iter().filter(|route| !new_places.contains_key(&*route.name)) {
        changes.push(format!("the route {} is removed: {}", quoted(&route.name), route.effects()));
    }
    changes
}

fn first_places(routes: &[Route]) -> HashMap<&str, usize> {
    routes.iter().enumerate().rev().map(|(place, route)| (&*route.name, place)).collect()
}

fn name(rule: &Rule) -> (&str, &str) {
    (&rule.domain, &rule.path)
}

fn whole_rule(rule: &Rule) -> String {
    let limits: Vec<_> = limits_of(rule).map(|limit| size(limit) + &label(limit)).collect();
    match (rule.exempt, limits.is_empty()) {
        (true, _) => ", exempt".to_owned(),
        (false, true) => String::new(),
        (false, false) => format!(", {}", limits.join(" and ")),
    }
}

fn size(limit: PlanLimit<'_>) -> String {
    limit.rate().map_or_else(|| "unlimited".to_owned(), |rate| format!("{rate} {}", limit.per()))
}

/// What tells a limit from the others of its rule.
fn label(limit: PlanLimit<'_>) -> String {
    let name = Some(limit.name()).filter(|name| !name.is_empty()).map(str::to_owned);
    let plan = limit.plan.map(|plan| format!("plan {plan}"));
    let dry_run = limit.rule_limit.dry_run.then(|| "dry run".to_owned());
    let words: Vec<_> = [name, plan, dry_run].into_iter().flatten().collect();
    if words.is_empty() { String::new() } else { format!(" ({})", words.join(", ")) }
}

fn rule_changes(old: &Rule, new: &Rule, moved: Option<String>) -> String {
    type IsSameLimit = fn(PlanLimit<'_>, PlanLimit<'_>) -> bool;
    let comparisons: [IsSameLimit; 4] = [
        |a, b| a.digest() == b.digest(),
        |a, b| label(a) == label(b) && a.per().to_string() == b.per().to_string(),
        |a, b| a.name() == b.name(),
        |a, b| size(a) == size(b),
    ];
    let (mut olds, mut news): (Vec<_>, Vec<_>) = (limits_of(old).collect(), limits_of(new).collect());
    let mut changes = Vec::new();
    for is_same in comparisons {
        news.retain(|&new| {
            let same = olds.iter().position(|&old| old.plan == new.plan && is_same(old, new));
            changes.extend(same.and_then(|place| limit_change(olds.remove(place), new)));
            same.is_none()
        });
    }
    changes.extend(olds.into_iter().map(|limit| format!("{}{} removed", size(limit), label(limit))));
    changes.extend(news.into_iter().map(|limit| format!("{}{} added", size(limit), label(limit))));
    changes.extend(setting_changes(|visit| rule_settings(old, visit), |visit| rule_settings(new, visit)));
    changes.extend(moved);
    changes.join("; ")
}

fn limit_change(old: PlanLimit<'_>, new: PlanLimit<'_>) -> Option<String> {
    let settings = setting_changes(|visit| old.settings(visit), |visit| new.settings(visit));
    let numbers = match old.rate() {
        _ if size(old) == size(new) && settings.is_empty() => return None,
        _ if size(old) == size(new) => size(new),
        Some(rate) if old.per().to_string() == new.per().to_string() => format!("{rate} → {}", size(new)),
        _ => format!("{} → {}", size(old), size(new)),
    };
    Some([numbers + &label(new)].into_iter().chain(settings).collect::<Vec<_>>().join(", "))
}

fn setting_changes(old: impl FnOnce(Visitor<'_>), new: impl FnOnce(Visitor<'_>)) -> Vec<String> {
    let mut values: Vec<(&str, [Option<String>; 2])> = Vec::new();
    old(&mut |name, value| values.push((name, [Some(value.to_string()), None])));
    new(&mut |name, value| match values.iter_mut().find(|(known, _)| *known == name) {
        Some((_, [_, now])) => *now = Some(value.to_string()),
        None => values.push((name, [None, Some(value.to_string())])),
    });
    let changed = values.into_iter().filter(|(_, [old, new])| old != new);
    changed.map(|(name, [old, new])| setting_change(name, old, new)).collect()
}

pub(super) fn setting_change(name: &str, old: Option<String>, new: Option<String>) -> String {
    match (old.as_deref(), new.as_deref()) {
        _ if name == "metadata" => "metadata changed".to_owned(),
        (None, Some("true")) => format!("{name} on"),
        (Some("true"), None) => format!("{name} off"),
        (old, new) => {
            let unset = if name == "algorithm" { "fixed_window" } else { "none" };
            format!("{name} {} → {}", old.unwrap_or(unset), new.unwrap_or(unset))
        }
    }
}
