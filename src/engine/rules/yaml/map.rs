//! Makes a map of its keys and values, and merges in what `<<` names.

use foldhash::{HashSet, HashSetExt};

use super::node::{Pair, Value, YamlNode};
use crate::engine::rules::problem::{Fault, quoted};

/// A map's own keys win over merged ones, and an earlier merged map over a later one.
pub fn compose(keys_and_values: &[YamlNode], warnings: &mut Vec<Fault>) -> Result<Value, Fault> {
    let mut pairs = Vec::with_capacity(keys_and_values.len() / 2);
    let mut keys = HashSet::with_capacity(pairs.capacity());
    let mut merged = Vec::new();
    for [key, node] in keys_and_values.as_chunks().0 {
        match &key.value {
            Value::Scalar { text, plain: true } if &**text == "<<" => {
                let more = merged_pairs(node)?;
                if let Some(pair) = more.iter().find(|pair| keys.contains(&pair.key)) {
                    let name = quoted(&pair.key);
                    let cause =
                        format!("the {name} above wins here, but envoyproxy/ratelimit takes this one's");
                    warnings.push(key.span.fault(cause, "put `<<` first"));
                }
                merged.extend(more);
            }
            Value::Scalar { text, .. } if keys.insert(text) => {
                pairs.push(Pair { key: text.clone(), key_span: key.span, node: node.clone() });
            }
            Value::Scalar { text, .. } => {
                let remedy = "remove one; a new descriptor starts with `- `, and a new domain with `---`";
                return Err(key.span.fault(format!("{} is given twice", quoted(text)), remedy));
            }
            _ => {
                let remedy = "quote it; if this file is a template, render it first";
                return Err(key.span.fault("a field's name must be text", remedy));
            }
        }
    }
    complete_limit(&mut pairs, &merged);
    pairs.extend(merged.into_iter().filter(|pair| keys.insert(&pair.key)).cloned());
    Ok(Value::Map(pairs.into()))
}

fn merged_pairs(node: &YamlNode) -> Result<Vec<&Pair>, Fault> {
    let maps = match &node.value {
        Value::List(nodes) => nodes,
        _ => std::slice::from_ref(node),
    };
    let mut pairs = Vec::new();
    for map in maps {
        let Value::Map(more) = &map.value else {
            return Err(map
                .span
                .fault("`<<` merges only maps", "give it an alias of a map, or a list of those"));
        };
        pairs.extend(more.iter());
    }
    Ok(pairs)
}

/// The Go service lays a descriptor's own `rate_limit` over the merged one, so its files may state
/// only the unit or only the number. A limit that is whole replaces the merged one, as YAML has it.
fn complete_limit(own: &mut [Pair], merged: &[&Pair]) {
    let is_limit = |pair: &Pair| &*pair.key == "rate_limit";
    if let Some(Value::Map(base)) = merged.iter().find(|pair| is_limit(pair)).map(|pair| &pair.node.value)
        && let Some(Value::Map(limit)) =
            own.iter_mut().find(|pair| is_limit(pair)).map(|pair| &mut pair.node.value)
    {
        let own_keys: HashSet<_> = limit.iter().map(|pair| &*pair.key).collect();
        let is_whole = own_keys.contains("unlimited")
            || own_keys.contains("unit") && own_keys.contains("requests_per_unit");
        if !is_whole {
            let inherited = base.iter().filter(|pair| !own_keys.contains(&*pair.key));
            *limit = limit.iter().chain(inherited).cloned().collect();
        }
    }
}
