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
mod recent_texts;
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

use std::sync::Arc;

use super::{
    problem::{Fault, Report, Source, Span},
    spec::DomainSpec,
};

/// What a rule file holds.
#[derive(Default)]
pub struct FileSpecs {
    pub documents: Vec<(Arc<Source>, DomainSpec)>,
    pub has_manifest: bool,
}

pub fn read(name: &str, bytes: &[u8], totals: &mut ReadTotals, report: &mut Report) -> FileSpecs {
    let mut specs = FileSpecs::default();
    let Some(source) = open(name, bytes, report).map(Arc::new) else { return specs };
    if let Some(fault) = foreign::fault(&source) {
        report.errors.add(&source, fault);
        return specs;
    }
    for document in parse(&source, totals, report) {
        if manifest::is_manifest(&document) {
            specs.has_manifest = true;
            for entry in manifest::rule_files(&source, &document, totals, report).into_iter().map(Arc::new) {
                for document in parse(&entry, totals, report) {
                    specs.add(&entry, document, report);
                }
            }
        } else {
            specs.add(&source, document, report);
        }
    }
    specs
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

impl FileSpecs {
    fn add(&mut self, source: &Arc<Source>, document: YamlNode, report: &mut Report) {
        // Tests name their domain without defining it.
        let is_only_tests = document.get("tests").is_some()
            && ["descriptors", "requests"].into_iter().all(|field| document.get(field).is_none());
        let spec = reader::SpecReader::new(source, report).document(document);
        self.documents.extend(spec.filter(|_| !is_only_tests).map(|spec| (source.clone(), spec)));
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
