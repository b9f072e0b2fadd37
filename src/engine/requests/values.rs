//! The values that one request gives to a domain's fields, and the templates filled with them.

use std::{borrow::Cow, cell::OnceCell};

use bytes::BytesMut;
use smallvec::SmallVec;

use super::{Field, FieldId, LeftOut, RequestTemplate, Source, apply::TooLarge, sent::SentRequest};
use crate::engine::descriptor::{Descriptor, Entry, Piece};

const UNREADABLE: &[u8] = b"(unreadable)";

/// One request's value of each field, which is read when it is first asked for.
pub(super) struct FieldValues<'f, 'a> {
    fields: &'f [Field],
    pub request: SentRequest<'a>,
    /// Whether the gateway could not read the body, so that its fields may have any values.
    pub has_unreadable_body: bool,
    values: SmallVec<[OnceCell<Value<'a>>; 8]>,
}

type Value<'a> = Option<Cow<'a, [u8]>>;

impl<'f, 'a> FieldValues<'f, 'a> {
    pub fn new(fields: &'f [Field], request: &'a Descriptor) -> Self {
        let values = fields.iter().map(|_| OnceCell::new()).collect();
        let request = SentRequest::new(request);
        let has_unreadable_body =
            fields.iter().any(|it| it.source() == Source::Body) && request.has_unreadable_body();
        Self { fields, request, has_unreadable_body, values }
    }

    pub fn get(&self, field: FieldId) -> Option<&[u8]> {
        self.values[field.0].get_or_init(|| self.fields[field.0].read(&self.request)).as_deref()
    }

    pub fn is_unreadable(&self, field: FieldId) -> bool {
        self.has_unreadable_body && self.fields[field.0].source() == Source::Body
    }

    /// Requests whose bodies cannot be read share one value, since with none they would not be counted.
    fn in_template(&self, field: FieldId) -> Option<&[u8]> {
        self.get(field).or_else(|| self.is_unreadable(field).then_some(UNREADABLE))
    }

    pub fn left_out(&self, template: &RequestTemplate) -> Option<LeftOut<'f>> {
        if let Some(present) = template.unless.iter().find(|&&field| self.get(field).is_some()) {
            return Some(LeftOut::Has(&self.fields[present.0]));
        }
        let absent = template.fields().find(|&field| self.in_template(field).is_none())?;
        Some(LeftOut::Lacks(&self.fields[absent.0]))
    }

    pub fn has_ambiguous_path(&self, template: &RequestTemplate) -> bool {
        template.fields().any(|field| self.fields[field.0].is_path())
            && self.request.target().is_some_and(|target| target.is_ambiguous)
    }

    /// A field's bytes only ever become part of one value. The keys are copied too, since to share the
    /// template's would make all threads count references to them.
    pub fn fill(
        &self,
        template: &RequestTemplate,
        buffer: &mut BytesMut,
        room: &mut usize,
    ) -> Result<Vec<Entry>, TooLarge> {
        let mut entries = Vec::with_capacity(template.entries.len());
        for (key, pieces) in &template.entries {
            buffer.extend_from_slice(key);
            let key = buffer.split().freeze();
            for piece in pieces {
                let bytes = match piece {
                    Piece::Text(text) => text,
                    Piece::Field(field) => self.in_template(*field).unwrap_or_default(),
                };
                *room = room.checked_sub(bytes.len()).ok_or(TooLarge)?;
                buffer.extend_from_slice(bytes);
            }
            entries.push(Entry { key, value: buffer.split().freeze() });
        }
        Ok(entries)
    }
}
