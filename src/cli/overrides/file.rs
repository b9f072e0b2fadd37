//! A file of overrides, as `overrides export`, the API, `jq` or a database writes it.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use crate::engine::{
    clock::Moment,
    overrides::{MAX_OVERRIDES, Override, OverrideTable, RuleNames, read_with_id},
    rules::{RuleSet, quoted},
};

const MAX_FILE_BYTES: u64 = 1 << 30;
const MAX_OBJECT_BYTES: usize = 64 << 10;
const MAX_MISTAKES_SHOWN: usize = 20;

const WANTED: &str = r#"give a JSON list of overrides, or one JSON object on each line, such as {"domain": "shop", "match": "customer=c1", "plan": "pro"}"#;

pub struct OverrideLine {
    /// The line on which it starts.
    pub number: usize,
    pub id: String,
    pub definition: Override,
}

/// An answer of `GET /api/overrides`.
#[derive(Deserialize)]
struct Page<'a> {
    #[serde(borrow)]
    overrides: Vec<&'a RawValue>,
    next: Option<String>,
}

/// Reads all overrides of a file, or fails with their mistakes. `-` is standard input.
pub fn read(path: &Path) -> anyhow::Result<Vec<OverrideLine>> {
    let text = read_text(path).with_context(|| format!("cannot read {}", path.display()))?;
    let objects = split(&text)?;
    ensure!(objects.len() <= MAX_OVERRIDES, "more than {MAX_OVERRIDES} overrides");

    let mut lines = Vec::new();
    let mut mistakes = Vec::new();
    let mut seen = HashMap::new();
    let mut number = 1;
    let mut counted = 0;
    for object in objects {
        let start = object.as_ptr().addr() - text.as_ptr().addr();
        number += text[counted..start].matches('\n').count();
        counted = start;
        match read_object(object) {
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

/// Reads UTF-8, or the UTF-16 that Windows PowerShell's `>` writes.
fn read_text(path: &Path) -> anyhow::Result<String> {
    let input: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    input.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than 1 GiB");
    if let Some(wide) = bytes.strip_prefix(b"\xff\xfe") {
        let units: Vec<_> = wide.as_chunks().0.iter().map(|pair| u16::from_le_bytes(*pair)).collect();
        return String::from_utf16(&units).context("save it as UTF-8");
    }
    String::from_utf8(bytes).map_err(|error| {
        let before = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let number = 1 + memchr::memchr_iter(b'\n', before).count();
        anyhow!("line {number} is not UTF-8; {WANTED}")
    })
}

/// The text of each override, in the file's order.
fn split(text: &str) -> anyhow::Result<Vec<&str>> {
    let text = text.trim_start_matches('\u{feff}');
    let error = match split_json(text) {
        Ok(objects) => return Ok(objects),
        Err(error) => error,
    };
    let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}').trim().trim_end_matches(','));
    let lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
    let first = lines.first().copied().unwrap_or_default();
    // With an object on each line, a broken one hides none of the other lines' mistakes.
    let is_object = |line: &&str| line.starts_with('{') && line.ends_with('}');
    if !first.starts_with('[') && first != "{" && lines.iter().any(is_object) {
        return Ok(lines);
    }
    if first.starts_with(['[', '{']) {
        bail!("this is not valid JSON: {error}");
    }
    let is_yaml = lines.iter().take(3).any(|line| line.starts_with("- ") || line.ends_with(':'));
    let is_table = lines.iter().take(5).any(|line| line.contains([',', ';', '\t']));
    match (is_yaml, is_table) {
        (true, _) => bail!("this looks like YAML; {WANTED}"),
        (_, true) => bail!("this looks like CSV; {WANTED}"),
        _ => bail!("this is not JSON; {WANTED}"),
    }
}

/// Splits JSON values that follow each other, of which each is an override, a list of them, or a page of the API.
fn split_json(text: &str) -> serde_json::Result<Vec<&str>> {
    let mut objects = Vec::new();
    let mut lacks_a_page = false;
    for value in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let value = value?;
        if value.get().starts_with('[') {
            objects.extend(serde_json::from_str::<Vec<&RawValue>>(value.get())?);
        } else if let Ok(page) = serde_json::from_str::<Page<'_>>(value.get()) {
            objects.extend(page.overrides);
            lacks_a_page = page.next.is_some();
        } else {
            objects.push(value);
        }
    }
    if lacks_a_page {
        eprintln!("warning: this page of the API is not the last; `ratelimitd overrides export` prints all");
    }
    Ok(objects.into_iter().map(RawValue::get).collect())
}

/// Reads one override. Spreadsheets and databases write a number as `"600"` or `600.0`, and an id as a number.
pub fn read_object(text: &str) -> anyhow::Result<(String, Override)> {
    ensure!(text.len() <= MAX_OBJECT_BYTES, "this override is too long");
    let mut object = Override::object_in(text.as_bytes())?;
    for (name, value) in &mut object {
        let digits = match &*value {
            Value::String(text) => text.clone(),
            Value::Number(number) => number.to_string(),
            _ => continue,
        };
        let Ok(number) = digits.strip_suffix(".0").unwrap_or(&digits).parse::<u64>() else { continue };
        match name.as_str() {
            "id" => *value = digits.into(),
            "requests_per_unit" | "burst" | "max_in_flight" | "add" => *value = number.into(),
            _ => {}
        }
    }
    read_with_id(object)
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
            && let Err(cause) = names.check_effect(&definition)
        {
            warnings.push(format!("the override {} has no effect: {cause}", quoted(&id)));
        }
        table.change(&(id, Some(definition)), Moment(0))?;
    }
    Ok((table, warnings))
}
