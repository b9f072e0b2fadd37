//! Dividing a fixed window among its callers, by what each asked for in the window before.
//!
//! A caller who asked for less than the max-min level is *modest*, and may use that much again. Anyone may use
//! one share, which is the level less some headroom for modest callers who ask for more this time. What is left
//! over is *spare*, and goes to whoever comes first; the headroom joins it as the window runs out.

use std::{collections::BTreeMap, mem};

use foldhash::HashMap;

use super::{
    Limit, MAX_HITS,
    max_min::{DemandGroup, divide},
};
use crate::engine::clock::Moment;

/// In one window, later newcomers count as the one caller [`POOL`]. Callers of the window before may fill twice
/// as many places.
const MAX_CALLERS: usize = 16_384;
const POOL: u64 = 0;

/// The headroom is this part of the level.
const HEADROOM_DIVISOR: u64 = 20;

/// Demand stops growing here, or just above a larger limit, so that sums stay exact in Redis's Lua.
const MAX_DEMAND: u64 = 1 << 36;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CallerUsage {
    /// Refused hits included.
    pub demand: u64,
    pub used: u64,
}

/// How one window is divided.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Allotment {
    /// Callers whose demand was in a lower [`class`] are modest.
    pub first_limited_class: u64,
    pub level: u64,
    pub share: u64,
    pub spare: u64,
    /// Part of the spare.
    pub headroom: u64,
    /// Kept for the modest callers who come back: as much as those of the window before took.
    pub reserve: u64,
}

/// What a caller's share makes of a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ShareCheck {
    pub fits: bool,
    /// Of the share, before the call.
    pub left: u64,
}

/// Whose share of which limit a call asks for.
#[derive(Clone, Copy)]
pub struct ShareRequest<'a> {
    pub limit: &'a Limit,
    pub caller: u64,
    /// Whether memory has room for another caller.
    pub may_add_caller: bool,
}

#[derive(Clone, Default)]
pub struct FairShares {
    pub end: Moment,
    /// From then on it tells nothing of recent demand.
    pub expiry: Moment,
    pub allotment: Allotment,
    /// Hits that reached the counter through limits without `fair_by`.
    pub outside_hits: u64,
    current: HashMap<u64, CallerUsage>,
    previous_demand: HashMap<u64, u64>,
    /// Sums over the callers: all that they used, the part within modest demands, and the part above shares.
    used: u64,
    used_modestly: u64,
    used_of_spare: u64,
}

impl Default for Allotment {
    /// For when there was enough for everyone.
    fn default() -> Self {
        Self {
            first_limited_class: MAX_HITS,
            level: MAX_HITS,
            share: MAX_HITS,
            spare: 0,
            headroom: 0,
            reserve: 0,
        }
    }
}

impl FairShares {
    /// How many entries it holds.
    pub fn size(&self) -> usize {
        self.current.len() + self.previous_demand.len()
    }

    /// Moves on to the counter's window, which ends at `end` and holds `total` hits.
    pub fn advance(&mut self, limit: &Limit, end: Moment, total: u64) {
        if end > self.end {
            let last = mem::take(self);
            (self.end, self.expiry) = (end, end.plus(limit.period.micros()));
            if end.since(last.end) == limit.period.micros() {
                self.allotment = last.next_allotment(limit);
                self.previous_demand = last.current.iter().map(|(id, usage)| (*id, usage.demand)).collect();
            }
        }
        self.outside_hits = total.saturating_sub(self.used);
    }

    fn next_allotment(&self, limit: &Limit) -> Allotment {
        let mut groups = BTreeMap::<u64, DemandGroup>::new();
        for usage in self.current.values() {
            let group = groups.entry(class(usage.demand)).or_default();
            *group = DemandGroup {
                callers: group.callers + 1,
                demand: (group.demand + usage.demand).min(MAX_HITS),
            };
        }
        let capacity = limit.ceiling.saturating_sub(self.outside_hits);
        let division = divide(capacity, groups.values().copied());
        let reserve = self.used_modestly.min(capacity - division.rest);
        let Some(&first_limited_class) = groups.keys().nth(division.satisfied_groups) else {
            return Allotment { reserve, ..Allotment::default() };
        };
        let level = division.rest / division.limited_callers;
        let share = if self.current.len() > 1 { level - level / HEADROOM_DIVISOR } else { level };
        let spare = division.rest - share * division.limited_callers;
        let headroom = (level - share) * division.limited_callers;
        Allotment { first_limited_class, level, share, spare, headroom, reserve }
    }

    fn place_of(&self, request: ShareRequest<'_>) -> u64 {
        let places =
            if self.previous_demand.contains_key(&request.caller) { 2 * MAX_CALLERS } else { MAX_CALLERS };
        let has_place = self.current.contains_key(&request.caller)
            || request.may_add_caller && self.current.len() < places;
        if has_place { request.caller } else { POOL }
    }

