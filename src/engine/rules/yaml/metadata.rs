//! A rule's `metadata`: the one place where a scalar's type, not its text, is what counts.

use super::{
    node::{Pair, Value, YamlNode},
    scalar,
};
use crate::engine::rules::{Metadata, MetadataValue};

pub fn to_metadata(pairs: &[Pair]) -> Metadata {
    pairs.iter().map(|pair| (pair.key.to_string(), to_value(&pair.node))).collect()
}

fn to_value(node: &YamlNode) -> MetadataValue {
    match &node.value {
        Value::Null => MetadataValue::Null,
        Value::Scalar { text, plain } => {
            plain.then(|| typed(text)).flatten().unwrap_or_else(|| MetadataValue::Text(text.to_string()))
        }
        Value::List(nodes) => MetadataValue::List(nodes.iter().map(to_value).collect()),
        Value::Map(pairs) => MetadataValue::Map(to_metadata(pairs)),
    }
}

/// Infinity and NaN stay text, since JSON cannot hold them.
fn typed(text: &str) -> Option<MetadataValue> {
    if let Some(boolean) = scalar::boolean(text) {
        return Some(MetadataValue::Boolean(boolean));
    }
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    // With a space it could be a whole document, which would be parsed past all of our limits.
    let is_word = !text.contains(char::is_whitespace);
    let number = match is_word.then(|| serde_yaml::from_str::<f64>(text)) {
        Some(Ok(number)) if !scalar::is_octal(text) => number,
        // YAML 1.1's `1_000` and `010`.
        _ => scalar::whole_number(text)? as f64,
    };
    number.is_finite().then_some(MetadataValue::Number(number))
}
