//! The span that a call belongs under: from B3 headers, else from W3C Trace Context.

use http::HeaderMap;
use opentelemetry::{
    Context, SpanId, TraceFlags, TraceId,
    propagation::{Extractor, TextMapPropagator},
    trace::{SpanContext, TraceContextExt, TraceState},
};
use opentelemetry_sdk::propagation::TraceContextPropagator;

pub fn of(headers: &HeaderMap) -> Context {
    let headers = Headers(headers);
    match single_b3(&headers).or_else(|| multiple_b3(&headers)) {
        Some(parent) => Context::new().with_remote_span_context(parent),
        None => TraceContextPropagator::new().extract_with_context(&Context::new(), &headers),
    }
}

struct Headers<'a>(&'a HeaderMap);

impl Extractor for Headers<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(|name| name.as_str()).collect()
    }
}

fn single_b3(headers: &Headers<'_>) -> Option<SpanContext> {
    let mut fields = headers.get("b3")?.split('-');
    b3(fields.next()?, fields.next()?, matches!(fields.next(), Some("1" | "d")))
}

fn multiple_b3(headers: &Headers<'_>) -> Option<SpanContext> {
    let trace = headers.get("x-b3-traceid")?;
    let span = headers.get("x-b3-spanid")?;
    let debug = headers.get("x-b3-flags") == Some("1");
    b3(trace, span, debug || matches!(headers.get("x-b3-sampled"), Some("1" | "true")))
}

fn b3(trace: &str, span: &str, sampled: bool) -> Option<SpanContext> {
    let trace = TraceId::from_hex(trace).ok()?;
    let span = SpanId::from_hex(span).ok()?;
    let flags = TraceFlags::default().with_sampled(sampled);
    Some(SpanContext::new(trace, span, flags, true, TraceState::NONE)).filter(SpanContext::is_valid)
}
