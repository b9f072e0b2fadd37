//! Tells clients which limit applied and when to come back: `Retry-After`, the fields of
//! draft-ietf-httpapi-ratelimit-headers-11, and its `quota-exceeded` problem.

use std::fmt::{self, Write};

use http::{HeaderName, header::RETRY_AFTER};
use percent_encoding::{CONTROLS, utf8_percent_encode};
use serde_json::json;

use crate::{
    engine::decision::{Decision, LimitResult},
    server::{
        decider::{Answer, AnswerWriter, Call, Origin, QUEUED_HEADER},
        messages::HeaderValue,
        settings::AnswerSettings,
    },
};

const POLICY_HEADER: HeaderName = HeaderName::from_static("ratelimit-policy");
const LIMIT_HEADER: HeaderName = HeaderName::from_static("ratelimit");
const USUAL_HEADER_BYTES: usize = 64;

/// The largest integer of a structured field.
const MAX_INTEGER: u64 = 999_999_999_999_999;

const MAX_NAME_CHARS: usize = 128;

pub struct ClientAdvice {
    /// Whether the gateway is given the headers for every call.
    headers: bool,
    /// Whether it is given them for a refusal.
    refusal_headers: bool,
    problem_body: bool,
}

impl ClientAdvice {
    pub fn new(settings: &AnswerSettings) -> Self {
        Self {
            headers: settings.client_headers,
            refusal_headers: !settings.bare_refusals,
            problem_body: settings.problem_body,
        }
    }
}

impl AnswerWriter for ClientAdvice {
    fn wants_more_in(&self) -> bool {
        self.headers
    }

    fn write(&self, call: &Call, decision: &Decision<'_>, answer: &mut Answer) {
        let over_http = call.origin.is_http();
        let problem = self.problem_body && call.origin != Origin::Json && !decision.admitted;
        let for_gateway = self.headers || self.refusal_headers && !decision.admitted && !over_http;
        if !(for_gateway || over_http || problem) || decision.shadow_mode {
            return;
        }
        let queued = answer.queued.as_deref();
        let advice = Advice::on(decision, queued.is_some());
        let knows_more_in = self.headers || over_http;
        let headers = || advice.iter().flat_map(|advice| advice.headers(knows_more_in));
        if over_http {
            let queued = queued.map(|id| (HeaderName::from_static(QUEUED_HEADER), id.to_owned()));
            let all = headers().chain(queued);
            answer.http_headers.extend(all.filter_map(|(name, value)| Some((name, value.try_into().ok()?))));
        }
        if for_gateway {
            let all = headers().map(|(name, value)| HeaderValue { key: name.as_str().to_owned(), value });
            answer.response.response_headers_to_add.extend(all);
        }
        if problem {
            answer.response.raw_body = problem_body(advice.as_ref(), queued).into();
            answer
                .response
                .response_headers_to_add
                .push(HeaderValue::new("content-type", "application/problem+json"));
        }
    }
}

/// What a client is told of the limit that holds it back most.
struct Advice<'a> {
    result: LimitResult<'a>,
    /// Printable ASCII.
    policy: String,
    retry_after: Option<u64>,
}

impl<'a> Advice<'a> {
    /// `None` if no limit can refuse the call.
    fn on(decision: &Decision<'a>, queued: bool) -> Option<Self> {
        let result = decision.binding()?;
        let may_retry = result.is_over() && !queued && !result.never_fits(result.counter_hits);
        let retry_after = may_retry.then(|| result.outcome.reset_seconds.max(1));
        Some(Self { policy: policy_name(&result), retry_after, result })
    }

    /// Unless the store was asked when more remains, that is taken to be the reset, which is never sooner.
    fn headers(&self, knows_more_in: bool) -> impl Iterator<Item = (HeaderName, String)> {
        let limit = self.result.request.limit;
        let outcome = self.result.outcome;
        let name = Quoted(&self.policy);
        let more_in = if knows_more_in { outcome.more_in_seconds } else { outcome.reset_seconds };
        let [quota, window, remaining, more_in] =
            [limit.rate, limit.period.seconds(), outcome.remaining, more_in].map(|n| n.min(MAX_INTEGER));
        let ends = !limit.period.is_lifetime();
        let unit = fmt::from_fn(|f| match ends {
            _ if limit.is_concurrency() => f.write_str(";qu=\"concurrent-requests\""),
            true => write!(f, ";w={window}"),
            false => Ok(()),
        });
        let more_in = fmt::from_fn(|f| if ends { write!(f, ";t={more_in}") } else { Ok(()) });
        let always = [
            (POLICY_HEADER, text(format_args!("{name};q={quota}{unit}"))),
            (LIMIT_HEADER, text(format_args!("{name};r={remaining}{more_in}"))),
        ];
        always.into_iter().chain(self.retry_after.map(|seconds| (RETRY_AFTER, seconds.to_string())))
    }
}

/// A string of a structured field.
struct Quoted<'a>(&'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let has_escapes = self.0.bytes().any(|byte| matches!(byte, b'\\' | b'"'));
        if has_escapes {
            write!(f, "\"{}\"", self.0.replace('\\', r"\\").replace('"', "\\\""))
        } else {
            ["\"", self.0, "\""].into_iter().try_for_each(|piece| f.write_str(piece))
        }
    }
}

/// Like `format!`, but with room for a usual header from the start.
fn text(arguments: fmt::Arguments<'_>) -> String {
    let mut text = String::with_capacity(USUAL_HEADER_BYTES);
    text.write_fmt(arguments).expect("a string takes every write");
    text
}

/// What clients are told that a limit is called. A rule's path is not used for a limit with no name: it may
/// hold an API key.
pub fn policy_name(result: &LimitResult<'_>) -> String {
    let limit = result.request.limit;
    match result.name() {
        "" if limit.is_concurrency() => format!("{}-in-flight", limit.rate),
        "" => text(format_args!("{}-per-{}s", limit.rate, limit.period.seconds())),
        name => {
            let short: String = name.chars().take(MAX_NAME_CHARS).collect();
            utf8_percent_encode(&short, CONTROLS).to_string()
        }
    }
}

/// The JSON body of a refusal.
fn problem_body(advice: Option<&Advice<'_>>, queued: Option<&str>) -> String {
    let violated = advice.filter(|advice| advice.result.is_over()).map(|advice| &advice.policy);
    let mut problem = json!({
        "type": "https://iana.org/assignments/http-problem-types#quota-exceeded",
        "title": "Too Many Requests",
        "status": 429,
        "violated-policies": violated.as_slice(),
    });
    if let Some(id) = queued {
        problem["detail"] = format!("Queued as {id}; do not send it again.").into();
    } else if let Some(seconds) = advice.and_then(|advice| advice.retry_after) {
        problem["detail"] = format!("Try again in {seconds} s.").into();
    }
    problem.to_string()
}
