//! What a write would undo without its writer meaning to, because an id is in use.

use super::{ActiveOverride, Override, OverrideCause, OverrideFields};
use crate::engine::{clock::Moment, rules::quoted};

impl ActiveOverride {
    /// Fails if this is a grant, unless `new` is the same one again or takes it back. Someone may have paid for it.
    pub fn check_replacement(&self, new: &Override, now: Moment) -> Result<(), OverrideCause> {
        let old = &self.definition;
        let is_same = (old.fields.add, &old.fields.folded) == (new.fields.add, &new.fields.folded);
        let takes_back = old.fields.add.is_some() && new.fields.add == Some(0);
        if !old.fields.has_grants() || old.has_ended(now) || old.applies_as(new) && (is_same || takes_back) {
            return Ok(());
        }
        Err(OverrideCause::Conflict(format!(
            "the id {} is that of another grant ({}); choose a new id, or to replace that grant remove it first or \
             send its ETag as `If-Match`",
            quoted(&self.id),
            in_words(&old.fields)
        )))
    }

    /// Fails if `new`, or a removal, would not do what it seems to for a grant that is in this fold.
    pub fn check_change_of_folded(&self, id: &str, new: Option<&Override>) -> Result<(), OverrideCause> {
        let fields = &self.definition.fields;
        let Some(&amount) = fields.folded.as_ref().and_then(|folded| folded.get(id)) else { return Ok(()) };
        let remedy = match new.map(|new| new.fields.add) {
            Some(Some(add)) if add != amount && add != 0 => "choose a new id",
            None if amount > 0 => {
                "a removal would leave that in force, so to take it back, write the grant again with the same id and \
                 an `add` of 0, and keep that override"
            }
            _ => return Ok(()),
        };
        Err(OverrideCause::Conflict(format!(
            "the grant {} is folded into {}, where it adds {amount} for {}; {remedy}",
            quoted(id),
            quoted(&self.id),
            place_in_words(fields)
        )))
    }

    /// A warning, if `new` takes the place of this although this applies elsewhere, or would have lasted longer.
    pub fn warning_if_replaced(&self, new: &Override, now: Moment) -> Option<String> {
        let old = &self.definition;
        let lasted_longer = new.until().is_some_and(|end| !old.has_ended(end));
        (!old.has_ended(now) && (lasted_longer || !old.applies_as(new)))
            .then(|| format!("this replaces an override with the same id ({})", in_words(&old.fields)))
    }
}

fn in_words(fields: &OverrideFields) -> String {
    let end = fields.until.map_or("with no end".to_owned(), |until| format!("until {until}"));
    format!("{} for {}, {end}", fields.effects_in_words(), place_in_words(fields))
}

fn place_in_words(fields: &OverrideFields) -> String {
    let caller = fields.entries.as_ref().map_or("everyone".to_owned(), |entries| quoted(entries));
    let places = [("rule", &fields.rule), ("limit", &fields.limit)];
    let within =
        places.iter().filter_map(|(name, text)| Some(format!(", {name} {}", quoted(text.as_ref()?))));
    format!("{caller} in {}{}", quoted(&fields.domain), within.collect::<String>())
}
