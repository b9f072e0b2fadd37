//! A file of overrides: a JSON object with an `id` on each line.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use anyhow::{Context, bail, ensure};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::{MAX_OVERRIDES, Override, OverrideFields, OverrideTable, RuleNames, check_id};
use crate::engine::{
    clock::Moment,
    rules::{RuleSet, quoted},
};

const MAX_LINE_BYTES: u64 = 64 << 10;
const MAX_MISTAKES_SHOWN: usize = 20;

pub struct OverrideLine {
    pub number: usize,
    pub id: String,
    pub definition: Override,
}

/// The same for two overrides that change the same fields in the same place, so that the later replaces the
/// earlier. It does not show the `match`, which may be a secret key.
pub fn default_id(definition: &Override) -> String {
    let OverrideFields { domain, rule, limit, mode, .. } = &definition.fields;
    let fields: Vec<_> = definition.fields.effects().map(|(name, _)| name).collect();
    let kind = mode.map(|mode| mode.name()).or(fields.first().copied()).unwrap_or_default();
    let place = serde_json::json!([domain, definition.conditions.in_one_spelling(), rule, limit, fields]);
    let digest = Sha256::digest(place.to_string());
    format!("{kind}-{}", digest[..8].iter().map(|byte| format!("{byte:02x}")).collect::<String>())
}

pub fn read_one(object: Map<String, Value>) -> anyhow::Result<(String, Override)> {
    let id = object.get("id").cloned().unwrap_or_default();
    let definition = Override::from_object(object)?;
    let id = match id {
        Value::Null => default_id(&definition),
        Value::String(id) => id,
        _ => bail!("`id` must be text"),
    };
    check_id(&id).map(|()| (id, definition))
}

/// `-` is standard input.
pub fn read(path: &Path) -> anyhow::Result<Vec<OverrideLine>> {
    let cannot_read = || format!("cannot read {}", path.display());
    let input: Box<dyn Read> = if path == "-" {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path).with_context(cannot_read)?)
    };
    let mut input = BufReader::new(input);
    let mut text = Vec::new();
    let mut lines = Vec::new();
    let mut mistakes = Vec::new();
    let mut seen = HashMap::new();
    for number in 1.. {
        text.clear();
        match input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut text).with_context(cannot_read)?
            as u64
        {
            0 => break,
            MAX_LINE_BYTES => bail!("line {number} is too long; write one override on each line"),
            _ => ensure!(lines.len() + mistakes.len() < MAX_OVERRIDES, "more than {MAX_OVERRIDES} overrides"),
        }
        let line = str::from_utf8(&text).with_context(|| format!("line {number} is not UTF-8"))?;
        if line.trim_start_matches('\u{feff}').trim().is_empty() {
            continue;
        }
        match Override::object_in(line.trim_end().as_bytes()).and_then(read_one) {
            Err(error) => mistakes.push((number, format!("{error:#}"))),
            Ok((id, definition)) => match seen.insert(id.clone(), number) {
                Some(first) => {
                    mistakes.push((number, format!("line {first} has the same id, {}", quoted(&id))))
                }
                None => lines.push(OverrideLine { number, id, definition }),
            },
        }
    }
    refuse(&mistakes).map(|()| lines)
}

/// Fails if there are any mistakes, and shows the first of them with their lines.
pub fn refuse(mistakes: &[(usize, String)]) -> anyhow::Result<()> {
    let shown =
        mistakes.iter().take(MAX_MISTAKES_SHOWN).map(|(line, cause)| format!("\nline {line}: {cause}"));
    let count = mistakes.len();
    let shown = shown.collect::<String>();
    ensure!(
        count == 0,
        "{count} {} not valid{shown}",
        if count == 1 { "override is" } else { "overrides are" }
    );
    Ok(())
}

/// For trying an export without a service. Also returns a warning for each that has no effect on these rules.
pub fn table(path: &Path, rules: &RuleSet) -> anyhow::Result<(OverrideTable, Vec<String>)> {
    let table = OverrideTable::default();
    let names = RuleNames::of(rules);
    let mut warnings = Vec::new();
    for OverrideLine { id, definition, .. } in read(path)? {
        if warnings.len() < MAX_MISTAKES_SHOWN
            && let Err(cause) = names.check(&definition)
        {
            warnings.push(format!("the override {} has no effect: {cause}", quoted(&id)));
        }
        table.change(&(id, Some(definition)), Moment(0))?;
    }
    Ok((table, warnings))
}
