//! The report as one page, which has no script and loads nothing.

use std::{
    cmp::Reverse,
    fmt::{self, Display, Formatter, Write},
};

use jiff::SignedDuration;

use super::{
    ReplayReport, RuleReport, TrafficReport,
    numbers::{counted, grouped, percent, span},
    plot::Plot,
    tables,
    tables::{ReportTable, TableColumn},
};

const STYLE: &str = include_str!("style.css");
const MAX_PLOTS: usize = 12;

/// Rules and rows past these are folded.
const MAX_RULES_SHOWN: usize = 20;
const MAX_CHANGE_ROWS_SHOWN: usize = 50;

pub struct HtmlReport<'a>(pub &'a ReplayReport);

impl Display for HtmlReport<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let report = self.0;
        let domain = HtmlText(&report.domain);
        let span = span(report.from, report.to);
        let overrides = report.overrides.map(|count| format!(", with {}", counted(count as u64, "override")));
        let overrides = overrides.unwrap_or_default();
        writeln!(
            f,
            r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Replay of {domain}</title>
<style>{STYLE}</style>
<main>
<header><h1>Replay of {domain}</h1><p>{span}{overrides}</p></header>"#
        )?;
        self.totals(f)?;
        let (idle, warnings) = report.warnings.split_at(report.idle_warnings);
        list(f, "Warnings", "warnings", warnings)?;
        self.changes(f)?;

        let mut rules = Vec::from_iter(&report.rules);
        rules.sort_by_key(|rule| Reverse((effect(rule), rule.figures.requests)));
        self.traffic(f, &rules)?;
        self.comparison(f)?;
        self.rules(f, &rules)?;
        if !idle.is_empty() {
            folded(f, "Rules that never matched", false, |f| list(f, "Warnings", "warnings", idle))?;
        }
        list(f, "First lines skipped", "skipped", &report.skipped_lines.examples)?;
        f.write_str("</main>\n</html>\n")
    }
}

