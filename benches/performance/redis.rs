//! CPU time for a decision on Redis, in the service and in Redis itself.

use anyhow::{Result, ensure};

use crate::{
    Bench,
    billing::METERED,
    contender::Contender,
    cost::{self, Cost, row},
    cpu::at_peak,
    harness::{client::Load, topology::Layout},
    table::Row,
    workload::{Keys, SPREAD_KEYS, Shape, Workload},
};

const PLAN: Workload = Workload {
    rule: Some(
        "{key: user, rate_limits: [{algorithm: token_bucket, unit: year, requests_per_unit: 10000}, \
         {name: quota, metered: true, unit: year, requests_per_unit: 10000}]}",
    ),
    ..Workload::SPREAD
};
/// No slot is freed, so the callers hold more and more.
const SLOTS: Workload = Workload {
    rule: Some("{key: user, rate_limit: {algorithm: concurrency, max_in_flight: 10000, lease: 1h}}"),
    ..Workload::SPREAD
};
/// A window may end in any round, so the glutton's calls cost more than the whole limit.
const FAIR: Workload = Workload {
    rule: Some(
        "{key: team, descriptors: [{key: user, rate_limit: \
         {name: fair, unit: minute, requests_per_unit: 1000000000, count_by: [team], fair_by: user}}]}",
    ),
    limit: 4_000_000_000,
    helpings: 0,
    ..Workload::SPREAD
};
const RESERVED: Workload = Workload {
    rule: Some(
        "{key: user, rate_limit: {name: tokens, reserve: true, unit: year, requests_per_unit: 10000}}",
    ),
    shape: Shape::Tokens { settles: true },
    ..Workload::SPREAD
};
const RESERVED_AND_METERED: Workload = Workload {
    rule: Some(
        "{key: user, rate_limit: {name: tokens, reserve: true, metered: true, unit: year, requests_per_unit: 10000}}",
    ),
    ..RESERVED
};

pub fn both_processes(bench: &Bench) -> Result<Vec<Row>> {
    let ours = bench.builds(|build| build.ours_on_redis(Workload::SPREAD, &[]))?;
    let peers = [bench.limitador_on_redis(Workload::SPREAD)?, bench.go(Workload::SPREAD, Layout::Single)?];
    let [ours, peers] = at_peak(bench, [ours, peers.into_iter().flatten().collect()])?;
    Ok(vec![row("Redis store: the service + Redis", &ours, &peers, "6× Limitador")])
}

pub fn without_waiting(bench: &Bench) -> Result<Vec<Row>> {
    let workload = Workload { keys: Keys::Random(1_000), ..Workload::HOT };
    let ours = vec![bench.ours_on_redis(workload, &["--sync-interval", "100ms"])?];
    let [ours, peers] = at_peak(bench, [ours, Vec::from_iter(bench.limitador_on_redis(workload)?)])?;
    Ok(vec![row("With `--sync-interval 100ms`, on 1,000 hot keys", &ours, &peers, "10× Limitador")])
}

/// Where calls for different keys cannot share a run of the script.
pub fn shards(bench: &Bench) -> Result<Vec<Row>> {
    let workload = Workload { algorithm: "token_bucket", ..Workload::SPREAD };
    let on = |layout| bench.builds(|build| build.ours_on(layout, workload, &[]));
    let [single, cluster, proxy] =
        at_peak(bench, [on(Layout::Single)?, on(Layout::Cluster)?, on(Layout::Twemproxy)?])?;
    let against_single = |work, costs: &[Cost]| {
        let row = row(work, costs, &[], "Redis's CPU 2× that on one server");
        with_share_of_redis(row, costs, &single, "on one server")
    };
    Ok(vec![
        row("`token_bucket` on one Redis", &single, &[], ""),
        against_single("`token_bucket` on a Cluster", &cluster),
        against_single("`token_bucket` through twemproxy", &proxy),
    ])
}

