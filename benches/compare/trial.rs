//! Takes both sides through one scenario.

use std::{thread, time::Duration};

use anyhow::Result;

use crate::{
    Options,
    answers::{self, Transport},
    facts::Findings,
    metrics, odd_calls, pages,
    rules::{ADDED, Rules},
    scenarios::Scenario,
    second::{self, Overrun},
    side::Side,
    traffic::Traffic,
};

const ATTEMPTS: usize = 4;

/// The percentage of a mixed fleet's calls that ratelimitd takes, in each fifth of the run: forward, and back.
const ROLLOUT: [u8; 5] = [0, 50, 100, 50, 0];

struct Trial {
    go: Side,
    /// Its first replica is ratelimitd. In a mixed fleet, the second is the Go service.
    ours: Side,
    findings: Findings,
}

pub async fn run(options: &Options, scenario: &Scenario, rules: &Rules) -> Result<Findings> {
    for _ in 1..ATTEMPTS {
        match attempt(options, scenario, rules).await {
            Err(error) if error.is::<Overrun>() => eprintln!("{}: {error}; starting again", scenario.name),
            outcome => return outcome,
        }
    }
    attempt(options, scenario, rules).await
}

async fn attempt(options: &Options, scenario: &Scenario, rules: &Rules) -> Result<Findings> {
    let fleet = [&*options.binary, &options.go];
    let mut trial = Trial {
        go: Side::start(&fleet[1..], scenario, rules).await?,
        ours: Side::start(if scenario.is_mixed { &fleet } else { &fleet[..1] }, scenario, rules).await?,
        findings: Findings::default(),
    };
    trial.random_calls(options, scenario, rules.clone()).await?;
    if scenario.is_mixed {
        return Ok(trial.findings);
    }
    trial.metrics_and_pages()?;
    trial.health("after the calls").await?;
    if rules.are_examples {
        for (name, transport, call) in odd_calls::of(scenario) {
            trial.call(&format!("for {name}, by {transport:?}"), 0, *transport, call).await?;
        }
    }
    if ["defaults", "health"].contains(&scenario.name) {
        trial.outage(scenario, rules).await?;
    }
    Ok(trial.findings)
}

impl Trial {
    async fn random_calls(&mut self, options: &Options, scenario: &Scenario, mut rules: Rules) -> Result<()> {
        let mut traffic = Traffic::new(options.seed, scenario);
        for number in 0..options.calls {
            if number == options.calls / 2 {
                rules = rules.with(ADDED)?;
                [&self.go, &self.ours].iter().try_for_each(|side| side.reload(&rules))?;
            }
            let is_ours =
                traffic.chance(ROLLOUT[number * ROLLOUT.len() / options.calls]) || !scenario.is_mixed;
            let transport = if traffic.chance(15) { Transport::Json("POST") } else { Transport::Grpc };
            let call = traffic.next_call(&rules).to_string();
            self.call(&format!("for call {number}, {call}"), usize::from(!is_ours), transport, &call).await?;
        }
        Ok(())
    }

    async fn call(&mut self, occasion: &str, replica: usize, transport: Transport, call: &str) -> Result<()> {
        let ask = async |side: &mut Side, replica: usize| {
            let mut facts = answers::ask(&mut side.replicas[replica], transport, call).await?;
            facts.extend(side.changes_in_redis()?);
            anyhow::Ok(facts)
        };
        let both = async { Ok((ask(&mut self.go, 0).await?, ask(&mut self.ours, replica).await?)) };
        let (go, ours) = second::within_one(both).await?;
        self.findings.compare(occasion, &go, &ours);
        Ok(())
    }

    fn metrics_and_pages(&mut self) -> Result<()> {
        let go = &self.go.replicas[0];
        let ours = &self.ours.replicas[0];
        for read in [metrics::settled, pages::debug] {
            self.findings.compare("after the calls", &read(go)?, &read(ours)?);
        }
        Ok(())
    }

    async fn health(&mut self, occasion: &str) -> Result<()> {
        let go = &self.go.replicas[0];
        let ours = &self.ours.replicas[0];
        self.findings.compare(occasion, &pages::health(go).await?, &pages::health(ours).await?);
        Ok(())
    }

    /// Either service learns of it by using its connections.
    async fn outage(&mut self, scenario: &Scenario, rules: &Rules) -> Result<()> {
        [&mut self.go, &mut self.ours].into_iter().for_each(Side::stop_redis);
        let mut traffic = Traffic::new(0, scenario);
        for _ in 0..30 {
            let call = traffic.next_call(rules).to_string();
            for side in [&mut self.go, &mut self.ours] {
                // With no connection left, the Go service holds a call until its deadline.
                let asked = answers::ask(&mut side.replicas[0], Transport::Grpc, &call);
                tokio::time::timeout(Duration::from_millis(100), asked).await.ok().transpose()?;
            }
        }
        thread::sleep(Duration::from_secs(2));
        self.health("with Redis gone").await
    }
}
