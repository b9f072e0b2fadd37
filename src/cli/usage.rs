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
    api::admin::{INCOMPLETE_HEADER, MAX_PAGE_SIZE, UsagePage},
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
    /// Which windows: current, previous, all, a month such as 2027-01, a day, or a time [default: current]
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

/// What the service says of an export beside its rows.
struct Remarks {
    complete: bool,
    warning: Option<String>,
}

impl UsageCommand {
    /// An export that may lack hits is still printed, and ends with 1.
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let client = AdminClient::new(&self.target)?;
        let Remarks { complete, warning } = if self.csv {
            self.print_csv(&client)?
        } else if self.json {
            self.print_json(&client)?
        } else {
            self.for_each_page(&client, print_rows)?
        };
        if let Some(warning) = warning {
            let label = if complete { "warning" } else { "error: the export is incomplete" };
            eprintln!("{label}: {}", printable(&warning));
        }
        Ok(if complete { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn print_csv(&self, client: &AdminClient) -> anyhow::Result<Remarks> {
        let mut answer = client.stream("/api/usage", &self.query(&[("format", "csv")]))?;
        let cause = answer.headers().get(INCOMPLETE_HEADER);
        let warning = cause.map(|cause| String::from_utf8_lossy(cause.as_bytes()).into_owned());
        io::copy(&mut answer, &mut io::stdout().lock()).context("the export is not complete")?;
        Ok(Remarks { complete: warning.is_none(), warning })
    }

    fn print_json(&self, client: &AdminClient) -> anyhow::Result<Remarks> {
        let mut out = BufWriter::new(io::stdout().lock());
        let mut separator = "";
        write!(out, "{{\"usage\": [")?;
        let remarks = self.for_each_page(client, |rows| {
            for row in rows {
                write!(out, "{separator}\n  {}", serde_json::to_string(&row)?)?;
                separator = ",";
            }
            Ok(())
        })?;
        write!(out, "\n], \"complete\": {}", remarks.complete)?;
        if let Some(warning) = &remarks.warning {
            write!(out, ", \"warning\": {}", serde_json::to_string(warning)?)?;
        }
        writeln!(out, "}}")?;
        out.flush()?;
        Ok(remarks)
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
    ) -> anyhow::Result<Remarks> {
        let mut remarks = Remarks { complete: true, warning: None };
        let mut after = String::new();
        let page_size = MAX_PAGE_SIZE.to_string();
        loop {
            let page: UsagePage =
                client.get("/api/usage", &self.query(&[("page_size", &page_size), ("after", &after)]))?;
            print(page.usage)?;
            if remarks.complete {
                remarks = Remarks { complete: page.complete, warning: page.warning };
            }
            let Some(next) = page.next else { return Ok(remarks) };
            after = next;
        }
    }
}

fn print_rows(rows: Vec<UsageRow>) -> io::Result<()> {
    let cells = rows.into_iter().map(|row| {
        let [start, end] = [row.start, row.end].map(|time| time.to_string());
        let [used, allowed, refused] =
            [row.used, row.requests_per_unit, row.refused].map(|it| it.to_string());
        [row.descriptor, row.limit, start, end, used, allowed, refused, row.plan.unwrap_or_default()]
    });
    print_table(["DESCRIPTOR", "LIMIT", "START", "END", "USED", "OF", "REFUSED", "PLAN"], cells)
}
