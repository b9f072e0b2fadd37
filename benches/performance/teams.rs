//! What one team's edit costs among the rules of many.

use std::{
    fs,
    os::unix::fs::symlink,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{
    Bench,
    harness::{process::scratch_folder, server::Server, wait_until},
    table::{Checks, Row, grouped, median},
};

const TEAMS: u32 = 100;

/// The time from a SIGHUP until the rules are in force, after a projected volume has swapped every file.
pub fn one_edit(bench: &Bench) -> Result<Vec<Row>> {
    let each = bench.scaled(1_000);
    let folder = scratch_folder()?;
    let volume = folder.path().join("rules");
    project(&volume, 0, each)?;
    for team in 0..TEAMS {
        symlink(format!("..data/team{team}.yaml"), volume.join(format!("team{team}.yaml")))?;
    }
    let server =
        Server::start_in(folder, bench.binary(), Some(bench.cores.server), |command, grpc, http| {
            command.args(["--rules", "rules", "--admin", "127.0.0.1:0", "--log-format", "json"]);
            command.args(["--grpc", &grpc.to_string(), "--http", &http.to_string()]);
        })?;
    let mut times = Vec::new();
    let mut checks = Checks::default();
    for version in 1..=bench.options.rounds.min(9) {
        project(&volume, version, each)?;
        let before = loads(&server)?.len();
        let started = Instant::now();
        server.process.hang_up()?;
        wait_until("the reload", Duration::from_millis(1), || Ok(loads(&server)?.len() > before))?;
        times.push(started.elapsed().as_secs_f64() * 1_000.0);
        let last = loads(&server)?.pop().context("no load was logged")?;
        checks.errors += u64::from(last["changed"] != 1 || last["rules"] != TEAMS * each);
    }
    let work = format!("One team's edit among {TEAMS} teams' {} rules", grouped(TEAMS * each));
    Ok(vec![Row::new(work, format!("{:.0} ms", median(times)), checks, "under 100 ms")])
}

/// Writes every file anew, as the kubelet does. Versions differ in the first team's first limit.
fn project(volume: &Path, version: u32, each: u32) -> Result<()> {
    let name = format!("..{version}");
    fs::create_dir_all(volume.join(&name))?;
    for team in 0..TEAMS {
        let rule = |number: u32| {
            let limit = if team + number == 0 { 100 + version } else { 100 };
            format!(
                "- {{key: tenant, value: t{number}, rate_limit: {{unit: minute, requests_per_unit: {limit}}}}}\n"
            )
        };
        let rules: String = (0..each).map(rule).collect();
        fs::write(
            volume.join(&name).join(format!("team{team}.yaml")),
            format!("domain: team{team}\ndescriptors:\n{rules}"),
        )?;
    }
    symlink(name, volume.join("..data_tmp"))?;
    Ok(fs::rename(volume.join("..data_tmp"), volume.join("..data"))?)
}

fn loads(server: &Server) -> Result<Vec<Value>> {
    let log = fs::read_to_string(server.process.path("stderr"))?;
    let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    Ok(lines.filter(|line| line["message"] == "rules loaded").collect())
}
