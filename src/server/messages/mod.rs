//! The messages that gateways send and receive.

mod codec;
mod convert;
pub mod json;
pub mod rlqs;
pub mod xds;

#[allow(clippy::all, dead_code, reason = "it is generated")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/protos.rs"));
}

pub use codec::{Codec, MAX_CALL_BYTES, PREFIX_BYTES, TooLarge};
pub use convert::{metadata_of, struct_of};
pub use generated::envoy::{
    config::core::v3::HeaderValue,
    service::ratelimit::v3::{
        RateLimitRequest, RateLimitResponse as Response,
        rate_limit_response::{Code, DescriptorStatus, RateLimit, rate_limit::Unit},
    },
};

/// The protos as people see them, with strings where the generated types have bytes.
pub const FILE_DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

impl HeaderValue {
    pub fn new(name: &str, value: impl ToString) -> Self {
        Self { key: name.to_owned(), value: value.to_string() }
    }
}
