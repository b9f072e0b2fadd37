//! `--descriptor`: how a line becomes a call.

use std::convert::Infallible;

use bytes::{Buf, Bytes};

use super::{
    LogRecord,
    field::{LogField, STANDARD},
    row::LogRow,
};
use crate::engine::descriptor::{Descriptor, Entry, Piece, Request, Template, TemplateEntries};

/// A value that is a field's name, whose braces may have been forgotten.
pub fn bare_field(template: &Template) -> Option<&'static str> {
    STANDARD.iter().map(|(name, _)| *name).find(|name| template.constants().any(|text| text == *name))
}

/// All of a replay's descriptors.
pub struct Templates {
    domain: Bytes,
    descriptors: Vec<TemplateEntries<LogField>>,
    /// The fields that are not standard, and so must be a JSON log's own.
    pub(super) own_names: Vec<String>,
}

impl Templates {
    pub fn new(domain: &str, templates: &[Template], trusted_hops: usize) -> Self {
        let mut own_names = Vec::new();
        let mut look_up = |name: &str| {
            Ok::<_, Infallible>(LogField::standard(name, trusted_hops).unwrap_or_else(|| {
                own_names.push(name.to_owned());
                LogField::Named(own_names.len() - 1)
            }))
        };
        let descriptors = templates.iter().flat_map(|template| template.resolve(&mut look_up)).collect();
        Self { domain: domain.to_owned().into(), descriptors, own_names }
    }

    pub(super) fn count(&self) -> usize {
        self.descriptors.len()
    }

    /// For each descriptor, whether the row has all its fields; if so, its values, each after its
    /// length. Those that are the same on every line take no room.
    pub(super) fn encode(&self, row: &LogRow, output: &mut Vec<u8>, left_out: &mut [u64]) {
        for (entries, left_out) in self.descriptors.iter().zip(left_out) {
            let start = output.len();
            output.push(1);
            let mut values = entries.iter().map(|(_, value)| value).filter(|value| constant(value).is_none());
            if values.try_for_each(|value| encode_value(value, row, output)).is_none() {
                output.truncate(start);
                output.push(0);
                *left_out += 1;
            }
        }
    }

    /// The call for what [`Self::encode`] wrote. It may have no descriptors.
    pub fn request(&self, record: LogRecord) -> Request {
        let hits_addend = record.hits;
        let mut values = Bytes::from(record.values);
        let mut descriptor = |entries: &TemplateEntries<LogField>| {
            let is_present = values.get_u8() == 1;
            let entry = |(key, value): &(Bytes, Vec<_>)| Entry {
                key: key.clone(),
                value: constant(value).cloned().unwrap_or_else(|| {
                    let length = values.get_u32_le();
                    values.split_to(length as usize)
                }),
            };
            is_present.then(|| Descriptor {
                entries: entries.iter().map(entry).collect(),
                hits_addend,
                ..Descriptor::default()
            })
        };
        let descriptors = self.descriptors.iter().filter_map(&mut descriptor).collect();
        Request { domain: self.domain.clone(), descriptors, ..Request::default() }
    }
}

fn constant<F>(value: &[Piece<F>]) -> Option<&Bytes> {
    if let [Piece::Text(text)] = value { Some(text) } else { None }
}

fn encode_value(value: &[Piece<LogField>], row: &LogRow, output: &mut Vec<u8>) -> Option<()> {
    const LENGTH: usize = size_of::<u32>();
    output.extend_from_slice(&[0; LENGTH]);
    let start = output.len();
    for piece in value {
        output.extend_from_slice(match piece {
            Piece::Text(text) => text,
            Piece::Field(field) => field.of(row)?,
        });
    }
    let length = u32::try_from(output.len() - start).ok()?;
    output[start - LENGTH..start].copy_from_slice(&length.to_le_bytes());
    Some(())
}
