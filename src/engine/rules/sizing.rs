//! Giving a limit its numbers. Rule files and whatever changes a limit later are checked by the same code, so
//! it knows nothing of where a number was written.

use std::iter;

use crate::engine::algorithm::{Limit, MAX_LIMIT};

/// A limit's numbers as people state them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LimitSize {
    pub requests_per_unit: u64,
    pub burst: Option<u64>,
    pub soft_percent: u64,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SizeError {
    #[error("`requests_per_unit` is out of range")]
    Rate,
    #[error("`burst` is out of range")]
    Burst,
    #[error("`burst` does not go with a `requests_per_unit` of 0, which never refills it")]
    BurstWithoutRate,
    #[error("with its `soft_percent` and `max_delay`, this limit reaches past 2^50 hits")]
    Reach,
}

impl SizeError {
    pub fn remedy(&self) -> String {
        match self {
            Self::Rate => format!("use a number from 0 to {MAX_LIMIT} (2^50)"),
            Self::Burst => format!("use a number from 1 to {MAX_LIMIT} (2^50)"),
            Self::BurstWithoutRate => "remove `burst`, or raise `requests_per_unit`".to_owned(),
            Self::Reach => "lower one of them, or count in larger pieces".to_owned(),
        }
    }
}

impl LimitSize {
    /// With the numbers that an override gives. A rate of 0 is meant to refuse all, so it takes no burst along.
    pub fn with(self, requests_per_unit: Option<u64>, burst: Option<u64>) -> Self {
        let requests_per_unit = requests_per_unit.unwrap_or(self.requests_per_unit);
        Self { requests_per_unit, burst: burst.or(self.burst.filter(|_| requests_per_unit > 0)), ..self }
    }

    /// `limit` with these numbers.
    pub fn apply(self, limit: &Limit) -> Result<Limit, SizeError> {
        match (self.requests_per_unit, self.burst) {
            (rate, _) if rate > MAX_LIMIT => return Err(SizeError::Rate),
            (0, Some(_)) => return Err(SizeError::BurstWithoutRate),
            (_, Some(burst)) if !(1..=MAX_LIMIT).contains(&burst) => return Err(SizeError::Burst),
            _ => {}
        }
        let sized = self.apply_unchecked(limit);
        if sized.reach() > sized.level(MAX_LIMIT) { Err(SizeError::Reach) } else { Ok(sized) }
    }

    /// `limit` with these numbers, which are valid, and with `more` per unit as far as that stays in range.
    pub fn apply_with_more(self, more: u64, limit: &Limit) -> Limit {
        let fitting =
            iter::successors(Some(more.min(MAX_LIMIT - self.requests_per_unit)), |more| Some(more / 2));
        let with = |more| Self { requests_per_unit: self.requests_per_unit + more, ..self }.apply(limit).ok();
        fitting.take_while(|more| *more > 0).find_map(with).unwrap_or_else(|| self.apply_unchecked(limit))
    }

    pub(super) fn apply_unchecked(self, limit: &Limit) -> Limit {
        let capacity = self.burst.unwrap_or(self.requests_per_unit);
        let margin = u128::from(capacity) * u128::from(self.soft_percent) / 100;
        let ceiling = capacity.saturating_add(margin.try_into().unwrap_or(u64::MAX));
        Limit { rate: self.requests_per_unit, capacity, ceiling, ..limit.clone() }
    }
}
