//! Validates a limit's `metered` and `notify_at`.

use super::{
    LimitSettings, Options,
    problem::Fault,
    spec::{LimitSpec, span_of},
};
use crate::engine::algorithm::{Algorithm, CountRejected};

const MAX_THRESHOLDS: usize = 10;

/// Usage can pass 100% under a soft, shadow or postpaid limit.
pub const MAX_PERCENT: u64 = 1_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Metering {
    /// Percentages of the limit, rising.
    pub notify_at: Vec<u64>,
}

/// Makes `settings` metered, if its spec says so.
pub fn apply(spec: &LimitSpec, options: Options, settings: LimitSettings) -> Result<LimitSettings, Fault> {
    let first_threshold = spec.notify_at.first().map(|percent| percent.span);
    let Some(span) = spec.metered else {
        let fault = first_threshold.map(|span| span.fault("`notify_at` needs `metered: true`", "add that"));
        return fault.map_or(Ok(settings), Err);
    };
    if settings.limit.as_ref().is_none_or(|limit| limit.algorithm != Algorithm::FixedWindow) {
        return Err(
            span.fault("`metered` needs a fixed_window", "remove it, or add such a limit beside this one")
        );
    }
    if settings.name.is_empty() {
        return Err(span.fault("a `metered` limit needs a `name`", "add one, as in `name: monthly`"));
    }
    if let Some((cause, remedy)) = options.capabilities.refuses_to_keep("the records of a `metered` limit") {
        return Err(span.fault(cause, remedy));
    }
    if settings.dry_run {
        return Err(span.fault("`metered` does not go with `dry_run`", "remove one of them"));
    }
    if let Some(span) =
        span_of(&spec.count_rejected).filter(|_| settings.count_rejected != Some(CountRejected::Never))
    {
        return Err(span.fault("`metered` implies `count_rejected: never`", "remove one of them"));
    }
    if let Some(wrong) = spec.notify_at.iter().find(|percent| !(1..=MAX_PERCENT).contains(&percent.value)) {
        return Err(wrong
            .span
            .fault("`notify_at` is out of range", format!("use percentages from 1 to {MAX_PERCENT}")));
    }
    if let Some(extra) = spec.notify_at.get(MAX_THRESHOLDS) {
        return Err(extra
            .span
            .fault(format!("`notify_at` is limited to {MAX_THRESHOLDS} percentages"), "remove some"));
    }
    if let Some(span) = first_threshold.filter(|_| options.no_events) {
        return Err(
            span.fault("this limit notifies, but there is no webhook to post to", "set --events-webhook")
        );
    }
    let mut notify_at: Vec<_> = spec.notify_at.iter().map(|percent| percent.value).collect();
    notify_at.sort_unstable();
    notify_at.dedup();
    Ok(LimitSettings {
        metering: Some(Metering { notify_at }),
        count_rejected: Some(CountRejected::Never),
        ..settings
    })
}
