//! What it costs to send a whole request in place of its descriptors, and to have many routes.

use anyhow::Result;

use crate::{
    Bench,
    cost::{Cost, row},
    cpu::at_peak,
    offline::decide_on,
    table::{Checks, Row, grouped, median},
    workload::{Shape, Workload},
};

/// Each is compared with the one before it.
const CASES: [(&str, Shape); 3] = [
    ("its descriptors ready-made", Shape::Descriptors(2)),
    ("a request among 5 routes", Shape::Request { routes: 5 }),
    ("a request among 1,000 routes", Shape::Request { routes: 1_000 }),
];

fn workload(case: usize) -> Workload {
    Workload { shape: CASES[case].1, ..Workload::SPREAD }
}

pub fn over_grpc(bench: &Bench) -> Result<Vec<Row>> {
    let ours = |case| bench.ours(workload(case)).map(|contender| vec![contender]);
    let costs: [Vec<Cost>; 3] = at_peak(bench, [ours(0)?, ours(1)?, ours(2)?])?;
    let compared = |case: usize, target| {
        let mut row = row(&format!("`requests`: {}", CASES[case].0), &costs[case], &[], target);
        row.ours.checks += costs[case - 1][0].figure.checks;
        row.comparisons.push(format!(
            "{:.2}× {}",
            costs[case][0].total / costs[case - 1][0].total,
            CASES[case - 1].0
        ));
        row
    };
    Ok(vec![compared(1, "1.2× the CPU ready-made"), compared(2, "2× the CPU with 5")])
}

/// With no transport, so that the figures show what the block itself costs.
pub fn in_process(bench: &Bench) -> Result<Vec<Row>> {
    let mut rates = [(); CASES.len()].map(|()| Vec::new());
    let mut checks = [Checks::default(); CASES.len()];
    for case in (0..bench.options.rounds).flat_map(|_| 0..CASES.len()) {
        for outcome in decide_on(&[bench.cores.server], workload(case), bench.options.round / 2)? {
            rates[case].push(outcome.per_second());
            checks[case] += workload(case).check(&outcome);
        }
    }
    let rates = rates.map(median);
    let compared = |case: usize| {
        let work = format!("Decision path alone, {}", CASES[case].0);
        let row = Row::new(work, format!("{} decisions/s", grouped(rates[case] as u64)), checks[case], "");
        let comparison = format!("{:.2}× the time of {}", rates[case - 1] / rates[case], CASES[case - 1].0);
        Row { comparisons: vec![comparison], ..row }
    };
    Ok(vec![compared(1), compared(2)])
}
