//! The report's tables, as both the terminal and the page show them.

use super::{
    LimitReport, LimitSize, ReplayReport, RuleReport, TrafficReport,
    changes::{ChangeReport, RuleChangeReport},
    numbers::{counted, grouped, percent},
};

pub struct ReportTable {
    pub title: String,
    pub columns: Vec<TableColumn>,
    pub rows: Vec<Vec<String>>,
    /// Sentences that go under it.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy)]
pub enum TableColumn {
    Text(&'static str),
    Number(&'static str),
}

use TableColumn::{Number, Text};

impl TableColumn {
    pub fn heading(self) -> &'static str {
        let (Text(heading) | Number(heading)) = self;
        heading
    }
}

const COUNTS: [TableColumn; 3] = [Number("Requests"), Number("Refused"), Number("Share")];
const EFFECTS: [TableColumn; 3] = [Number("Callers hit"), Number("Delayed"), Number("Peak admitted")];

/// The tables about these of the report's rules, if they have rows.
pub fn of(report: &ReplayReport, rules: &[&RuleReport]) -> impl Iterator<Item = ReportTable> + use<> {
    let tables = [totals(rules), limits(report, rules), worst_hit(rules), comparison(rules)];
    tables.into_iter().filter(|table| !table.rows.is_empty())
}

pub fn change_summary(changes: &ChangeReport) -> String {
    let ChangeReport { old_rules, refused_before, newly_refused, newly_admitted, .. } = changes;
    format!(
        "Against {old_rules}, which refused {}: {} newly refused, {} newly admitted",
        grouped(*refused_before),
        grouped(*newly_refused),
        grouped(*newly_admitted)
    )
}

/// Each rule has a row for all of its callers, and then one for each of the first few.
pub fn of_changes(changes: &ChangeReport) -> impl Iterator<Item = ReportTable> {
    let rows = |rule: &RuleChangeReport| {
        let row = |requests, caller| vec![rule.rule.clone(), grouped(requests), caller];
        let all = (rule.callers > 1)
            .then(|| row(rule.requests, format!("{} in all", counted(rule.callers as u64, "caller"))));
        all.into_iter()
            .chain(rule.top_callers.iter().map(|it| row(it.requests, it.name.descriptor.clone())))
            .collect::<Vec<_>>()
    };
    let both = [
        ("Newly refused", "Rule", &changes.newly_refused_by_rule),
        ("Newly admitted", "Old rule", &changes.newly_admitted_by_rule),
    ];
    both.into_iter().filter(|(_, _, rules)| !rules.is_empty()).map(move |(title, heading, rules)| {
        ReportTable {
            title: title.to_owned(),
            columns: vec![Text(heading), Number("Requests"), Text("Caller")],
            rows: rules.iter().flat_map(rows).collect(),
            notes: Vec::new(),
        }
    })
}

fn table<'a, Rows: IntoIterator<Item = Vec<String>>>(
    rules: &[&'a RuleReport],
    title: &str,
    columns: &[&[TableColumn]],
    rows_of: impl Fn(&'a RuleReport) -> Rows,
) -> ReportTable {
    let named = |rule| rows_of(rule).into_iter().map(move |row| [vec![name(rule)], row].concat());
    ReportTable {
        title: title.to_owned(),
        columns: [&[Text("Rule")], columns.concat().as_slice()].concat(),
        rows: rules.iter().copied().flat_map(named).collect(),
        notes: Vec::new(),
    }
}

fn totals(rules: &[&RuleReport]) -> ReportTable {
    table(rules, "Rules", &[&COUNTS, &EFFECTS], |rule| {
        let callers = format!("{} of {}", grouped(rule.callers_refused as u64), grouped(rule.callers as u64));
        [figures(&rule.figures, callers)]
    })
}

fn limits(report: &ReplayReport, rules: &[&RuleReport]) -> ReportTable {
    let title = report
        .share
        .map_or("Limits".to_owned(), |share| format!("Limits, and the smallest that admit {share}"));
    let alone = report.share.map(|_| Text("Suggested"));
    let differ =
        report.rules.iter().flat_map(|rule| &rule.limits).any(|it| it.suggested != it.suggested_alone);
    let together = differ.then_some(Text("If all change"));
    let columns = [&[Text("Limit")][..], &COUNTS, alone.as_slice(), together.as_slice()];
    let mut table = table(rules, &title, &columns, |rule| {
        rule.limits.iter().map(|limit| {
            let mut row = [vec![describe(limit)], counts(limit.requests, limit.refused)].concat();
            row.extend(alone.map(|_| suggestion(limit.suggested_alone, limit, report)));
            row.extend(together.map(|_| suggestion(limit.suggested, limit, report)));
            row
        })
    });
    let has_several = |rule: &&RuleReport| {
        rule.limits.iter().filter(|it| !it.dry_run && it.suggested.is_some()).count() > 1
    };
    let notes = [
        (differ, "\"Suggested\" holds when you change that rule and leave the other rules as they are."),
        (differ, "\"If all change\" holds only when you apply every value in that column."),
        (
            report.overrides.is_some(),
            "Overrides applied. A caller who has one keeps its number, whatever is shown here.",
        ),
        (rules.iter().any(has_several), "Where a rule has several limits, change all of them together."),
    ];
    table.notes = notes.iter().filter(|(applies, _)| *applies).map(|(_, note)| note.to_string()).collect();
    table
}

fn worst_hit(rules: &[&RuleReport]) -> ReportTable {
    // The caller comes last, where its width upsets nothing.
    let mut table = table(rules, "Worst hit", &[&COUNTS, &[Text("Caller")]], |_| []);
    for rule in rules {
        let dry_runs = rule
            .limits
            .iter()
            .filter_map(|limit| Some((dry_run_name(rule, limit), &limit.would_refuse.as_ref()?.worst_hit)));
        for (name, callers) in [(name(rule), &rule.worst_hit)].into_iter().chain(dry_runs) {
            table.rows.extend(callers.iter().map(|it| {
                [vec![name.clone()], counts(it.requests, it.refused), vec![it.name.descriptor.clone()]]
                    .concat()
            }));
        }
    }
    table
}

fn comparison(rules: &[&RuleReport]) -> ReportTable {
    table(rules, "Under each algorithm", &[&[Text("Algorithm")], &COUNTS, &EFFECTS], |rule| {
        rule.comparison.iter().filter(|_| !rule.limits.is_empty()).map(|compared| {
            let callers = grouped(compared.callers_refused as u64);
            [vec![compared.algorithm.to_owned()], figures(&compared.figures, callers)].concat()
        })
    })
}

pub fn dry_run_name(rule: &RuleReport, limit: &LimitReport) -> String {
    format!("{} (dry run of {})", rule.rule, rate(limit.size.requests(), limit))
}

pub fn name(rule: &RuleReport) -> String {
    let remark = match rule {
        RuleReport { exempt: true, .. } => " (exempt)",
        RuleReport { shadow_mode: true, .. } => " (shadow mode)",
        _ if rule.limits.is_empty() => " (no limit)",
        _ => "",
    };
    format!("{}{remark}", rule.rule)
}

fn counts(requests: u64, refused: u64) -> Vec<String> {
    vec![grouped(requests), grouped(refused), percent(refused, requests)]
}

fn figures(figures: &TrafficReport, callers: String) -> Vec<String> {
    let peak = format!("{}/s", grouped(figures.peak_admitted_per_second));
    [counts(figures.requests, figures.refused), vec![callers, grouped(figures.delayed), peak]].concat()
}

/// Not grouped, so that it can be pasted into a rule.
fn rate(requests: u64, limit: &LimitReport) -> String {
    match limit.size {
        LimitSize::Rate { unit, unit_multiplier: 1, .. } => format!("{requests} per {unit}"),
        LimitSize::Rate { unit, unit_multiplier, .. } => format!("{requests} per {unit_multiplier} {unit}s"),
        LimitSize::Concurrency { .. } => format!("{requests} in flight"),
    }
}

fn describe(limit: &LimitReport) -> String {
    let name = if limit.name.is_empty() { String::new() } else { format!("{}: ", limit.name) };
    let burst = limit.burst.map(|burst| format!(", burst {burst}")).unwrap_or_default();
    let dry_run = if limit.dry_run { ", dry run" } else { "" };
    match limit.size {
        LimitSize::Rate { requests_per_unit, .. } => {
            format!("{name}{}, {}{burst}{dry_run}", rate(requests_per_unit, limit), limit.algorithm)
        }
        LimitSize::Concurrency { .. } => format!("{name}{}{dry_run}", limit.description),
    }
}

fn suggestion(suggested: Option<Option<u64>>, limit: &LimitReport, report: &ReplayReport) -> String {
    match suggested {
        Some(Some(requests)) => rate(requests, limit),
        Some(None) => {
            let remedy = match (limit.is_bucket, report.overrides.is_some()) {
                (true, false) => ": raise burst or max_delay",
                (true, true) => ": raise burst, max_delay or an override",
                (false, true) => ": raise an override",
                (false, false) => "",
            };
            format!("no rate is enough{remedy}")
        }
        None => String::new(),
    }
}
