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
    harness::{
        MIB,
        client::Load,
        process::unused_address,
        server::Server,
        topology::{Layout, Topology},
    },
    table::{Row, grouped},
    workload::{DOMAIN, SPREAD_KEYS, Workload},
};

/// With the address of its admin port.
fn replica(bench: &Bench, redis: &Topology, rules: &str) -> Result<(Server, SocketAddr)> {
    let admin = unused_address()?;
    let flags = redis.flags();
    let flags: Vec<_> = flags.iter().map(String::as_str).collect();
    Ok((Server::ratelimitd_at(admin, bench.binary(), rules, &flags, Some(bench.cores.server))?, admin))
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
    let rules = Workload::FILL.rules().replace("unit: year", "name: yearly, metered: true, unit: year");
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
