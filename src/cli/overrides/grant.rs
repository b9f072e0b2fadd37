//! `ratelimitd grant`, which writes an override with `add`.

use std::{collections::BTreeMap, process::ExitCode};

use anyhow::{Context, bail};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::set::WriteArguments;
use crate::{
    cli::terminal::printable,
    engine::{
        clock,
        descriptor::notation,
        rules::{LimitView, Walk, quoted},
    },
    server::api::admin::PeekResult,
};

const GIVE_AN_END: &str = "say when the grant ends, with --for or --until";

/// Add to a caller's limit until its window ends, or to its credit for good
#[derive(clap::Args)]
pub struct GrantCommand {
    /// The caller's domain
    domain: String,
    /// Entries that its descriptor has, as key=value,key=value
    #[arg(value_name = "MATCH")]
    entries: String,
    /// The limit to add to
    #[arg(long, value_name = "NAME")]
    limit: String,
    /// How much to add
    #[arg(long, value_name = "N")]
    add: u64,
    #[command(flatten)]
    common: WriteArguments,
}

impl GrantCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let until = if self.common.has_end() { None } else { self.end_of_window()? };
        let fields =
            json!({"domain": self.domain, "match": self.entries, "limit": self.limit, "add": self.add});
        self.common.write(fields, until)?;
        Ok(ExitCode::SUCCESS)
    }

    /// The end of the caller's present window, which its plan and its anchor decide. `None` for credit.
    fn end_of_window(&self) -> anyhow::Result<Option<Timestamp>> {
        let domain = notation::write_text(self.domain.as_bytes());
        let query = [("domain", &*domain), ("descriptor", &*self.entries)];
        let peek: PeekResult = self.common.client()?.get("/api/explain", &query)?;
        let walks = peek.explanation.descriptors;
        let limits = || walks.iter().flat_map(|walk| &walk.limits).filter(|limit| limit.algorithm.is_some());
        let is_named =
            |limit: &&LimitView| limit.name == self.limit || limit.label.as_ref() == Some(&self.limit);
        let now = Timestamp::from_second(clock::wall().to_timestamp().as_second())?;
        let mut ends = BTreeMap::new();
        for walk in &walks {
            for limit in walk.limits.iter().filter(|limit| limit.algorithm.is_some()).filter(is_named) {
                ends.entry(end_of_window(limit, now)?).or_insert((walk, limit));
            }
        }
        if ends.len() > 1 {
            let choices = ends
                .values()
                .map(|(walk, limit)| format!("`{}` has `{}`", walk.descriptor, limit.description));
            bail!(
                "the limit {} has windows that end at different times: {}; name the caller with all its entries, \
                 or {GIVE_AN_END}",
                quoted(&self.limit),
                printable(&choices.collect::<Vec<_>>().join(", and "))
            );
        }
        if let Some(end) = ends.into_keys().next() {
            return Ok(end);
        }
        let labels: Vec<_> =
            limits().filter_map(|limit| Some(quoted(limit.label.as_ref()?).to_string())).collect();
        let cause = match &walks[..] {
            [walk, ..] if labels.is_empty() => why_no_limit(walk),
            _ => format!("it has {}", labels.join(", ")),
        };
        bail!("{} has no limit {}: {cause}", quoted(&self.entries), quoted(&self.limit))
    }
}

fn why_no_limit(walk: &Walk) -> String {
    let is_unlimited = !walk.limits.is_empty() && walk.limits.iter().all(|limit| limit.algorithm.is_none());
    match walk.limits.first().and_then(|limit| limit.description.split_once(", plan ")) {
        Some((_, plan)) if is_unlimited => {
            format!("its plan {} is unlimited, so it needs no grant", quoted(plan))
        }
        None if is_unlimited => "it is unlimited, so it needs no grant".to_owned(),
        _ => walk.summary.clone(),
    }
}

/// The window of a limit that has no fixed ones is its period from now on.
fn end_of_window(limit: &LimitView, now: Timestamp) -> anyhow::Result<Option<Timestamp>> {
    if limit.is_credit() {
        return Ok(None);
    }
    let seconds = limit.period_seconds.with_context(|| format!("this limit has no window; {GIVE_AN_END}"))?;
    if limit.algorithm.as_deref() != Some("fixed_window") {
        return Ok(Some(now + SignedDuration::from_secs(i64::try_from(seconds)? + 1)));
    }
    let end = limit.counter.as_ref().and_then(|counter| counter.window_end);
    end.map(Some)
        .with_context(|| format!("the caller is blocked, or this limit does not count now; {GIVE_AN_END}"))
}
