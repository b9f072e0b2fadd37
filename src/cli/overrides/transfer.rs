//! `overrides export` and `overrides import`.

use std::{
    collections::BTreeSet,
    io::{self, BufWriter, IsTerminal, Write},
    path::Path,
};

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::{file, file::OverrideLine, warn};
use crate::{
    cli::admin_client::AdminClient,
    server::api::admin::{ImportResult, MAX_IMPORTED_AT_ONCE, OverrideRow},
};

/// Where there is no terminal to draw a bar on, progress is a line after so many overrides.
const OVERRIDES_PER_PROGRESS_LINE: u64 = 10_000;

/// In the order in which they were written, so that the same ones win after an import.
pub fn export(mut rows: Vec<OverrideRow>) -> anyhow::Result<()> {
    rows.sort_by_key(|row| row.written);
    let mut out = BufWriter::new(io::stdout().lock());
    for row in rows {
        writeln!(out, "{}", json!(OverrideRow { no_effect: None, ..row }))?;
    }
    Ok(out.flush()?)
}

pub fn import(client: &AdminClient, file: &Path) -> anyhow::Result<()> {
    ensure!(file != "-" || !io::stdin().is_terminal(), "name a file, or pipe one in");
    let lines = file::read(file).context("nothing was written")?;

    let mut mistakes = Vec::new();
    let mut new = 0;
    let mut room = usize::MAX;
    send(client, &lines, true, |lines, result| {
        mistakes.extend(
            result.mistakes.into_iter().filter_map(|it| Some((lines.get(it.index)?.number, it.error))),
        );
        (new, room) = (new + result.new, result.room);
    })?;
    file::refuse(&mistakes).context("nothing was written")?;
    ensure!(new <= room, "nothing was written: {new} overrides are new, and there is room for {room}");

    let mut written = 0;
    let mut warnings = BTreeSet::new();
    send(client, &lines, false, |_, result| {
        written += result.written;
        warnings.insert(result.warning);
    })
    .with_context(|| format!("only {written} of {} were written; import the file again", lines.len()))?;
    warnings.into_iter().for_each(warn);
    Ok(writeln!(io::stdout(), "imported {written} override{}", if written == 1 { "" } else { "s" })?)
}

fn send(
    client: &AdminClient,
    lines: &[OverrideLine],
    check_only: bool,
    mut take: impl FnMut(&[OverrideLine], ImportResult),
) -> anyhow::Result<()> {
    let verb = if check_only { "checked" } else { "written" };
    let style = ProgressStyle::with_template(&format!("{{bar}} {{pos}} of {{len}} {verb}"))?;
    let progress = ProgressBar::new(lines.len() as u64).with_style(style);
    for some in lines.chunks(MAX_IMPORTED_AT_ONCE) {
        let objects = some.iter().map(|line| {
            let mut object = json!(line.definition.fields);
            object["id"] = line.id.as_str().into();
            object
        });
        let batch = json!({"overrides": objects.collect::<Vec<_>>(), "check_only": check_only});
        take(some, client.post("/api/overrides", &batch)?);
        progress.inc(some.len() as u64);
        if progress.is_hidden() && progress.position().is_multiple_of(OVERRIDES_PER_PROGRESS_LINE) {
            eprintln!("{} of {} {verb}", progress.position(), lines.len());
        }
    }
    progress.finish_and_clear();
    Ok(())
}
