//! The JSON Schema that gives editors completion.

use serde_json::{Map, Value, json};

use super::{
    fields::{DESCRIPTOR, DOCUMENT, FieldSlot, LIMIT, REPLACES, Shape, SpecField},
    request_fields::{FORWARD_AUTH, REQUESTS, ROUTE, TEMPLATE},
    test_fields::{CALL, TEST},
};
use crate::engine::algorithm::MAX_LIMIT;
use crate::engine::rules::{
    builder::{MAX_LIMITS_PER_RULE, MAX_PLANS_PER_RULE},
    requests::{MAX_ROUTES, MAX_TEMPLATES},
};

pub fn schema() -> String {
    let mut schema = object(&DOCUMENT);
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["title"] = json!("ratelimitd rules");
    schema["definitions"] =
        json!({"descriptor": object(&DESCRIPTOR), "limit": object(&LIMIT), "replaces": object(&REPLACES)});
    schema["definitions"]["route"] = object(&ROUTE);
    schema["definitions"]["template"] = json!({"anyOf": [{"type": "string"}, object(&TEMPLATE)]});
    schema["definitions"]["test"] = object(&TEST);
    schema["definitions"]["call"] = object(&CALL);
    for (list, item) in [("/properties/tests", "test"), ("/definitions/test/properties/calls", "call")] {
        let list = schema.pointer_mut(list).expect("the tables have both lists");
        (list["type"], list["minItems"]) = (json!("array"), json!(1));
        list["items"] = json!({"$ref": format!("#/definitions/{item}")});
    }
    let overrides = &mut schema["definitions"]["test"]["properties"]["overrides"];
    overrides["type"] = json!("array");
    overrides["items"] = json!({"type": "object"});
    schema.sort_all_objects();
    format!("{schema:#}\n")
}

fn object<S>(shape: &Shape<S>) -> Value {
    let properties: Map<_, _> =
        shape.fields.iter().map(|field| (field.name.to_owned(), property(field))).collect();
    json!({"type": "object", "properties": properties, "required": shape.required, "additionalProperties": false})
}

fn property<S>(field: &SpecField<S>) -> Value {
    let definition = |name: &str| json!({"$ref": format!("#/definitions/{name}")});
    let list_of = |name| json!({"type": ["array", "null"], "items": definition(name)});
    let limits = || json!({"type": "array", "items": definition("limit"), "maxItems": MAX_LIMITS_PER_RULE});
    let patterns = || {
        let scalar = json!({"type": ["string", "number", "boolean"]});
        json!({"anyOf": [scalar, {"type": "array", "items": scalar, "minItems": 1}]})
    };
    let mut property = match field.slot {
        // A scalar keeps its text, whatever it looks like.
        FieldSlot::Text(_) => json!({"type": ["string", "number", "boolean", "null"]}),
        FieldSlot::Name(_) => json!({"type": ["string", "number"]}),
        FieldSlot::Word(_, words) => {
            json!({"anyOf": [{"enum": words()}, {"type": "string", "pattern": any_case(&words())}]})
        }
        FieldSlot::Texts(_) | FieldSlot::PlainTemplates(_) => {
            json!({"type": ["string", "array"], "items": {"type": "string"}, "minItems": 1})
        }
        FieldSlot::TextMap(_) => {
            json!({"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}})
        }
        FieldSlot::Keys(_) => json!({"type": ["string", "array"], "items": {"type": "string"}}),
        FieldSlot::Number(_, (least, most)) => {
            json!({"type": ["integer", "string"], "minimum": least, "maximum": most, "pattern": "^[0-9]"})
        }
        FieldSlot::Cost(_) => {
            let number = |kind| json!({"type": [kind, "string"], "minimum": 0, "maximum": MAX_LIMIT, "pattern": "^[0-9]"});
            let weights =
                json!({"type": "object", "additionalProperties": number("number"), "minProperties": 1});
            json!({"anyOf": [number("integer"), weights]})
        }
        FieldSlot::Numbers(_, (least, most)) => {
            let number = json!({"type": "integer", "minimum": least, "maximum": most});
            json!({"anyOf": [number, {"type": "array", "items": number}]})
        }
        FieldSlot::Flag(_) => json!({"type": "boolean"}),
        FieldSlot::Metadata(_) => json!({"type": ["object", "null"]}),
        FieldSlot::Rules(_) => list_of("descriptor"),
        FieldSlot::Limit(_) => json!({"anyOf": [definition("limit"), {"type": "null"}]}),
        FieldSlot::Limits(_) => limits(),
        FieldSlot::Plans(_) => {
            json!({"type": ["object", "null"], "additionalProperties": limits(), "maxProperties": MAX_PLANS_PER_RULE})
        }
        FieldSlot::Replaces(_) => list_of("replaces"),
        FieldSlot::ForwardAuth(_) => object(&FORWARD_AUTH),
        FieldSlot::Requests(_) => object(&REQUESTS),
        FieldSlot::Routes(_) => {
            json!({"type": ["array", "null"], "items": definition("route"), "maxItems": MAX_ROUTES})
        }
        FieldSlot::Templates(_) => {
            let list = json!({"type": ["array", "null"], "items": definition("template"), "maxItems": MAX_TEMPLATES});
            json!({"anyOf": [definition("template"), list]})
        }
        FieldSlot::Patterns(_) => patterns(),
        FieldSlot::When(_) => {
            json!({"type": "object", "additionalProperties": patterns(), "minProperties": 1})
        }
        FieldSlot::Ignored => json!({}),
    };
    property["description"] = json!(field.help);
    property
}

/// A schema's patterns have no flag for this.
fn any_case(words: &[&str]) -> String {
    let either = |letter: char| format!("[{letter}{}]", letter.to_ascii_uppercase());
    let words: Vec<String> = words.iter().map(|word| word.chars().map(either).collect()).collect();
    format!("^({})$", words.join("|"))
}
