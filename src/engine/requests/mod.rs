//! From an HTTP request to its descriptors, by a domain's `requests`.
//!
//! Every way in first puts the request into one form, the descriptor of `sent`. [`Requests::apply`] then reads
//! its `field`s in their one `spelling`, finds its `route` through the `index`, fills the templates with
//! its `values`, and gives each its `cost`.

mod apply;
mod cost;
#[cfg(test)]
mod cost_tests;
mod field;
mod index;
mod route;
mod routing;
mod sent;
pub mod spelling;
#[cfg(test)]
mod tests;
mod typed;
mod values;

pub use self::{
    apply::{LeftOut, RequestTemplate, Requests},
    cost::{Cost, Term},
    field::{Field, FieldError, FieldId, Source},
    route::{Action, Condition, PathPattern, Route},
    routing::Routing,
    sent::{
        ALL_FIELDS, ALL_HEADERS, HEADER_PREFIX, HttpRequest, REQUEST_KEY, RESPONSE_PREFIX, is_key, key,
        line_of, split_off_end,
    },
    typed::read_call,
};
