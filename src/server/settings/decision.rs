use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::{CalendarSettings, values};
use crate::engine::{algorithm::CountRejected, decision::Policy};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Decisions")]
pub struct DecisionSettings {
    /// Which refused calls a fixed window is charged for, unless its rule says
    #[arg(long, env = "RATELIMITD_COUNT_REJECTED", value_name = "WHICH", default_value = "own", value_parser = count_rejected())]
    pub count_rejected: CountRejected,

    /// Count and report as usual, but let every call through at once
    #[arg(long, env = "RATELIMITD_SHADOW_MODE", value_parser = values::switch())]
    pub shadow_mode: bool,

    /// Treat every descriptor as a quota: refuse only when all of a call's are over
    #[arg(long, env = "RATELIMITD_QUOTA_MODE", value_parser = values::switch())]
    pub quota_mode: bool,

    #[command(flatten)]
    pub calendar: CalendarSettings,

    /// Hits past this share of a limit count as near it, in metrics
    #[arg(long, env = "RATELIMITD_NEAR_LIMIT_RATIO", value_name = "RATIO", default_value = "0.8", value_parser = values::ratio)]
    pub near_limit_ratio: f64,

    /// Calls that can be held at once for a delay; one more that would have to wait is refused
    #[arg(long, env = "RATELIMITD_MAX_DELAYED_CALLS", value_name = "N", default_value = "10000")]
    pub max_delayed_calls: usize,

    /// Whether the Go service's variables are read, so that counting stays as it is there.
    #[arg(skip)]
    pub is_drop_in: bool,
}

impl DecisionSettings {
    pub fn policy(&self) -> Policy {
        let Self { count_rejected, shadow_mode, quota_mode, .. } = *self;
        Policy {
            count_rejected,
            shadow_mode,
            quota_mode,
            counts_as_go: self.is_drop_in,
            calendar: self.calendar.calendar(),
            ..Policy::default()
        }
    }
}

fn count_rejected() -> impl TypedValueParser<Value = CountRejected> {
    PossibleValuesParser::new(["own", "always"])
        .map(|which| if which == "own" { CountRejected::Own } else { CountRejected::Always })
}
