//! Reads the kinds of values that only `requests` has.

use super::{
    node::{Pair, Value, YamlNode},
    reader::{SpecReader, mismatch, text, texts},
    request_fields::TEMPLATE,
};
use crate::engine::rules::{
    problem::{Fault, Source},
    spec::{At, CostSpec, PatternMap, Patterns, TemplateSpec},
};

impl SpecReader<'_> {
    /// One template or a list, in which each is a text or a map.
    pub(super) fn templates(&mut self, node: &YamlNode) -> Result<Vec<TemplateSpec>, Fault> {
        let nodes = if let Value::List(nodes) = &node.value { nodes } else { std::slice::from_ref(node) };
        let mut specs = Vec::with_capacity(nodes.len());
        for node in nodes {
            if matches!(node.value, Value::Map(_)) {
                refuse_rule(node)?;
                specs.extend(
                    self.map(&TEMPLATE, node.clone(), |span| TemplateSpec { span, ..Default::default() }),
                );
            } else {
                specs.push(text("descriptors", node)?.into());
            }
        }
        let plain = nodes.iter().filter_map(|node| text("descriptors", node).ok());
        refuse_cut_descriptor(self.source, &plain.collect::<Vec<_>>())?;
        Ok(specs)
    }

    pub(super) fn cost(&mut self, name: &str, node: &YamlNode) -> Result<At<CostSpec>, Fault> {
        let value = match &node.value {
            Value::Map(pairs) => CostSpec::Sum(pairs.iter().map(weight).collect::<Result<_, _>>()?),
            _ => CostSpec::Fixed(self.number(name, node)?.value),
        };
        Ok(At { value, span: node.span })
    }
}

fn weight(pair: &Pair) -> Result<(At<String>, At<f64>), Fault> {
    let number = text(&pair.key, &pair.node).ok().and_then(|text| text.trim().replace('_', "").parse().ok());
    let remedy = "write a weight with a point, such as 2.5, and a field's whole path as one key, such as body.max_tokens";
    let value = number.ok_or_else(|| mismatch(&pair.key, &pair.node, "a number", remedy))?;
    Ok((pair.name(), At { value, span: pair.node.span }))
}

/// Both are called `descriptors`, so rules are easily indented into `requests`.
fn refuse_rule(node: &YamlNode) -> Result<(), Fault> {
    if node.get("key").is_none() {
        return Ok(());
    }
    let remedy = r#"rules go under `descriptors` at the top of the file; here, write "user={header.x-user}""#;
    Err(node.span.fault("this is a rule, but `requests` takes templates", remedy))
}

pub const QUOTE_IT: &str = "put a descriptor that has a comma in quotes, as in 'tier=free,user=ada'";

/// `[tier=free,user=ada]` is a list of two, which is seldom what was meant.
pub fn refuse_cut_descriptor(source: &Source, texts: &[At<String>]) -> Result<(), Fault> {
    let is_cut = |[a, b]: &&[At<String>; 2]| {
        b.span.start == a.span.end + 1 && !source.text[..a.span.end as usize].ends_with(['"', '\''])
    };
    let Some([cut, _]) = texts.array_windows().find(is_cut) else { return Ok(()) };
    let remedy = format!("{QUOTE_IT}; put a space after a comma between descriptors");
    Err(cut.span.fault("this comma ends the descriptor", remedy))
}

/// One pattern or a list. None may be empty: read as absent, it would make its route match every request.
pub fn patterns(pair: &Pair) -> Result<Patterns, Fault> {
    let is_null = matches!(pair.node.value, Value::Null);
    let patterns = if is_null { Vec::new() } else { texts(&pair.key, &pair.node)? };
    if is_null || patterns.iter().any(|pattern| pattern.trim().is_empty()) {
        return Err(pair.key_span.fault(format!("`{}` is empty", pair.key), "fill it, or remove it"));
    }
    Ok(patterns.into_iter().map(|At { value, span }| At { value: value.trim().to_owned(), span }).collect())
}

pub fn name(pair: &Pair) -> Result<At<String>, Fault> {
    if matches!(pair.node.value, Value::List(_)) {
        return Err(mismatch(&pair.key, &pair.node, "text", "give one name"));
    }
    Ok(patterns(pair)?.remove(0))
}

pub fn when(node: &YamlNode) -> Result<PatternMap, Fault> {
    let remedy = "write it as `when: {header.x-plan: free}`";
    let Value::Map(pairs) = &node.value else { return Err(mismatch("when", node, "a map", remedy)) };
    if pairs.is_empty() {
        return Err(node.span.fault("`when` is empty", remedy));
    }
    let condition = |pair: &Pair| Ok((pair.name(), patterns(pair)?));
    pairs.iter().map(condition).collect()
}
