use std::{
    io::{self, Write},
    process::ExitCode,
};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};

use super::admin_client::AdminClient;
use crate::server::settings::AdminTarget;

/// List or cancel the calls that wait in a running service's queue
#[derive(clap::Args)]
pub struct QueueCommand {
    #[command(subcommand)]
    action: QueueAction,
}

#[derive(clap::Subcommand)]
enum QueueAction {
    /// Print them by counter, in the order of their delivery
    List {
        /// Only those behind this counter, named as in the list
        #[arg(long, value_name = "NAME")]
        counter: Option<String>,
        /// Print each whole, as a line of JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        target: AdminTarget,
    },
    /// Delete them, so that they are never delivered
    #[command(group = clap::ArgGroup::new("calls").required(true))]
    Cancel {
        /// The id of one
        #[arg(group = "calls")]
        id: Option<String>,
        /// All behind this counter, named as in the list
        #[arg(long, value_name = "NAME", group = "calls")]
        counter: Option<String>,
        /// All of them
        #[arg(long, group = "calls")]
        all: bool,
        #[command(flatten)]
        target: AdminTarget,
    },
}

#[derive(Deserialize)]
struct WaitingList {
    calls: Vec<Box<RawValue>>,
}

#[derive(Deserialize)]
struct WaitingSummary {
    id: String,
    counter: String,
    age_seconds: u64,
    attempts: u32,
}

impl QueueCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self.action {
            QueueAction::List { counter, json, target } => {
                list(&AdminClient::new(&target)?, counter.as_deref(), json)?
            }
            QueueAction::Cancel { id, counter, all, target } => {
                let body = json!({"id": id, "counter": counter, "all": all});
                let done: Value = AdminClient::new(&target)?.post("/api/queue/cancel", &body)?;
                writeln!(io::stdout(), "cancelled: {}", done["cancelled"])?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn list(client: &AdminClient, counter: Option<&str>, whole: bool) -> anyhow::Result<()> {
    let page = |offset: &str| {
        let query: Vec<_> =
            counter.map(|name| ("counter", name)).into_iter().chain([("offset", offset)]).collect();
        Ok(client.get::<WaitingList>("/api/queue", &query)?.calls)
    };
    print_pages(page, whole, "no calls wait", |WaitingSummary { id, counter, age_seconds, attempts }| {
        format!("{id}  {counter}  waited: {age_seconds} s  attempts: {attempts}")
    })
}

/// Prints a line for each item of each page: its JSON if `whole`, or else its `summary`.
pub fn print_pages<T: DeserializeOwned>(
    page_at: impl Fn(&str) -> anyhow::Result<Vec<Box<RawValue>>>,
    whole: bool,
    if_none: &str,
    summary: impl Fn(T) -> String,
) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    let mut listed = 0;
    while let page = page_at(&listed.to_string())?
        && !page.is_empty()
    {
        listed += page.len();
        for item in page {
            // JSON has line ends only between its tokens.
            let line = if whole {
                item.get().replace(['\r', '\n'], " ")
            } else {
                summary(serde_json::from_str(item.get())?)
            };
            writeln!(out, "{line}")?;
        }
    }
    if listed == 0 {
        eprintln!("{if_none}");
    }
    Ok(())
}
