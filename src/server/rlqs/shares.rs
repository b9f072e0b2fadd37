//! Dividing one limit among the buckets that gateways report. It knows nothing of streams or Redis.

use std::time::{Duration, Instant};

use super::demand::Rate;
use crate::engine::algorithm::max_min::{DemandGroup, divide, max_min_shares};

/// Idle buckets together keep this part of a limit that is in demand, so that their next request passes.
const IDLE_PARTS: u64 = 20;

/// A gateway whose stream broke keeps using its share, and opens another stream with its next report.
const RETURN_TIME: Duration = Duration::from_secs(6);

/// How long a new bucket's answer waits for other replicas to give up a part of the limit.
const MAX_WAIT: Duration = Duration::from_millis(1_500);

/// Envoy drops a part of a token at each change, so a small rise waits until the share is this old.
const SMALL_RISE_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct ShareRequest {
    /// Buckets that share a counter may have different limits. The largest is divided.
    pub limit: Rate,
    /// The most that the bucket's limits let it use.
    pub most: Rate,
    pub demand: Rate,
    /// A share that it already has. It gets neither more nor, if that fits, less.
    pub claim: Option<Rate>,
    pub expires: Instant,
}

struct ShareHolder<T> {
    id: u64,
    recipient: T,
    request: ShareRequest,
    share: Option<Rate>,
    /// When its share changed, or else when it came.
    since: Instant,
    disconnected: bool,
}

pub struct SharedLimit<T> {
    /// Sorted by id.
    holders: Vec<ShareHolder<T>>,
    /// Those that came with a share since the last division. Each replaces one that is disconnected.
    returned: usize,
    /// The demand at other replicas.
    pub elsewhere: Vec<DemandGroup>,
    pub summary: DivisionSummary,
}

/// What the last division found for this replica.
#[derive(Default)]
pub struct DivisionSummary {
    pub limit: Rate,
    /// Its fair part of the limit.
    pub wanted: Rate,
    /// The sum of its shares.
    pub assigned: Rate,
    /// Similar demands are one group, so that there are few however many gateways report.
    pub demands: Vec<DemandGroup>,
    /// Whether some bucket has no share yet.
    pub is_waiting: bool,
}

/// How much of a limit this replica may hand out.
#[derive(Clone, Copy)]
pub enum Budget {
    Whole,
    Allotted(Rate),
    /// Redis has not answered. If it does not, each of so many replicas takes an equal part.
    Asking {
        replicas: u16,
    },
    Alone {
        replicas: u16,
    },
}

impl<T> Default for SharedLimit<T> {
    fn default() -> Self {
        Self { holders: Vec::new(), returned: 0, elsewhere: Vec::new(), summary: DivisionSummary::default() }
    }
}

impl<T> SharedLimit<T> {
    pub fn holders(&self) -> usize {
        self.holders.len()
    }

    /// Returns whether the holder is new.
    pub fn request(
        &mut self,
        id: u64,
        request: ShareRequest,
        now: Instant,
        recipient: impl FnOnce() -> T,
    ) -> bool {
        match self.holders.binary_search_by_key(&id, |holder| holder.id) {
            Ok(place) => {
                self.holders[place].request = request;
                false
            }
            Err(place) => {
                self.returned += usize::from(request.claim.is_some());
                // Most limits have one holder, and a `Vec` would make room for four.
                self.holders.reserve_exact(usize::from(self.holders.is_empty()));
                let recipient = recipient();
                let holder =
                    ShareHolder { id, recipient, request, share: None, since: now, disconnected: false };
                self.holders.insert(place, holder);
                true
            }
        }
    }

    /// If its gateway `may_return`, the share stays taken for a while.
    pub fn release(&mut self, id: u64, may_return: bool, now: Instant) {
        let Ok(place) = self.holders.binary_search_by_key(&id, |holder| holder.id) else { return };
        let holder = &mut self.holders[place];
        let kept = holder.share.filter(|_| may_return);
        holder.disconnected = true;
        holder.request.claim = kept;
        holder.request.expires = holder.request.expires.min(kept.map_or(now, |_| now + RETURN_TIME));
    }

    pub fn has_expired(&self, now: Instant) -> bool {
        self.holders.iter().any(|holder| holder.request.expires <= now)
    }

