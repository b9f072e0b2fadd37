//! Latency in an open loop: at rest, during background work, and while Redis hangs.

use std::{mem, time::Duration};

use anyhow::{Context, Result, ensure};

use crate::{
    Bench,
    contender::{Contender, alternate},
    harness::{client::Load, server::Server, wait_until},
    table::{Column, Figure, Row, grouped, median},
    workload::{BATCH, Keys, SPREAD_KEYS, Shape, Workload},
};

const ENVOY_TIMEOUT: Duration = Duration::from_millis(20);
const METRICS_INTERVAL: Duration = Duration::from_millis(100);
const BRIEF_DOMAIN: &str = "brief";
const UNDER_TIMEOUT: &str = "p99.9 under 20 ms";

pub fn open_loop(bench: &Bench) -> Result<Vec<Row>> {
    let mut contenders = bench.builds(|build| build.ours(Workload::SPREAD))?;
    contenders.extend(bench.limitador(Workload::SPREAD)?);
    let mut all: Vec<_> = contenders.iter_mut().collect();
    all.iter_mut().try_for_each(|contender| contender.warm_up(bench))?;
    let pacer = all.iter().position(|contender| contender.column == Column::Limitador);
    let rate = all[pacer.unwrap_or(0)].half_of_peak(bench)?;
    let rounds = alternate(bench, &mut all, |contender| {
        Ok(percentiles(contender.run(Load::open(rate, bench.options.round))?.latencies))
    })?;
    let figure = |(contender, rounds): (&mut Contender, Vec<[f64; 3]>)| {
        let [p99, p999] = [0, 1].map(|index| median(rounds.iter().map(|round| round[index])));
        contender.figure(format!("p99 {p99:.2} ms, p99.9 {p999:.2} ms"))
    };
    let mut others: Vec<_> = all.into_iter().zip(rounds).map(figure).collect();
    let ours = others.remove(0);
    let whose = if pacer.is_some() { "Limitador's" } else { "our" };
    let work = format!("Open loop at {} calls/s, half of {whose} peak", grouped(rate as u64));
    Ok(vec![Row { work, ours, others, target: "both under Limitador's", ..Row::default() }])
}

/// Table growth, a sweep and a reload, on one server.
pub fn pauses(bench: &Bench) -> Result<Vec<Row>> {
    let count = bench.scaled(5_000_000);
    let mut contender = large_server(bench, &[])?;

    // A third of the shards double.
    let rate = f64::from(300_000 / BATCH);
    let head_start = count / 5 * 4;
    contender.fill(0..head_start, None)?;
    let latencies = contender.fill(head_start..count, Some(rate))?.latencies;
    let work = format!("Table growth to {} counters, {BATCH} new ones a call", grouped(count));
    let mut rows = vec![row(&mut contender, &work, rate, latencies)];

    let rate = steady_rate(bench, &mut contender, count)?;
    let latencies = during_sweep(&mut contender, rate, count)?;
    rows.push(row(&mut contender, &format!("A sweep of {} counters", grouped(count)), rate, latencies));

    let tenants = Workload { shape: Shape::Tenants(1_000), ..Workload::SPREAD }.rules();
    let (_, added) = tenants.split_once("descriptors:\n").context("rules have descriptors")?;
    let outcome = contender.run_during(rate, |server| {
        server.replace_rules(&(Workload::SPREAD.rules() + added))?;
        wait_until("the reload", METRICS_INTERVAL, || Ok(server.reloads()? > 0))
    })?;
    let work = format!("A reload that adds 1,000 rules, at {} counters", grouped(count));
    rows.push(row(&mut contender, &work, rate, outcome.latencies));
    Ok(rows)
}

