//! Deciding with no network: the decision path alone, `replay` and `test`.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    process::Command,
    sync::Barrier,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use bytes::Bytes;
use ratelimitd::internals::DecisionPath;

use crate::{
    Bench,
    harness::{
        client::{Outcome, Traffic, join},
        os::{Core, cpu_time_of_ended_children},
        process::{Process, scratch_folder},
    },
    table::{Checks, Row, grouped, median},
    workload::{SPREAD_KEYS, Workload},
};

pub fn decision_path(bench: &Bench) -> Result<Vec<Row>> {
    let cores = [bench.cores.server, bench.cores.load];
    let mut rows = Vec::new();
    for (keys, workload) in [("spread keys", Workload::SPREAD), ("one hot key", Workload::HOT)] {
        let mut rates = [Vec::new(), Vec::new()];
        let mut checks = [Checks::default(); 2];
        for index in (0..bench.options.rounds).flat_map(|_| [0, 1]) {
            let outcomes = decide_on(&cores[..=index], workload, bench.options.round / 2)?;
            rates[index].push(outcomes.iter().map(Outcome::per_second).sum());
            outcomes.iter().for_each(|outcome| checks[index] += workload.check(outcome));
        }
        let rates = rates.map(median);
        let row = |index: usize, threads| {
            let text = format!("{} decisions/s", grouped(rates[index] as u64));
            Row::new(format!("Decision path alone, {keys}, {threads}"), text, checks[index], "")
        };
        let comparisons = vec![format!("{:.2}× one thread", rates[1] / rates[0])];
        rows.extend([row(0, "one thread"), Row { comparisons, ..row(1, "two threads") }]);
    }
    Ok(rows)
}

/// One thread on each core, all on the same counters.
pub fn decide_on(cores: &[Core], workload: Workload, length: Duration) -> Result<Vec<Outcome>> {
    let path = DecisionPath::new(&workload.rules());
    let start = Barrier::new(cores.len());
    let decide = |core: Core, path: DecisionPath| {
        let pinned = core.pin_this_thread();
        let requests = encode(workload, 2 * SPREAD_KEYS);
        start.wait();
        pinned?;
        let mut outcome = Outcome::default();
        let started = Instant::now();
        for chunk in requests.chunks(1_000).cycle().take_while(|_| started.elapsed() < length) {
            chunk.iter().for_each(|(class, request)| outcome.count(*class, path.decide(request.clone())));
        }
        outcome.elapsed = started.elapsed();
        Ok(outcome)
    };
    thread::scope(|scope| {
        let decide = &decide;
        let path = &path;
        let threads: Vec<_> =
            cores.iter().map(|&core| scope.spawn(move || decide(core, path.clone()))).collect();
        threads.into_iter().map(join).collect()
    })
}

/// Slices of one buffer, as a connection hands them over.
fn encode(workload: Workload, count: u32) -> Vec<(usize, Bytes)> {
    let mut calls = workload.calls();
    let mut buffer = Vec::new();
    let ends: Vec<_> = (0..count).map(|_| (calls.next_call(&mut buffer), buffer.len())).collect();
    let buffer = Bytes::from(buffer);
    let mut start = 0;
    ends.into_iter()
        .map(|(class, end)| (class, buffer.slice(std::mem::replace(&mut start, end)..end)))
        .collect()
}

pub fn replay(bench: &Bench) -> Result<Vec<Row>> {
    const LIMIT: u64 = 12;
    let lines = bench.scaled(1_000_000);
    let folder = scratch_folder()?;
    let limit = format!("{{unit: day, requests_per_unit: {LIMIT}}}");
    let rules = format!("domain: site\ndescriptors: [{{key: ip, rate_limit: {limit}}}]");
    fs::write(folder.path().join("rules.yaml"), rules)?;
    let visits = write_log(File::create(folder.path().join("access.log"))?, lines)?;
    let too_many: u64 = visits.iter().map(|visits| visits.saturating_sub(LIMIT)).sum();

    let mut command = Command::new(bench.binary().canonicalize()?);
    command.args([
        "replay",
        "--rules",
        "rules.yaml",
        "--descriptor",
        "ip={client_ip}",
        "--json",
        "access.log",
    ]);
    let started = Instant::now();
    let report = Process::spawn(&mut command, folder, Some(bench.cores.server))?.output()?;
    let seconds = started.elapsed().as_secs_f64();

    let report: serde_json::Value = serde_json::from_str(&report)?;
    let count = |name| report[name].as_u64().with_context(|| format!("the report has no {name}"));
    let requests = count("requests")?;
    let refused = count("refused")?;
    let checks = Checks {
        admitted: requests - refused,
        refused,
        wrongly_admitted: too_many.saturating_sub(refused),
        wrongly_refused: refused.saturating_sub(too_many),
        errors: requests.abs_diff(lines.into()),
    };
    let work = format!("`replay` of {} access-log lines", grouped(lines));
    Ok(vec![Row::new(work, format!("{seconds:.2} s"), checks, "1.5 s")])
}

