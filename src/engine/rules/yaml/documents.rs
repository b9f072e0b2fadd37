//! YAML or JSON that holds no rules, read with the positions and the bounds that rule files have.

use super::{
    ReadTotals, composer, decode, manifest,
    node::{Value, YamlNode},
};
use crate::engine::rules::problem::{Problems, Source};

pub struct YamlFile {
    pub source: Source,
    pub documents: Vec<YamlNode>,
}

impl YamlFile {
    /// The file, and then each YAML or JSON file in its ConfigMaps.
    pub fn read(name: &str, bytes: &[u8]) -> Result<Vec<Self>, Problems> {
        let text = decode(bytes).map_err(|fault| Problems::error(&Source::named(name), fault))?;
        let mut totals = ReadTotals::default();
        let file = Self::parse(Source { text, ..Source::named(name) }, &mut totals)?;
        let embedded: Vec<_> =
            file.documents.iter().flat_map(|it| embedded_files(&file.source, it)).collect();
        let embedded = embedded.into_iter().map(|source| Self::parse(source, &mut totals));
        [Ok(file)].into_iter().chain(embedded).collect()
    }

    fn parse(source: Source, totals: &mut ReadTotals) -> Result<Self, Problems> {
        match composer::parse(&source, totals, &mut Vec::new()) {
            Ok(documents) => Ok(Self { source, documents }),
            Err(fault) => Err(Problems::error(&source, fault)),
        }
    }
}

fn embedded_files(file: &Source, object: &YamlNode) -> Vec<Source> {
    if let Some(Value::List(items)) = object.get("items").map(|items| &items.value) {
        return items.iter().flat_map(|item| embedded_files(file, item)).collect();
    }
    let files = manifest::config_map_entries(object)
        .iter()
        .filter(|entry| [".yaml", ".yml", ".json"].iter().any(|extension| entry.key.ends_with(extension)));
    files.filter_map(|entry| Some(manifest::embedded(file, &entry.node, entry.node.text()?))).collect()
}
