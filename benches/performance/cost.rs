//! Measures the CPU time that a decision takes, in the service and in its Redis.

use std::time::Duration;

use anyhow::Result;

use crate::{
    Bench,
    contender::{Contender, alternate},
    harness::{client::Load, process::Process, topology::Topology},
    table::{Figure, Row, median},
};

/// In microseconds for each decision.
#[derive(Clone)]
pub struct Cost {
    pub total: f64,
    pub redis: f64,
    pub figure: Figure,
}

/// One round's microseconds for each decision, and the share of the time that the service was on its core.
struct Round {
    service: f64,
    redis: f64,
    proxy: f64,
    busy: f64,
}

pub fn measure<'a>(
    bench: &Bench,
    contenders: impl IntoIterator<Item = &'a mut Contender>,
    load: Load,
) -> Result<Vec<Cost>> {
    let mut all: Vec<_> = contenders.into_iter().collect();
    let rounds = alternate(bench, &mut all, |contender| round(contender, load))?;
    all.iter().try_for_each(|contender| contender.ensure_no_fallbacks())?;
    Ok(all.into_iter().zip(rounds).map(|(contender, rounds)| Cost::of(contender, &rounds)).collect())
}

/// The first of `costs` is ours. It is compared with the rest, and with `peers`.
pub fn row(work: &str, costs: &[Cost], peers: &[Cost], target: &'static str) -> Row {
    let ours = &costs[0];
    let others = costs[1..].iter().chain(peers);
    let lead = |other: &Cost| format!("{:.2}× {}", other.total / ours.total, other.figure.of);
    Row {
        work: work.into(),
        ours: ours.figure.clone(),
        comparisons: others.clone().map(lead).collect(),
        others: others.map(|other| other.figure.clone()).collect(),
        target,
    }
}

fn round(contender: &mut Contender, load: Load) -> Result<Round> {
    let spent = |contender: &Contender| -> Result<[Duration; 3]> {
        let store = contender.redis.as_ref();
        let redis = store.map(Topology::cpu_time).transpose()?;
        let proxy = store.and_then(|store| store.front.as_ref()).map(Process::cpu_time).transpose()?;
        Ok([contender.server.process.cpu_time()?, redis.unwrap_or_default(), proxy.unwrap_or_default()])
    };
    let before = spent(contender)?;
    let outcome = contender.run(load)?;
    let after = spent(contender)?;
    let requests = outcome.calls() as f64 / f64::from(contender.workload.calls_per_request());
    let each = |index: usize| (after[index] - before[index]).as_secs_f64() * 1e6 / requests;
    let busy = (after[0] - before[0]).div_duration_f64(outcome.elapsed);
    Ok(Round { service: each(0), redis: each(1), proxy: each(2), busy })
}

impl Cost {
    fn of(contender: &mut Contender, rounds: &[Round]) -> Self {
        let middle = |part: fn(&Round) -> f64| median(rounds.iter().map(part));
        let service = middle(|it| it.service);
        let redis = middle(|it| it.redis);
        let proxy = middle(|it| it.proxy);
        let mut text = match &contender.redis {
            Some(Topology { front: Some(_), .. }) => format!("{service:.2} + {redis:.2} + {proxy:.2} µs"),
            Some(_) => format!("{service:.2} + {redis:.2} µs"),
            None => format!("{service:.2} µs"),
        };
        // A server that is kept waiting works in smaller batches, and so looks dearer.
        let busy = middle(|round| round.busy);
        if busy < 0.9 {
            text += &format!(", {:.0}% busy", 100.0 * busy);
        }
        Self { total: service + redis + proxy, redis, figure: contender.figure(text) }
    }
}
