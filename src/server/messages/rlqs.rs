//! The messages of Envoy's quota service.

use prost::Message;

use super::TooLarge;
pub use super::generated::envoy::{
    service::rate_limit_quota::v3::{
        BucketId, RateLimitQuotaResponse as QuotaResponse, RateLimitQuotaUsageReports as UsageReports,
        bucket_id::BucketEntry,
        rate_limit_quota_response::{
            BucketAction,
            bucket_action::{AbandonAction, BucketAction as ActionKind, QuotaAssignmentAction},
        },
        rate_limit_quota_service_server::{RateLimitQuotaService, RateLimitQuotaServiceServer},
        rate_limit_quota_usage_reports::BucketQuotaUsage,
    },
    r#type::v3::{
        RateLimitStrategy, TokenBucket,
        rate_limit_strategy::{BlanketRule, Strategy},
    },
};

const MAX_BUCKETS: usize = 131_072;
const MAX_ENTRIES: usize = 524_288;

impl UsageReports {
    /// Counts buckets and entries before memory is spent on decoding them, as is done for a call.
    pub(super) fn check_size(encoded: &[u8]) -> Result<(), TooLarge> {
        #[derive(Message)]
        struct CountedBuckets(#[prost(message, repeated, tag = "2")] Vec<()>);
        #[derive(Message)]
        struct MergedUsages(#[prost(message, required, tag = "2")] MergedIds);
        #[derive(Clone, Message)]
        struct MergedIds(#[prost(message, required, tag = "1")] CountedEntries);
        #[derive(Clone, Message)]
        struct CountedEntries(#[prost(message, repeated, tag = "1")] Vec<()>);

        if encoded.len() <= 2 * MAX_BUCKETS {
            return Ok(());
        }
        let mut buckets = CountedBuckets::default();
        let mut merged = MergedUsages::default();
        let _ = (buckets.merge(encoded), merged.merge(encoded));
        TooLarge::at_most("buckets", buckets.0.len(), MAX_BUCKETS)?;
        TooLarge::at_most("entries", merged.0.0.0.len(), MAX_ENTRIES)
    }
}
