//! `ratelimitd explain`: where a call lands in the rules, without a running service.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use super::{admin_client::print_json, check::load_rules_for, overrides::file, terminal::printable};
use crate::{
    engine::{
        clock::{self, Moment},
        decision::{ActiveRules, Expansion, Matches, Policy},
        descriptor::Request,
        overrides::OverrideTable,
        requests,
        rules::{CounterView, Explanation, OverrideView, RuleSet},
        stats::LimitRegistry,
    },
    server::settings::{CalendarSettings, RuleSettings},
};

#[derive(clap::Args)]
pub struct CallArguments {
    /// The call's domain
    pub domain: String,

    /// Each descriptor, as key=value,key=value; write a comma in a value as \,
    ///
    /// For a domain with `requests`, it may be a request and its fields: 'POST /login,header.x-org=acme'
    #[arg(required = true, value_name = "DESCRIPTOR")]
    pub descriptors: Vec<String>,
}

#[derive(clap::Args)]
pub struct OverrideFileArgument {
    /// Apply the overrides in this file, which `ratelimitd overrides export` writes
    #[arg(long, value_name = "FILE")]
    overrides: Option<PathBuf>,
}

impl OverrideFileArgument {
    pub fn table(&self, rules: &RuleSet) -> anyhow::Result<OverrideTable> {
        let Some(path) = &self.overrides else { return Ok(OverrideTable::default()) };
        let (table, warnings) = file::table(path, rules)?;
        warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
        Ok(table)
    }
}

/// Show which rule each descriptor of a call reaches, or why it reaches none
#[derive(clap::Args)]
pub struct Explain {
    #[command(flatten)]
    call: CallArguments,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    calendar: CalendarSettings,

    #[command(flatten)]
    overrides: OverrideFileArgument,
    #[command(flatten)]
    rules: RuleSettings,
}

impl Explain {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let call = requests::read_call(&self.call.domain, &self.call.descriptors)?;
        let options = self.rules.options(&self.calendar);
        let rules = load_rules_for(&call.domain, &self.rules.read()?, options)?;
        let rules = ActiveRules::new(rules, &LimitRegistry::default());
        let explanation = of_call(&rules, &self.overrides.table(&rules)?, call, clock::now());
        if self.json {
            print_json(&explanation)?;
        } else {
            print(&explanation)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Explains a call with these overrides as they are at `now`.
pub fn of_call(
    rules: &ActiveRules,
    overrides: &OverrideTable,
    mut call: Request,
    now: Moment,
) -> Explanation {
    let (expansion, requests) = Expansion::explained(rules, &mut call);
    let mut matches =
        Matches::find(rules, Policy::default(), &call.domain, &call.descriptors).on_route(expansion.as_ref());
    matches.apply(overrides, || now);
    Explanation { requests, ..matches.explain(&call) }
}

pub fn print(explanation: &Explanation) -> io::Result<()> {
    write(&mut io::stdout().lock(), explanation)
}

pub fn write(out: &mut impl Write, explanation: &Explanation) -> io::Result<()> {
    let title = |text: &str, domain: &Option<String>| match domain {
        Some(domain) => format!("{text} in {domain}"),
        None => text.to_owned(),
    };
    for request in &explanation.requests {
        writeln!(
            out,
            "{}\n  {}",
            printable(&title(&request.request, &request.domain)),
            printable(&request.summary)
        )?;
        for note in &request.notes {
            writeln!(out, "  {}", printable(note))?;
        }
    }
    for walk in &explanation.descriptors {
        writeln!(
            out,
            "{}\n  {}",
            printable(&title(&walk.descriptor, &walk.domain)),
            printable(&walk.summary)
        )?;
        if !walk.plans.is_empty() {
            writeln!(out, "  plans: {}", printable(&walk.plans.join(", ")))?;
        }
        for OverrideView { id, summary, entries, until, reason, .. } in &walk.overrides {
            let end = until.map_or("it is removed".to_owned(), |until| until.to_string());
            let reason = reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
            let whose = if entries.is_none() { " for every caller" } else { "" };
            writeln!(
                out,
                "  {}",
                printable(&format!("override {id}: {summary}{whose}, until {end}{reason}"))
            )?;
        }
        for limit in &walk.limits {
            writeln!(out, "  {}", printable(&limit.description))?;
            if let Some(CounterView {
                used,
                remaining,
                reset_seconds,
                fits,
                held,
                offences,
                locked,
                over_share,
                ..
            }) = limit.counter
            {
                let over = match (locked, fits) {
                    (Some(true), _) => "locked out: ",
                    _ if over_share == Some(true) => "over its fair share: ",
                    (_, false) => "over the limit: ",
                    _ => "",
                };
                if limit.max_in_flight.is_some() {
                    writeln!(out, "    {over}{used} in flight, {remaining} free")?;
                    continue;
                }
                let offences = match offences {
                    None | Some(0) => String::new(),
                    Some(1) => ", 1 offence".to_owned(),
                    Some(count) => format!(", {count} offences"),
                };
                let held = held.map(|hits| format!(" ({hits} held as estimates)")).unwrap_or_default();
                let (by_all, of_share) =
                    over_share.map_or(("", ""), |_| (" by all callers", " of this one's share"));
                let reset = if limit.is_credit() {
                    "never resets".to_owned()
                } else {
                    format!("resets in {reset_seconds} s")
                };
                writeln!(
                    out,
                    "    {over}{used} used{by_all}{held}, {remaining} remaining{of_share}, {reset}{offences}"
                )?;
            }
        }
    }
    if explanation.blocked {
        writeln!(out, "the call is blocked, so it is refused and charges nothing")?;
    }
    if explanation.exempt {
        writeln!(out, "the call is exempt, so none of its limits apply")?;
    }
    Ok(())
}
