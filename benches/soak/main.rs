//! Reloads rules, churns keys, changes overrides and takes leases under load, while Redis is slow, flaps,
//! evicts and restarts, and a replica ends. Reports errors, broken promises and memory growth.
//! docs/performance.md has the method.

mod bounds;
mod faults;
mod fleet;
#[expect(dead_code, reason = "the other benchmarks use the rest")]
#[path = "../harness/mod.rs"]
mod harness;
mod leases;
mod overrides;
#[path = "../../tests/it/support/relay.rs"]
mod relay;
mod replica;
mod report;
mod traffic;
mod usage;

use std::{
    path::PathBuf,
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use clap::{Parser, value_parser};
use faults::FaultyRedis;
use fleet::Fleet;
use harness::client::join;
use replica::Replica;
use traffic::{Ending, Fault, Round};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const REDIS_REPLICAS: usize = 2;

#[derive(Parser)]
struct Options {
    /// How long to run
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1_440))]
    minutes: u64,

    /// Calls a second to each of the three replicas
    #[arg(long, value_name = "N", default_value_t = 2_000, value_parser = value_parser!(u32).range(50..=20_000))]
    rate: u32,

    /// Another build of ratelimitd to run
    #[arg(long, value_name = "PATH", default_value = harness::OWN_BINARY, hide_default_value = true)]
    binary: PathBuf,

    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

struct Soak {
    options: Options,
    redis: FaultyRedis,
    on_redis: Fleet,
    on_memory: Fleet,
}

fn main() -> Result<ExitCode> {
    // Plain `cargo bench` starts this too, with the other benchmark's options.
    if !harness::is_asked_for() || !std::env::args().any(|argument| argument.starts_with("--minutes")) {
        return Ok(ExitCode::SUCCESS);
    }
    let mut soak = Soak::start(Options::parse())?;
    let started = Instant::now();
    let length = Duration::from_secs(60 * soak.options.minutes);
    for number in (1..).take_while(|_| started.elapsed() < length) {
        soak.play(number)?;
    }
    let accounts = [&soak.on_redis.account, &soak.on_memory.account];
    report::print(started.elapsed(), soak.options.rate, accounts);
    ensure!(
        soak.on_redis.account.has_met_every_situation(),
        "Redis timed out in every healthy or every slow round, so their bounds went unchecked; lower --rate"
    );
    Ok(if accounts.iter().all(|account| account.is_sound()) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Soak {
    fn start(options: Options) -> Result<Self> {
        let redis = FaultyRedis::start(REDIS_REPLICAS)?;
        let before = Round { number: 0, rate: options.rate, fault: Fault::None };
        let start = |store: &str| Replica::start(&options.binary, store, &before);
        let replicas = redis.relay_urls().map(|url| start(&url)).collect::<Result<_>>()?;
        let on_redis = Fleet::new(replicas);
        let on_memory = Fleet::new(vec![start("memory")?]);
        Ok(Self { options, redis, on_redis, on_memory })
    }

    fn play(&mut self, number: u32) -> Result<()> {
        let Self { options: Options { rate, binary, .. }, redis, on_redis, on_memory } = self;
        let [faulty, calm] =
            [Fault::of_round(number), Fault::None].map(|fault| Round { number, rate: *rate, fault });
        thread::scope(|scope| {
            // This thread disturbs Redis, since a process ends with the thread that started it.
            let alone = scope.spawn(|| on_memory.play(&calm, || Ok(Duration::ZERO)));
            on_redis.play(&faulty, || redis.disturb(&faulty))?;
            join(alone)
        })?;
        if faulty.fault.loses_data() {
            // It can have the overrides only if they were put back.
            on_redis.check_newcomer(&faulty, Replica::start(binary, &redis.url(), &faulty)?)?;
        }
        if let Some(ending) = Ending::after_round(number) {
            on_redis.restart_last(&faulty, ending, redis)?;
        }
        Ok(())
    }
}
