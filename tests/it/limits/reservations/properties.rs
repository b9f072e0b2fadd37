//! No order of calls, settlements, repeats, grants and window ends charges twice or gives anything for free.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use fastrand::Rng;
use ratelimitd::{Descriptor, Limiter, LimiterConfig, ManualClock, Override, Rules};

const BUDGET: u64 = 600;
const PERIOD: u64 = 60;
const LEASE: u64 = 90;

/// An admitted call, as an accountant would note it. Times are in seconds.
struct Admitted {
    token: String,
    at: u64,
    estimate: u64,
    /// When it was settled, and at what cost.
    settled: Option<(u64, u64)>,
}

struct Run {
    limiter: Limiter,
    clock: ManualClock,
    now: u64,
    admitted: Vec<Admitted>,
    /// What grants have added, by their ids.
    granted: BTreeMap<u8, u64>,
}

impl Admitted {
    fn owes(&self) -> u64 {
        self.settled.map_or(self.estimate, |(_, cost)| cost)
    }
}

fn team(name: &str) -> Descriptor {
    Descriptor::new([("team", name)])
}

impl Run {
    fn new(limit: &str) -> Self {
        let limit =
            format!("{{name: n, {limit}, requests_per_unit: {BUDGET}, reserve: true, lease: {LEASE}s}}");
        let rules =
            Rules::from_yaml(&format!("{{domain: d, descriptors: [{{key: team, rate_limit: {limit}}}]}}"));
        let clock = ManualClock::new(SystemTime::UNIX_EPOCH);
        let limiter = Limiter::with_config(rules.unwrap(), LimiterConfig::default().clock(clock.clone()));
        Self { limiter, clock, now: 0, admitted: Vec::new(), granted: BTreeMap::new() }
    }

    fn remaining(&self) -> u64 {
        self.limiter.check("d", &[team("a").with_hits(0)]).remaining.unwrap()
    }

    /// Lets time pass, makes a call, or brings back one of the latest tokens.
    fn step(&mut self, rng: &mut Rng) {
        match rng.u8(..10) {
            0 | 1 => {
                let seconds = if rng.u8(..12) == 0 { rng.u64(..2 * LEASE) } else { rng.u64(..8) };
                self.clock.advance(Duration::from_secs(seconds));
                self.now += seconds;
            }
            2..=5 => {
                let estimate = rng.u64(1..200);
                let fits = estimate <= self.remaining();
                let verdict = self.limiter.check("d", &[team("a").with_hits(estimate)]);
                assert_eq!((verdict.admitted, verdict.lease.is_some()), (fits, fits));
                self.admitted.extend(verdict.lease.map(|token| Admitted {
                    token,
                    at: self.now,
                    estimate,
                    settled: None,
                }));
            }
            _ => {
                let Some(call) = self.admitted.iter_mut().nth_back(rng.usize(..6)) else { return };
                let cost = rng.u64(..call.estimate + 30) * rng.u64(..4).min(1);
                assert!(!self.limiter.settle("d", &call.token, &[(team("b"), cost)]));
                let is_open = call.settled.is_none() && self.now < call.at + LEASE;
                assert_eq!(self.limiter.settle("d", &call.token, &[(team("a"), cost)]), is_open);
                if is_open {
                    call.settled = Some((self.now, cost));
                }
            }
        }
    }

    /// Sends a grant, which may be one that has been sent before.
    fn grant(&mut self, rng: &mut Rng) {
        let id = rng.u8(..40);
        let add = *self.granted.entry(id).or_insert(rng.u64(1..400));
        let grant = format!(r#"{{"domain": "d", "match": "team=a", "limit": "n", "add": {add}}}"#);
        self.limiter.set_override(&id.to_string(), Override::from_json(&grant).unwrap()).unwrap();
    }

    /// What a bucket would hold now, had it been charged these hits at these times.
    fn level_after(&self, mut charges: Vec<(u64, u64)>) -> u64 {
        charges.push((self.now, 0));
        charges.sort_unstable();
        let charge = |(before, level): (u64, u64), (at, hits): (u64, u64)| {
            (at, level.saturating_sub((at - before) * BUDGET / PERIOD) + hits)
        };
        charges.into_iter().fold((0, 0), charge).1
    }
}

#[test]
fn a_window_or_a_credit_holds_exactly_what_its_own_calls_owe() {
    for (seed, (unit, period)) in
        (0..40).zip([("unit: minute", PERIOD), ("unit: lifetime", u64::MAX)].iter().cycle())
    {
        let mut rng = Rng::with_seed(seed);
        let mut run = Run::new(unit);
        for step in 0..300 {
            if rng.u8(..15) == 0 {
                run.grant(&mut rng);
            }
            run.step(&mut rng);
            let its_own = run.admitted.iter().filter(|call| call.at / period == run.now / period);
            let owed: u64 = its_own.map(Admitted::owes).sum();
            let budget = BUDGET + run.granted.values().sum::<u64>();
            assert_eq!(run.remaining(), budget.saturating_sub(owed), "seed {seed}, step {step}");
        }
    }
}

#[test]
fn a_bucket_holds_no_less_than_had_the_costs_been_known_and_no_more_than_without_refunds() {
    let mut refunded = 0;
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let mut run = Run::new("algorithm: token_bucket, unit: minute");
        for step in 0..300 {
            run.step(&mut rng);
            let calls = || run.admitted.iter();
            let excess = calls()
                .filter_map(|call| call.settled.map(|(at, cost)| (at, cost.saturating_sub(call.estimate))));
            let least = run.level_after(calls().map(|call| (call.at, call.owes())).collect());
            let most = run.level_after(calls().map(|call| (call.at, call.estimate)).chain(excess).collect());
            let used = BUDGET - run.remaining();
            assert!(
                least.min(BUDGET) <= used && used <= most,
                "seed {seed}, step {step}: {least} {used} {most}"
            );
            refunded += u32::from(used < most.min(BUDGET));
        }
    }
    assert!(refunded > 1_000);
}
