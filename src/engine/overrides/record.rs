//! An override as it is stored, and the record of a write. Released formats never change.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Override, OverrideFields};
use crate::engine::clock::Moment;

const VERSION: &str = "1";

/// Starts a value that also has ended anchors. Others keep the first version.
const VERSION_WITH_ANCHORS: &str = "2 ";

/// How many writes stay on record.
pub const MAX_WRITES: u64 = 10_000;

/// A change to make. `None` removes the override.
pub type OverrideChange = (String, Option<Override>);

/// The newest that is known of an id. Of two records of one id, the one that was written later counts.
pub struct OverrideRecord {
    pub id: String,
    pub written: Moment,
    /// `1 <anchored> <JSON>`, or empty if it was removed. An `anchored` of 0 stands for `written`. If the id has had
    /// other anchors, `2 <JSON>⇥` comes first, with `[anchored, written, override]` for each.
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

impl AsRef<Override> for ActiveOverride {
    fn as_ref(&self) -> &Override {
        &self.definition
    }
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

/// The value of an override with no ended anchors.
pub fn encode(definition: &Override, anchored: Option<Moment>) -> String {
    format!("{VERSION} {} {}", anchored.unwrap_or_default().0, definition.fields.json())
}

/// Puts an id's ended anchors before its value.
pub(super) fn with_ended_anchors(ended: &[Arc<ActiveOverride>], value: String) -> String {
    if ended.is_empty() {
        return value;
    }
    let rows: Vec<_> = ended.iter().map(|it| (it.anchored.0, it.written.0, &it.definition.fields)).collect();
    format!("{VERSION_WITH_ANCHORS}{}\t{value}", serde_json::json!(rows))
}

/// Whether the value says that its id has no override.
pub fn is_removal(value: &str) -> bool {
    split_ended_anchors(value).1.is_empty()
}

/// The JSON of the ended anchors, and the rest of the value.
fn split_ended_anchors(value: &str) -> (&str, &str) {
    value.strip_prefix(VERSION_WITH_ANCHORS).and_then(|rest| rest.split_once('\t')).unwrap_or(("[]", value))
}

/// When the override's anchor was first written, and its JSON.
fn split(value: &str) -> Option<(u64, &str)> {
    let (_, value) = split_ended_anchors(value);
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

    /// The anchors that its id has had before, oldest first. Each has an `until`, and no id.
    pub(super) fn ended_anchors(&self) -> Vec<Arc<ActiveOverride>> {
        let rows: Vec<(u64, u64, OverrideFields)> =
            serde_json::from_str(split_ended_anchors(&self.value).0).unwrap_or_default();
        let decode = |(anchored, written, fields)| {
            let definition = Override::new(fields).ok().filter(|it| it.until().is_some())?;
            let id = String::new();
            Some(Arc::new(ActiveOverride {
                id,
                written: Moment(written),
                anchored: Moment(anchored),
                definition,
            }))
        };
        rows.into_iter().filter_map(decode).collect()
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
