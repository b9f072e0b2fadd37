//! `overrides set`, and its short forms.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::Context;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{path_of, warn};
use crate::{
    cli::{
        admin_client::{AdminClient, print_json},
        terminal::printable,
    },
    engine::{clock, clock::Moment, descriptor::notation, overrides::read_with_id},
    server::{
        api::admin::{Effect, OverrideRow},
        settings::{AdminTarget, values},
    },
};

pub const MODES: [&str; 3] = ["block", "shadow", "off"];

/// So that a limit which was put in shadow in a hurry comes back by itself.
const SHADOW_DURATION: Duration = Duration::from_secs(3_600);

#[derive(clap::Args)]
pub struct SetArguments {
    /// The domain that it applies in
    domain: String,
    /// Entries that a descriptor must have, as key=value,key=value
    #[arg(value_name = "MATCH")]
    entries: Option<String>,
    /// Only in the rule with this path, as `ratelimitd rules` shows it
    #[arg(long, value_name = "PATH")]
    rule: Option<String>,
    /// Only for the limits with this name
    #[arg(long, value_name = "NAME")]
    limit: Option<String>,
    /// Use this plan's limits
    #[arg(long, value_name = "NAME")]
    plan: Option<String>,
    /// Start calendar windows on this moment's anniversary
    #[arg(long, value_name = "TIME", value_parser = time)]
    anchor: Option<Timestamp>,
    /// Replace that number
    #[arg(long, value_name = "N")]
    requests_per_unit: Option<u64>,
    /// Replace that number
    #[arg(long, value_name = "N")]
    burst: Option<u64>,
    /// Replace that number
    #[arg(long, value_name = "N")]
    max_in_flight: Option<u64>,
    /// Add this to the number of --limit
    #[arg(long, value_name = "N")]
    add: Option<u64>,
    /// Refuse every call, count but never refuse, or apply no limit
    #[arg(long, value_parser = MODES)]
    mode: Option<String>,
    #[command(flatten)]
    common: WriteArguments,
}

#[derive(clap::Args)]
pub struct BlockArguments {
    /// The caller's domain
    domain: String,
    /// Entries that its descriptor has, as key=value,key=value; a value may be a network
    #[arg(value_name = "MATCH")]
    entries: String,
    #[command(flatten)]
    common: WriteArguments,
}

#[derive(clap::Args)]
pub struct ShadowArguments {
    /// The rule's domain
    domain: String,
    /// The rule's path, as `ratelimitd rules` shows it
    rule: String,
    #[command(flatten)]
    common: WriteArguments,
}

#[derive(clap::Args)]
pub(super) struct WriteArguments {
    /// Its id [default: one made of where it applies and which fields it sets; for a grant, a new one]
    #[arg(long)]
    id: Option<String>,
    /// End it after this long, such as 30m or 7d
    #[arg(long = "for", value_name = "DURATION", value_parser = values::positive_duration)]
    duration: Option<Duration>,
    /// End it at this time
    #[arg(long, value_name = "TIME", value_parser = time, conflicts_with = "duration")]
    until: Option<Timestamp>,
    /// A note for people, which clients never see
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: AdminTarget,
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    text.parse().or(Err("expected a time with its offset, such as 2027-01-01T00:00:00Z"))
}

impl SetArguments {
    pub fn run(self) -> anyhow::Result<()> {
        let fields = json!({
            "domain": self.domain, "match": self.entries, "rule": self.rule, "limit": self.limit,
            "plan": self.plan, "anchor": self.anchor, "requests_per_unit": self.requests_per_unit,
            "burst": self.burst, "max_in_flight": self.max_in_flight, "add": self.add, "mode": self.mode,
        });
        self.common.write(fields, None)
    }
}

impl BlockArguments {
    pub fn run(self) -> anyhow::Result<()> {
        self.common.write(json!({"domain": self.domain, "match": self.entries, "mode": "block"}), None)
    }
}

impl ShadowArguments {
    pub fn run(self) -> anyhow::Result<()> {
        self.common.write(
            json!({"domain": self.domain, "rule": self.rule, "mode": "shadow"}),
            Some(after(SHADOW_DURATION)),
        )
    }
}

/// The first whole second that is this long from now.
fn after(duration: Duration) -> Timestamp {
    let end = clock::wall().plus(clock::micros(duration));
    Moment::from_seconds(end.0.div_ceil(clock::MICROS_PER_SECOND)).to_timestamp()
}

impl WriteArguments {
    pub fn has_end(&self) -> bool {
        self.until.is_some() || self.duration.is_some()
    }

    pub fn client(&self) -> anyhow::Result<AdminClient> {
        AdminClient::new(&self.target)
    }

    pub fn write(&self, mut fields: Value, default_end: Option<Timestamp>) -> anyhow::Result<()> {
        // Grants add up, so one must not take the place of another that looks the same.
        let new_id = || fields["add"].as_u64().map(|_| format!("grant-{:016x}", fastrand::u64(..)));
        let id = self.id.clone().or_else(new_id);
        fields["id"] = json!(id);
        fields["until"] = json!(self.until.or(self.duration.map(after)).or(default_end));
        fields["reason"] = json!(self.reason);
        let (id, definition) = read_with_id(fields.as_object().context("not an object")?.clone())?;
        let row: OverrideRow = self.client()?.put(&path_of(&id), &definition.fields)?;
        if self.json {
            return print_json(&row);
        }
        warn(row.warning);
        warn(row.no_effect.map(|cause| format!("it has no effect: {cause}")));
        let end = row.fields.until.map_or("until it is removed".to_owned(), |until| format!("until {until}"));
        writeln!(io::stdout(), "set {id}: {}, {end}", printable(&row.fields.effects_in_words()))?;
        if let Some(effect) = row.effect {
            print_effect(&row.fields.domain, effect)?;
        }
        Ok(())
    }
}

/// Says what has become of the caller and, if that is not what was meant, which command would help.
fn print_effect(
    domain: &str,
    Effect { applies, admitted, summary, remove, reset }: Effect,
) -> io::Result<()> {
    if applies && admitted {
        return writeln!(io::stdout(), "{}", printable(&summary));
    }
    let advice = match (remove, reset) {
        (Some(id), _) => format!("; to end that one, run: ratelimitd overrides remove {}", for_shell(&id)),
        (None, Some(descriptor)) => {
            let domain = for_shell(&notation::write_text(domain.as_bytes()));
            format!("; to let it in now, run: ratelimitd reset {domain} {}", for_shell(&descriptor))
        }
        (None, None) => String::new(),
    };
    warn(Some(summary + &advice));
    Ok(())
}

fn for_shell(word: &str) -> String {
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.,:=/@".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
