//! Packing what `lua/restrictions.lua` needs beyond an ordinary job, and reading its reports.

use bytes::{Buf, BufMut};

use super::{keys::RedisKey, lua::Parts, packed::Packed};
use crate::engine::{
    algorithm::{Lease, LeaseId, Leases, Lockout, ShareCheck},
    checks::{Check, Checks, RestrictionNeeds, RestrictionReport},
    clock::Moment,
};

const HAS_LOCKOUT: u64 = 1;
const HAS_LEASES: u64 = 2;
const HAS_SHARE: u64 = 4;
const HAS_HELD: u64 = 8;

/// Appends the restrictions that a counter needs for these hits, with their keys.
pub fn put_counter(packed: &mut Packed, key: &RedisKey, hits: i64) {
    put_needs(packed, key.restrictions.as_deref().unwrap_or(&RestrictionNeeds::default()), hits);
    packed.keys.extend(key.restriction_keys());
}

pub fn put_needs(packed: &mut Packed, needs: &RestrictionNeeds, hits: i64) {
    let mut bits = 0;
    packed.needs(Parts::RESTRICTIONS);
    for (is_needed, bit, parts, weight) in [
        (needs.lockout, HAS_LOCKOUT, Parts::LOCKOUT, 1),
        (needs.lease.is_some(), HAS_LEASES, Parts::LEASES, 2),
        (needs.caller.is_some(), HAS_SHARE, Parts::SHARES, 2),
        (needs.reservations.is_some(), HAS_HELD, Parts::RESERVATIONS, 0),
    ] {
        if is_needed {
            bits |= bit;
            packed.needs(parts);
            packed.weight += weight;
        }
    }
    let reservations = needs.reservations.as_deref().unwrap_or_default();
    packed.bytes.extend([bits as u8, needs.held.into()]);
    packed.bytes.put_u32_le(reservations.len() as u32);
    if let Some(id) = needs.lease {
        put_lease(packed, id, hits.unsigned_abs());
    }
    packed.ids.extend(needs.caller.map(|caller| format!("{caller:016x}").into_bytes()));
    for reservation in reservations {
        packed.ids.push(hex(reservation.id).into_bytes());
        packed.put_numbers(&[reservation.estimate, reservation.expiry.0]);
        packed.weight += 2;
    }
}

pub fn hex(id: LeaseId) -> String {
    format!("{:032x}", u128::from_be_bytes(id.0))
}

/// Appends a lease as its sorted set names it.
pub fn put_lease(packed: &mut Packed, id: LeaseId, slots: u64) {
    packed.ids.push(format!("{}:{slots}", hex(id)).into_bytes());
}

pub fn put_check(packed: &mut Packed, checks: &Checks<'_>, check: &Check<'_>) {
    let request = &check.request;
    let durations = request.lockout.map_or(0, |policy| policy.durations.len());
    packed.bytes.extend([request.fair_by.is_some().into(), durations as u8]);
    if request.fair_by.is_some() {
        packed.put_numbers(&[request.limit.ceiling]);
        packed.bytes.put_f64_le(check.hits() as f64);
    }
    if let Some(policy) = request.lockout {
        packed.bytes.extend([checks.may_offend(check), request.postpaid].map(u8::from));
        packed.bytes.put_f64_le(checks.report_offends_from(check).map_or(-1.0, |used| used as f64));
        packed.put_numbers(&[policy.forgive_after]);
        packed.put_numbers(&policy.durations);
    }
}

pub fn put_lockout(packed: &mut Packed, lockout: Lockout) {
    packed.put_numbers(&[lockout.offences, lockout.until.0, lockout.forgiven_at.0, lockout.resumed.into()]);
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

/// The list has members and their scores, the oldest first. The slots that are not listed are older still, and so
/// take the first expiry that is.
fn read_leases(packed: &mut &[u8], now: Moment) -> Option<Leases> {
    let [total, length] = take(packed)?;
    let mut words = str::from_utf8(packed.split_off(..length as usize)?).ok()?.split_ascii_whitespace();
    let mut leases = Leases::default();
    let mut first_expiry = None;
    while let Some(member) = words.next() {
        let (id, slots) = member.split_once(':')?;
        let id = LeaseId(u128::from_str_radix(id, 16).ok()?.to_be_bytes());
        // One that has expired, but is still there, holds its slots for this call too.
        let expiry = Moment(words.next()?.parse::<f64>().ok()? as u64).max(now.plus(1));
        first_expiry.get_or_insert(expiry);
        leases.take(Lease { id, slots: slots.parse().ok()?, expiry });
    }
    let expiry = first_expiry.unwrap_or(now);
    if total > leases.slots() {
        leases.take(Lease { id: LeaseId::UNKNOWN, slots: total - leases.slots(), expiry });
    }
    Some(leases)
}
