//! The Go service's three headers, for the response or for the request.

use crate::{
    engine::decision::Decision,
    server::{
        decider::{Answer, AnswerWriter, Call},
        messages::{HeaderValue, Response},
        settings::AnswerSettings,
    },
};

pub struct LimitHeaders {
    names: [String; 3],
    list: fn(&mut Response) -> &mut Vec<HeaderValue>,
}

impl LimitHeaders {
    pub fn on_response(settings: &AnswerSettings) -> Self {
        let names = [&settings.limit_header, &settings.remaining_header, &settings.reset_header];
        Self { names: names.map(String::clone), list: |response| &mut response.response_headers_to_add }
    }

    pub fn on_request(settings: &AnswerSettings) -> Self {
        let names = [
            &settings.request_limit_header,
            &settings.request_remaining_header,
            &settings.request_reset_header,
        ];
        Self { names: names.map(String::clone), list: |response| &mut response.request_headers_to_add }
    }
}

impl AnswerWriter for LimitHeaders {
    /// Shows the last descriptor that refused the call by itself, else the first with the least remaining.
    fn write(&self, _: &Call, decision: &Decision<'_>, answer: &mut Answer) {
        let shown = || (0..decision.matched.len()).filter_map(|descriptor| decision.shown_for(descriptor));
        let refusing = shown().rfind(|result| result.is_over() && !result.request.quota);
        let Some(closest) = refusing.or_else(|| shown().min_by_key(|result| result.outcome.remaining)) else {
            return;
        };
        let values = [closest.request.limit.rate, closest.outcome.remaining, closest.outcome.reset_seconds];
        // Credit is never reset.
        let names = &self.names[..if closest.request.limit.period.is_lifetime() { 2 } else { 3 }];
        let headers = names.iter().zip(values).map(|(name, value)| HeaderValue::new(name, value));
        (self.list)(&mut answer.response).extend(headers);
    }
}
