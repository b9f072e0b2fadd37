//! Measures ratelimitd, beside another build, Limitador and envoyproxy/ratelimit if their binaries are
//! given, and prints one table. docs/performance.md has the method.

mod billing;
mod contender;
mod cost;
mod cpu;
mod drop_in;
#[expect(dead_code, reason = "the other benchmarks use the rest")]
#[path = "../harness/mod.rs"]
mod harness;
mod http;
mod latency;
mod library;
mod memory;
mod offline;
mod quota_envoy;
mod quota_fleet;
mod redis;
mod requests;
mod siblings;
mod sync;
mod table;
mod teams;
mod workload;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::Result;
use clap::{Parser, ValueEnum, value_parser};
use harness::os::Cores;
use table::{Column, Figure, Row};
// The generated client looks for its codec here.
use tonic_prost::ProstCodec as Codec;

/// As in the binary, for the constant service and the decision path.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Clone, Parser)]
struct Options {
    /// Limitador's binary, to measure beside ours
    #[arg(long, env = "LIMITADOR", value_name = "PATH")]
    peer: Option<PathBuf>,

    /// envoyproxy/ratelimit's binary, to measure beside ours on Redis
    #[arg(long, value_name = "PATH")]
    go: Option<PathBuf>,

    /// Another build of ratelimitd, to measure beside ours
    #[arg(long, value_name = "PATH")]
    baseline: Option<PathBuf>,

    /// Measure this build of ratelimitd instead of Cargo's, and leave out the rows that run its code in this process
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,

    /// Run only these parts
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    only: Vec<Part>,

    /// The length of one round
    #[arg(long = "seconds", value_name = "S", default_value = "0.4", value_parser = seconds)]
    round: Duration,

    /// Rounds to take the median of
    #[arg(long, value_name = "N", default_value_t = 25, value_parser = value_parser!(u32).range(1..=100))]
    rounds: u32,

    /// Divide the numbers of counters, rules and log lines by this, for a quick trial
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=100))]
    shrink: u32,

    #[arg(long, hide = true)]
    serve_constant: Option<SocketAddr>,

    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    FixedWindow,
    Algorithms,
    HotKey,
    Descriptors,
    UnknownDomain,
    Http,
    Redis,
    NoWait,
    Shards,
    RedisFeatures,
    MeteredShards,
    RefusedFlood,
    DropIn,
    Sync,
    Paced,
    Rules,
    Siblings,
    Requests,
    Overrides,
    OverrideLoad,
    UsageExport,
    Memory,
    Flood,
    RuleLoad,
    TeamEdit,
    OpenLoop,
    Pauses,
    Snapshots,
    RedisPaused,
    Path,
    RequestPath,
    Library,
    Replay,
    RuleTests,
    QuotaEnvoy,
    QuotaFleet,
}

struct Bench {
    options: Options,
    cores: Cores,
    /// Which of our builds this measures.
    column: Column,
}

impl Bench {
    fn measure(&self, part: Part) -> Result<Vec<Row>> {
        match part {
            Part::FixedWindow => cpu::fixed_window(self),
            Part::Algorithms => cpu::algorithms(self),
            Part::HotKey => cpu::hot_key(self),
            Part::Descriptors => cpu::three_descriptors(self),
            Part::UnknownDomain => cpu::unknown_domain(self),
            Part::Http => http::routes(self),
            Part::Redis => redis::both_processes(self),
            Part::NoWait => redis::without_waiting(self),
            Part::Shards => redis::shards(self),
            Part::RedisFeatures => redis::features(self),
            Part::MeteredShards => billing::on_shards(self),
            Part::RefusedFlood => redis::refused_flood(self),
            Part::DropIn => drop_in::redis_cost(self),
            Part::Sync => sync::beside_exact(self),
            Part::Paced => cpu::paced(self),
            Part::Rules => cpu::many_rules(self),
            Part::Siblings => siblings::many_against_few(self),
            Part::Requests => requests::over_grpc(self),
            Part::Overrides => cpu::many_overrides(self),
            Part::OverrideLoad => billing::override_load(self),
            Part::UsageExport => billing::usage_export(self),
            Part::Memory => self.each_build(memory::per_counter),
            Part::Flood => self.each_build(memory::flood),
            Part::RuleLoad => self.each_build(memory::rule_load),
            Part::TeamEdit => self.each_build(teams::one_edit),
            Part::OpenLoop => latency::open_loop(self),
            Part::Pauses => self.each_build(latency::pauses),
            Part::Snapshots => self.each_build(latency::snapshots),
            Part::RedisPaused => self.each_build(latency::redis_paused),
            Part::Path if self.measures_own_build() => offline::decision_path(self),
            Part::RequestPath if self.measures_own_build() => requests::in_process(self),
            Part::Library if self.measures_own_build() => library::beside_governor(self),
            Part::Path | Part::RequestPath | Part::Library => Ok(Vec::new()),
            Part::QuotaEnvoy => quota_envoy::added_cpu(self),
            Part::QuotaFleet => quota_fleet::many_gateways(self),
            Part::Replay => self.each_build(offline::replay),
            Part::RuleTests => self.each_build(offline::rule_tests),
        }
    }

    /// For a part that has no rounds to take turns in: runs it again for the baseline.
    fn each_build(&self, part: fn(&Self) -> Result<Vec<Row>>) -> Result<Vec<Row>> {
        let mut rows = part(self)?;
        let earlier = self.baseline().map(|baseline| part(&baseline)).transpose()?;
        for (row, earlier) in rows.iter_mut().zip(earlier.into_iter().flatten()) {
            row.others.push(Figure { of: Column::Baseline, ..earlier.ours });
        }
        Ok(rows)
    }

    fn baseline(&self) -> Option<Self> {
        let binary = Some(self.options.baseline.clone()?);
        let options = Options { binary, baseline: None, peer: None, go: None, ..self.options.clone() };
        Some(Self { options, cores: self.cores, column: Column::Baseline })
    }

    fn binary(&self) -> &Path {
        self.options.binary.as_deref().unwrap_or(Path::new(harness::OWN_BINARY))
    }

    /// The constant service and the decision path are linked in here, so they say nothing of another build.
    fn measures_own_build(&self) -> bool {
        self.options.binary.is_none()
    }

    fn scaled(&self, count: u32) -> u32 {
        count / self.options.shrink
    }
}

fn main() -> Result<ExitCode> {
    if !harness::is_asked_for() {
        return Ok(ExitCode::SUCCESS);
    }
    let options = Options::parse();
    if let Some(address) = options.serve_constant {
        ratelimitd::internals::serve_constant(address);
    }
    let bench = Bench { options, cores: Cores::available()?, column: Column::Ours };
    bench.cores.load.pin_this_thread()?;

    let only = &bench.options.only;
    let mut rows = Vec::new();
    for &part in if only.is_empty() { Part::value_variants() } else { only } {
        let name = part.to_possible_value().expect("no part is hidden");
        eprintln!("measuring {}", name.get_name());
        rows.extend(bench.measure(part).unwrap_or_else(|error| vec![Row::failed(name.get_name(), &error)]));
    }
    table::print(&rows);
    Ok(if rows.iter().all(Row::is_sound) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.05..=60.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number from 0.05 to 60")
}
