//! Packing what `lua/restrictions.lua` needs beyond an ordinary job, and reading its reports.

use bytes::{Buf, BufMut};

use super::keys::RedisKey;
use crate::engine::{
    algorithm::{Lease, LeaseId, Leases, Lockout, ShareCheck},
    checks::{Check, Checks, RestrictionNeeds, RestrictionReport},
    clock::Moment,
};

const HAS_LOCKOUT: u64 = 1;
const HAS_LEASES: u64 = 2;
const HAS_SHARE: u64 = 4;
const HAS_HELD: u64 = 8;

/// Appends the restrictions that a counter needs. Returns what they add to the job's weight.
pub fn put_counter(packed: &mut Vec<u8>, key: &RedisKey) -> usize {
    put_needs(packed, key.restrictions.as_deref().unwrap_or(&RestrictionNeeds::default()))
}

pub fn put_needs(packed: &mut Vec<u8>, needs: &RestrictionNeeds) -> usize {
    packed.put_u8(needs.lockout.into());
    needs.lease.into_iter().for_each(|id| packed.extend(hex(id).bytes()));
    packed.put_u8(needs.caller.is_some().into());
    needs.caller.into_iter().for_each(|caller| packed.extend(format!("{caller:016x}").bytes()));
    packed.put_u8(u8::from(needs.reservations.is_some()) + u8::from(needs.held));
    if let Some(reservations) = &needs.reservations {
        packed.put_u32_le(reservations.len() as u32);
        for reservation in reservations {
            packed.extend(hex(reservation.id).bytes());
            put_numbers(packed, &[reservation.estimate, reservation.expiry.0]);
        }
    }
    usize::from(needs.lockout)
        + 2 * needs.reservations.as_ref().map_or(0, Vec::len)
        + 8 * (usize::from(needs.lease.is_some()) + usize::from(needs.caller.is_some()))
}

pub fn hex(id: LeaseId) -> String {
    format!("{:032x}", u128::from_be_bytes(id.0))
}

/// Appends a lease as its sorted set names it.
pub fn put_lease(packed: &mut Vec<u8>, id: LeaseId, slots: u64) {
    packed.extend(format!("{}:{slots}", hex(id)).bytes());
}

pub fn put_check(packed: &mut Vec<u8>, checks: &Checks<'_>, check: &Check<'_>) {
    packed.put_u8(check.request.fair_by.is_some().into());
    if check.request.fair_by.is_some() {
        packed.put_f64_le(check.request.limit.ceiling as f64);
        packed.put_f64_le(check.hits() as f64);
    }
    let Some(policy) = check.request.lockout else { return packed.put_u8(0) };
    packed.extend([
        policy.durations.len() as u8,
        checks.may_offend(check).into(),
        check.request.postpaid.into(),
    ]);
    packed.put_f64_le(checks.report_offends_from(check).map_or(-1.0, |used| used as f64));
    put_numbers(packed, &[policy.forgive_after]);
    put_numbers(packed, &policy.durations);
}

pub fn put_lockout(packed: &mut Vec<u8>, lockout: Lockout) {
    put_numbers(packed, &[lockout.offences, lockout.until.0, lockout.forgiven_at.0, lockout.resumed.into()]);
}

pub fn put_numbers(packed: &mut Vec<u8>, numbers: &[u64]) {
    numbers.iter().for_each(|&number| packed.put_f64_le(number as f64));
}

pub fn take<const N: usize>(packed: &mut &[u8]) -> Option<[u64; N]> {
    (packed.len() >= N * size_of::<f64>()).then(|| [(); N].map(|()| packed.get_f64_le() as u64))
}

/// The outer `None` is for a reply that is cut short.
pub fn read_report(packed: &mut &[u8], now: Moment) -> Option<Option<Box<RestrictionReport>>> {
    let [parts] = take(packed)?;
    let mut report = RestrictionReport::default();
    if parts & HAS_LOCKOUT != 0 {
        let [offences, until, forgiven_at, resumed] = take(packed)?;
        let until = Moment(until);
        let forgiven_at = Moment(forgiven_at);
        report.lockout = Some(Lockout { offences, until, forgiven_at, resumed: resumed == 1 });
    }
    if parts & HAS_LEASES != 0 {
        report.leases = Some(read_leases(packed, now)?);
    }
    if parts & HAS_SHARE != 0 {
        let [fits, left] = take(packed)?;
        report.share = Some(ShareCheck { fits: fits == 1, left });
    }
    if parts & HAS_HELD != 0 {
        let [held] = take(packed)?;
        report.held = Some(held);
    }
    Some((parts != 0).then(|| report.into()))
}

/// The slots that are not listed are older, and so take the last expiry that is.
fn read_leases(packed: &mut &[u8], now: Moment) -> Option<Leases> {
    let [total, listed] = take(packed)?;
    let mut leases = Leases::default();
    let mut expiry = now;
    for _ in 0..listed {
        let [slots, ends] = take(packed)?;
        let id = u128::from_str_radix(str::from_utf8(packed.split_off(..32)?).ok()?, 16).ok()?;
        // One that has expired, but is still there, holds its slots for this call too.
        expiry = Moment(ends).max(now.plus(1));
        leases.take(Lease { id: LeaseId(id.to_be_bytes()), slots, expiry });
    }
    if total > leases.slots() {
        leases.take(Lease { id: LeaseId::UNKNOWN, slots: total - leases.slots(), expiry });
    }
    Some(leases)
}
