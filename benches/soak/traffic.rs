//! Half of the calls come from callers who overrun their limit, and half from visitors seen only once.

use std::{ops::Range, time::Duration};

use fastrand::Rng;

use crate::harness::{
    client::Traffic,
    request::{put_descriptor, put_domain},
};

pub const DOMAIN: &str = "soak";
pub const ROUND: Duration = Duration::from_secs(5);
const ENVOY_DEADLINE: Duration = Duration::from_millis(20);
const LONG_DEADLINE: Duration = Duration::from_secs(20);

pub const SLOTS: u64 = 3;
/// That of a customer without an override. Round N gives customer N that many more.
pub const USUAL_LIMIT: u64 = 1_000;

/// The class of all visitors. Each caller is a class of its own.
pub const VISITORS: usize = 0;
/// Callers who ask every replica, one for each algorithm.
pub const SHARED: Range<usize> = 1..5;
/// Likewise, but each replica has its own.
pub const STICKY: Range<usize> = 5..9;
pub const METERED: Range<usize> = 9..11;
/// A metered caller who asks only a replica that is about to end.
pub const LAST_CALLER: usize = METERED.end;
const CALLERS: usize = METERED.end - 1;

/// Each is also the key of its rule. A leaky bucket would space so few calls days apart.
const ALGORITHMS: [&str; 4] =
    ["fixed_window", "sliding_window_log", "sliding_window_counter", "token_bucket"];

/// A caller's hits for the year, so that none comes back in a run. One replica is asked for that many in 2 s.
pub fn limit(rate: u32) -> u64 {
    u64::from(rate) / CALLERS as u64
}

/// Each version changes the visitors' limit, and replaces a hundred rules.
pub fn rules(version: u32, rate: u32) -> String {
    let rule = |key: &str, limit: &str| format!("- {{key: {key}, rate_limit: {{{limit}}}}}\n");
    let yearly = |key, hits, more: &str| rule(key, &format!("unit: year, requests_per_unit: {hits}, {more}"));
    let mut rules = format!("domain: {DOMAIN}\ndescriptors:\n");
    rules.extend(
        (0..100).map(|index| rule(&format!("v{version}_{index}"), "unit: hour, requests_per_unit: 1")),
    );
    rules.extend(ALGORITHMS.map(|it| yearly(it, limit(rate), &format!("algorithm: {it}"))));
    rules.extend([
        yearly("metered", 2 * limit(rate), "name: metered, metered: true"),
        yearly("customer", USUAL_LIMIT, "name: customer"),
        // So long, that only its token can free a slot.
        rule("job", &format!("algorithm: concurrency, max_in_flight: {SLOTS}, lease: 1h")),
        rule("visitor", &format!("unit: second, unit_multiplier: 5, requests_per_unit: {}", 10 + version)),
    ]);
    rules
}

/// What befalls Redis in a round.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    Slow,
    /// Connections are cut again and again, and Redis keeps its data.
    Flapping,
    /// Redis comes back empty.
    Restart,
    /// It loses half of its keys, of any kind.
    Eviction,
}

impl Fault {
    pub const CYCLE: [Self; 5] = [Self::None, Self::Slow, Self::Flapping, Self::Restart, Self::Eviction];

    /// Each cycle has an order of its own.
    pub fn of_round(number: u32) -> Self {
        let index = number as usize - 1;
        let mut cycle = Self::CYCLE;
        Rng::with_seed((index / cycle.len()) as u64).shuffle(&mut cycle);
        cycle[index % cycle.len()]
    }

    pub fn loses_data(self) -> bool {
        matches!(self, Self::Restart | Self::Eviction)
    }

    /// What the calls of such a round say that they will wait.
    pub fn deadline(self) -> Duration {
        if self == Self::Slow { ENVOY_DEADLINE } else { LONG_DEADLINE }
    }
}

/// How a replica ends after a round, before it starts again with the same state folder.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// With `kill -9`, while Redis is healthy.
    Killed,
    /// With SIGTERM, while it holds hits that Redis lacks.
    StoppedInOutage,
}

impl Ending {
    pub fn after_round(number: u32) -> Option<Self> {
        [Self::Killed, Self::StoppedInOutage].get(Rng::with_seed(number.into()).usize(..6)).copied()
    }
}

/// Every round has callers of its own, so that each is judged by what befell Redis in that round.
pub struct Round {
    pub number: u32,
    pub rate: u32,
    pub fault: Fault,
}

impl Round {
    pub fn limit(&self) -> u64 {
        limit(self.rate)
    }

    /// The most calls that a caller makes to one replica in this time.
    pub fn calls_within(&self, time: Duration) -> u64 {
        (time.as_secs_f64() * f64::from(self.rate) / (2 * CALLERS) as f64) as u64 + 1
    }

    /// The value in a caller's descriptor.
    pub fn caller(&self, class: usize, replica: u32) -> u32 {
        self.number * 1_000 + if STICKY.contains(&class) { replica * 100 } else { 0 } + class as u32
    }
}

pub struct Mix<'a> {
    round: &'a Round,
    replica: u32,
    next_visitor: u32,
    made: usize,
}

impl<'a> Mix<'a> {
    /// The replicas share no visitors.
    pub fn new(round: &'a Round, replica: u32) -> Self {
        let next_visitor = (round.number * 3 + replica).wrapping_mul(round.rate * ROUND.as_secs() as u32);
        Self { round, replica, next_visitor, made: 0 }
    }
}

impl Traffic for Mix<'_> {
    fn next_call(&mut self, message: &mut Vec<u8>) -> usize {
        put_domain(message, DOMAIN);
        self.made += 1;
        if self.made.is_multiple_of(2) {
            self.next_visitor = self.next_visitor.wrapping_add(1);
            put_descriptor(message, &[("visitor", self.next_visitor)]);
            return VISITORS;
        }
        let class = 1 + self.made / 2 % CALLERS;
        let key = if METERED.contains(&class) { "metered" } else { ALGORITHMS[class % ALGORITHMS.len()] };
        put_descriptor(message, &[(key, self.round.caller(class, self.replica))]);
        class
    }
}
