//! Whether the rules have what an override names.

use std::collections::{BTreeSet, HashMap};

use anyhow::{anyhow, bail, ensure};

use super::{Override, OverrideFields};
use crate::engine::{
    algorithm::MAX_LIMIT,
    descriptor::notation,
    rules::{RuleLimit, RuleSet, choose_from, closest, quoted},
};

const MAX_CHOICES_SHOWN: usize = 12;

/// The rules by what overrides call them. Making it takes a pass over the rules, and a check does not.
pub struct RuleNames<'a> {
    /// By domain, and by domain and path.
    scopes: HashMap<(&'a str, Option<&'a str>), RuleScope<'a>>,
}

#[derive(Default)]
struct RuleScope<'a> {
    keys: BTreeSet<&'a str>,
    has_rules_below: bool,
    plans: BTreeSet<&'a str>,
    /// Those of plans too. All of them are under `None`.
    limits: HashMap<Option<&'a str>, Vec<&'a RuleLimit>>,
}

impl<'a> RuleNames<'a> {
    pub fn of(rules: &'a RuleSet) -> Self {
        let mut scopes: HashMap<_, _> =
            rules.domains().map(|domain| ((domain.name(), None), RuleScope::default())).collect();
        for rule in rules.rules() {
            if let Some(parent) = rule.parent().map(|index| &rules.rules()[index]) {
                scopes.entry((&*parent.domain, Some(&*parent.path))).or_default().has_rules_below = true;
            }
            for path in [None, Some(&*rule.path)] {
                let scope = scopes.entry((&*rule.domain, path)).or_default();
                scope.keys.extend(path.is_none().then_some(&*rule.key));
                scope.plans.extend(rule.plans.iter().map(|plan| &*plan.name));
                for definition in rule.all_limits() {
                    scope.limits.entry(None).or_default().push(definition);
                    if !definition.name.is_empty() {
                        scope.limits.entry(Some(&definition.name)).or_default().push(definition);
                    }
                }
            }
        }
        Self { scopes }
    }

    /// Fails with the reason why it can have no effect.
    pub fn check(&self, definition: &Override) -> anyhow::Result<()> {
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
        let limits = scope.limits.get(&limit.as_deref());
        if let (Some(name), None) = (limit, limits) {
            return Err(unknown(
                &format!("{place} has no limit"),
                name,
                scope.limits.keys().flatten().copied(),
            ));
        }
        if let Some(name) = plan.as_deref().filter(|name| !scope.plans.contains(name)) {
            return Err(unknown(&format!("{place} has no plan"), name, scope.plans.iter().copied()));
        }
        check_numbers(&definition.fields, limits.map_or(&[], Vec::as_slice))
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
        let scope = self.scopes.get(&(domain, Some(rule.as_deref()?)))?;
        (scope.limits.is_empty() && scope.has_rules_below && mode.is_some()).then(|| {
            "this rule has no limit, and an override does not reach the rules below it; name one of those, or use `match`"
                .to_owned()
        })
    }

    /// A warning, if its number is below that of every limit that it can reach in the rules.
    pub fn lowered(&self, definition: &Override) -> Option<String> {
        let fields = &definition.fields;
        let scope = self.scopes.get(&(&fields.domain, fields.rule.as_deref()))?;
        let numbers = scope.limits.get(&fields.limit.as_deref())?.iter().filter_map(|rule_limit| {
            let limit = rule_limit.limit.as_ref()?;
            let written = if limit.is_concurrency() { limit.rate } else { rule_limit.size.requests_per_unit };
            Some((written, fields.rate_for(limit)?))
        });
        let (old, new) = numbers.min()?;
        (new < old).then(|| format!("this lowers the limit from {old} to {new}"))
    }
}

/// Each field must suit at least one of the limits that the override can reach.
fn check_numbers(fields: &OverrideFields, limits: &[&RuleLimit]) -> anyhow::Result<()> {
    let counted =
        || limits.iter().filter_map(|definition| Some((definition.size, definition.limit.as_ref()?)));
    ensure!(
        fields.anchor.is_none() || counted().any(|(_, limit)| limit.period.timezone_name().is_some()),
        "`anchor` needs a limit with a `timezone`, and this override reaches none"
    );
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
