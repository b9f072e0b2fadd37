//! Whether the rules have what an override names.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashMap},
    sync::OnceLock,
};

use anyhow::{anyhow, bail, ensure};

use super::{Override, OverrideFields, reach::RuleGroups};
use crate::engine::{
    algorithm::{Limit, MAX_LIMIT},
    confinement::Confinement,
    descriptor::notation,
    rules::{Rule, RuleLimit, RuleSet, choose_from, closest, quoted},
};

const MAX_CHOICES_SHOWN: usize = 12;

/// The rules by what overrides call them. Making it takes a pass over the rules, and a check does not.
pub struct RuleNames<'a> {
    /// By domain, and by domain and path.
    scopes: HashMap<(&'a str, Option<&'a str>), RuleScope<'a>>,
    rules: &'a RuleSet,
    /// Made when an override first needs them.
    groups: OnceLock<RuleGroups<'a>>,
    go_keys: bool,
}

#[derive(Default)]
struct RuleScope<'a> {
    keys: BTreeSet<&'a str>,
    /// For a domain, the rules that count addresses by their networks.
    by_network: Vec<&'a Rule>,
    has_rules_below: bool,
    plans: BTreeSet<&'a str>,
    /// Those of plans too.
    all_limits: Vec<&'a RuleLimit>,
    /// The same by name and by label.
    limits: HashMap<Cow<'a, str>, Vec<&'a RuleLimit>>,
}

impl<'a> RuleNames<'a> {
    pub fn of(rules: &'a RuleSet) -> Self {
        let mut scopes: HashMap<_, _> =
            rules.domains().map(|domain| ((domain.name(), None), RuleScope::default())).collect();
        for rule in rules.rules() {
            if let Some(parent) = rule.parent().map(|index| &rules.rules()[index]) {
                scopes.entry((&*parent.domain, Some(&*parent.path))).or_default().has_rules_below = true;
            }
            let names = names_of_limits(rule);
            for path in [None, Some(&*rule.path)] {
                let scope = scopes.entry((&*rule.domain, path)).or_default();
                scope.keys.extend(path.is_none().then_some(&*rule.key));
                scope.by_network.extend((path.is_none() && rule.counts_by_network()).then_some(rule));
                scope.plans.extend(rule.plans.iter().map(|plan| &*plan.name));
                scope.all_limits.extend(rule.all_limits());
                for (name, rule_limit) in &names {
                    scope.limits.entry(name.clone()).or_default().push(rule_limit);
                }
            }
        }
        Self { scopes, rules, groups: OnceLock::new(), go_keys: false }
    }

    /// For a store that keeps plain windows under the Go service's keys.
    pub fn with_go_keys(self, go_keys: bool) -> Self {
        Self { go_keys, ..self }
    }

    /// Forgets the other domains, so that no reason names them.
    pub fn within(mut self, confinement: &Confinement) -> Self {
        self.scopes.retain(|(domain, _), _| confinement.allows(domain));
        self
    }

    /// Fails with the reason why an override may not be written.
    pub fn check(&self, definition: &Override) -> anyhow::Result<()> {
        self.check_effect(definition)?;
        self.check_choice_of_limit(definition)
    }

    /// Fails with the reason why it can have no effect.
    pub fn check_effect(&self, definition: &Override) -> anyhow::Result<()> {
        let OverrideFields { domain, rule, limit, plan, .. } = &definition.fields;
        if !self.scopes.contains_key(&(domain, None)) {
            let domains = self.scopes.keys().map(|(domain, _)| *domain);
            return Err(unknown("the rules have no domain", domain, domains));
        }
        let Some(scope) = self.scopes.get(&(domain, rule.as_deref())) else {
            let paths = self.scopes.keys().filter(|key| key.0 == domain).filter_map(|key| key.1);
            return Err(unknown("this domain has no rule", rule.as_deref().unwrap_or_default(), paths));
        };
        let place = if rule.is_some() { "this rule" } else { "this domain" };
        let limits = scope.limits_called(limit.as_deref());
        if let (Some(name), None) = (limit, limits) {
            return Err(unknown(
                &format!("{place} has no limit"),
                name,
                scope.limits.keys().map(|name| &**name),
            ));
        }
        if let Some(name) = plan.as_deref().filter(|name| !scope.plans.contains(name)) {
            return Err(unknown(&format!("{place} has no plan"), name, scope.plans.iter().copied()));
        }
        check_numbers(&definition.fields, limits.unwrap_or_default())?;
        self.check_grant(definition, limits.unwrap_or_default())?;
        self.check_anchor(definition)
    }

