//! What `ratelimitd rules`, `refused`, `unmatched`, `replicas` and `changes` print.

use std::io::{self, Write};

use jiff::Timestamp;

use super::terminal::{print_table, printable};
use crate::{
    engine::{
        descriptor::{Entry, notation},
        rules::parse_network,
    },
    server::{
        api::admin::{
            ChangeList, LimitRow, Refused, RefusedList, ReplicaList, RuleList, RuleRow, UnmatchedList,
        },
        status::{
            changes::{Change, ChangeSource},
            fleet::Coverage,
        },
    },
};

const MAX_REPLICAS_NAMED: usize = 3;

fn warn(warning: Option<&String>) {
    warning.into_iter().for_each(|warning| eprintln!("warning: {}", printable(warning)));
}

fn warn_of(coverage: Option<&Coverage>) {
    warn(coverage.and_then(|coverage| coverage.warning.as_ref()));
}

fn to_the_second(time: Timestamp) -> String {
    format!("{time:.0}")
}

pub fn print_rules(list: RuleList) -> io::Result<()> {
    warn_of(list.fleet.as_ref());
    let rows =
        list.rules.iter().flat_map(|RuleRow { domain, rule, location, exempt, blocked, limits, .. }| {
            let row = |limit: &str, rates: [f32; 3]| {
                let [admitted, refused, shadowed] = rates.map(|rate| rate.to_string());
                [domain, rule, limit, &admitted, &refused, &shadowed, location].map(str::to_owned)
            };
            let no_limit = if *blocked {
                "blocked by an override"
            } else if *exempt {
                "exempt"
            } else {
                "none"
            };
            let bare = limits.is_empty().then(|| row(no_limit, [0.0; 3]));
            let limited = limits.iter().map(move |LimitRow { limit, traffic, .. }| {
                let rates = &traffic.per_second;
                row(&limit.description, [rates.admitted, rates.refused, rates.shadowed])
            });
            limited.chain(bare)
        });
    print_table(["DOMAIN", "RULE", "LIMIT", "ADMITTED/S", "REFUSED/S", "SHADOWED/S", "DEFINED AT"], rows)
}

pub fn print_refused(list: RefusedList) -> io::Result<()> {
    warn_of(list.fleet.as_ref());
    if list.callers.is_empty() {
        return writeln!(io::stdout(), "found nobody who was refused in the last hour");
    }
    let rows = list.callers.into_iter().map(|it| {
        let descriptor = with_networks(&it).unwrap_or(it.caller.descriptor);
        let pool = it.counted_as.filter(|pool| *pool != descriptor);
        let pool = pool.map(|pool| format!(" (counted as {pool})")).unwrap_or_default();
        [
            it.last_hour.refused.to_string(),
            it.last_hour.shadowed.to_string(),
            it.caller.domain,
            descriptor,
            it.rule.unwrap_or_else(|| "-".to_owned()) + &pool,
            it.limit.map_or_else(|| "blocked by an override".to_owned(), |limit| limit.description),
            to_the_second(it.first_at),
            to_the_second(it.last_at),
        ]
    });
    print_table(["REFUSED", "SHADOWED", "DOMAIN", "DESCRIPTOR", "RULE", "LIMIT", "FIRST", "LAST"], rows)
}

/// The caller's descriptor with the network that is counted in place of each address, as a block or a raise needs it.
fn with_networks(Refused { caller, counted_as, blocked, .. }: &Refused) -> Option<String> {
    let pool = notation::read(counted_as.as_ref().filter(|_| !blocked && !caller.truncated)?).ok()?;
    let mut descriptor = notation::read(&caller.descriptor).ok()?;
    let is_network = |entry: &Entry| str::from_utf8(&entry.value).ok().and_then(parse_network).is_some();
    for (entry, counted) in descriptor.entries.iter_mut().zip(pool.entries) {
        if is_network(&counted) {
            *entry = counted;
        }
    }
    Some(notation::write(&descriptor))
}

/// One row for all descriptors that have the same keys.
pub fn print_unmatched(list: UnmatchedList) -> io::Result<()> {
    warn_of(list.fleet.as_ref());
    if list.groups.is_empty() {
        return writeln!(io::stdout(), "found no descriptor that reached no limit in the last minutes");
    }
    let more = list.matching_groups.saturating_sub(list.groups.len());
    let rows = list.groups.into_iter().map(|group| {
        [group.calls.to_string(), group.descriptors.to_string(), group.domain, group.example, group.summary]
    });
    print_table(["CALLS", "DESCRIPTORS", "DOMAIN", "SUCH AS", "WHY"], rows)?;
    if more > 0 {
        writeln!(io::stdout(), "and {more} more sets of keys")?;
    }
    Ok(())
}

pub fn print_replicas(list: ReplicaList) -> io::Result<()> {
    warn_of(Some(&list.fleet));
    let rows = list.replicas.into_iter().map(|it| {
        let state = if it.problems.is_empty() { "ok".to_owned() } else { it.problems.join("; ") };
        let [admitted, refused] =
            [it.per_second.admitted, it.per_second.refused].map(|rate| rate.to_string());
        [it.name, it.version, it.rules_hash, it.store.kind, admitted, refused, state]
    });
    print_table(["NAME", "VERSION", "RULES", "STORE", "ADMITTED/S", "REFUSED/S", "STATE"], rows)
}

fn in_short(replicas: &[String]) -> String {
    if replicas.len() > MAX_REPLICAS_NAMED {
        format!("{} replicas", replicas.len())
    } else {
        replicas.join(", ")
    }
}

pub fn print_changes(list: ChangeList) -> io::Result<()> {
    warn_of(list.fleet.as_ref());
    warn(list.warning.as_ref());
    let mut out = io::stdout().lock();
    if list.changes.is_empty() {
        return writeln!(
            out,
            "no reload has changed the rules, no override was written, and nothing was reset"
        );
    }
    for Change { time, source, summary, details, more, .. } in list.changes {
        let heading = match source {
            ChangeSource::Reload { rules_hash, replicas, .. } => {
                format!("reload to {rules_hash} on {}: {summary}", in_short(&replicas))
            }
            ChangeSource::FailedReload { replicas, .. } => {
                format!("reload failed on {}: {summary}", in_short(&replicas))
            }
            ChangeSource::Override { token, reason, .. } | ChangeSource::Reset { token, reason } => {
                let [by, why] = [(" by ", token), (": ", reason)]
                    .map(|(lead, text)| text.map(|text| format!("{lead}{text}")).unwrap_or_default());
                format!("{summary}{by}{why}")
            }
        };
        writeln!(out, "{}  {}", to_the_second(time), printable(&heading))?;
        for line in details.into_iter().chain((more > 0).then(|| format!("and {more} more"))) {
            writeln!(out, "  {}", printable(&line))?;
        }
    }
    Ok(())
}