/// What each feature costs Redis for a request, against a fixed window. One that has a token takes two calls.
pub fn features(bench: &Bench) -> Result<Vec<Row>> {
    let users = bench.scaled(SPREAD_KEYS);
    let fair = |teams| Workload { shape: Shape::Teams(teams), ..FAIR };
    let cases = [
        ("`fixed_window` on Redis", Workload::SPREAD, ""),
        ("A metered limit", METERED, "Redis's CPU 2.5× a fixed window's"),
        ("A bucket with a metered quota", PLAN, "5×"),
        ("`concurrency`", SLOTS, "5×"),
        ("A slot and its release", Workload { shape: Shape::Tokens { settles: false }, ..SLOTS }, ""),
        ("`fair_by`, on 10 limits", fair(10), "5×"),
        ("`fair_by`, on a limit for every 10 callers", fair(users / 10), "5×"),
        ("`sliding_window_log`", Workload { algorithm: "sliding_window_log", ..Workload::SPREAD }, "4×"),
        ("A reservation and its settlement", RESERVED, "2× a metered call's"),
        ("The same on a metered limit", RESERVED_AND_METERED, ""),
    ];
    let start = |&(_, workload, _): &(_, Workload, _)| {
        bench.builds(|build| build.ours_on_redis(Workload { keys: Keys::Random(users), ..workload }, &[]))
    };
    let mut all: Vec<_> = cases.iter().map(start).collect::<Result<_>>()?;
    all.iter_mut().flatten().try_for_each(|contender| contender.warm_up(bench))?;
    let costs = cost::measure(bench, all.iter_mut().flatten(), Load::closed(bench.options.round))?;
    all.iter().flatten().try_for_each(ensure_tokens_count)?;

    let costs: Vec<_> = costs.chunks(all[0].len()).collect();
    let rows = cases.iter().zip(&costs).enumerate().map(|(index, (&(work, workload, target), own))| {
        let mut row = row(work, own, &[], target);
        if index > 0 {
            row = with_share_of_redis(row, own, costs[0], "of a fixed window");
        }
        if matches!(workload.shape, Shape::Tokens { settles: true }) {
            row = with_share_of_redis(row, own, costs[1], "of a metered call");
        }
        row
    });
    Ok(rows.collect())
}

/// A token that does nothing is answered OK too, and would flatter the figure.
fn ensure_tokens_count(contender: &Contender) -> Result<()> {
    let metric = match contender.workload.shape {
        Shape::Tokens { settles: true } => "ratelimitd_reservations_total{outcome=\"settled\"}",
        Shape::Tokens { settles: false } => "ratelimitd_leases_total{event=\"released\"}",
        _ => return Ok(()),
    };
    ensure!(contender.server.metric(metric)? > 0, "no token has ended a request");
    Ok(())
}

pub fn refused_flood(bench: &Bench) -> Result<Vec<Row>> {
    let measure = |algorithm| {
        let on_redis =
            |workload| bench.builds(|build| build.ours_on_redis(Workload { algorithm, ..workload }, &[]));
        let [flood, usual] = at_peak(bench, [on_redis(Workload::FLOOD)?, on_redis(Workload::SPREAD)?])?;
        let work = format!("A flood from one refused caller, `{algorithm}`");
        let row = row(&work, &flood, &[], "Redis's CPU a tenth of a usual call's");
        Ok(with_share_of_redis(row, &flood, &usual, "for a usual call"))
    };
    ["fixed_window", "sliding_window_log"].into_iter().map(measure).collect()
}

/// Compares each build's `costs` with its `others`.
pub fn with_share_of_redis(mut row: Row, costs: &[Cost], others: &[Cost], what: &str) -> Row {
    let compare = |(cost, other): (&Cost, &Cost)| {
        format!("under {}, Redis's CPU is {:.3}× that {what}", cost.figure.of, cost.redis / other.redis)
    };
    row.comparisons.extend(costs.iter().zip(others).map(compare));
    row
}