    /// Calls `changed` with each share that is new or different.
    pub fn divide(&mut self, budget: Budget, now: Instant, mut changed: impl FnMut(&T, u64, Rate)) {
        self.remove_gone(now);
        let limit = self.holders.iter().map(|holder| holder.request.limit).max().unwrap_or(0);
        let demands = self.demands(limit);
        let fair = self.fair_shares(limit, &demands);
        let wanted = fair.iter().sum::<Rate>().min(limit);

        let is_overdue = |holder: &ShareHolder<T>| holder.share.is_none() && now >= holder.since + MAX_WAIT;
        let is_overdue = self.holders.iter().any(is_overdue);
        let granted = match budget {
            Budget::Whole => limit,
            Budget::Allotted(allotment) => allotment,
            Budget::Asking { .. } if !is_overdue => 0,
            Budget::Asking { replicas } | Budget::Alone { replicas } => limit / Rate::from(replicas.max(1)),
        };
        // What gateways use already needs no new allotment.
        let in_use = self.holders.iter().zip(&fair);
        let in_use =
            in_use.map(|(holder, &fair)| holder.share.or(holder.request.claim).unwrap_or(0).min(fair));
        let available = granted.max(in_use.sum()).min(limit);
        let more_may_come = matches!(budget, Budget::Allotted(_) | Budget::Asking { .. });
        let is_waiting = more_may_come && available < wanted / 2 && !is_overdue;

        let limit_changed = limit != self.summary.limit;
        for (holder, share) in self.holders.iter_mut().zip(max_min_shares(available, &fair)) {
            let stays = match holder.share {
                None => is_waiting,
                Some(old) if share > old && !limit_changed => {
                    is_small_rise(old, share) && now < holder.since + SMALL_RISE_AFTER
                }
                Some(old) => share == old,
            };
            if !stays {
                (holder.share, holder.since) = (Some(share), now);
                changed(&holder.recipient, holder.id, share);
            }
        }
        self.summary = DivisionSummary {
            limit,
            wanted,
            assigned: self.holders.iter().filter_map(|holder| holder.share).sum(),
            demands: grouped(demands),
            is_waiting: self.holders.iter().any(|holder| holder.share.is_none()),
        };
    }

    fn remove_gone(&mut self, now: Instant) {
        let mut returned = std::mem::take(&mut self.returned);
        self.holders.retain(|holder| {
            let is_live = holder.request.expires > now;
            let is_replaced = is_live && holder.disconnected && returned > 0;
            returned -= usize::from(is_replaced);
            is_live && !is_replaced
        });
    }

    fn holders_everywhere(&self) -> u64 {
        self.holders.len() as u64 + self.elsewhere.iter().map(|group| group.callers).sum::<u64>()
    }

    fn demands(&self, limit: Rate) -> Vec<Rate> {
        let least = (limit / IDLE_PARTS).checked_div(self.holders_everywhere()).unwrap_or(0).max(1);
        let demand = |ShareRequest { claim, demand, most, .. }| claim.unwrap_or(demand.max(least)).min(most);
        self.holders.iter().map(|holder| demand(holder.request)).collect()
    }

    /// Rounded up, so they may add up to a little more than the limit.
    fn fair_shares(&self, limit: Rate, demands: &[Rate]) -> Vec<Rate> {
        let here = demands.iter().map(|&demand| DemandGroup { callers: 1, demand });
        let mut groups: Vec<_> = here.chain(self.elsewhere.iter().copied()).collect();
        let times = |a: u64, b: u64| u128::from(a) * u128::from(b);
        groups.sort_unstable_by(|a, b| times(a.demand, b.callers).cmp(&times(b.demand, a.callers)));
        let division = divide(limit, groups.iter().copied());
        // What nobody asks for is handed out too, so that a gateway can take a rise before it reports it.
        let (level, spare) = match division.limited_callers {
            0 => (Rate::MAX, division.rest.div_ceil(self.holders_everywhere().max(1))),
            limited => (division.rest.div_ceil(limited), 0),
        };
        let share = |(holder, &demand): (&ShareHolder<T>, &Rate)| match holder.request.claim {
            Some(_) => demand,
            None => (demand.min(level) + spare).min(holder.request.most),
        };
        self.holders.iter().zip(demands).map(share).collect()
    }
}

/// By 2%, or by up to a quarter if that is no more than two requests a minute.
fn is_small_rise(old: Rate, new: Rate) -> bool {
    new - old <= (old / 50).max((old / 4).min(20))
}

