//! A write of an override, as a change.

use super::{Change, ChangeSource, RuleName, diff::setting_change};
use crate::engine::{
    descriptor::notation,
    overrides::{OverrideFields, OverrideWrite},
    rules::quoted,
};

impl From<OverrideWrite> for Change {
    fn from(OverrideWrite { time, id, token, old, new }: OverrideWrite) -> Self {
        let verb = if new.is_some() { "written" } else { "removed" };
        let [old, new] = [old, new].map(|json| serde_json::from_value::<OverrideFields>(json?).ok());
        let before = old.as_ref();
        let after = new.as_ref();
        let details = match before.zip(after).filter(|(old, new)| target(old) == target(new)) {
            Some((old, new)) => vec![format!("{}: {}", target(new), changes(old, new))],
            None => {
                let ended =
                    before.map(|old| format!("{}: no longer {}", target(old), old.effects_in_words()));
                let begun = after.map(|new| format!("{}: {}", target(new), whole(new)));
                ended.into_iter().chain(begun).collect()
            }
        };
        let rule = |fields: &OverrideFields| {
            Some(RuleName {
                domain: notation::write_text(fields.domain.as_bytes()),
                rule: fields.rule.clone()?,
            })
        };
        let mut rules: Vec<_> = before.into_iter().chain(after).filter_map(rule).collect();
        rules.dedup();
        let summary = format!("override {} {verb}", quoted(&id));
        let reason = after.and_then(|new| new.reason.clone());
        let old = old.map(Box::new);
        let new = new.map(Box::new);
        let source = ChangeSource::Override { id, token, reason, old, new };
        Self { time, source, summary, details, more: 0, rules, by_domain: Default::default() }
    }
}

fn target(OverrideFields { domain, entries, rule, limit, .. }: &OverrideFields) -> String {
    let parts = [("", entries), ("rule ", rule), ("limit ", limit)];
    let given = parts.iter().filter_map(|(kind, text)| Some(format!("{kind}`{}`", text.as_ref()?)));
    format!("{}: {}", notation::write_text(domain.as_bytes()), given.collect::<Vec<_>>().join(", "))
}

fn settings(fields: &OverrideFields) -> Vec<(&'static str, String)> {
    fields.effects().chain(fields.until.map(|until| ("until", until.to_string()))).collect()
}

fn whole(fields: &OverrideFields) -> String {
    settings(fields).iter().map(|(name, value)| format!("{name} {value}")).collect::<Vec<_>>().join(", ")
}

fn changes(old: &OverrideFields, new: &OverrideFields) -> String {
    let both = [settings(old), settings(new)];
    let mut names: Vec<_> = both.iter().flatten().map(|(name, _)| *name).collect();
    names.sort_unstable();
    names.dedup();
    let changed = names.into_iter().filter_map(|name| {
        let [old, new] = both.each_ref().map(|all| all.iter().find(|it| it.0 == name).map(|it| it.1.clone()));
        (old != new).then(|| setting_change(name, old, new))
    });
    let changed: Vec<_> = changed.collect();
    if changed.is_empty() { format!("still {}", whole(new)) } else { changed.join(", ") }
}
