//! Max-min fair division: those who ask for less than an equal share get all of it, and the others split the
//! rest equally.

/// Callers who ask for about the same.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DemandGroup {
    pub callers: u64,
    /// Of all of them together.
    pub demand: u64,
}

#[derive(Debug, PartialEq)]
pub struct Division {
    /// So many of the first groups get all that they ask for.
    pub satisfied_groups: usize,
    /// What those leave of the capacity.
    pub rest: u64,
    /// How many callers split that. With none, there is enough for all.
    pub limited_callers: u64,
}

/// `groups` each have a caller, and are in the order of their demand for each caller, the least first.
pub fn divide(capacity: u64, groups: impl Iterator<Item = DemandGroup> + Clone) -> Division {
    let limited_callers = groups.clone().map(|group| group.callers).sum();
    let mut division = Division { satisfied_groups: 0, rest: capacity, limited_callers };
    for DemandGroup { callers, demand } in groups {
        if demand.div_ceil(callers) > division.rest / division.limited_callers {
            break;
        }
        division.satisfied_groups += 1;
        division.rest -= demand;
        division.limited_callers -= callers;
    }
    division
}

/// A share for each demand, in the same order. None is above its demand, and they add up to `capacity` unless
/// less is asked for. What cannot be split evenly goes to the earliest of those who want more.
#[allow(dead_code, reason = "nothing divides a limit among a list yet")]
pub fn max_min_shares(capacity: u64, demands: &[u64]) -> Vec<u64> {
    let mut sorted = demands.to_vec();
    sorted.sort_unstable();
    let Division { rest, limited_callers, .. } =
        divide(capacity, sorted.into_iter().map(|demand| DemandGroup { callers: 1, demand }));
    let Some(level) = rest.checked_div(limited_callers) else { return demands.to_vec() };
    let mut odd = rest % limited_callers;
    let share = |&demand: &u64| {
        let extra = u64::from(demand > level && odd > 0);
        odd -= extra;
        demand.min(level) + extra
    };
    demands.iter().map(share).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_demands_are_met_and_the_others_split_the_rest() {
        assert_eq!(max_min_shares(500, &[1_000, 10, 300, 200]), [164, 10, 163, 163]);
        assert_eq!(max_min_shares(500, &[10, 0, 490]), [10, 0, 490]);
        assert_eq!(max_min_shares(2, &[5, 5, 5]), [1, 1, 0]);
        assert_eq!(max_min_shares(u64::MAX, &[u64::MAX; 3]), [u64::MAX / 3; 3]);
        assert_eq!(max_min_shares(7, &[]), [0; 0]);
    }

    #[test]
    fn it_is_the_same_as_dealing_out_one_at_a_time() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..2_000 {
            let demands: Vec<_> = (0..random.usize(..8)).map(|_| random.u64(..20)).collect();
            let capacity = random.u64(..80);
            let mut dealt = vec![0; demands.len()];
            let wanting = |round| (0..).zip(&demands).filter(move |(_, demand)| **demand > round);
            (0..20).flat_map(wanting).take(capacity as usize).for_each(|(caller, _)| dealt[caller] += 1);
            assert_eq!(max_min_shares(capacity, &demands), dealt, "{capacity} for {demands:?}");
        }
    }
}