pub fn snapshots(bench: &Bench) -> Result<Vec<Row>> {
    let count = bench.scaled(5_000_000);
    let mut contender = large_server(bench, &["--state-dir", "state"])?;
    contender.fill(0..count, None)?;
    let rate = steady_rate(bench, &mut contender, count)?;
    let saves = |server: &Server| server.metric(r#"ratelimitd_snapshots_total{result="success"}"#);
    let outcome = contender.run_during(rate, |server| {
        // The first may have begun before the load did.
        let wanted = saves(server)? + 2;
        wait_until("two snapshots", METRICS_INTERVAL, || Ok(saves(server)? >= wanted))
    })?;
    let work = format!("Snapshots of {} counters", grouped(count));
    Ok(vec![row(&mut contender, &work, rate, outcome.latencies)])
}

pub fn redis_paused(bench: &Bench) -> Result<Vec<Row>> {
    const RATE: f64 = 2_000.0;
    let load = Load { deadline: ENVOY_TIMEOUT, ..Load::open(RATE, Duration::from_secs(3)) };
    let measure = |contender: &mut Contender| -> Result<Figure> {
        contender.run(Load::open(RATE, Duration::from_millis(500)))?;
        contender.redis.as_ref().context("a contender on Redis")?.servers[0].process.pause()?;
        let latencies = contender.run(load)?.latencies;
        Ok(contender.figure(summary(latencies)))
    };
    let mut contender = bench.ours_on_redis(Workload::SPREAD, &[])?;
    let ours = measure(&mut contender)?;
    ensure!(contender.server.fallbacks()? > 0, "no call was decided without Redis");
    drop(contender);
    let peer = bench.limitador_on_redis(Workload::SPREAD)?;
    let others = peer.into_iter().map(|mut peer| measure(&mut peer)).collect::<Result<_>>()?;
    let work = format!("Redis paused, a 20 ms deadline, {} calls/s", grouped(RATE as u64));
    Ok(vec![Row { work, ours, others, target: "p99 under 20 ms", ..Row::default() }])
}

fn large_server(bench: &Bench, flags: &[&str]) -> Result<Contender> {
    let flags = [&["--max-counters", "6000000"], flags].concat();
    // Counters that go a second after their last hit, and that refuse nobody.
    let limit = "{unit: second, requests_per_unit: 4000000000, algorithm: sliding_window_log}";
    let brief = format!("---\ndomain: {BRIEF_DOMAIN}\ndescriptors: [{{key: user, rate_limit: {limit}}}]\n");
    let workload = Workload { keys: Keys::Random(bench.scaled(SPREAD_KEYS)), ..Workload::SPREAD };
    bench.ours_with(workload, &(workload.rules() + &brief), &flags)
}

/// The rate for a server that must by now hold `count` counters.
fn steady_rate(bench: &Bench, contender: &mut Contender, count: u32) -> Result<f64> {
    ensure!(contender.counters()? >= count.into(), "not every counter is live");
    Ok(contender.half_of_peak(bench)?.min(10_000.0))
}

/// Sweeps are up to 30 s apart and announce nothing. So this plants counters that soon expire, and
/// keeps the latencies of the two seconds in which they went.
fn during_sweep(contender: &mut Contender, rate: f64, count: u32) -> Result<Vec<Duration>> {
    let planted = count / 50;
    let brief = Workload { domain: BRIEF_DOMAIN, helpings: u64::MAX, ..Workload::FILL };
    contender.run_other(brief, Load::calls(brief.calls_to_cover(planted)))?;
    let mut highest = contender.counters()?;
    let mut previous = highest;
    let mut latencies = contender
        .run_during(rate, |server| {
            wait_until("a sweep", METRICS_INTERVAL, || {
                let held = server.metric("ratelimitd_counters")?;
                highest = highest.max(held);
                let has_stopped_falling = held >= mem::replace(&mut previous, held);
                Ok(has_stopped_falling && highest - held >= u64::from(planted) / 4)
            })
        })?
        .latencies;
    Ok(latencies.split_off(latencies.len().saturating_sub(2 * rate as usize)))
}

fn row(contender: &mut Contender, work: &str, rate: f64, latencies: Vec<Duration>) -> Row {
    let work = format!("{work}, {} calls/s", grouped(rate as u64));
    Row { work, ours: contender.figure(summary(latencies)), target: UNDER_TIMEOUT, ..Row::default() }
}

fn summary(latencies: Vec<Duration>) -> String {
    let [p99, p999, slowest] = percentiles(latencies);
    format!("p99 {p99:.2} ms, p99.9 {p999:.2} ms, slowest {slowest:.1} ms")
}

/// The 99th, the 99.9th and the slowest, in milliseconds.
fn percentiles(mut latencies: Vec<Duration>) -> [f64; 3] {
    latencies.sort_unstable();
    let rank = |per_mille: usize| (latencies.len() * per_mille).div_ceil(1_000) - 1;
    [990, 999, 1_000].map(|per_mille| latencies[rank(per_mille)].as_secs_f64() * 1e3)
}
