//! What not waiting for Redis costs in exactness, and what it saves Redis.

use std::{thread, time::Duration};

use anyhow::Result;

use crate::{
    Bench,
    harness::{
        client::{Client, Load, Outcome, Traffic, join},
        request::{put_descriptor, put_domain},
        server::Server,
        topology::{Layout, Topology},
    },
    table::{Checks, Figure, Row},
    workload::{DOMAIN, Workload},
};

const REPLICAS: usize = 3;
/// Each caller sends 100 calls a second, and has used up its limit after three of the five seconds.
const CALLERS: u32 = 60;
const CALLS_PER_SECOND: f64 = 100.0 * CALLERS as f64;
const LIMIT: u32 = 300;
const DURATION: Duration = Duration::from_secs(5);

struct Callers(fastrand::Rng);

impl Traffic for Callers {
    fn next_call(&mut self, message: &mut Vec<u8>) -> usize {
        put_domain(message, DOMAIN);
        put_descriptor(message, &[("user", self.0.u32(..CALLERS))]);
        0
    }
}

pub fn beside_exact(bench: &Bench) -> Result<Vec<Row>> {
    // In the second mode, two intervals of a caller's calls may be admitted too many.
    Ok(vec![
        measure(bench, "Three replicas that wait for Redis", &[], 0)?,
        measure(bench, "The same with `--sync-interval 100ms`", &["--sync-interval", "100ms"], 20)?,
    ])
}

fn measure(bench: &Bench, work: &str, flags: &[&str], excess_allowed: u32) -> Result<Row> {
    let redis = Topology::start(Layout::Single, Some(bench.cores.load))?;
    let url = redis.servers[0].url();
    let rules = Workload { limit: LIMIT, ..Workload::SPREAD }.rules();
    let flags = [&["--store", &url], flags].concat();
    let start = |_| Server::ratelimitd(bench.binary(), &rules, &flags, Some(bench.cores.server));
    let replicas: Vec<_> = (0..REPLICAS).map(start).collect::<Result<_>>()?;

    let press = |seed, replica: &Server| {
        let load = Load::open(CALLS_PER_SECOND / REPLICAS as f64, DURATION);
        Client::connect(replica.grpc)?.run(load, &mut Callers(fastrand::Rng::with_seed(seed)))
    };
    let before = redis.cpu_time()?;
    let outcomes: Vec<Outcome> = thread::scope(|scope| {
        let threads = (0..).zip(&replicas).map(|(seed, replica)| scope.spawn(move || press(seed, replica)));
        Vec::from_iter(threads).into_iter().map(join).collect::<Result<_>>()
    })?;
    let spent = redis.cpu_time()? - before;

    let sum = |count: fn(&Outcome) -> u64| outcomes.iter().map(count).sum::<u64>();
    let admitted = sum(|outcome| outcome.of(0).admitted);
    let exact = u64::from(CALLERS * LIMIT);
    let checks = Checks {
        admitted,
        refused: sum(|outcome| outcome.of(0).refused),
        wrongly_admitted: admitted.saturating_sub(exact + u64::from(CALLERS * excess_allowed)),
        wrongly_refused: exact.saturating_sub(admitted),
        errors: sum(|outcome| outcome.errors),
    };
    let text = format!(
        "{:.1} over each limit of {LIMIT}; {:.2} µs in Redis",
        (admitted as f64 - exact as f64) / f64::from(CALLERS),
        spent.as_secs_f64() * 1e6 / sum(Outcome::calls) as f64
    );
    Ok(Row { work: work.into(), ours: Figure { text, checks, ..Figure::default() }, ..Row::default() })
}