impl HtmlReport<'_> {
    fn totals(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let TrafficReport { requests, refused, peak_admitted_per_second, .. } = self.0.total;
        f.write_str(r#"<dl class="totals">"#)?;
        for (name, value) in [
            ("Requests", grouped(requests)),
            ("Refused", grouped(refused)),
            ("Share refused", percent(refused, requests)),
            ("Peak admitted", format!("{}/s", grouped(peak_admitted_per_second))),
            ("Lines skipped", grouped(self.0.skipped)),
        ] {
            write!(f, "<div><dt>{name}</dt><dd>{}</dd></div>", HtmlText(value))?;
        }
        f.write_str("</dl>\n")
    }

    fn changes(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Some(changes) = &self.0.against else { return Ok(()) };
        let summary = HtmlText(tables::change_summary(changes));
        write!(f, r#"<section id="changes"><h2>What changes</h2><p>{summary}.</p></section>"#)?;
        for mut shown in tables::of_changes(changes) {
            let rest = shown.rows.split_off(shown.rows.len().min(MAX_CHANGE_ROWS_SHOWN));
            table(f, &shown)?;
            if !rest.is_empty() {
                let title = counted(rest.len() as u64, "more row");
                folded(f, &title, false, |f| table(f, &ReportTable { rows: rest, ..shown }))?;
            }
        }
        Ok(())
    }

    fn traffic(&self, f: &mut Formatter<'_>, rules: &[&RuleReport]) -> fmt::Result {
        let step = SignedDuration::from_secs(self.0.timeline.width as i64);
        write!(
            f,
            r#"<section><h2>Traffic</h2><p class="legend"><i class="admitted"></i>admitted <i class="refused"></i>refused <span>requests per {step:#}, times in UTC</span></p><div class="wide">{}</div><div class="narrow">{}</div>"#,
            Plot::wide(&self.0.timeline),
            Plot::small(&self.0.timeline)
        )?;
        let mut plots = Vec::new();
        for rule in rules {
            let TrafficReport { requests, refused, delayed, .. } = rule.figures;
            // The only rule's plot would repeat the one above, unless it is in shadow mode.
            if refused + delayed > 0 && (rules.len() > 1 || rule.shadow_mode) {
                plots.push((tables::name(rule), refused, requests, &rule.timeline));
            }
            plots.extend(rule.limits.iter().filter_map(|limit| {
                let timeline = &limit.would_refuse.as_ref()?.timeline;
                Some((tables::dry_run_name(rule, limit), limit.refused, limit.requests, timeline))
            }));
        }
        f.write_str(r#"<div class="plots">"#)?;
        for (name, refused, requests, timeline) in plots.into_iter().take(MAX_PLOTS) {
            figure(f, &name, &percent(refused, requests), &Plot::small(timeline))?;
        }
        f.write_str("</div></section>\n")
    }

    /// `rules` are in the order of their effect.
    fn rules(&self, f: &mut Formatter<'_>, rules: &[&RuleReport]) -> fmt::Result {
        let (busy, quiet) = rules.split_at(rules.partition_point(|rule| effect(rule) > (0, 0, 0)));
        let (first, more) = busy.split_at(busy.len().min(MAX_RULES_SHOWN));
        let write = |f: &mut Formatter<'_>, rules| tables::of(self.0, rules).try_for_each(|it| table(f, &it));
        write(f, first)?;
        if !more.is_empty() {
            let title = format!("{} that refused or delayed less", counted(more.len() as u64, "rule"));
            folded(f, &title, false, |f| write(f, more))?;
        }
        if !quiet.is_empty() {
            let title = format!("{} that refused nothing", counted(quiet.len() as u64, "rule"));
            let is_wanted = busy.is_empty() || self.0.share.is_some();
            folded(f, &title, is_wanted && quiet.len() <= MAX_RULES_SHOWN, |f| write(f, quiet))?;
        }
        Ok(())
    }

    fn comparison(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let algorithms = &self.0.comparison;
        let Some(most) = algorithms.iter().map(|compared| compared.figures.refused.max(1)).max() else {
            return Ok(());
        };
        f.write_str(r#"<section id="comparison"><h2>The five algorithms</h2><div class="plots">"#)?;
        f.write_str(
            r#"<figure><figcaption><b>Requests refused</b></figcaption><svg class="bars" viewBox="0 0 480 160">"#,
        )?;
        for (compared, y) in algorithms.iter().zip((10..).step_by(28)) {
            let name = compared.algorithm;
            let refused = compared.figures.refused;
            let line = y + 13;
            let width = 250.0 * refused as f64 / most as f64;
            write!(f, r#"<text x="150" y="{line}" text-anchor="end">{name}</text>"#)?;
            write!(f, r#"<rect class="refused" x="158" y="{y}" width="{width:.1}" height="18" rx="2"/>"#)?;
            write!(f, r#"<text x="{:.1}" y="{line}">{}</text>"#, 164.0 + width, grouped(refused))?;
        }
        f.write_str("</svg></figure>")?;
        for compared in algorithms {
            let share = percent(compared.figures.refused, compared.figures.requests);
            figure(f, compared.algorithm, &share, &Plot::small(&compared.timeline))?;
        }
        f.write_str("</div></section>\n")
    }
}

/// What a rule refused, what its dry runs would have, and what it delayed.
fn effect(rule: &RuleReport) -> (u64, u64, u64) {
    let dry_runs = rule.limits.iter().filter(|limit| limit.dry_run);
    (rule.figures.refused, dry_runs.map(|limit| limit.refused).sum(), rule.figures.delayed)
}

fn folded(
    f: &mut Formatter<'_>,
    title: &str,
    is_open: bool,
    contents: impl FnOnce(&mut Formatter<'_>) -> fmt::Result,
) -> fmt::Result {
    write!(f, "<details{}><summary>{title}</summary>", if is_open { " open" } else { "" })?;
    contents(f)?;
    f.write_str("</details>\n")
}

fn figure(f: &mut Formatter<'_>, name: &str, share: &str, plot: &Plot<'_>) -> fmt::Result {
    let name = HtmlText(name);
    let share = HtmlText(share);
    write!(f, "<figure><figcaption><b>{name}</b> {share} refused</figcaption>{plot}</figure>")
}

fn table(f: &mut Formatter<'_>, table: &ReportTable) -> fmt::Result {
    let class =
        |column: &TableColumn| if matches!(column, TableColumn::Number(_)) { "number" } else { "text" };
    write!(f, "<section><h2>{}</h2><table><thead><tr>", HtmlText(&table.title))?;
    for column in &table.columns {
        write!(f, r#"<th class="{}">{}</th>"#, class(column), column.heading())?;
    }
    f.write_str("</tr></thead><tbody>")?;
    for row in &table.rows {
        f.write_str("<tr>")?;
        for (cell, column) in row.iter().zip(&table.columns) {
            write!(
                f,
                r#"<td class="{}" data-label="{}">{}</td>"#,
                class(column),
                column.heading(),
                HtmlText(cell)
            )?;
        }
        f.write_str("</tr>\n")?;
    }
    f.write_str("</tbody></table>")?;
    table.notes.iter().try_for_each(|note| write!(f, r#"<p class="note">{}</p>"#, HtmlText(note)))?;
    f.write_str("</section>\n")
}

fn list(f: &mut Formatter<'_>, title: &str, class: &str, items: &[impl Display]) -> fmt::Result {
    if items.is_empty() {
        return Ok(());
    }
    write!(f, r#"<section class="{class}"><h2>{title}</h2><ul>"#)?;
    items.iter().try_for_each(|item| write!(f, "<li>{}</li>", HtmlText(item)))?;
    f.write_str("</ul></section>\n")
}

/// Stays text in a page.
struct HtmlText<T>(T);

impl<T: Display> Display for HtmlText<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|character| match character {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(character)),
            _ => f.write_char(character),
        })
    }
}
