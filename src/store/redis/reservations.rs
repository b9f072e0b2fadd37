//! The jobs on reservations that are no part of a call's check, and their replies.

use bytes::{Buf, BufMut};
use redis::Value;

use super::{
    counters::{LogDetail, ReplyShape, put_counter},
    job::{Job, Task},
    keys::RedisKey,
    marks,
    packed::{Operation, Packed},
    restrictions::{self, hex, take},
};
use crate::{
    engine::{
        algorithm::{Limit, Reservation, Settled},
        checks::{Charge, RestrictionNeeds},
        clock::Moment,
    },
    store::remote::{Expired, Failure, Reported, SentSettlement},
};

/// What a settlement found of the window that took its estimate, if that has not simply ended.
const OPEN: u64 = 1;
const RESET: u64 = 2;

/// Writes a reservation whose estimate the counter has already.
pub fn write(key: &RedisKey, reservation: Reservation, shared_in: Option<u16>) -> Job {
    let Reservation { id, estimate, expiry, at, mark } = reservation;
    let mut packed = beside(key, Operation::WriteReservation);
    packed.bytes.extend(hex(id).bytes());
    packed.put_numbers(&[estimate, expiry.0, at.0, mark]);
    packed.into_job(shared_in)
}

pub fn settle(
    key: &RedisKey,
    limit: &Limit,
    sent: SentSettlement,
    recorded: Option<Moment>,
    shared_in: Option<u16>,
) -> Job {
    let id = hex(sent.settlement.id);
    let mut packed = Packed::new(Operation::Settle, recorded, [1, 0, 0]);
    put_counter(&mut packed, key, limit, Charge { hits: 0, stop_at: None }, LogDetail::default());
    restrictions::put_needs(&mut packed, &RestrictionNeeds::default(), 0);
    packed.keys.push(key.beside(RedisKey::HELD));
    packed.weight += 2;
    let mut settlement = id.clone().into_bytes();
    settlement.put_f64_le(sent.settlement.cost.map_or(-1.0, |cost| cost as f64));
    settlement.put_f64_le(sent.received.0 as f64);
    if sent.settlement.is_metered {
        settlement.put_u64_le(sent.nonce);
        packed.keys.push([&key.bytes, b":settled:".as_slice(), id.as_bytes()].concat());
    }
    packed.ids.push(settlement);
    marks::put_mark(&mut packed, key);
    packed.into_job(shared_in)
}

/// What was settled, if anything, and the counter afterwards.
pub fn read_settled(
    reply: Value,
    shape: &ReplyShape,
    limit: &Limit,
) -> Result<(Option<Settled>, Reported), Failure> {
    let Value::BulkString(packed) = reply else { return Err(Failure::Unknown) };
    let mut rest = packed.as_slice();
    let [estimate, window_end, window] = take(&mut rest).ok_or(Failure::Unknown)?;
    let hits = rest.try_get_f64_le().or(Err(Failure::Unknown))? as i64;
    let report = shape.read(&Value::BulkString(rest.to_vec()))?.0.pop().ok_or(Failure::Unknown)?;
    let used = (window == OPEN).then(|| limit.hits(report.state.used(limit, report.now)));
    let settled =
        Settled { estimate, window_end: Moment(window_end), hits, used, was_reset: window == RESET };
    Ok(((estimate > 0).then_some(settled), report))
}

/// Makes a job that removes a window's keys keep its reservations, so that their costs still reach its record.
pub fn outliving_reset(mut job: Job, key: &RedisKey, limit: &Limit) -> Job {
    if !limit.algorithm.is_bucket()
        && key.restrictions.as_ref().is_some_and(|needs| needs.reservations.is_some())
        && let Task::Script { args, .. } = &mut job.task
    {
        args.push(b"held".to_vec());
    }
    job
}

pub fn expire(key: &RedisKey, shared_in: Option<u16>) -> Job {
    beside(key, Operation::ExpireReservations).into_job(shared_in)
}

pub fn read_expired(reply: Value) -> Result<Expired, Failure> {
    let Value::BulkString(packed) = reply else { return Err(Failure::Unknown) };
    let [count, next] = take(&mut packed.as_slice()).ok_or(Failure::Unknown)?;
    Ok(Expired { count, next: (next > 0).then_some(Moment(next)) })
}

fn beside(key: &RedisKey, operation: Operation) -> Packed {
    let mut packed = Packed::beside(&key.bytes, operation, None);
    packed.keys.push(key.beside(RedisKey::HELD));
    packed.weight += 2;
    packed
}
