//! The records of limits with `metered: true`, and their events.

use std::time::Duration;

use clap::value_parser;

use super::values;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Usage")]
pub struct UsageSettings {
    /// How long a record of usage is kept after its window ends
    #[arg(long, env = "RATELIMITD_USAGE_RETENTION", value_name = "DURATION", default_value = "100d", value_parser = values::positive_duration)]
    pub usage_retention: Duration,

    /// With this many records, new callers are still limited but not metered
    #[arg(long, env = "RATELIMITD_USAGE_MAX_RECORDS", value_name = "N", default_value = "2000000", value_parser = value_parser!(u32).range(1..))]
    pub usage_max_records: u32,

    /// POST an event here when usage reaches a limit's notify_at; the queue's flags apply to it
    #[arg(long, env = "RATELIMITD_EVENTS_WEBHOOK", hide_env_values = true, value_name = "URL")]
    events_webhook: Option<String>,
}

impl UsageSettings {
    /// An empty variable is the same as none.
    pub fn events_webhook(&self) -> Option<&str> {
        self.events_webhook.as_deref().map(str::trim).filter(|url| !url.is_empty())
    }
}
