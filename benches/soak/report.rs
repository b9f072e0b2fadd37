//! What became of the calls to one store, and of its replicas' memory.

use std::time::Duration;

use indicatif::HumanCount;

use crate::{
    bounds::Situation,
    traffic::{self, Round, SLOTS},
};

/// What must never happen.
#[derive(Clone, Copy)]
pub enum Breach {
    Error,
    OverAdmitted,
    WronglyRefused,
    WrongOverride,
    LateOverride,
    TooManySlots,
    LostSlot,
    WrongUsage,
    IncompleteUsage,
}

/// In the order of [`Breach`].
const BREACHES: [&str; 9] = [
    "Errors",
    "Hits admitted beyond the bound",
    "Hits wrongly refused",
    "Overrides found missing, or back after their removal",
    "Rounds in which an override took over a second",
    "Slots held beyond the limit",
    "Slots that did not come back",
    "Hits by which usage is wrong",
    "Times that usage stayed incomplete",
];

/// In the order of [`Situation`].
const SITUATIONS: [&str; 4] = ["healthy", "slow", "flapping", "emptied"];

const MEMORY_SAMPLES: usize = 6;

#[derive(Default)]
pub struct Account {
    pub calls: u64,
    pub fallbacks: u64,
    pub callers: u64,
    /// Hits that callers got less than their limit, in rounds for which no exact count is promised.
    pub refused_early: u64,
    pub override_changes: u64,
    pub leases: u64,
    /// The most slots at once in a healthy round.
    pub most_held: u64,
    /// How often a replica was stopped or killed.
    pub endings: u64,
    pub metered: u64,
    pub exports: u64,
    pub incomplete_exports: u64,
    /// MiB of one replica, after each round.
    pub resident: Vec<f64>,
    situations: [SituationFigures; SITUATIONS.len()],
    breaches: [u64; BREACHES.len()],
}

#[derive(Default)]
pub struct SituationFigures {
    pub rounds: u64,
    /// The most hits admitted for a caller who asks all replicas, and that caller's bound.
    pub most_shared: (u64, u64),
    /// Likewise for one who asks only one.
    pub most_sticky: (u64, u64),
}

impl Account {
    pub fn of(&mut self, situation: Situation) -> &mut SituationFigures {
        &mut self.situations[situation as usize]
    }

    pub fn note(&mut self, round: &Round, breach: Breach, count: u64) {
        if count > 0 {
            eprintln!(
                "Round {}, fault {:?}. {}: {count}",
                round.number, round.fault, BREACHES[breach as usize]
            );
        }
        self.breaches[breach as usize] += count;
    }

    pub fn is_sound(&self) -> bool {
        self.breaches.iter().all(|&count| count == 0)
    }

    pub fn has_met_every_situation(&self) -> bool {
        self.situations.iter().all(|figures| figures.rounds > 0)
    }

    fn cells(&self, limit: u64) -> Vec<(String, String)> {
        let counted = |(name, count): (&str, u64)| (name.to_owned(), HumanCount(count).to_string());
        let rounds = self.situations.each_ref().map(|it| it.rounds.to_string());
        let mut cells = vec![(format!("Rounds: {}", SITUATIONS.join(", ")), rounds.join(", "))];
        cells.extend(
            [
                ("Calls", self.calls),
                ("Calls decided without Redis", self.fallbacks),
                (&format!("Callers, each with a limit of {limit}"), self.callers),
                ("Hits refused early while Redis was in trouble", self.refused_early),
                ("Overrides written or removed", self.override_changes),
                ("Leases taken", self.leases),
                (&format!("Most slots held in a healthy round, of {SLOTS}"), self.most_held),
                ("Replicas stopped or killed", self.endings),
                ("Metered hits", self.metered),
                ("Exports compared with them", self.exports),
                ("Of those, incomplete for a moment", self.incomplete_exports),
            ]
            .map(counted),
        );
        for (name, figures) in SITUATIONS.iter().zip(&self.situations) {
            for (asked, (most, bound)) in
                [("all replicas", figures.most_shared), ("one", figures.most_sticky)]
            {
                let cell = if figures.rounds == 0 { String::new() } else { format!("{most} ({bound})") };
                cells.push((format!("Most admitted (bound), {name}, asking {asked}"), cell));
            }
        }
        cells.extend(BREACHES.into_iter().zip(self.breaches).map(counted));

        let sizes =
            (1..=MEMORY_SAMPLES).map(|part| (part * self.resident.len()).div_ceil(MEMORY_SAMPLES) - 1);
        let sizes: Vec<_> = sizes.map(|round| format!("{:.1}", self.resident[round])).collect();
        cells.push(("MiB of a replica, at even steps through the run".to_owned(), sizes.join(", ")));
        cells
    }
}

pub fn print(elapsed: Duration, rate: u32, accounts: [&Account; 2]) {
    let [on_redis, on_memory] = accounts.map(|account| account.cells(traffic::limit(rate)));
    let minutes = elapsed.as_secs_f64() / 60.0;
    let rate = HumanCount(rate.into());
    println!("| {minutes:.1} minutes at {rate} calls/s to each | Two replicas on Redis | One on memory |");
    println!("| --- | --- | --- |");
    for ((name, on_redis), (_, on_memory)) in on_redis.into_iter().zip(on_memory) {
        println!("| {name} | {on_redis} | {on_memory} |");
    }
}
