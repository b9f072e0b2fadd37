//! A rule's `metadata`, which we only pass on to Envoy.

use std::collections::BTreeMap;

pub type Metadata = BTreeMap<String, MetadataValue>;

#[derive(Clone, Debug, PartialEq)]
pub enum MetadataValue {
    Null,
    Boolean(bool),
    Number(f64),
    Text(String),
    List(Vec<Self>),
    Map(Metadata),
}
