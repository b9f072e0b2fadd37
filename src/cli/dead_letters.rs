use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::ensure;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::{admin_client::AdminClient, queue::print_pages};
use crate::{engine::descriptor::Escaped, server::settings::AdminTarget};

/// List, retry or clear the queued calls that a running service has given up on
#[derive(clap::Args)]
pub struct DeadLetters {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print them, oldest first
    List {
        /// Print each whole, as a line of JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        target: AdminTarget,
    },
    /// Put them at the end of their queues
    Retry(LetterArguments),
    /// Delete them
    Clear(LetterArguments),
}

#[derive(clap::Args)]
struct LetterArguments {
    /// The id of one
    #[arg(required_unless_present = "all")]
    id: Option<String>,
    /// All of them
    #[arg(long, conflicts_with = "id")]
    all: bool,
    #[command(flatten)]
    target: AdminTarget,
}

#[derive(Deserialize)]
struct DeadLetterList {
    dead_letters: Vec<Box<RawValue>>,
}

#[derive(Deserialize)]
struct LetterSummary {
    id: String,
    died: String,
    attempts: u32,
    cause: String,
}

impl DeadLetters {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self.action {
            Action::List { json, target } => list(&AdminClient::new(&target)?, json)?,
            Action::Retry(letters) => {
                let done = letters.send("retry")?;
                writeln!(io::stdout(), "retried: {}", done["retried"])?;
                ensure!(done["no_room"] == 0, "the queue had no room for {}; they are kept", done["no_room"]);
            }
            Action::Clear(letters) => {
                writeln!(io::stdout(), "cleared: {}", letters.send("clear")?["cleared"])?
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl LetterArguments {
    fn send(&self, action: &str) -> anyhow::Result<Value> {
        let body = json!({"id": self.id, "all": self.all});
        AdminClient::new(&self.target)?.post(&format!("/api/dead-letters/{action}"), &body)
    }
}

fn list(client: &AdminClient, whole: bool) -> anyhow::Result<()> {
    let page = |offset: &str| {
        Ok(client.get::<DeadLetterList>("/api/dead-letters", &[("offset", offset)])?.dead_letters)
    };
    print_pages(page, whole, "there are no dead letters", |LetterSummary { id, died, attempts, cause }| {
        format!("{id}  {died}  attempts: {attempts}  {}", Escaped(cause.as_bytes()))
    })
}
