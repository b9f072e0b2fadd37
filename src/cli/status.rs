//! `ratelimitd rules`, `refused`, `unmatched`, `replicas`, `changes`, `counters` and `reset`, which ask a running service.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::ensure;
use serde::Serialize;

use super::{
    admin_client::{AdminClient, print_json},
    explain,
    explain::CallArguments,
    status_tables::{print_changes, print_refused, print_replicas, print_rules, print_unmatched},
    terminal::printable,
};
use crate::engine::rules::Ending;
use crate::server::{
    api::admin::{NamedCall, PeekResult, Reset},
    settings::AdminTarget,
};

#[derive(clap::Subcommand)]
pub enum StatusCommand {
    /// List a running service's rules with their traffic, the busiest first
    Rules {
        /// Only those with these words in their domain, their path or a limit's name
        #[arg(value_name = "WORD")]
        filter: Vec<String>,
        #[command(flatten)]
        scope: ScopeArguments,
        #[command(flatten)]
        admin: AdminArguments,
    },
    /// List the callers that a running service refused most in the last hour, with some of each rule
    Refused {
        /// Only those with these words in their domain, their descriptor, their rule or their limit
        #[arg(value_name = "WORD")]
        filter: Vec<String>,
        /// Only those of the rule with this path
        #[arg(long, value_name = "PATH")]
        rule: Option<String>,
        /// How many to list
        #[arg(long, value_name = "N", default_value_t = 20)]
        top: usize,
        #[command(flatten)]
        scope: ScopeArguments,
        #[command(flatten)]
        admin: AdminArguments,
    },
    /// List the descriptors that reached no limit in a running service in the last minutes, and why
    Unmatched {
        /// Only those with these words in their domain or their entries
        #[arg(value_name = "WORD")]
        filter: Vec<String>,
        /// How many to list
        #[arg(long, value_name = "N", default_value_t = 20)]
        top: usize,
        #[command(flatten)]
        scope: ScopeArguments,
        #[command(flatten)]
        admin: AdminArguments,
    },
    /// List the replicas of a running service, and what is wrong with any of them
    Replicas {
        #[command(flatten)]
        admin: AdminArguments,
    },
    /// List a running service's reloads, writes of overrides and resets, the newest first
    Changes {
        /// How many to list
        #[arg(long, value_name = "N", default_value_t = 20)]
        top: usize,
        #[command(flatten)]
        scope: ScopeArguments,
        #[command(flatten)]
        admin: AdminArguments,
    },
    /// Show a caller's counters in a running service, without charging them
    Counters {
        #[command(flatten)]
        call: CallArguments,
        #[command(flatten)]
        admin: AdminArguments,
    },
    /// Empty a caller's counters in a running service
    Reset {
        #[command(flatten)]
        call: CallArguments,
        /// A note for the log and the list of changes
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
        #[command(flatten)]
        admin: AdminArguments,
    },
}

#[derive(clap::Args)]
pub struct ScopeArguments {
    /// Show only the replica with this name, and not all together
    #[arg(long, value_name = "NAME")]
    replica: Option<String>,
}

impl ScopeArguments {
    fn parameter(&self) -> (&str, &str) {
        self.replica.as_deref().map_or(("scope", "all"), |name| ("replica", name))
    }
}

#[derive(clap::Args)]
pub struct AdminArguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: AdminTarget,
}

impl AdminArguments {
    fn show<T: Serialize>(
        &self,
        ask: impl FnOnce(AdminClient) -> anyhow::Result<T>,
        print: fn(T) -> io::Result<()>,
    ) -> anyhow::Result<ExitCode> {
        let answer = ask(AdminClient::new(&self.target)?)?;
        if self.json {
            print_json(&answer)?;
        } else {
            print(answer)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl StatusCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Rules { filter, scope, admin } => {
                let query = [scope.parameter(), ("filter", &filter.join(" "))];
                admin.show(|api| api.get("/api/rules", &query), print_rules)
            }
            Self::Refused { filter, rule, top, scope, admin } => {
                let filter = filter.join(" ");
                let top = top.to_string();
                let mut query = vec![
                    scope.parameter(),
                    ("window", "hour"),
                    ("by_rule", "true"),
                    ("filter", &filter),
                    ("top", &top),
                ];
                query.extend(rule.as_deref().map(|rule| ("rule", rule)));
                admin.show(|api| api.get("/api/refused", &query), print_refused)
            }
            Self::Unmatched { filter, top, scope, admin } => {
                let query = [scope.parameter(), ("filter", &filter.join(" ")), ("top", &top.to_string())];
                admin.show(|api| api.get("/api/unmatched", &query), print_unmatched)
            }
            Self::Replicas { admin } => admin.show(|api| api.get("/api/replicas", &[]), print_replicas),
            Self::Changes { top, scope, admin } => {
                let query = [scope.parameter(), ("top", &top.to_string())];
                admin.show(|api| api.get("/api/changes", &query), print_changes)
            }
            Self::Counters { call, admin } => {
                let descriptors = call.descriptors.iter().map(|text| ("descriptor", &**text));
                let query: Vec<_> = descriptors.chain([("domain", &*call.domain)]).collect();
                admin.show(|api| api.get("/api/explain", &query), print_counters)
            }
            Self::Reset { call, reason, admin } => admin.show(|api| reset(&api, call, reason), print_reset),
        }
    }
}

fn reset(api: &AdminClient, call: CallArguments, reason: Option<String>) -> anyhow::Result<Reset> {
    let CallArguments { domain, descriptors } = call;
    let reset: Reset = api.post("/api/reset", &NamedCall { domain, descriptors, reason })?;
    ensure!(
        reset.counters > 0,
        "no hits are counted for this call, so nothing was reset; `ratelimitd counters` shows its limits"
    );
    Ok(reset)
}

fn print_reset(Reset { counters }: Reset) -> io::Result<()> {
    writeln!(io::stdout(), "reset {counters} counter{}", if counters == 1 { "" } else { "s" })
}

fn print_counters(PeekResult { admitted, store_trouble, explanation }: PeekResult) -> io::Result<()> {
    if let Some(trouble) = store_trouble {
        eprintln!("warning: Redis is unavailable ({}), so these are not its figures", printable(&trouble));
    }
    explain::print(&explanation)?;
    let walks = &explanation.descriptors;
    let is_partial = walks.iter().any(|walk| walk.partial);
    let has_no_limit = walks.iter().all(|walk| walk.limits.is_empty() && walk.outcome != Ending::OwnLimit);
    let verdict = match (admitted, is_partial) {
        (false, false) => "the next call would be refused",
        (false, true) => "the next call with these entries would be refused",
        (true, true) => "these counters have room; give a call's whole descriptor to see its other limits",
        (true, false) if has_no_limit && !explanation.exempt => {
            "these entries reach no limit; if a caller's descriptor has more, give all of them"
        }
        (true, false) => "the next call would be admitted",
    };
    writeln!(io::stdout(), "{verdict}")
}
