//! CPU time for a decision, on one core.

use anyhow::Result;

use crate::{
    Bench,
    contender::Contender,
    cost::{self, Cost, row},
    harness::{client::Load, topology::Layout},
    table::{Row, grouped},
    workload::{Keys, SPREAD_KEYS, Shape, Workload},
};

const THREE_TIMES: &str = "3× Limitador";

pub fn fixed_window(bench: &Bench) -> Result<Vec<Row>> {
    let [ours, constant, peers] = at_peak(
        bench,
        [
            bench.builds(|build| build.ours(Workload::SPREAD))?,
            Vec::from_iter(bench.measures_own_build().then(|| bench.constant()).transpose()?),
            Vec::from_iter(bench.limitador(Workload::SPREAD)?),
        ],
    )?;
    let mut rows = vec![row("`fixed_window`", &ours, &peers, THREE_TIMES)];
    if let Some(cost) = constant.first() {
        rows[0].comparisons.push(format!("{:.2}× the constant's CPU", ours[0].total / cost.total));
        rows.push(row("A constant OK through our transport", &constant, &[], ""));
    }
    Ok(rows)
}

pub fn algorithms(bench: &Bench) -> Result<Vec<Row>> {
    let spread = |algorithm| Workload { algorithm, ..Workload::SPREAD };
    // Drains in 86 µs a hit, so that calls are admitted and seldom held. A glutton's second would wait hours.
    let leaky = Workload { limit: 1_000_000_000, unit: "day", helpings: 1, ..spread("leaky_bucket") };
    let cases = [
        (spread("sliding_window_counter"), THREE_TIMES),
        (spread("token_bucket"), THREE_TIMES),
        (leaky, THREE_TIMES),
        (spread("sliding_window_log"), ""),
    ];
    let case = |index: usize| bench.builds(|build| build.ours(cases[index].0));
    let peers = Vec::from_iter(bench.limitador(Workload::SPREAD)?);
    let [ours @ .., peers] = at_peak(bench, [case(0)?, case(1)?, case(2)?, case(3)?, peers])?;
    let rows = cases.iter().zip(ours);
    Ok(rows.map(|((it, target), ours)| row(&format!("`{}`", it.algorithm), &ours, &peers, target)).collect())
}

pub fn hot_key(bench: &Bench) -> Result<Vec<Row>> {
    duel(bench, "One hot key", Workload::HOT, THREE_TIMES)
}

pub fn three_descriptors(bench: &Bench) -> Result<Vec<Row>> {
    let workload = Workload { shape: Shape::Descriptors(3), ..Workload::SPREAD };
    duel(bench, "Three descriptors a call", workload, THREE_TIMES)
}

pub fn unknown_domain(bench: &Bench) -> Result<Vec<Row>> {
    duel(bench, "An unknown domain", Workload::UNLIMITED, "")
}

/// With time to spare, a server gets its calls in smaller batches, and each costs more.
pub fn paced(bench: &Bench) -> Result<Vec<Row>> {
    let steady = |store: &str, rate: u32, mut ours: Vec<Contender>, mut peer: Option<Contender>, target| {
        ours.iter_mut().chain(&mut peer).try_for_each(|contender| contender.warm_up(bench))?;
        let load = Load::open(rate.into(), bench.options.round);
        let costs = cost::measure(bench, ours.iter_mut().chain(&mut peer), load)?;
        anyhow::Ok(row(&format!("{store}, at a steady {} calls/s", grouped(rate)), &costs, &[], target))
    };
    let workload = Workload::SPREAD;
    let in_memory = || bench.builds(|build| build.ours(workload));
    let drop_in = || bench.builds(|build| build.ours_as_drop_in(workload, Layout::Single));
    Ok(vec![
        steady("Memory store", 5_000, in_memory()?, bench.limitador(workload)?, "2× Limitador")?,
        steady("Drop-in", 5_000, drop_in()?, bench.go(workload, Layout::Single)?, "3× the Go service")?,
        steady("Memory store", 50_000, in_memory()?, None, "")?,
        steady("Redis store", 20_000, bench.builds(|build| build.ours_on_redis(workload, &[]))?, None, "")?,
    ])
}

pub fn many_rules(bench: &Bench) -> Result<Vec<Row>> {
    let tenants = |count| Workload { shape: Shape::Tenants(count), ..Workload::SPREAD };
    let ours = |count| bench.builds(|build| build.ours(tenants(count)));
    let some = bench.scaled(1_000);
    let many = bench.scaled(100_000);
    let peers = Vec::from_iter(bench.limitador(tenants(some))?);
    let [one, of_some, of_many, peers] = at_peak(bench, [ours(1)?, ours(some)?, ours(many)?, peers])?;
    let against_one = |count: u32, costs: &[Cost], peers| {
        let work = format!("{} rules, one for each tenant", grouped(count));
        let mut row = row(&work, costs, peers, "1.2× one rule's CPU");
        row.comparisons.push(format!("{:.2}× one rule's CPU", costs[0].total / one[0].total));
        row
    };
    let first = row("One rule, for one tenant", &one, &[], "");
    Ok(vec![first, against_one(some, &of_some, &peers), against_one(many, &of_many, &[])])
}

/// Every caller but the glutton has an override of its own.
pub fn many_overrides(bench: &Bench) -> Result<Vec<Row>> {
    let count = bench.scaled(SPREAD_KEYS);
    let workload = Workload { keys: Keys::Random(count), ..Workload::SPREAD };
    let groups = [vec![bench.ours(workload)?], vec![bench.ours_with_overrides(workload, count)?]];
    let [none, many] = at_peak(bench, groups)?;
    let work = format!("{} overrides, one for each caller", grouped(count));
    let mut row = row(&work, &many, &[], "1.1× the CPU with none");
    row.comparisons.push(format!("{:.2}× the CPU with none", many[0].total / none[0].total));
    Ok(vec![row])
}

fn duel(bench: &Bench, work: &str, workload: Workload, target: &'static str) -> Result<Vec<Row>> {
    let groups = [bench.builds(|build| build.ours(workload))?, Vec::from_iter(bench.limitador(workload)?)];
    let [ours, peers] = at_peak(bench, groups)?;
    Ok(vec![row(work, &ours, &peers, target)])
}

/// All take turns in the same rounds. The costs come back in the contenders' groups.
pub fn at_peak<const N: usize>(bench: &Bench, mut groups: [Vec<Contender>; N]) -> Result<[Vec<Cost>; N]> {
    groups.iter_mut().flatten().try_for_each(|contender| contender.warm_up(bench))?;
    let load = Load::closed(bench.options.round);
    let mut costs = cost::measure(bench, groups.iter_mut().flatten(), load)?.into_iter();
    Ok(groups.map(|group| costs.by_ref().take(group.len()).collect()))
}
