//! Resident memory, for counters and for rules.

use std::time::Instant;

use anyhow::{Result, ensure};

use crate::{
    Bench,
    contender::Contender,
    harness::{MIB, client::Load},
    table::{Figure, Row, grouped},
    workload::{BATCH, Shape, Workload},
};

pub fn per_counter(bench: &Bench) -> Result<Vec<Row>> {
    let count = bench.scaled(1_000_000);
    let each = |contender: &mut Contender| -> Result<Figure> {
        let bytes = growth(contender, count)? / f64::from(count);
        Ok(contender.figure(format!("{bytes:.0} bytes each")))
    };
    let mut peer = bench.limitador(Workload::FILL)?.map(|mut peer| each(&mut peer)).transpose()?;
    let row = |algorithm| {
        let mut contender = bench.ours(Workload { algorithm, ..Workload::FILL })?;
        let ours = each(&mut contender)?;
        ensure!(contender.counters()? >= count.into(), "not every counter is live");
        let work = format!("Memory at {} live `{algorithm}` counters", grouped(count));
        Ok(Row {
            work,
            ours,
            others: Vec::from_iter(peer.take()),
            target: "100 bytes each",
            ..Row::default()
        })
    };
    ["fixed_window", "token_bucket"].into_iter().map(row).collect()
}

pub fn flood(bench: &Bench) -> Result<Vec<Row>> {
    let count = bench.scaled(1_000_000);
    let cap = bench.scaled(50_000);
    let flags = ["--max-counters", &cap.to_string()];
    let mut contender = bench.ours_with(Workload::FILL, &Workload::FILL.rules(), &flags)?;
    let added = growth(&mut contender, count)? / MIB;
    let held = contender.counters()?;
    ensure!(held <= cap.into(), "{held} counters are held");
    let work = format!("Memory added by {} fresh keys, `--max-counters {cap}`", grouped(count));
    Ok(vec![Row::new(work, format!("{added:.1} MiB"), contender.checks, "under 24 MiB")])
}

pub fn rule_load(bench: &Bench) -> Result<Vec<Row>> {
    let start = |count| -> Result<_> {
        let workload = Workload { shape: Shape::Tenants(count), ..Workload::SPREAD };
        let rules = workload.rules();
        let started = Instant::now();
        let mut contender = bench.ours_with(workload, &rules, &[])?;
        let seconds = started.elapsed().as_secs_f64();
        let process = &contender.server.process;
        let used = [seconds, process.resident_bytes()? / MIB, process.peak_resident_bytes()? / MIB];
        contender.run(Load::calls(1_000))?;
        Ok((used, contender.checks))
    };
    let (empty, _) = start(1)?;
    let mut rows = Vec::new();
    let mut smaller: Option<[f64; 3]> = None;
    for count in [bench.scaled(10_000), bench.scaled(100_000)] {
        let (used, checks) = start(count)?;
        let added @ [seconds, resident, peak] = std::array::from_fn(|index| used[index] - empty[index]);
        let text = format!("{seconds:.2} s, {resident:.0} MiB held, {peak:.0} MiB at the peak");
        let mut row = Row::new(format!("Added to a start by {} rules", grouped(count)), text, checks, "");
        if let Some([fewer_seconds, _, lower_peak]) = smaller.replace(added) {
            let time = seconds / fewer_seconds;
            let memory = peak / lower_peak;
            row.comparisons.push(format!("{time:.1}× the time and {memory:.1}× the peak of the row above"));
            row.target = "linear; 0.9 s, and 150 MiB at the peak";
        }
        rows.push(row);
    }
    Ok(rows)
}

/// Bytes that so many new counters add to a server that has already served a few calls.
fn growth(contender: &mut Contender, count: u32) -> Result<f64> {
    contender.fill(0..BATCH, None)?;
    let before = contender.server.process.resident_bytes()?;
    contender.fill(BATCH..BATCH + count, None)?;
    Ok(contender.server.process.resident_bytes()? - before)
}
