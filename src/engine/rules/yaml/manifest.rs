//! Rule files that are kept in a Kubernetes ConfigMap.

use super::{
    composer,
    composer::ReadTotals,
    node::{Pair, Value, YamlNode},
};
use crate::engine::rules::problem::{Embedding, Report, Source, quoted};

pub fn is_manifest(document: &YamlNode) -> bool {
    document.get("kind").is_some()
        && document.get("domain").is_none()
        && document.get("descriptors").is_none()
}

/// The entries that hold rules. Other kinds of manifest, and other ConfigMaps, have none.
pub fn rule_files(
    file: &Source,
    manifest: &YamlNode,
    totals: &mut ReadTotals,
    report: &mut Report,
) -> Vec<Source> {
    // `kubectl get` wraps several objects in a list.
    if let Some(Value::List(items)) = manifest.get("items").map(|items| &items.value) {
        return items.iter().flat_map(|item| rule_files(file, item, totals, report)).collect();
    }
    let mut rule_files = Vec::new();
    let mut others = Vec::new();
    for entry in config_map_entries(manifest).iter().filter(|entry| !entry.key.starts_with('.')) {
        let Some(text) = entry.node.text() else {
            if entry.node.get("domain").is_some() || &*entry.key == "descriptors" {
                let cause = format!("{} must be text, as every entry of a ConfigMap is", quoted(&entry.key));
                report.errors.add(
                    file,
                    entry.key_span.fault(cause, "write `rules.yaml: |`, and indent the rules under it"),
                );
            }
            continue;
        };
        let source = embedded(file, &entry.node, text);
        match holds_rules(&source, totals) {
            Some(true) => rule_files.push(source),
            Some(false) => others.push(entry),
            None => {}
        }
    }
    for entry in others.into_iter().filter(|_| !rule_files.is_empty()) {
        let cause = format!("{} holds no rules, so it is not checked", quoted(&entry.key));
        let remedy = "do not mount it in the rule folder, where every file must be a rule file";
        report.warnings.add(file, entry.key_span.fault(cause, remedy));
    }
    rule_files
}

/// Empty for any other kind of manifest.
pub fn config_map_entries(manifest: &YamlNode) -> &[Pair] {
    let is_config_map = manifest.get("kind").and_then(YamlNode::text) == Some("ConfigMap");
    match manifest.get("data").map(|data| &data.value) {
        Some(Value::Map(entries)) if is_config_map => entries,
        _ => &[],
    }
}

pub fn embedded(file: &Source, node: &YamlNode, text: &str) -> Source {
    let written = file.text.get(node.span.start as usize..node.span.end as usize).unwrap_or_default();
    let style = written.split_whitespace().find(|word| !word.starts_with(['&', '!']));
    let embedding = if style.is_some_and(|style| style.starts_with('|')) {
        let indent = |line: &str| line.find(|it| it != ' ');
        let in_file = written.lines().skip(1).find_map(indent).unwrap_or(0);
        let indent = in_file.saturating_sub(text.lines().find_map(indent).unwrap_or(0));
        Embedding::Block { lines_before: node.span.line, indent }
    } else {
        Embedding::Quoted { line: node.span.line }
    };
    // The parser panics on some last lines that have no end.
    Source { name: file.name.clone(), text: format!("{}\n", text.trim_start_matches('\u{feff}')), embedding }
}

/// Rules with mistakes in them count, so that the mistakes are reported. `None` if it holds nothing.
fn holds_rules(source: &Source, totals: &mut ReadTotals) -> Option<bool> {
    // Other programs' settings have a `domain` too.
    let has_rule_words = ["rate_limit", "descriptor"].iter().any(|word| source.text.contains(word));
    let Ok(mut documents) = composer::parse(source, totals, &mut Vec::new()) else {
        let starts_rules = |line: &str| line.starts_with("domain:") || line.starts_with("descriptors:");
        return Some(has_rule_words && source.text.lines().any(starts_rules));
    };
    documents.retain(|document| !matches!(document.value, Value::Null));
    let is_rules = |document: &YamlNode| {
        let has_one_field = matches!(&document.value, Value::Map(fields) if fields.len() == 1);
        document.get("descriptors").is_some()
            || document.get("domain").is_some() && (has_rule_words || has_one_field)
    };
    (!documents.is_empty()).then(|| documents.iter().any(is_rules))
}
