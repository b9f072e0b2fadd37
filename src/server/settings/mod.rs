//! Flags and variables, checked once into typed values.

mod admin;
mod answers;
mod calendar;
mod credential;
mod decision;
mod guard;
mod listen;
mod logs;
mod memory;
mod named_tokens;
mod queue;
mod rules;
mod state_dir;
mod store;
mod telemetry;
mod usage;
pub mod values;

pub use admin::{AdminPortSettings, AdminSettings, AdminTarget};
pub use answers::AnswerSettings;
pub use calendar::CalendarSettings;
pub use credential::Credential;
pub use decision::DecisionSettings;
pub use guard::{GuardSettings, JsonMode};
pub use listen::{Endpoint, ListenSettings};
pub use logs::{LogFormat, LogSettings};
pub use named_tokens::NamedToken;
pub use queue::QueueSettings;
pub use rules::{FileSettings, RuleSettings, SourceSettings, XdsSettings};
pub use state_dir::StateDir;
pub use store::StoreSettings;
pub use telemetry::{Rewrite, StatsdProtocol, Tag, TelemetrySettings, TraceProtocol, TraceSettings};
pub use usage::UsageSettings;

#[derive(clap::Args)]
pub struct Settings {
    #[command(flatten)]
    pub rules: RuleSettings,
    #[command(flatten)]
    pub source: SourceSettings,
    #[command(flatten)]
    pub listen: ListenSettings,
    #[command(flatten)]
    pub admin: AdminSettings,
    #[command(flatten)]
    pub admin_port: AdminPortSettings,
    #[command(flatten)]
    pub decision: DecisionSettings,
    #[command(flatten)]
    pub store: StoreSettings,
    #[command(flatten)]
    pub queue: QueueSettings,
    #[command(flatten)]
    pub usage: UsageSettings,
    #[command(flatten)]
    pub answers: AnswerSettings,
    #[command(flatten)]
    pub telemetry: TelemetrySettings,
    #[command(flatten)]
    pub logs: LogSettings,
}
