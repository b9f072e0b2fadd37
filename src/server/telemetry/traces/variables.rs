//! OpenTelemetry's own variables for whether and what to trace. As its specification asks, case does not
//! matter, empty is unset, and a value that we do not know is logged and ignored.

use std::env;

use opentelemetry_sdk::trace::Sampler;
use tracing::warn;

use crate::server::settings::values;

/// The setting that turns traces off, if there is one.
pub fn disabled_by() -> Option<&'static str> {
    match variable("OTEL_SDK_DISABLED").as_deref() {
        Some("true") => return Some("OTEL_SDK_DISABLED=true"),
        None | Some("false") => {}
        Some(value) => warn!(value, "OTEL_SDK_DISABLED is ignored, since it is neither true nor false"),
    }
    match variable("OTEL_TRACES_EXPORTER").as_deref() {
        Some("none") => return Some("OTEL_TRACES_EXPORTER=none"),
        None | Some("otlp") => {}
        Some(value) => warn!(value, "OTEL_TRACES_EXPORTER is ignored, since spans are sent only by OTLP"),
    }
    None
}

/// The ratio of `--tracing-sample` wins over the variables.
pub fn sampler(flag: Option<f64>) -> Sampler {
    let parent_based = |root| Sampler::ParentBased(Box::new(root));
    if let Some(ratio) = flag {
        return parent_based(Sampler::TraceIdRatioBased(ratio));
    }
    match variable("OTEL_TRACES_SAMPLER").as_deref() {
        Some("always_on") => Sampler::AlwaysOn,
        Some("always_off") => Sampler::AlwaysOff,
        Some("traceidratio") => Sampler::TraceIdRatioBased(ratio()),
        Some("parentbased_always_off") => parent_based(Sampler::AlwaysOff),
        Some("parentbased_traceidratio") => parent_based(Sampler::TraceIdRatioBased(ratio())),
        None | Some("parentbased_always_on") => parent_based(Sampler::AlwaysOn),
        Some(value) => {
            warn!(value, "OTEL_TRACES_SAMPLER is ignored, since this sampler is not supported");
            parent_based(Sampler::AlwaysOn)
        }
    }
}

fn ratio() -> f64 {
    let Some(value) = variable("OTEL_TRACES_SAMPLER_ARG") else { return 1.0 };
    values::ratio(&value).unwrap_or_else(|cause| {
        warn!(value, "OTEL_TRACES_SAMPLER_ARG is ignored: {cause}");
        1.0
    })
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_lowercase()).filter(|value| !value.is_empty())
}
