//! The messages by which a control plane hands out rules.

pub use super::generated::{
    envoy::{
        config::core::v3::Node,
        service::discovery::v3::{
            DiscoveryRequest, aggregated_discovery_service_client::AggregatedDiscoveryServiceClient as Client,
        },
    },
    google::rpc::Status,
    ratelimit::config::ratelimit::v3::{
        RateLimitConfig as Config, RateLimitDescriptor as Descriptor, RateLimitPolicy as Policy,
        RateLimitUnit as Unit,
    },
};

pub const CONFIG_TYPE: &str = "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig";
