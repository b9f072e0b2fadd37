//! The messages of Envoy's quota service.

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
