//! The replicas of one store: a round of load on them, and the checks that follow it.

use std::{
    slice, thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use rustix::process::Signal;

use crate::{
    POLL_INTERVAL,
    bounds::Situation,
    faults::FaultyRedis,
    harness::{
        MIB,
        client::{Client, Load, Outcome, join},
        wait_until,
    },
    leases::{self, LeaseResults},
    overrides::{self, OverrideResults},
    replica::{Replica, StoreCounts},
    report::{Account, Breach},
    traffic::{self, Ending, Fault, Mix, ROUND, Round, SHARED, SLOTS, STICKY, VISITORS},
    usage::Served,
};

/// For what must come right after a fault. A release that finds no lease is tried again for 20 s.
const RECOVERY: Duration = Duration::from_secs(25);

pub struct Fleet {
    replicas: Vec<Replica>,
    served: Served,
    pub account: Account,
}

struct RoundResults {
    /// One for each replica.
    outcomes: Vec<Outcome>,
    leases: LeaseResults,
    overrides: OverrideResults,
    round_trip: Duration,
}

impl Fleet {
    pub fn new(replicas: Vec<Replica>) -> Self {
        Self { replicas, served: Served::default(), account: Account::default() }
    }

    /// `disturb` runs on this thread, under load, and returns the store's longest round trip.
    pub fn play(&mut self, round: &Round, disturb: impl FnOnce() -> Result<Duration>) -> Result<()> {
        let before = self.store_counts()?;
        let results = self.under_load(round, disturb)?;
        let after = self.store_counts()?;
        let met = StoreCounts {
            fallbacks: after.fallbacks - before.fallbacks,
            errors: after.errors - before.errors,
        };
        let situation = Situation::of(round.fault, met);
        self.account.fallbacks += met.fallbacks;
        self.account.of(situation).rounds += 1;

        for replica in &self.replicas {
            wait_until("a reload", POLL_INTERVAL, || replica.has_rules_of(round))?;
            wait_until("Redis to be in use again", POLL_INTERVAL, || {
                Ok(replica.reaches_store()? && (round.fault != Fault::None || !replica.is_degraded()?))
            })?;
        }
        self.check_calls(round, situation, &results);
        self.check_overrides(round, situation, &results.overrides)?;
        self.check_leases(round, situation, &results.leases)?;
        self.served.add_round(round, &results.outcomes);
        self.check_usage(round)?;
        // The first replica is never restarted.
        self.account.resident.push(self.replicas[0].server.process.resident_bytes()? / MIB);
        Ok(())
    }

    pub fn check_newcomer(&mut self, round: &Round, mut newcomer: Replica) -> Result<()> {
        let wrong = left_after(RECOVERY, || overrides::count_wrong(round, slice::from_ref(&newcomer)))?;
        self.account.note(round, Breach::WrongOverride, wrong);
        newcomer.end_with(Signal::TERM)
    }

    /// Ends the last replica just after it has served a metered caller, and starts it again.
    pub fn restart_last(&mut self, round: &Round, ending: Ending, redis: &FaultyRedis) -> Result<()> {
        let last = self.replicas.len() - 1;
        let replica = &mut self.replicas[last];
        let signal = match ending {
            Ending::Killed => Signal::KILL,
            Ending::StoppedInOutage => {
                redis.cut_off(last);
                Signal::TERM
            }
        };
        self.served.add_last_calls(round, replica)?;
        replica.end_with(signal)?;
        redis.mend();
        replica.start_again(round)?;
        wait_until("Redis to be in use", POLL_INTERVAL, || replica.reaches_store())?;
        self.account.endings += 1;
        self.check_usage(round)
    }

    /// Every export must be right or say that it is incomplete, and soon one must be complete.
    fn check_usage(&mut self, round: &Round) -> Result<()> {
        let reader = &self.replicas[round.number as usize % self.replicas.len()];
        let account = &mut self.account;
        let is_incomplete = left_after(RECOVERY, || {
            let comparison = self.served.compare_with_export_of(reader)?;
            account.note(round, Breach::WrongUsage, comparison.wrong);
            account.exports += 1;
            account.incomplete_exports += u64::from(!comparison.is_complete);
            Ok((!comparison.is_complete).into())
        })?;
        account.note(round, Breach::IncompleteUsage, is_incomplete);
        account.metered = self.served.hits();
        Ok(())
    }

    fn under_load(&self, round: &Round, disturb: impl FnOnce() -> Result<Duration>) -> Result<RoundResults> {
        let load = Load { deadline: round.fault.deadline(), ..Load::open(round.rate.into(), ROUND) };
        let replicas = &self.replicas;
        // New ones each time, since a connection that lies idle through a long recovery is closed.
        let mut clients =
            replicas.iter().map(|it| Client::connect(it.server.grpc)).collect::<Result<Vec<_>>>()?;
        let rules = traffic::rules(round.number, round.rate);
        thread::scope(|scope| {
            let loads: Vec<_> = (clients.iter_mut().zip(0..))
                .map(|(client, index)| scope.spawn(move || client.run(load, &mut Mix::new(round, index))))
                .collect();
            let leases = scope.spawn(|| leases::compete(round, replicas));
            let overrides = scope.spawn(|| overrides::change_and_watch(round, replicas));
            replicas.iter().try_for_each(|replica| replica.server.replace_rules(&rules))?;
            let round_trip = disturb()?;
            let outcomes = loads.into_iter().map(join).collect::<Result<_>>()?;
            Ok(RoundResults { outcomes, leases: join(leases)?, overrides: join(overrides)?, round_trip })
        })
    }

    fn check_calls(&mut self, round: &Round, situation: Situation, results: &RoundResults) {
        let account = &mut self.account;
        let outcomes = &results.outcomes[..];
        for outcome in outcomes {
            account.calls += outcome.calls();
            account.note(round, Breach::Error, outcome.errors);
            account.note(round, Breach::WronglyRefused, outcome.of(VISITORS).refused);
        }
        // Calls that were held up arrive together, so more of them fall into one round trip.
        let held_up = outcomes.iter().flat_map(|it| &it.latencies).max().copied().unwrap_or_default();
        let shared = SHARED.map(|class| (class, outcomes));
        let sticky = outcomes.chunks(1).flat_map(|outcome| STICKY.map(move |class| (class, outcome)));
        for (class, asked) in shared.chain(sticky) {
            let admitted: u64 = asked.iter().map(|outcome| outcome.of(class).admitted).sum();
            let allowed = situation.most_admitted(round, asked.len() as u64, results.round_trip + held_up);
            account.callers += 1;
            let figures = account.of(situation);
            let most =
                if SHARED.contains(&class) { &mut figures.most_shared } else { &mut figures.most_sticky };
            *most = (admitted, allowed).max(*most);
            account.note(round, Breach::OverAdmitted, admitted.saturating_sub(allowed));
            let withheld = round.limit().saturating_sub(admitted);
            if situation == Situation::Healthy {
                account.note(round, Breach::WronglyRefused, withheld);
            } else {
                account.refused_early += withheld;
            }
        }
    }

    fn check_overrides(
        &mut self,
        round: &Round,
        situation: Situation,
        results: &OverrideResults,
    ) -> Result<()> {
        let is_late = !results.was_prompt && matches!(situation, Situation::Healthy | Situation::Late);
        let wrong = left_after(RECOVERY, || overrides::count_wrong(round, &self.replicas))?;
        self.account.override_changes += results.changes;
        self.account.note(round, Breach::WrongOverride, results.wrong + wrong);
        self.account.note(round, Breach::LateOverride, is_late.into());
        Ok(())
    }

    fn check_leases(&mut self, round: &Round, situation: Situation, results: &LeaseResults) -> Result<()> {
        let is_healthy = situation == Situation::Healthy;
        let time = if is_healthy { Duration::ZERO } else { RECOVERY };
        let in_use = left_after(time, || leases::slots_in_use(round, &self.replicas))?;
        self.account.leases += results.taken;
        self.account.note(round, Breach::LostSlot, in_use);
        if is_healthy {
            self.account.most_held = self.account.most_held.max(results.most_held);
            self.account.note(round, Breach::TooManySlots, results.most_held.saturating_sub(SLOTS));
        }
        Ok(())
    }

    fn store_counts(&self) -> Result<StoreCounts> {
        self.replicas.iter().try_fold(StoreCounts::default(), |sum, replica| {
            let StoreCounts { fallbacks, errors } = replica.store_counts()?;
            Ok(StoreCounts { fallbacks: sum.fallbacks + fallbacks, errors: sum.errors + errors })
        })
    }
}

/// What `count` gives once it is 0, or when the time is up.
fn left_after(time: Duration, mut count: impl FnMut() -> Result<u64>) -> Result<u64> {
    let started = Instant::now();
    let mut left = 0;
    wait_until("a count of 0", POLL_INTERVAL, || {
        left = count()?;
        Ok(left == 0 || started.elapsed() >= time)
    })?;
    Ok(left)
}
