//! From an HTTP request to its descriptors, by a domain's `requests`.
//!
//! Every way in first puts the request into one form, the descriptor of `sent`. [`Requests::apply`] then reads
//! its `field`s in their one `spelling`, finds its `route` through the `index`, and fills the templates.

mod apply;
mod field;
mod index;
mod route;
mod sent;
pub mod spelling;
#[cfg(test)]
mod tests;
mod typed;

pub use self::{
    apply::{LeftOut, RequestTemplate, Requests},
    field::{Field, FieldError, FieldId},
    route::{Action, Condition, PathPattern, Route},
    sent::{ALL_FIELDS, ALL_HEADERS, HEADER_PREFIX, HttpRequest, REQUEST_KEY, is_key, key, line_of},
    typed::read_call,
};
