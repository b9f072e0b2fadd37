//! `ratelimitd overrides`, which changes the limits of a running service.

pub mod file;
mod fold;
mod grant;
mod set;
mod transfer;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

pub use self::grant::GrantCommand;
use self::set::{BlockArguments, SetArguments, ShadowArguments};
use super::{
    admin_client::{AdminClient, print_json},
    terminal::{print_table, printable},
};
use crate::server::{
    api::admin::{MAX_PAGE_SIZE, OverridePage, OverrideRow, OverrideWritePage},
    settings::{AdminTarget, values},
};

/// Change a running service's limits for some callers or rules
#[derive(clap::Args)]
pub struct OverridesCommand {
    #[command(subcommand)]
    action: OverrideAction,
}

#[derive(clap::Subcommand)]
enum OverrideAction {
    /// Write one, in place of any with the same id
    Set(SetArguments),
    /// Refuse a caller, until the block is removed unless you give it an end
    Block(BlockArguments),
    /// Let a rule count but never refuse, for an hour unless you say otherwise
    Shadow(ShadowArguments),
    /// List them, in the order of their ids
    List {
        #[command(flatten)]
        filter: FilterArguments,
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        target: AdminTarget,
    },
    /// Remove some
    Remove {
        /// Their ids
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
        #[command(flatten)]
        target: AdminTarget,
    },
    /// Print them as lines of JSON, the oldest first
    Export {
        #[command(flatten)]
        filter: FilterArguments,
        #[command(flatten)]
        target: AdminTarget,
    },
    /// Check all lines of an export, and then write them
    Import {
        /// The file, or - for standard input
        #[arg(default_value = "-")]
        file: PathBuf,
        #[command(flatten)]
        target: AdminTarget,
    },
    /// Put old grants that never end into a few overrides, which remember their ids
    Fold {
        #[command(flatten)]
        filter: FilterArguments,
        /// Only those that were written at least this long ago
        #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = values::duration)]
        older_than: Duration,
        #[command(flatten)]
        target: AdminTarget,
    },
    /// List the latest writes, the newest first
    History {
        /// How many to list
        #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(i64).range(1..=MAX_PAGE_SIZE as i64))]
        top: i64,
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        target: AdminTarget,
    },
}

#[derive(clap::Args)]
struct FilterArguments {
    /// Only those of this domain
    domain: Option<String>,
    /// Only those whose match has these entries, as key=value,key=value
    #[arg(value_name = "MATCH")]
    entries: Option<String>,
    /// Only those with this plan
    #[arg(long, value_name = "NAME")]
    plan: Option<String>,
    /// Only those with this mode
    #[arg(long, value_parser = set::MODES)]
    mode: Option<String>,
    /// Only those with these words in their id, match, rule, limit, plan or reason
    #[arg(long, value_name = "WORDS")]
    search: Option<String>,
}

impl OverridesCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self.action {
            OverrideAction::Set(arguments) => arguments.run(),
            OverrideAction::Block(arguments) => arguments.run(),
            OverrideAction::Shadow(arguments) => arguments.run(),
            OverrideAction::List { filter, json, target } => list(&filter.fetch(&target)?, json),
            OverrideAction::Remove { ids, target } => remove(&AdminClient::new(&target)?, &ids),
            OverrideAction::Export { filter, target } => transfer::export(filter.fetch(&target)?),
            OverrideAction::Import { file, target } => transfer::import(&AdminClient::new(&target)?, &file),
            OverrideAction::Fold { filter, older_than, target } => {
                fold::fold(&AdminClient::new(&target)?, &filter.fetch(&target)?, older_than)
            }
            OverrideAction::History { top, json, target } => history(&AdminClient::new(&target)?, top, json),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

impl FilterArguments {
    fn fetch(&self, target: &AdminTarget) -> anyhow::Result<Vec<OverrideRow>> {
        let client = AdminClient::new(target)?;
        let page_size = Some(MAX_PAGE_SIZE.to_string());
        let mut rows = Vec::new();
        let mut after = None;
        loop {
            let query = [
                ("domain", &self.domain),
                ("match", &self.entries),
                ("plan", &self.plan),
                ("mode", &self.mode),
                ("filter", &self.search),
                ("page_size", &page_size),
                ("after", &after),
            ];
            let page: OverridePage = client.get_given("/api/overrides", &query)?;
            rows.extend(page.overrides);
            after = page.next;
            if after.is_none() {
                warn(page.warning);
                return Ok(rows);
            }
        }
    }
}

fn path_of(id: &str) -> String {
    format!("/api/overrides/{}", utf8_percent_encode(id, NON_ALPHANUMERIC))
}

fn warn(warning: Option<String>) {
    warning.inspect(|warning| eprintln!("warning: {}", printable(warning)));
}

fn list(rows: &[OverrideRow], json: bool) -> anyhow::Result<()> {
    if json {
        return print_json(&json!({ "overrides": rows }));
    }
    if rows.is_empty() {
        return Ok(writeln!(io::stdout(), "there are no such overrides")?);
    }
    let cells = rows.iter().map(|OverrideRow { id, fields, no_effect, .. }| {
        let places = [("", &fields.entries), ("rule ", &fields.rule), ("limit ", &fields.limit)];
        let place = places.iter().filter_map(|(name, text)| Some(format!("{name}{}", text.as_ref()?)));
        let doubt = no_effect.as_ref().map(|cause| format!(" (no effect: {cause})")).unwrap_or_default();
        [
            id.clone(),
            fields.domain.clone(),
            place.collect::<Vec<_>>().join("; "),
            fields.effects_in_words() + &doubt,
            fields.until.map_or("-".to_owned(), |until| until.to_string()),
            fields.reason.clone().unwrap_or_default(),
        ]
    });
    Ok(print_table(["ID", "DOMAIN", "APPLIES TO", "CHANGE", "UNTIL", "REASON"], cells)?)
}

fn remove(client: &AdminClient, ids: &[String]) -> anyhow::Result<()> {
    ids.iter().try_for_each(|id| crate::engine::overrides::check_id(id))?;
    let mut failures = Vec::new();
    for id in ids {
        match client.delete::<Value>(&path_of(id)) {
            Ok(_) => writeln!(io::stdout(), "removed {id}")?,
            Err(error) => failures.push(format!("{id} was not removed: {error:#}")),
        }
    }
    anyhow::ensure!(failures.is_empty(), "{}", failures.join("; "));
    Ok(())
}

fn history(client: &AdminClient, top: i64, json: bool) -> anyhow::Result<()> {
    let page: OverrideWritePage = client.get("/api/override-writes", &[("page_size", &top.to_string())])?;
    if json {
        return print_json(&json!({ "writes": page.writes }));
    }
    let cells = page.writes.into_iter().map(|write| {
        let [old, new] = [write.old, write.new].map(|it| it.map_or("-".to_owned(), |it| it.to_string()));
        [format!("{:.0}", write.time), write.token.unwrap_or_else(|| "-".to_owned()), write.id, old, new]
    });
    Ok(print_table(["TIME", "TOKEN", "ID", "OLD", "NEW"], cells)?)
}
