//! Descriptors: as a call has them, as people write them, and as a counter pools them.

mod escape;
pub mod notation;
mod request;
mod subject;
mod template;

pub use self::{escape::*, request::*, subject::*, template::*};
