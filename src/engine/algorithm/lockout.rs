//! Locking a counter for longer and longer, each time that its caller goes over the limit.

use crate::engine::clock::{Moment, SMALLEST_STEP};

/// In microseconds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockoutPolicy {
    /// One for each offence, and at least one. The last repeats.
    pub durations: Vec<u64>,
    pub forgive_after: u64,
}

/// A counter's offences.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lockout {
    pub offences: u64,
    /// When the last lockout ends.
    pub until: Moment,
    pub forgiven_at: Moment,
    /// Whether the caller has used the limit since then. Until it has, a refusal is only a retry.
    pub resumed: bool,
}

impl Lockout {
    /// Forgets the offences once they are forgiven.
    pub fn advance(&mut self, now: Moment) {
        if now >= self.forgiven_at {
            *self = Self::default();
        }
    }

    pub fn is_locked(&self, now: Moment) -> bool {
        now < self.until
    }

    /// Notes an offence, and returns whether it starts a lockout.
    pub fn offend(&mut self, policy: &LockoutPolicy, now: Moment) -> bool {
        if self.offences > 0 && !self.resumed {
            return false;
        }
        let until = now.plus(policy.durations[(self.offences as usize).min(policy.durations.len() - 1)]);
        let forgiven_at = until.plus(policy.forgive_after);
        *self = Self { offences: self.offences + 1, until, forgiven_at, resumed: false };
        true
    }

    /// Notes that the caller has used the limit, which makes its next refusal a new offence.
    pub fn resume(&mut self, now: Moment) {
        self.resumed |= self.offences > 0 && !self.is_locked(now);
    }

    /// Whether it began at a time that has not come yet, so that it would last too long.
    pub fn is_ahead(&self, policy: &LockoutPolicy, now: Moment) -> bool {
        self.until.since(now) > policy.durations.iter().max().unwrap_or(&0) + SMALLEST_STEP
    }

    /// Lets its last lockout begin at `now`.
    pub fn bring_back(&mut self, policy: &LockoutPolicy, now: Moment) {
        *self = Self { offences: self.offences.saturating_sub(1), resumed: true, ..*self };
        self.offend(policy, now);
    }

    /// Takes in what another replica knows. Doing so twice changes nothing.
    pub fn merge(&mut self, other: Self) {
        if (other.until, other.resumed) > (self.until, self.resumed) {
            *self = Self { offences: self.offences.max(other.offences), ..other };
        }
    }
}
