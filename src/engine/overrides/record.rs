//! An override as it is stored, and the record of a write. Released formats never change.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Override;
use crate::engine::clock::Moment;

const VERSION: &str = "1";

/// How many writes stay on record.
pub const MAX_WRITES: u64 = 10_000;

/// A change to make. `None` removes the override.
pub type OverrideChange = (String, Option<Override>);

/// The newest that is known of an id. Of two records of one id, the one that was written later counts.
pub struct OverrideRecord {
    pub id: String,
    pub written: Moment,
    /// `1 <anchored> <JSON>`, or empty if it was removed. An `anchored` of 0 stands for `written`.
    pub value: String,
}

#[derive(Debug)]
pub struct ActiveOverride {
    pub id: String,
    pub written: Moment,
    /// When its anchor was first written.
    pub anchored: Moment,
    pub definition: Override,
}

#[derive(Serialize, Deserialize)]
pub struct OverrideWrite {
    pub time: jiff::Timestamp,
    pub id: String,
    /// The name of the token that it was made with.
    pub token: Option<String>,
    pub old: Option<Value>,
    pub new: Option<Value>,
}

pub fn encode(definition: &Override, anchored: Option<Moment>) -> String {
    format!("{VERSION} {} {}", anchored.unwrap_or_default().0, definition.fields.json())
}

fn split(value: &str) -> Option<(u64, &str)> {
    let (anchored, json) = value.strip_prefix(VERSION)?.strip_prefix(' ')?.split_once(' ')?;
    Some((anchored.parse().ok()?, json))
}

impl OverrideRecord {
    /// `None` if it is a removal, or if a later release wrote it.
    pub fn decode(&self) -> Option<Arc<ActiveOverride>> {
        let (anchored, json) = split(&self.value)?;
        Some(Arc::new(ActiveOverride {
            id: self.id.clone(),
            written: self.written,
            anchored: if anchored == 0 { self.written } else { Moment(anchored) },
            definition: Override::from_json(json).ok()?,
        }))
    }
}

impl OverrideWrite {
    /// From five lines: the time in microseconds, the id, the token's name, the old value and the new.
    pub fn decode(text: &str) -> Option<Self> {
        let [time, id, token, old, new] = text.split('\n').collect::<Vec<_>>().try_into().ok()?;
        let json = |value| serde_json::from_str(split(value)?.1).ok();
        Some(Self {
            time: Moment(time.parse().ok()?).to_timestamp(),
            id: id.to_owned(),
            token: (!token.is_empty()).then(|| token.to_owned()),
            old: json(old),
            new: json(new),
        })
    }
}
