//! The report for a terminal.

use std::fmt::{self, Display, Formatter};

use super::{
    ReplayReport,
    numbers::{counted, grouped, percent, span},
    tables,
    tables::{ReportTable, TableColumn},
};

impl Display for ReplayReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let requests = self.total.requests;
        let refused = self.total.refused;
        writeln!(f, "{}, {}", self.domain, span(self.from, self.to))?;
        write!(
            f,
            "{}, {} refused ({})",
            counted(requests, "request"),
            grouped(refused),
            percent(refused, requests)
        )?;
        writeln!(f, ", {} skipped", counted(self.skipped, "line"))?;
        if let Some(count) = self.overrides {
            writeln!(f, "{} applied", counted(count as u64, "override"))?;
        }
        if let Some(changes) = &self.against {
            writeln!(f, "{}", tables::change_summary(changes))?;
            tables::of_changes(changes).try_for_each(|table| write!(f, "\n{table}"))?;
        }
        tables::of(self, &Vec::from_iter(&self.rules)).try_for_each(|table| write!(f, "\n{table}"))?;
        if self.skipped > 0 {
            writeln!(f, "\nFirst lines skipped")?;
            self.skipped_lines.examples.iter().try_for_each(|line| writeln!(f, "  {line}"))?;
        }
        if !self.warnings.is_empty() {
            writeln!(f)?;
        }
        self.warnings.iter().try_for_each(|warning| writeln!(f, "warning: {warning}"))
    }
}

impl Display for ReportTable {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let headings: Vec<_> = self.columns.iter().map(|column| column.heading().to_uppercase()).collect();
        let rows = || [&headings].into_iter().chain(&self.rows);
        let width = |place: usize| rows().map(|row| row[place].chars().count()).max().unwrap_or(0).min(80);
        let widths: Vec<_> = (0..self.columns.len()).map(width).collect();
        writeln!(f, "{}", self.title)?;
        for row in rows() {
            let cells =
                row.iter().zip(&self.columns).zip(&widths).map(|((cell, column), &width)| match column {
                    TableColumn::Text(_) => format!("  {cell:width$}"),
                    TableColumn::Number(_) => format!("  {cell:>width$}"),
                });
            writeln!(f, "{}", cells.collect::<String>().trim_end())?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "  {note}"))
    }
}
