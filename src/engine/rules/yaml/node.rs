//! YAML as a tree that keeps positions and the text of scalars.

use std::rc::Rc;

use crate::engine::rules::{problem::Span, spec::At};

/// Cloning one shares its contents.
#[derive(Clone, Default)]
pub struct YamlNode {
    pub span: Span,
    pub value: Value,
}

#[derive(Clone, Default)]
pub enum Value {
    #[default]
    Null,
    /// Only a `plain` one, neither quoted nor tagged as text, can stand for a number or boolean.
    Scalar {
        text: Rc<str>,
        plain: bool,
    },
    List(Rc<[YamlNode]>),
    Map(Rc<[Pair]>),
}

#[derive(Clone)]
pub struct Pair {
    pub key: Rc<str>,
    pub key_span: Span,
    pub node: YamlNode,
}

impl Pair {
    /// Its key, for a map whose keys are the user's own.
    pub fn name(&self) -> At<String> {
        At { value: self.key.to_string(), span: self.key_span }
    }
}

impl YamlNode {
    /// A field of a map.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Value::Map(pairs) = &self.value else { return None };
        pairs.iter().find(|pair| &*pair.key == key).map(|pair| &pair.node)
    }

    pub fn text(&self) -> Option<&str> {
        if let Value::Scalar { text, .. } = &self.value { Some(text) } else { None }
    }
}
