//! Rule files: from bytes to a node tree, and from that to specs.

mod composer;
mod documents;
mod fields;
pub mod foreign;
mod manifest;
mod map;
mod metadata;
mod node;
mod reader;
mod request_fields;
mod request_reader;
mod scalar;
mod schema;
mod syntax;
mod test_fields;
mod test_reader;

pub use composer::ReadTotals;
pub use documents::YamlFile;
pub use node::{Value as YamlValue, YamlNode};
pub use schema::schema;
pub use test_reader::read_tests;

use super::{
    builder::Builder,
    problem::{Fault, Report, Source, Span},
};

/// Returns whether the file has a Kubernetes manifest.
pub fn load(name: &str, bytes: &[u8], totals: &mut ReadTotals, builder: &mut Builder) -> bool {
    let Some(source) = open(name, bytes, &mut builder.report) else { return false };
    if let Some(fault) = foreign::fault(&source) {
        builder.report.errors.add(&source, fault);
        return false;
    }
    let mut has_manifest = false;
    for document in parse(&source, totals, &mut builder.report) {
        if manifest::is_manifest(&document) {
            has_manifest = true;
            for entry in manifest::rule_files(&source, &document, totals, &mut builder.report) {
                for document in parse(&entry, totals, &mut builder.report) {
                    add(&entry, document, builder);
                }
            }
        } else {
            add(&source, document, builder);
        }
    }
    has_manifest
}

fn open(name: &str, bytes: &[u8], report: &mut Report) -> Option<Source> {
    let text = decode(bytes).map_err(|fault| report.errors.add(&Source::named(name), fault)).ok()?;
    Some(Source { text, ..Source::named(name) })
}

fn parse(source: &Source, totals: &mut ReadTotals, report: &mut Report) -> Vec<YamlNode> {
    let mut warnings = Vec::new();
    let documents = composer::parse(source, totals, &mut warnings);
    warnings.into_iter().for_each(|warning| report.warnings.add(source, warning));
    documents.map_err(|fault| report.errors.add(source, fault)).unwrap_or_default()
}

fn add(source: &Source, document: YamlNode, builder: &mut Builder) {
    // Tests name their domain without defining it.
    let is_only_tests = document.get("tests").is_some()
        && ["descriptors", "requests"].into_iter().all(|field| document.get(field).is_none());
    let spec = reader::SpecReader::new(source, &mut builder.report).document(&document);
    // Freed first, so that the nodes and the tree are never held together.
    drop(document);
    if let Some(spec) = spec.filter(|_| !is_only_tests) {
        builder.add(source, spec);
    }
}

/// The parser would refuse the same input, but without a line.
fn decode(bytes: &[u8]) -> Result<String, Fault> {
    let at = |offset: usize| {
        let breaks = bytes[..offset].iter().filter(|byte| **byte == b'\n').count();
        Span { line: breaks as u32 + 1, ..Span::default() }
    };
    let text = str::from_utf8(bytes).map_err(|error| {
        let remedy = "save it as UTF-8, or move it out of the rule folder if it holds no rules";
        at(error.valid_up_to()).fault("this file is not UTF-8 text", remedy)
    })?;
    let is_refused = |character: char| match character {
        '\t' | '\n' | '\r' | '\u{85}' => false,
        '\u{fffe}' | '\u{ffff}' => true,
        _ => character.is_control(),
    };
    if let Some((offset, character)) = text.char_indices().find(|(_, character)| is_refused(*character)) {
        let cause = format!("YAML does not allow the control character U+{:04X}", u32::from(character));
        return Err(at(offset).fault(cause, "remove it, and save the file as UTF-8"));
    }
    // The parser panics on some last lines that have no end.
    let line_end = if text.ends_with('\n') { "" } else { "\n" };
    Ok([text.trim_start_matches('\u{feff}'), line_end].concat())
}
