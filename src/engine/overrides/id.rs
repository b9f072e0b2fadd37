//! An override's id, which its writer chooses or leaves to us.

use anyhow::{bail, ensure};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::{Override, OverrideFields};
use crate::engine::rules::quoted;

const MAX_ID_BYTES: usize = 256;

/// Fails unless it can name an override, also in a URL.
pub fn check_id(id: &str) -> anyhow::Result<()> {
    ensure!((1..=MAX_ID_BYTES).contains(&id.len()), "an id must have 1 to {MAX_ID_BYTES} bytes");
    ensure!(!id.contains(char::is_control), "the id {} has a control character", quoted(id));
    ensure!(!matches!(id, "." | ".."), "the id {} cannot be part of a URL", quoted(id));
    Ok(())
}

/// An id that is the same for two overrides that change the same fields in the same place, so that the later
/// replaces the earlier. Grants add up, so two have the same only if all their fields are the same. It does not show
/// the `match`, which may be a secret key.
fn default_id(definition: &Override) -> String {
    let OverrideFields { domain, rule, limit, mode, .. } = &definition.fields;
    let fields: Vec<_> = definition.fields.effects().map(|(name, _)| name).collect();
    let kind = mode.map(|mode| mode.name()).or(fields.first().copied()).unwrap_or_default();
    let place = serde_json::json!([domain, definition.conditions.in_one_spelling(), rule, limit, fields]);
    let text = if definition.fields.has_grants() { definition.fields.json() } else { place.to_string() };
    let digest = Sha256::digest(text);
    format!("{kind}-{}", digest[..8].iter().map(|byte| format!("{byte:02x}")).collect::<String>())
}

impl Override {
    /// Where it applies, as a text that is the same for all that apply there.
    pub(crate) fn place(&self) -> String {
        let OverrideFields { domain, rule, limit, .. } = &self.fields;
        serde_json::json!([domain, self.conditions.in_one_spelling(), rule, limit]).to_string()
    }
}

/// Reads an override and its `id`, or makes it one.
pub fn read_with_id(object: Map<String, Value>) -> anyhow::Result<(String, Override)> {
    let id = object.get("id").cloned().unwrap_or_default();
    let definition = Override::from_object(object)?;
    let id = match id {
        Value::Null => default_id(&definition),
        Value::String(id) => id,
        _ => bail!("`id` must be text"),
    };
    check_id(&id).map(|()| (id, definition))
}
