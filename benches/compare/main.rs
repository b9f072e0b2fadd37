//! Runs envoyproxy/ratelimit and ratelimitd on the same variables, rules and calls, and prints what differs.
//! docs/migrating.md has the method.

mod answers;
mod control_plane;
mod deliberate;
mod facts;
#[expect(dead_code, reason = "the other benchmarks use the rest")]
#[path = "../harness/mod.rs"]
mod harness;
mod keys;
mod metrics;
mod odd_calls;
mod pages;
mod replica;
mod report;
mod rules;
mod scenarios;
mod second;
mod side;
mod statsd;
mod traffic;
mod trial;

#[allow(clippy::all, dead_code)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/protos.rs"));
}

// The generated code looks for its codec here.
use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use report::Report;
use rules::Rules;
use scenarios::SCENARIOS;
use tonic_prost::ProstCodec as Codec;

#[derive(Parser)]
struct Options {
    /// envoyproxy/ratelimit's binary
    #[arg(long, value_name = "PATH")]
    go: PathBuf,

    /// Another build of ratelimitd to compare
    #[arg(long, value_name = "PATH", default_value = harness::OWN_BINARY, hide_default_value = true)]
    binary: PathBuf,

    /// A folder of your own rule files, instead of the examples
    #[arg(long, value_name = "PATH")]
    rules: Option<PathBuf>,

    /// Run only these scenarios
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = scenarios::names())]
    only: Vec<String>,

    /// Random calls in each scenario
    #[arg(long, value_name = "N", default_value_t = 500)]
    calls: usize,

    /// Chooses the calls
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,

    /// Print every instance of a difference, not the first few
    #[arg(long)]
    all: bool,

    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<ExitCode> {
    // Plain `cargo bench` starts this too, with another benchmark's options.
    let is_given = |flag: &str| std::env::args().any(|argument| argument.starts_with(flag));
    if !is_given("--go") && !is_given("--help") {
        return Ok(ExitCode::SUCCESS);
    }
    let options = Options::parse();
    let go = fs::read(&options.go).with_context(|| format!("cannot read {}", options.go.display()))?;
    let rules = options.rules.as_deref().map_or_else(Rules::examples, Rules::read)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;

    let mut report = Report::new(options.all);
    for scenario in
        SCENARIOS.iter().filter(|it| options.only.is_empty() || options.only.contains(&it.name.into()))
    {
        match scenario.needs().find(|word| memchr::memmem::find(&go, word.as_bytes()).is_none()) {
            Some(word) => report.skip(scenario, word),
            None => report.add(scenario, runtime.block_on(trial::run(&options, scenario, &rules))),
        }
    }
    ensure!(report.has_run(), "no scenario was run");
    Ok(if report.finish() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
