//! `ratelimitd usage`, which asks a running service.

use std::{
    io::{self, BufWriter, Write},
    process::ExitCode,
};

use anyhow::Context;

use super::{
    admin_client::AdminClient,
    terminal::{print_table, printable},
};
use crate::server::{
    api::admin::{MAX_PAGE_SIZE, UsagePage},
    settings::AdminTarget,
    usage::UsageRow,
};

/// Show how much of its metered limits each caller has used
#[derive(clap::Args)]
pub struct UsageCommand {
    /// The callers' domain
    domain: String,
    /// Only the descriptors with these entries, as key=value,key=value
    #[arg(value_name = "MATCH")]
    entries: Option<String>,
    /// Only the limits with this name
    #[arg(long, value_name = "NAME")]
    limit: Option<String>,
    /// Which window: current, previous, all, or the one that holds a time [default: current]
    #[arg(long, value_name = "WHICH")]
    period: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    target: AdminTarget,
}

impl UsageCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let client = AdminClient::new(&self.target)?;
        if self.csv {
            let mut answer = client.stream("/api/usage", &self.query(&[("format", "csv")]))?;
            io::copy(&mut answer, &mut io::stdout().lock()).context("the export is not complete")?;
        } else if self.json {
            let mut out = BufWriter::new(io::stdout().lock());
            let mut separator = "";
            write!(out, "{{\"usage\": [")?;
            self.for_each_page(&client, |rows| {
                for row in rows {
                    write!(
                        out,
                        "{}\n  {}",
                        std::mem::replace(&mut separator, ","),
                        serde_json::to_string(&row)?
                    )?;
                }
                Ok(())
            })?;
            writeln!(out, "\n]}}")?;
            out.flush()?;
        } else {
            self.for_each_page(&client, print_rows)?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn query<'a>(&'a self, more: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
        let filters = [("match", &self.entries), ("limit", &self.limit), ("period", &self.period)];
        let given = filters.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?)));
        given.chain([("domain", &*self.domain)]).chain(more.iter().copied()).collect()
    }

    fn for_each_page(
        &self,
        client: &AdminClient,
        mut print: impl FnMut(Vec<UsageRow>) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        let mut after = String::new();
        let page_size = MAX_PAGE_SIZE.to_string();
        loop {
            let page: UsagePage =
                client.get("/api/usage", &self.query(&[("page_size", &page_size), ("after", &after)]))?;
            print(page.usage)?;
            let Some(next) = page.next else {
                page.warning.inspect(|warning| eprintln!("warning: {}", printable(warning)));
                return Ok(());
            };
            after = next;
        }
    }
}

fn print_rows(rows: Vec<UsageRow>) -> io::Result<()> {
    let cells = rows.into_iter().map(
        |UsageRow { descriptor, limit, start, end, requests_per_unit, used, refused }| {
            let [used, allowed, refused] =
                [used, requests_per_unit, refused].map(|number| number.to_string());
            [descriptor, limit, start.to_string(), end.to_string(), used, allowed, refused]
        },
    );
    print_table(["DESCRIPTOR", "LIMIT", "START", "END", "USED", "OF", "REFUSED"], cells)
}
