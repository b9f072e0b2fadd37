//! What suggests that a replay was not set up as it was meant.

use super::{ReplayResults, numbers::counted};
use crate::{
    cli::replay::log::Template,
    engine::{descriptor::notation, rules::Rule},
};

const MAX_RULES_NAMED: usize = 20;

pub(super) fn of(results: &ReplayResults<'_>) -> Vec<String> {
    let mut warnings = Vec::new();
    for unmatched in results.stats.unmatched.values() {
        let walk = results.rules.walk(results.domain.as_bytes(), &unmatched.example);
        let count = counted(unmatched.count, "descriptor");
        let example = notation::write_short(&unmatched.example);
        let why = walk.summary.trim_start_matches("no rule: ");
        warnings.push(format!("{count} matched no rule, such as {example}, which {why}"));
    }
    for (descriptor, &lines) in results.descriptors.iter().zip(&results.log.left_out) {
        warnings.extend(descriptor_warning(results, descriptor, lines));
    }
    if results.log.lines_without_hits > 0 {
        let lines = counted(results.log.lines_without_hits, "line");
        warnings.push(format!("{lines} had no value for --hits-field, and counted as 1 hit"));
    }
    if let Some(old) =
        results.old.as_ref().filter(|old| old.rules.domain(results.domain.as_bytes()).is_none())
    {
        let path = old.path.display();
        let domain = results.domain;
        warnings.push(format!("the old rules in {path} have no domain `{domain}`, so they refuse nothing"));
    }
    if results.stats.without_duration > 0 {
        let lines = counted(results.stats.without_duration, "line");
        warnings.push(format!(
            "{lines} had no duration, so `concurrency` limits refuse too little; log each request's duration"
        ));
    }
    if results.stats.evictions > 0 {
        let counters = counted(results.stats.evictions, "live counter");
        warnings
            .push(format!("{counters} had to make room, so too little may be refused; raise --max-counters"));
    }
    if results.log.skipped.late > 0 {
        warnings.push(format!(
            "{} came too late to be put in order; raise --reorder-window or, if logs were joined, name each file",
            counted(results.log.skipped.late, "line")
        ));
    }
    if results.suggestions.as_ref().is_some_and(|suggestions| !suggestions.converged) {
        warnings.push(
            "limits that share requests kept moving each other, so the suggestions are not exact".into(),
        );
    }
    warnings
}

fn descriptor_warning(results: &ReplayResults<'_>, descriptor: &Template, left_out: u64) -> Option<String> {
    if let Some(name) = crate::cli::replay::log::bare_field(descriptor) {
        return Some(format!(
            "the descriptor {descriptor} has the word {name}; the field is written {{{name}}}"
        ));
    }
    let fields = &results.log.json_fields;
    let is_never_made = left_out >= results.stats.total.counts.requests;
    let advice = if is_never_made && !fields.is_empty() {
        format!("; the log has {}", fields.join(", "))
    } else {
        String::new()
    };
    if results.is_request {
        // That some requests lack a header is what the rules expect.
        let text = descriptor.to_string();
        let field = text.rsplit_once('=').map_or(&*text, |(_, field)| field);
        return is_never_made.then(|| format!("the rules use {field}, which no line has{advice}"));
    }
    let lines = counted(left_out, "line");
    (left_out > 0)
        .then(|| format!("the descriptor {descriptor} was left out of {lines} without its fields{advice}"))
}

pub(super) fn idle_rules(results: &ReplayResults<'_>) -> Vec<String> {
    let is_idle = |rule: &&Rule| {
        *rule.domain == *results.domain
            && (rule.exempt || !rule.limits.is_empty())
            && results.stats.rules[rule.index].traffic.counts.requests == 0
    };
    let mut idle = results.rules.rules().iter().filter(is_idle);
    let named = idle.by_ref().take(MAX_RULES_NAMED);
    let mut warnings: Vec<_> =
        named.map(|rule| format!("the rule {} ({}) never matched", rule.path, rule.location)).collect();
    if let more @ 1.. = idle.count() {
        warnings.push(format!("{} never matched", counted(more as u64, "more rule")));
    }
    warnings
}
