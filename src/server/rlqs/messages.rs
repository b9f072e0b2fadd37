//! Buckets, reports and assignments, to and from Envoy's messages.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;

use super::demand::{FILL_INTERVAL, ReportedUsage};
use crate::{
    engine::descriptor::Entry,
    server::messages::rlqs::{
        AbandonAction, ActionKind, BlanketRule, BucketAction, BucketEntry, BucketId, BucketQuotaUsage,
        QuotaAssignmentAction, RateLimitStrategy, Strategy, TokenBucket,
    },
};

/// Each answer renews it. It is long, so that gateways go on limiting while no replica answers.
const TIME_TO_LIVE: Duration = Duration::from_secs(600);

/// A longer id would swell every report for as long as its gateway keeps it.
pub const MAX_ID_BYTES: usize = 4 << 10;

const LONGEST_REPORT: Duration = Duration::from_secs(86_400);

/// A bucket's id, encoded with its entries sorted. It shares no memory with the message that brought it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct BucketKey(Bytes);

#[derive(Clone, Copy, PartialEq)]
pub enum Assignment {
    AllowAll,
    DenyAll,
    Tokens { burst: u32, rate: u32 },
    Abandon,
}

/// `None` for a bucket with no entries, which Envoy could not be told about.
pub fn read_usage(usage: BucketQuotaUsage) -> Option<(BucketKey, ReportedUsage)> {
    let mut id = usage.bucket_id.filter(|id| !id.bucket.is_empty())?;
    // Of a map's repeated keys, the last counts.
    id.bucket.reverse();
    id.bucket.sort_by(|a, b| a.key.cmp(&b.key));
    id.bucket.dedup_by(|a, b| a.key == b.key);
    let elapsed = usage.time_elapsed.and_then(|elapsed| Duration::try_from(elapsed).ok());
    let usage = ReportedUsage {
        allowed: usage.num_requests_allowed,
        denied: usage.num_requests_denied,
        elapsed: elapsed.unwrap_or_default().min(LONGEST_REPORT),
    };
    Some((BucketKey(id.encode_to_vec().into()), usage))
}

impl BucketKey {
    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    pub fn is_too_long(&self) -> bool {
        self.bytes() > MAX_ID_BYTES
    }

    fn id(&self) -> BucketId {
        BucketId::decode(self.0.clone()).unwrap_or_default()
    }

    pub fn entries(&self) -> Vec<Entry> {
        self.id().bucket.into_iter().map(|BucketEntry { key, value }| Entry { key, value }).collect()
    }

    /// Envoy sends a client's raw bytes, but would drop the stream at a message that has any.
    pub fn is_text(&self) -> bool {
        self.id()
            .bucket
            .iter()
            .all(|entry| str::from_utf8(&entry.key).and(str::from_utf8(&entry.value)).is_ok())
    }

    pub fn action(&self, assignment: Assignment) -> BucketAction {
        let assign = |strategy| {
            ActionKind::QuotaAssignmentAction(QuotaAssignmentAction {
                assignment_time_to_live: TIME_TO_LIVE.try_into().ok(),
                rate_limit_strategy: Some(RateLimitStrategy { strategy: Some(strategy) }),
            })
        };
        let action = match assignment {
            Assignment::AllowAll => assign(Strategy::BlanketRule(BlanketRule::AllowAll.into())),
            Assignment::DenyAll => assign(Strategy::BlanketRule(BlanketRule::DenyAll.into())),
            Assignment::Tokens { burst, rate } => assign(Strategy::TokenBucket(TokenBucket {
                max_tokens: burst,
                tokens_per_fill: Some(rate),
                fill_interval: FILL_INTERVAL.try_into().ok(),
            })),
            Assignment::Abandon => ActionKind::AbandonAction(AbandonAction {}),
        };
        BucketAction { bucket_id: Some(self.id()), bucket_action: Some(action) }
    }
}
