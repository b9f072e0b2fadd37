//! What an answer can carry beside its statuses: headers, a body and dynamic metadata.

mod client;
mod limit_headers;
mod metadata;
mod per_unit_headers;

pub(super) use self::client::policy_name;
use self::{
    client::ClientAdvice, limit_headers::LimitHeaders, metadata::DynamicMetadata,
    per_unit_headers::PerUnitHeaders,
};
use super::AnswerWriter;
use crate::server::settings::AnswerSettings;

/// Those that are on.
pub fn writers(settings: &AnswerSettings) -> Vec<Box<dyn AnswerWriter>> {
    let mut writers: Vec<Box<dyn AnswerWriter>> = vec![Box::new(ClientAdvice::new(settings))];
    if settings.per_unit_headers {
        writers.push(Box::new(PerUnitHeaders));
    }
    if settings.limit_headers {
        writers.push(Box::new(LimitHeaders::on_response(settings)));
    }
    if settings.request_headers {
        writers.push(Box::new(LimitHeaders::on_request(settings)));
    }
    if settings.dynamic_metadata {
        writers.push(Box::new(DynamicMetadata));
    }
    writers
}