    /// The caller's demand in the window before if that was modest, and its share.
    fn entitlement(&self, caller: u64) -> (u64, u64) {
        let previous = self.previous_demand.get(&caller).copied();
        let modest =
            previous.filter(|&demand| class(demand) < self.allotment.first_limited_class).unwrap_or(0);
        (modest, self.allotment.share.max(modest))
    }

    /// `total` is what the counter holds.
    pub fn check(&self, request: ShareRequest<'_>, hits: i64, total: u64, now: Moment) -> ShareCheck {
        let caller = self.place_of(request);
        let allotment = &self.allotment;
        let used = self.current.get(&caller).map_or(0, |usage| usage.used);
        let (modest, share) = self.entitlement(caller);
        let free = request.limit.ceiling.saturating_sub(total);
        let own = modest.saturating_sub(used);
        let kept_for_others = allotment.reserve.saturating_sub(self.used_modestly + own);
        let room = free.saturating_sub(kept_for_others).max(own.min(free));
        let left = share.saturating_sub(used).min(room);
        let Ok(hits @ 1..) = u64::try_from(hits) else { return ShareCheck { fits: true, left } };

        // Shares are rounded to the nearest call, and to at least one: large calls must not starve.
        let is_within_share = used == 0 || used + hits / 2 < share;
        let period = request.limit.period.micros();
        let headroom =
            u128::from(allotment.headroom) * u128::from(self.end.since(now).min(period)) / u128::from(period);
        let above_share = (used + hits).saturating_sub(share).min(hits);
        let headroom = headroom as u64;
        let fits_spare = used <= allotment.level
            && self.used_of_spare + above_share + headroom <= allotment.spare
            && hits + headroom <= room;
        ShareCheck { fits: hits <= room && (is_within_share || fits_spare), left }
    }

    /// Notes hits that were charged, or that were refused here. Negative hits are a refund.
    pub fn note(&mut self, request: ShareRequest<'_>, hits: i64, charged: bool) {
        let caller = self.place_of(request);
        let amount = hits.unsigned_abs();
        let CallerUsage { demand, used } = self.current.get(&caller).copied().unwrap_or_default();
        let usage = if hits < 0 {
            CallerUsage { demand: demand.saturating_sub(amount.min(used)), used: used.saturating_sub(amount) }
        } else {
            let demand = (demand + amount).min(MAX_DEMAND.max(request.limit.ceiling + 1));
            CallerUsage { demand, used: if charged { (used + amount).min(MAX_HITS) } else { used } }
        };
        self.set_usage(caller, usage);
    }

    fn set_usage(&mut self, caller: u64, usage: CallerUsage) {
        let old =
            if usage.demand > 0 { self.current.insert(caller, usage) } else { self.current.remove(&caller) };
        let old = old.unwrap_or_default().used;
        let new = if usage.demand > 0 { usage.used } else { 0 };
        let (modest, share) = self.entitlement(caller);
        let change = |sum: u64, old: u64, new: u64| (sum.saturating_sub(old) + new).min(MAX_HITS);
        self.used = change(self.used, old, new);
        self.used_modestly = change(self.used_modestly, old.min(modest), new.min(modest));
        self.used_of_spare = change(self.used_of_spare, old.saturating_sub(share), new.saturating_sub(share));
    }

    /// Each caller, with its demand in the window before and its usage in this one.
    pub fn callers(&self) -> impl Iterator<Item = (u64, u64, CallerUsage)> {
        let departed = self.previous_demand.keys().filter(|id| !self.current.contains_key(id));
        self.current.keys().chain(departed).map(|id| {
            (
                *id,
                self.previous_demand.get(id).copied().unwrap_or(0),
                self.current.get(id).copied().unwrap_or_default(),
            )
        })
    }

    /// Puts back one of [`Self::callers`], after the allotment.
    pub fn restore(&mut self, caller: u64, previous_demand: u64, usage: CallerUsage) {
        if previous_demand > 0 {
            self.previous_demand.insert(caller, previous_demand);
        }
        self.set_usage(caller, usage);
    }
}

/// Demands within about 6% of each other have one class, so that dividing a window takes the same few steps for
/// any number of callers. Up to 31, each has its own.
fn class(demand: u64) -> u64 {
    let shift = u64::from(demand.checked_ilog2().unwrap_or(0).saturating_sub(4));
    16 * shift + (demand >> shift)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::algorithm::{Algorithm, Period, Unit};

    #[test]
    fn it_stops_growing_however_many_callers_come_and_keeps_those_it_knows() {
        let limit = Limit::new(Algorithm::FixedWindow, 500, Period::new(Unit::Second, 1).unwrap());
        let request = |caller| ShareRequest { limit: &limit, caller, may_add_caller: true };
        let mut shares = FairShares::default();
        for window in 1..=3 {
            shares.advance(&limit, Moment::from_seconds(window), 0);
            let first = if window == 1 { 1 } else { window * 100_000 };
            (first..first + 50_000).chain([1]).for_each(|caller| shares.note(request(caller), 1, false));
            assert!(shares.size() <= 2 * (MAX_CALLERS + 2) && shares.current.contains_key(&1));
        }
    }
}