/// Demands that agree in their three highest bits are one group.
fn grouped(mut demands: Vec<Rate>) -> Vec<DemandGroup> {
    let rounded = |demand: Rate| {
        let dropped = (Rate::BITS - demand.leading_zeros()).saturating_sub(3);
        demand >> dropped << dropped
    };
    demands.sort_unstable();
    let groups = demands.chunk_by(|&a, &b| rounded(a) == rounded(b));
    groups.map(|group| DemandGroup { callers: group.len() as u64, demand: group.iter().sum() }).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn asking(limit: Rate, demand: Rate, now: Instant) -> ShareRequest {
        ShareRequest { limit, most: limit, demand, claim: None, expires: now + Duration::from_secs(20) }
    }

    fn shares(shared: &SharedLimit<()>) -> Vec<Option<Rate>> {
        shared.holders.iter().map(|holder| holder.share).collect()
    }

    #[test]
    fn the_shares_that_were_sent_never_add_up_to_more_than_the_limit() {
        let mut random = fastrand::Rng::with_seed(17);
        for _ in 0..200 {
            let mut shared = SharedLimit::default();
            let mut now = Instant::now();
            let mut sent = BTreeMap::new();
            let limit = random.u64(1..100) * 10_u64.pow(random.u32(..4));
            for _ in 0..100 {
                now += Duration::from_millis(random.u64(..2_000));
                let id = random.u64(..12);
                if random.u8(..5) == 0 {
                    shared.release(id, random.bool(), now);
                } else {
                    let claim = (random.u8(..4) == 0).then(|| random.u64(..=limit));
                    let request = ShareRequest { claim, ..asking(limit, random.u64(..limit), now) };
                    shared.request(id, request, now, || ());
                }
                shared.divide(Budget::Whole, now, |(), id, share| _ = sent.insert(id, share));
                sent.retain(|id, _| shared.holders.iter().any(|holder| holder.id == *id));
                assert_eq!(sent.len(), shared.holders());
                assert!(sent.values().sum::<Rate>() <= limit, "{sent:?} of {limit}");
            }
        }
    }

    #[test]
    fn replicas_that_know_each_others_groups_want_what_one_replica_would_give() {
        let mut random = fastrand::Rng::with_seed(18);
        for _ in 0..100 {
            let now = Instant::now();
            let limit = random.u64(100_000..1_000_000);
            let [mut whole, mut here, mut there] = [(); 3].map(|()| SharedLimit::default());
            for id in 0..random.u64(2..200) {
                let request = asking(limit, random.u64(..20_000), now);
                whole.request(id, request, now, || ());
                if id % 2 == 0 { &mut here } else { &mut there }.request(id, request, now, || ());
            }
            whole.divide(Budget::Whole, now, |_, _, _| {});
            for _ in 0..2 {
                there.elsewhere = here.summary.demands.clone();
                there.divide(Budget::Whole, now, |_, _, _| {});
                here.elsewhere = there.summary.demands.clone();
                here.divide(Budget::Whole, now, |_, _, _| {});
            }
            let exact: Rate = shares(&whole).into_iter().step_by(2).flatten().sum();
            assert!(
                here.summary.wanted.abs_diff(exact) <= limit / 100,
                "{} for {exact}",
                here.summary.wanted
            );
        }
    }

    #[test]
    fn a_share_is_kept_for_a_broken_stream_and_taken_from_a_silent_gateway() {
        let mut shared = SharedLimit::default();
        let start = Instant::now();
        let after = |seconds| start + Duration::from_secs(seconds);
        for id in 0..3 {
            shared.request(id, asking(900, 900, start), start, || ());
        }
        shared.divide(Budget::Whole, start, |_, _, _| {});
        shared.release(0, true, start);
        shared.divide(Budget::Whole, after(5), |_, _, _| {});
        assert_eq!(shares(&shared), [Some(300); 3]);
        shared.request(1, asking(900, 900, after(6)), after(6), || ());
        shared.divide(Budget::Whole, after(6), |_, _, _| {});
        assert_eq!(shares(&shared), [Some(450); 2]);
        shared.divide(Budget::Whole, after(20), |_, _, _| {});
        assert_eq!(shares(&shared), [Some(900)]);
    }

    #[test]
    fn a_new_bucket_waits_for_a_allotment_but_not_for_long() {
        let mut shared = SharedLimit::default();
        let now = Instant::now();
        shared.request(0, asking(900, 900, now), now, || ());
        shared.divide(Budget::Asking { replicas: 3 }, now, |_, _, _| {});
        assert_eq!(shares(&shared), [None]);
        shared.divide(Budget::Asking { replicas: 3 }, now + MAX_WAIT, |_, _, _| {});
        assert_eq!(shares(&shared), [Some(300)]);
    }
}
