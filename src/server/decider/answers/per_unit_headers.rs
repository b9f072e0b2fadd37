//! The Go service's pair of response headers for each unit.

use crate::{
    engine::{
        algorithm::Period,
        checks::Few,
        decision::{Decision, LimitResult},
    },
    server::{
        decider::{Answer, AnswerWriter, Call},
        messages::HeaderValue,
    },
};

pub struct PerUnitHeaders;

impl AnswerWriter for PerUnitHeaders {
    /// Of each unit, shows the first limit with the least remaining. A period of several units has no name here.
    fn write(&self, _: &Call, decision: &Decision<'_>, answer: &mut Answer) {
        let mut closest = Few::<LimitResult<'_>>::new();
        for result in decision.results().filter(|it| {
            !it.request.dry_run
                && !it.request.limit.is_concurrency()
                && period(it).multiplier() == 1
                && !period(it).is_lifetime()
        }) {
            match closest.iter_mut().find(|other| period(other).unit() == period(&result).unit()) {
                Some(other) if result.outcome.remaining < other.outcome.remaining => *other = result,
                Some(_) => {}
                None => closest.push(result),
            }
        }
        for result in closest {
            let (initial, rest) = period(&result).unit().name().split_at(1);
            let header = |(what, value)| {
                HeaderValue::new(&format!("RateLimit-{what}-{}{rest}s", initial.to_uppercase()), value)
            };
            let values = [("Limit", result.request.limit.rate), ("Remaining", result.outcome.remaining)];
            answer.response.response_headers_to_add.extend(values.map(header));
        }
    }
}

fn period<'a>(result: &LimitResult<'a>) -> &'a Period {
    &result.request.limit.period
}
