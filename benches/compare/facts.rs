//! What a service was seen to do, as named values, and where two services disagree.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

#[derive(Default)]
pub struct Facts(BTreeMap<(String, String), String>);

pub struct Difference {
    /// What kind of thing differs, such as `answer.statuses.code`. Differences are grouped by this.
    pub kind: String,
    /// Which one of that kind.
    pub item: String,
    pub go: Option<String>,
    pub ours: Option<String>,
    /// What was being done.
    pub occasion: String,
}

impl Facts {
    pub fn add(&mut self, kind: impl ToString, item: impl ToString, value: impl ToString) {
        self.0.insert((kind.to_string(), item.to_string()), value.to_string());
    }

    /// One fact for each leaf. Its item is its places in the lists on the way.
    pub fn add_json(&mut self, kind: &str, item: &str, value: &Value) {
        match value {
            Value::Object(fields) if !fields.is_empty() => {
                fields.iter().for_each(|(name, value)| self.add_json(&format!("{kind}.{name}"), item, value));
            }
            Value::Array(values) if !values.is_empty() => {
                values
                    .iter()
                    .zip(0..)
                    .for_each(|(value, at)| self.add_json(kind, &format!("{item}[{at}]"), value));
            }
            // JSON has one kind of number, however it is written.
            Value::Number(number) => self.add(kind, item, number.as_f64().unwrap_or(f64::NAN)),
            leaf => self.add(kind, item, leaf),
        }
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }
}

/// The outcome of a scenario.
#[derive(Default)]
pub struct Findings {
    pub agreed: usize,
    pub differences: Vec<Difference>,
}

impl Findings {
    pub fn compare(&mut self, occasion: &str, Facts(go): &Facts, Facts(ours): &Facts) {
        for name in go.keys().chain(ours.keys()).collect::<BTreeSet<_>>() {
            let go = go.get(name).cloned();
            let ours = ours.get(name).cloned();
            if go == ours {
                self.agreed += 1;
            } else {
                let (kind, item) = name.clone();
                self.differences.push(Difference { kind, item, go, ours, occasion: occasion.into() });
            }
        }
    }
}
