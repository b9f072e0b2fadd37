//! The CPU for a decision among many sibling patterns or regexes, against that among five.

use anyhow::Result;

use crate::{
    Bench,
    cost::{self, row},
    harness::client::Load,
    table::{Row, grouped},
    workload::{Shape, Siblings, Workload},
};

const FEW: u32 = 5;

const MATCHING: [[&str; 3]; 6] = [
    ["regex", "^/api/v1/tenant#/.*", "/api/v1/tenant#/orders/17"],
    ["regex", "/users/[0-9]+/item#", "/users/81723/item#"],
    ["regex", "(?i).*/item#/[0-9]+", "/shop/eu/Item#/17"],
    ["value", "prefix#*", "prefix#-orders"],
    ["value", "*.suffix#", "shop.eu.suffix#"],
    ["value", "a*b#*c", "a-shop-b#-orders-c"],
];

/// These calls go on to a rule for any value.
const MATCHING_NONE: [[&str; 3]; 2] =
    [["regex", "/users/[0-9]+/item#", "/users/81723/cart#"], ["value", "a*b#*c", "a-shop-d#-orders-c"]];

pub fn many_against_few(bench: &Bench) -> Result<Vec<Row>> {
    let many = bench.scaled(5_000);
    let measure = |(texts, matches): ([&'static str; 3], bool)| {
        let workload = |count| Workload {
            shape: Shape::Siblings(Siblings { texts, count, matches }),
            ..Workload::SPREAD
        };
        let mut contenders = vec![bench.ours(workload(FEW))?];
        contenders.extend(bench.builds(|build| build.ours(workload(many)))?);
        contenders.iter_mut().try_for_each(|contender| contender.warm_up(bench))?;
        let costs = cost::measure(bench, &mut contenders, Load::closed(bench.options.round / 2))?;

        let note = if matches { "" } else { ", and values that match none" };
        let work = format!("{} siblings like `{}`{note}", grouped(many), texts[1].replace('#', "0123"));
        let mut row = row(&work, &costs[1..], &[], "2× the CPU with 5");
        row.ours.checks += costs[0].figure.checks;
        row.comparisons.push(format!("{:.2}× the CPU with {FEW}", costs[1].total / costs[0].total));
        Ok(row)
    };
    MATCHING
        .map(|texts| (texts, true))
        .into_iter()
        .chain(MATCHING_NONE.map(|texts| (texts, false)))
        .map(measure)
        .collect()
}
