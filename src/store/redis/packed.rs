//! A job for `lua/main.lua` while it is being packed.

use bytes::BufMut;
use smallvec::{SmallVec, smallvec};

use super::{
    job::{Job, Task},
    lua::Parts,
};
use crate::engine::clock::Moment;

#[derive(Clone, Copy)]
pub enum Operation {
    CheckAndCharge = 1,
    Undo = 2,
    Probe = 3,
    CheckAndChargeOnce = 4,
    WriteBack = 5,
    MergeLockout = 16,
    TakeLease = 17,
    ReleaseLease = 18,
    WriteReservation = 19,
    Settle = 20,
    ExpireReservations = 21,
    Repair = 32,
}

pub struct Packed {
    /// Calls on the same rule should have the same, so that a run of the script unpacks them once.
    pub bytes: Vec<u8>,
    pub keys: SmallVec<[Vec<u8>; 1]>,
    pub ids: SmallVec<[Vec<u8>; 1]>,
    pub weight: usize,
    parts: Parts,
}

impl Operation {
    fn parts(self) -> Parts {
        match self {
            Self::CheckAndCharge => Parts::NONE,
            Self::Undo | Self::Probe | Self::CheckAndChargeOnce | Self::WriteBack | Self::Repair => {
                Parts::OPERATIONS
            }
            Self::MergeLockout => Parts::LOCKOUT,
            Self::TakeLease | Self::ReleaseLease => Parts::LEASES,
            Self::WriteReservation | Self::Settle | Self::ExpireReservations => Parts::RESERVATIONS,
        }
    }
}

impl Packed {
    /// `counts` are those of the counters, the checks and the quotas.
    pub fn new(operation: Operation, recorded: Option<Moment>, counts: [usize; 3]) -> Self {
        let mut bytes = Vec::with_capacity(256);
        bytes.put_u8(operation as u8);
        bytes.put_f64_le(time(recorded));
        counts.into_iter().for_each(|count| bytes.put_u32_le(count as u32));
        Self { bytes, keys: SmallVec::new(), ids: SmallVec::new(), weight: 0, parts: operation.parts() }
    }

    /// A job that packs no counter. It has the counter's key all the same, because a proxy routes by that.
    pub fn beside(key: &[u8], operation: Operation, recorded: Option<Moment>) -> Self {
        Self { keys: smallvec![key.to_vec()], weight: 2, ..Self::new(operation, recorded, [0; 3]) }
    }

    pub fn needs(&mut self, parts: Parts) {
        self.parts = self.parts | parts;
    }

    pub fn put_numbers(&mut self, numbers: &[u64]) {
        numbers.iter().for_each(|&number| self.bytes.put_f64_le(number as f64));
    }

    pub fn into_job(self, shared_in: Option<u16>) -> Job {
        let Self { bytes, keys, ids, weight, parts } = self;
        let task = Task::Script { script: parts.script(), args: smallvec![bytes], shared_in };
        Job { keys, task, ids, weight }
    }
}

/// The time to decide at, or -1 for the server's.
pub fn time(recorded: Option<Moment>) -> f64 {
    recorded.map_or(-1.0, |time| time.0 as f64)
}
