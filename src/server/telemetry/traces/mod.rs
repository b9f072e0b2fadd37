//! A span for each decided call, in its caller's trace.

mod exporter;
mod parent;
mod variables;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use opentelemetry::{
    KeyValue,
    trace::{Span, SpanBuilder, SpanKind, TracerProvider},
};
use opentelemetry_sdk::{
    Resource,
    trace::{SdkTracer, SdkTracerProvider},
};
use tokio::task::spawn_blocking;
use tracing::info;

use self::exporter::Exporter;
use crate::{
    engine::{
        clock,
        decision::{Decision, LimitResult},
        descriptor::Escaped,
    },
    server::{
        decider::{Call, Observer, Origin},
        messages::Code,
        settings::TraceSettings,
    },
};

const LAST_EXPORT: Duration = Duration::from_secs(2);

pub struct Traces {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

impl Traces {
    /// `None` if traces are off.
    pub fn start(settings: &TraceSettings) -> anyhow::Result<Option<Arc<Self>>> {
        if !settings.tracing {
            return Ok(None);
        }
        if let Some(setting) = variables::disabled_by() {
            info!("no spans are sent, since {setting}");
            return Ok(None);
        }
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(Exporter::new(settings.tracing_protocol)?)
            .with_sampler(variables::sampler(settings.tracing_sample))
            .with_resource(resource(settings))
            .build();
        Ok(Some(Arc::new(Self { tracer: provider.tracer("ratelimitd"), provider })))
    }

    /// `None` if the last spans could not be sent in time.
    pub async fn finish(self: Arc<Self>) -> Option<()> {
        spawn_blocking(move || self.provider.shutdown_with_timeout(LAST_EXPORT)).await.ok()?.ok()
    }
}

impl Observer for Traces {
    fn observe(&self, call: &Call, decision: &Decision<'_>) {
        let name = match call.origin {
            Origin::Grpc => "envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit",
            Origin::Json => "POST /json",
            Origin::ForwardAuth => "/auth/{domain}",
            _ => return,
        };
        let now = SystemTime::UNIX_EPOCH + Duration::from_micros(clock::wall().0);
        let mut span = SpanBuilder::from_name(name)
            .with_kind(SpanKind::Server)
            .with_start_time(now - call.received.elapsed())
            .start_with_context(&self.tracer, &parent::of(&call.headers));
        if !span.is_recording() {
            return;
        }
        span.set_attributes([
            KeyValue::new("ratelimit.domain", Escaped(&call.request.domain).to_string()),
            KeyValue::new(
                "ratelimit.code",
                if decision.admitted { Code::Ok } else { Code::OverLimit }.as_str_name(),
            ),
        ]);
        if let Some(result) =
            LimitResult::tightest(decision.results().filter(|result| !result.request.dry_run))
        {
            span.set_attributes([
                KeyValue::new("ratelimit.rule", result.stats.labels.rule.clone()),
                KeyValue::new("ratelimit.limit", result.stats.labels.limit.clone()),
                KeyValue::new("ratelimit.remaining", result.outcome.remaining as i64),
            ]);
        }
        span.end_with_timestamp(now);
    }
}

/// A flag wins over the OTEL_* variables, and they win over our defaults.
fn resource(settings: &TraceSettings) -> Resource {
    let from_variables = Resource::builder().build();
    let attribute = |key: &'static str, flag: &Option<String>, default: Option<String>| {
        let variable = from_variables.get(&key.into()).map(|value| value.to_string());
        let variable = variable.filter(|value| !value.starts_with("unknown_service"));
        let value = flag.clone().filter(|value| !value.is_empty()).or(variable).or(default)?;
        Some(KeyValue::new(key, value))
    };
    let attributes = [
        attribute("service.name", &settings.tracing_service, Some("ratelimitd".into())),
        attribute("service.namespace", &settings.tracing_namespace, None),
        attribute(
            "service.instance.id",
            &settings.tracing_instance,
            Some(format!("{:032x}", fastrand::u128(..))),
        ),
        attribute("service.version", &None, Some(env!("CARGO_PKG_VERSION").into())),
    ];
    Resource::builder().with_attributes(attributes.into_iter().flatten()).build()
}