    /// A grant needs a number to add to. Credit that has been spent cannot end, so a grant of it has no end.
    fn check_grant(&self, definition: &Override, limits: &[&RuleLimit]) -> anyhow::Result<()> {
        let fields = &definition.fields;
        let Some(name) = fields.limit.as_ref().filter(|_| fields.has_grants()) else { return Ok(()) };
        ensure!(
            limits.iter().any(|it| it.limit.is_some()),
            "`add` needs a number to add to, and {} is unlimited",
            quoted(name)
        );
        let has_credit = |rule: &Rule| {
            rule.limit_lists()
                .any(|(plan, list)| list.iter().any(|it| it.is_credit() && it.is_called(plan, name)))
        };
        let is_of_credit =
            || limits.iter().all(|it| it.is_credit()) || self.groups().find(definition, has_credit).is_some();
        ensure!(
            fields.until.is_none() || !is_of_credit(),
            "{} has `unit: lifetime`, so a grant on it cannot have `until`",
            quoted(name)
        );
        Ok(())
    }

    /// An anchor must be able to move a limit of the callers that it is for.
    fn check_anchor(&self, definition: &Override) -> anyhow::Result<()> {
        let fields = &definition.fields;
        let reaches_one = |go_keys: bool| {
            let moves = |rule: &Rule| {
                let takes_anchor = |rule_limit: &RuleLimit| {
                    let period = rule_limit.limit.as_ref().map(|limit| &limit.period);
                    period.is_some_and(|period| period.takes_anchor(go_keys && rule.has_sole_limit()))
                };
                lists_under(fields, rule).any(|(plan, list)| {
                    let is_named =
                        |it: &&RuleLimit| fields.limit.as_ref().is_none_or(|name| it.is_called(plan, name));
                    list.iter().filter(is_named).any(takes_anchor)
                })
            };
            self.groups().find(definition, moves).is_some()
        };
        if fields.anchor.is_none() || reaches_one(self.go_keys) {
            return Ok(());
        }
        ensure!(
            reaches_one(false),
            "`anchor` needs a limit with a `timezone`, and this override reaches none"
        );
        bail!(
            "`anchor` cannot move a month that is kept under the Go service's key; make the limit `metered`, \
             or give its rule `plans`"
        )
    }

    /// A number must say which limit it is for, where it could replace several of one caller's.
    fn check_choice_of_limit(&self, definition: &Override) -> anyhow::Result<()> {
        let fields = &definition.fields;
        if fields.limit.is_some()
            || fields.requests_per_unit.or(fields.burst).or(fields.max_in_flight).is_none()
        {
            return Ok(());
        }
        let rivals_in = |list: &[RuleLimit]| {
            let labels = |takes: &dyn Fn(&Limit) -> bool| -> BTreeSet<_> {
                list.iter()
                    .filter(|it| it.limit.as_ref().is_some_and(takes))
                    .filter_map(|it| it.label(list))
                    .collect()
            };
            let by_field = [
                labels(&|limit| fields.requests_per_unit.is_some() && !limit.is_concurrency()),
                labels(&|limit| fields.burst.is_some() && limit.algorithm.is_bucket()),
                labels(&|limit| fields.max_in_flight.is_some() && limit.is_concurrency()),
            ];
            by_field.into_iter().find(|labels| labels.len() > 1)
        };
        let rivals = |rule: &Rule| lists_under(fields, rule).find_map(|(_, list)| rivals_in(list));
        let rule = self.groups().find(definition, |rule| rivals(rule).is_some());
        let Some((rule, labels)) = rule.and_then(|rule| Some((rule, rivals(rule)?))) else { return Ok(()) };
        let choices: Vec<_> = labels.iter().map(|label| quoted(label).to_string()).collect();
        bail!(
            "the rule {} has several limits that this number would replace; set `limit` to one of {}",
            quoted(&rule.path),
            choices.join(", ")
        )
    }