/// One day in the combined format, with ten visits for an address on average. Returns those of each.
fn write_log(file: File, lines: u32) -> Result<Vec<u64>> {
    let mut log = BufWriter::new(file);
    let mut random = fastrand::Rng::with_seed(1);
    let mut visits = vec![0; lines as usize / 10];
    for line in 0..lines {
        let visitor = random.usize(..visits.len());
        visits[visitor] += 1;
        let address = std::net::Ipv4Addr::from_bits(10 << 24 | visitor as u32);
        let second = u64::from(line) * 86_400 / u64::from(lines);
        let time = format!("{:02}:{:02}:{:02}", second / 3_600, second / 60 % 60, second % 60);
        let request = format!("GET /items/{}?page=2 HTTP/1.1", random.u16(..));
        writeln!(
            log,
            r#"{address} - - [03/Mar/2025:{time} +0000] "{request}" 200 5120 "-" "Mozilla/5.0 (X11; Linux x86_64)""#
        )?;
    }
    log.flush()?;
    Ok(visits)
}

/// Each rule has a test of its own, as where every customer has a limit.
pub fn rule_tests(bench: &Bench) -> Result<Vec<Row>> {
    let counts = [bench.scaled(1_000), bench.scaled(10_000)];
    let mut times = [Vec::new(), Vec::new()];
    let mut checks = Checks::default();
    for index in (0..bench.options.rounds.min(5)).flat_map(|_| [0, 1]) {
        let (time, passed) = run_tests(bench, counts[index])?;
        times[index].push(time.as_secs_f64());
        let errors = passed.abs_diff(counts[index].into());
        checks += Checks { admitted: 2 * passed, refused: passed, errors, ..Checks::default() };
    }
    let [few, many] = times.map(median);
    let work = format!("`test` of {} rules with a test each", grouped(counts[1]));
    let row = Row::new(work, format!("{many:.2} s of CPU"), checks, "about 10×");
    Ok(vec![Row { comparisons: vec![format!("{:.1}× the CPU of a tenth as many", many / few)], ..row }])
}

/// The CPU that they took, and how many passed.
fn run_tests(bench: &Bench, count: u32) -> Result<(Duration, u64)> {
    let rule =
        |id| format!("- {{key: org, value: o{id}, rate_limit: {{unit: minute, requests_per_unit: 2}}}}\n");
    let test = |id| {
        let call = |rest| format!("{{descriptors: org=o{id}, {rest}}}");
        format!(
            "- {{name: o{id}, calls: [{}, {}]}}\n",
            call("repeat: 2, expect: ok"),
            call("expect: over_limit")
        )
    };
    let rules: String = (0..count).map(rule).collect();
    let tests: String = (0..count).map(test).collect();
    let folder = scratch_folder()?;
    fs::write(
        folder.path().join("rules.yaml"),
        format!("domain: shop\ndescriptors:\n{rules}tests:\n{tests}"),
    )?;

    let mut command = Command::new(bench.binary().canonicalize()?);
    command.args(["test", "rules.yaml"]);
    let before = cpu_time_of_ended_children()?;
    let report = Process::spawn(&mut command, folder, Some(bench.cores.server))?.output()?;
    let time = cpu_time_of_ended_children()? - before;
    let passed = report.strip_prefix("ok: ").and_then(|rest| rest.split(' ').next()?.parse().ok());
    Ok((time, passed.with_context(|| format!("the report has no count: {report}"))?))
}
