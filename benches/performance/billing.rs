//! Many overrides and many records of usage, in Redis.

use std::{
    io::{BufRead, BufReader},
    net::SocketAddr,
    time::Instant,
};

use anyhow::{Result, ensure};

use crate::{
    Bench,
    contender::Contender,
    cost::{self, row},
    harness::{
        MIB,
        client::Load,
        process::unused_address,
        server::Server,
        topology::{Layout, Topology},
    },
    redis::with_share_of_redis,
    table::{Row, grouped},
    workload::{DOMAIN, Keys, SPREAD_KEYS, Workload},
};

pub const METERED: Workload = Workload {
    rule: Some("{key: user, rate_limit: {name: quota, metered: true, unit: year, requests_per_unit: 10000}}"),
    ..Workload::SPREAD
};

/// With the address of its admin port.
fn replica(bench: &Bench, redis: &Topology, rules: &str) -> Result<(Server, SocketAddr)> {
    let admin = unused_address()?;
    let flags = redis.flags();
    let flags: Vec<_> = flags.iter().map(String::as_str).collect();
    Ok((Server::ratelimitd_at(admin, bench.binary(), rules, &flags, Some(bench.cores.server))?, admin))
}

/// A metered limit on a Cluster, and how evenly its masters share the work.
pub fn on_shards(bench: &Bench) -> Result<Vec<Row>> {
    let keys = Keys::Random(bench.scaled(SPREAD_KEYS));
    let start =
        |workload| bench.builds(|build| build.ours_on(Layout::Cluster, Workload { keys, ..workload }, &[]));
    let mut all = [start(Workload::SPREAD)?, start(METERED)?];
    all.iter_mut().flatten().try_for_each(|contender| contender.warm_up(bench))?;
    let costs = cost::measure(bench, all.iter_mut().flatten(), Load::closed(bench.options.round))?;
    let (plain, metered) = costs.split_at(all[0].len());

    let masters = all[1][0].redis.iter().flat_map(|redis| &redis.servers);
    let spent: Vec<_> = masters.map(|master| master.process.cpu_time()).collect::<Result<_>>()?;
    let busiest = spent.iter().max().map_or(0.0, |most| most.div_duration_f64(spent.iter().sum()));
    let own = row("A metered limit on a Cluster", metered, &[], "Redis's CPU 2.5×, and shared");
    let mut own = with_share_of_redis(own, metered, plain, "of a fixed window");
    own.comparisons.push(format!("the busiest of {} masters does {:.0}%", spent.len(), 100.0 * busiest));
    Ok(vec![row("`fixed_window` on a Cluster", plain, &[], ""), own])
}

pub fn override_load(bench: &Bench) -> Result<Vec<Row>> {
    let count = bench.scaled(SPREAD_KEYS);
    let redis = bench.redis(Layout::Single)?;
    let workload = Workload::SPREAD;
    let (first, admin) = replica(bench, &redis, &workload.rules())?;
    let empty = first.process.resident_bytes()?;
    let started = Instant::now();
    bench.import_overrides(&first, admin, workload, count)?;
    let import = started.elapsed().as_secs_f64();
    let started = Instant::now();
    let (second, _) = replica(bench, &redis, &workload.rules())?;
    let start = started.elapsed().as_secs_f64();
    ensure!(
        second.metric("ratelimitd_overrides")? == u64::from(count),
        "it opened its ports without them all"
    );
    let held = (second.process.resident_bytes()? - empty) / MIB;
    let text = format!("{import:.1} s to import, {start:.1} s for a new replica to start, {held:.0} MiB");
    let mut second = Contender::new(bench.column, second, None, workload)?;
    second.run(Load::calls(1_000))?;
    Ok(vec![Row::new(format!("{} overrides", grouped(count)), text, second.checks, "a few seconds")])
}

pub fn usage_export(bench: &Bench) -> Result<Vec<Row>> {
    let count = bench.scaled(1_000_000);
    let redis = bench.redis(Layout::Single)?;
    let rules = METERED.rules();
    let mut writer = Contender::new(bench.column, replica(bench, &redis, &rules)?.0, None, Workload::FILL)?;
    writer.fill(0..count, None)?;

    let (reader, admin) = replica(bench, &redis, &rules)?;
    let before = reader.process.resident_bytes()?;
    let started = Instant::now();
    let export =
        ureq::get(format!("http://{admin}/api/usage?domain={DOMAIN}&format=csv")).config().proxy(None);
    let mut lines = BufReader::new(export.build().call()?.into_body().into_reader()).lines();
    let rows = lines.try_fold(0_u32, |rows, line| line.map(|_| rows + 1))?;
    ensure!(rows > count, "the export has {rows} lines");
    let added = (reader.process.peak_resident_bytes()? - before) / MIB;
    let text = format!("{:.1} s, {added:.1} MiB more at the peak", started.elapsed().as_secs_f64());
    Ok(vec![Row::new(
        format!("Export of {} rows of usage", grouped(count)),
        text,
        writer.checks,
        "bounded memory",
    )])
}