    fn groups(&self) -> &RuleGroups<'a> {
        self.groups.get_or_init(|| RuleGroups::of(self.rules))
    }

    /// Why one that passes the check may not do what was meant. A block needs no rule, so this is no error.
    pub fn warning(&self, definition: &Override) -> Option<String> {
        let OverrideFields { domain, rule, mode, .. } = &definition.fields;
        let known = &self.scopes.get(&(domain, None))?.keys;
        if let Some(key) =
            definition.conditions.keys().map(String::from_utf8_lossy).find(|key| !known.contains(&**key))
        {
            return Some(
                unknown("no rule of this domain has the key", &key, known.iter().copied()).to_string(),
            );
        }
        if let Some((key, value)) = definition.conditions.texts().find(|(_, value)| value.contains(&b'*')) {
            let entry = notation::write_short_entry(key, value);
            return Some(format!(
                "`match` has no patterns, so `{entry}` matches only a value with a `*` in it"
            ));
        }
        if let Some(warning) = self.no_address(definition).or_else(|| self.part_of_network(definition)) {
            return Some(warning);
        }
        let scope = self.scopes.get(&(domain, Some(rule.as_deref()?)))?;
        (scope.all_limits.is_empty() && scope.has_rules_below && mode.is_some()).then(|| {
            "this rule has no limit, and an override does not reach the rules below it; name one of those, or use `match`"
                .to_owned()
        })
    }

    /// A warning, if a value seems meant as an address or a network, and is neither.
    fn no_address(&self, definition: &Override) -> Option<String> {
        let by_network = &self.scopes.get(&(&definition.fields.domain, None))?.by_network;
        let (key, value) = definition.conditions.texts().find(|(key, value)| {
            looks_like_network(value) || by_network.iter().any(|rule| rule.key.as_bytes() == *key)
        })?;
        let entry = notation::write_short_entry(key, value);
        Some(format!("`{entry}` is no valid address or network, so it matches only that very text"))
    }

    /// A warning, if it is for only some of the addresses that a rule counts as one caller.
    fn part_of_network(&self, Override { fields, conditions }: &Override) -> Option<String> {
        let domain = self.rules.domain(fields.domain.as_bytes())?;
        let by_network = &self.scopes.get(&(&fields.domain, None))?.by_network;
        let is_on_path = |step: &Rule| {
            let below = fields.rule.as_ref().map_or(Some(""), |path| path.strip_prefix(&*step.path));
            below.is_some_and(|below| below.is_empty() || below.starts_with(','))
        };
        conditions.networks().find_map(|(key, named)| {
            let mut steps = by_network.iter().filter(|step| step.key.as_bytes() == &key[..] && is_on_path(step));
            steps.find_map(|step| {
                let counted = domain.network_on(step, named).filter(|it| it.prefix_len() < named.prefix_len())?;
                let entry = notation::write_short_entry(key, counted.to_string().as_bytes());
                Some(format!(
                    "the rule {} counts all of {counted} as one caller, and this override is for only a part of \
                     it; use `{entry}` for the whole",
                    quoted(&step.path)
                ))
            })
        })
    }

    /// A warning, if its number is below that of every limit that it can reach in the rules.
    pub fn lowered(&self, definition: &Override) -> Option<String> {
        let fields = &definition.fields;
        let scope = self.scopes.get(&(&fields.domain, fields.rule.as_deref()))?;
        let numbers = scope.limits_called(fields.limit.as_deref())?.iter().filter_map(|rule_limit| {
            let limit = rule_limit.limit.as_ref()?;
            let written = if limit.is_concurrency() { limit.rate } else { rule_limit.size.requests_per_unit };
            Some((written, fields.rate_for(limit)?))
        });
        let (old, new) = numbers.min()?;
        (new < old).then(|| format!("this lowers the limit from {old} to {new}"))
    }
}

