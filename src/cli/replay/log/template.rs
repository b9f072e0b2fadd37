//! `--descriptor`: how a line becomes a call.

use std::{collections::BTreeSet, convert::Infallible};

use bytes::{Buf, Bytes};

use super::{
    LogRecord,
    field::{LogField, STANDARD},
    row::LogRow,
};
use crate::engine::{
    descriptor::{Descriptor, Entry, Piece, Request, Template, TemplateEntries, notation},
    requests::{ALL_FIELDS, HttpRequest, REQUEST_KEY, Requests, key},
    rules::{Domain, Rule},
};

/// A log has the name of Basic authentication by itself, where a gateway sends the whole header.
const USER: &str = "user";

/// What to take from each line for these blocks: one entry for each field that a gateway would send.
pub fn request_fields<'a>(blocks: impl Iterator<Item = (Domain<'a>, &'a Requests)>) -> Vec<Template> {
    let mut keys = BTreeSet::new();
    for (domain, requests) in blocks {
        let reserves = |rule: &Rule| rule.all_limits().any(|limit| limit.reserves());
        let is_settled = requests.has_costs_from_response()
            || requests
                .all_templates()
                .any(|template| domain.reach(&template.entries).into_iter().any(reserves));
        keys.extend(is_settled.then_some(key::STATUS));
        let has_user = requests.fields().any(|field| field.name() == USER);
        let has_header = requests.fields().any(|field| field.name() == key::AUTHORIZATION);
        keys.extend(requests.needed_keys().filter(|it| *it != key::AUTHORIZATION || has_header));
        keys.extend(has_user.then_some(USER));
    }
    // In reverse, the user comes before a header that the log may have blanked out.
    let template = |key: &str| {
        let field = match key {
            key::REMOTE_ADDRESS => "client_ip",
            key::STATUS => "status",
            _ => key,
        };
        format!("{}={{{field}}}", notation::write_text(key.as_bytes()).replace('=', r"\=")).parse().ok()
    };
    keys.into_iter().rev().filter_map(template).collect()
}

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
    /// Whether the descriptors are the [`request_fields`] of one request.
    pub is_request: bool,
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
        Self { domain: domain.to_owned().into(), descriptors, own_names, is_request: false }
    }

    /// Each line becomes the request that a gateway would send, for the rules to make descriptors of.
    pub fn of_request(domain: &str, fields: &[Template], trusted_hops: usize) -> Self {
        Self { is_request: true, ..Self::new(domain, fields, trusted_hops) }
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
        let mut read_entries = |template: &TemplateEntries<LogField>, entries: &mut Vec<Entry>| {
            let is_present = values.get_u8() == 1;
            for (key, value) in template.iter().filter(|_| is_present) {
                let value = constant(value).cloned().unwrap_or_else(|| {
                    let length = values.get_u32_le();
                    values.split_to(length as usize)
                });
                entries.push(Entry { key: key.clone(), value });
            }
        };
        let mut descriptors = Vec::with_capacity(if self.is_request { 1 } else { self.descriptors.len() });
        if self.is_request {
            let mut entries = Vec::with_capacity(1 + self.descriptors.len());
            entries.push(Entry { key: REQUEST_KEY.into(), value: ALL_FIELDS.into() });
            for template in &self.descriptors {
                read_entries(template, &mut entries);
            }
            if let Some(user) = entries.iter_mut().find(|entry| entry.key == USER) {
                let value = HttpRequest::basic_credentials(&user.value).into();
                *user = Entry { key: key::AUTHORIZATION.into(), value };
            }
            descriptors.push(Descriptor { entries, hits_addend, ..Descriptor::default() });
        } else {
            for template in &self.descriptors {
                let mut entries = Vec::with_capacity(template.len());
                read_entries(template, &mut entries);
                if !entries.is_empty() {
                    descriptors.push(Descriptor { entries, hits_addend, ..Descriptor::default() });
                }
            }
        }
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
