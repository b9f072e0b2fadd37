//! Short ways for tests to put hits on a memory store.

use super::{MemoryStore, Store};
use crate::engine::{
    algorithm::{Algorithm, CountRejected, Limit, Period, Unit},
    checks::{CheckResult, Checks, LimitRequest, Outcome, Owner, Secret},
    clock::{Moment, TimeSource},
    descriptor::{Part, Pooling},
};

/// 2026-01-01T00:00:00Z.
pub const START: Moment = Moment::from_seconds(1_767_225_600);

pub fn store_of(max_counters: usize) -> MemoryStore {
    MemoryStore::new(Secret([7; 16]), max_counters, &Default::default(), TimeSource::default())
}

pub fn hourly(algorithm: Algorithm, rate: u64) -> Limit {
    let limit = Limit::new(algorithm, rate, Period::new(Unit::Hour, 1).unwrap());
    Limit { max_delay: if algorithm == Algorithm::LeakyBucket { limit.period.micros() } else { 0 }, ..limit }
}

/// One descriptor of a call. Limits that differ in any way belong to different rules.
#[derive(Clone, Copy)]
pub struct Hit<'a> {
    pub limit: &'a Limit,
    pub user: &'a str,
    pub hits: i64,
    pub count_rejected: CountRejected,
}

impl<'a> Hit<'a> {
    pub fn new(limit: &'a Limit, user: &'a str, hits: i64) -> Self {
        Self { limit, user, hits, count_rejected: CountRejected::Never }
    }
}

impl MemoryStore {
    pub fn hit(&self, limit: &Limit, user: &str, hits: i64, now: Moment) -> Outcome {
        self.call(&[Hit::new(limit, user, hits)], None, now).outcomes[0]
    }

    pub fn call(&self, hits: &[Hit<'_>], deadline: Option<u64>, now: Moment) -> CheckResult {
        self.check_and_charge_at(&TestCall::new(hits).plan(self.secret(), deadline), now)
    }
}

/// Holds what the checks borrow.
pub struct TestCall<'a>(Vec<(Hit<'a>, [Part<'a>; 1])>);

impl<'a> TestCall<'a> {
    pub fn new(hits: &[Hit<'a>]) -> Self {
        let part =
            |hit: &Hit<'a>| Part { key: b"user", value: hit.user.as_bytes().into(), pooling: Pooling::None };
        Self(hits.iter().map(|hit| (*hit, [part(hit)])).collect())
    }

    pub fn plan(&self, secret: &Secret, deadline: Option<u64>) -> Checks<'_> {
        let requests = self.0.iter().enumerate().map(|(descriptor, (hit, subject))| {
            let limit = hit.limit;
            let owner =
                Owner::named([limit.algorithm.name(), limit.period.unit().name(), &limit.rate.to_string()]);
            LimitRequest {
                count_rejected: hit.count_rejected,
                ..LimitRequest::plain(descriptor, subject, limit, hit.hits, owner)
            }
        });
        Checks::new(secret, b"shop", &requests.collect::<Vec<_>>(), deadline)
    }
}