impl<'a> RuleScope<'a> {
    /// All limits, or those of this name. `None` if it has none of that name.
    fn limits_called(&self, name: Option<&str>) -> Option<&[&'a RuleLimit]> {
        name.map_or(Some(&self.all_limits), |name| self.limits.get(name)).map(Vec::as_slice)
    }
}

/// Such as `203.0.113.0/33` or `203.0.113/24`.
fn looks_like_network(value: &[u8]) -> bool {
    let parts = str::from_utf8(value).ok().and_then(|text| text.split_once('/'));
    parts.is_some_and(|(address, length)| {
        address.matches(['.', ':']).count() >= 2
            && address.chars().all(|it| it.is_ascii_hexdigit() || matches!(it, '.' | ':'))
            && length.chars().all(|it| it.is_ascii_digit())
    })
}

/// Each limit under its name, under its label, and under the label that the metrics give it in a plan.
fn names_of_limits(rule: &Rule) -> Vec<(Cow<'_, str>, &RuleLimit)> {
    let mut names = Vec::new();
    for (plan, list) in rule.limit_lists() {
        for rule_limit in list {
            if !rule_limit.name.is_empty() {
                names.push((Cow::from(&rule_limit.name), rule_limit));
            }
            let Some(label) = rule_limit.label(list) else { continue };
            names.extend(plan.map(|plan| (Cow::from(format!("{plan}/{label}")), rule_limit)));
            if label != rule_limit.name {
                names.push((label.into(), rule_limit));
            }
        }
    }
    names
}

/// A rule's lists of limits that an override's callers can have: that of its `plan`, or else any.
fn lists_under<'a>(
    fields: &OverrideFields,
    rule: &'a Rule,
) -> impl Iterator<Item = (Option<&'a str>, &'a [RuleLimit])> {
    let chosen = fields.plan.as_ref().map(|name| rule.plans.iter().find(|plan| plan.name == *name));
    rule.limit_lists()
        .filter(move |(plan, _)| chosen.is_none_or(|chosen| *plan == chosen.map(|it| &*it.name)))
}

/// Each field must suit at least one of the limits that the override can reach.
fn check_numbers(fields: &OverrideFields, limits: &[&RuleLimit]) -> anyhow::Result<()> {
    let counted = || limits.iter().filter_map(|it| Some((it.size, it.limit.as_ref()?)));
    ensure!(
        fields.max_in_flight.is_none() || counted().any(|(_, limit)| limit.is_concurrency()),
        "`max_in_flight` needs a concurrency limit, and this override reaches none"
    );
    ensure!(fields.max_in_flight <= Some(MAX_LIMIT), "`max_in_flight` is out of range");
    let rate = fields.requests_per_unit;
    let burst = fields.burst;
    if rate.is_none() && burst.is_none() {
        return Ok(());
    }
    let mut refusal = None;
    for (size, limit) in counted()
        .filter(|(_, limit)| !limit.is_concurrency() && (burst.is_none() || limit.algorithm.is_bucket()))
    {
        match size.with(rate, burst).apply(limit) {
            Ok(_) => return Ok(()),
            Err(error) => refusal = Some(error),
        }
    }
    match refusal {
        Some(error) => bail!("{error}; {}", error.remedy()),
        None if burst.is_some() => bail!("`burst` needs a bucket, and this override reaches none"),
        // A descriptor may bring a limit of its own.
        None if fields.rule.is_none() && fields.limit.is_none() => Ok(()),
        None => bail!("`requests_per_unit` needs a limit with a `unit`, and this override reaches none"),
    }
}

fn unknown<'a>(cause: &str, name: &str, known: impl Iterator<Item = &'a str>) -> anyhow::Error {
    let known: Vec<_> = known.collect::<BTreeSet<_>>().into_iter().collect();
    let remedy = match known.len() {
        0 => None,
        1..=MAX_CHOICES_SHOWN => Some(choose_from(name, &known)),
        _ => closest(name, known.into_iter()).map(|choice| format!("did you mean `{choice}`?")),
    };
    anyhow!("{cause} {}{}", quoted(name), remedy.map(|remedy| format!("; {remedy}")).unwrap_or_default())
}
