//! The library's calls, beside governor's keyed limiter.

use std::{hint::black_box, num::NonZeroU32, process, time::Duration};

use anyhow::{Context, Result};
use governor::{Quota, RateLimiter};
use ratelimitd::{Descriptor, Limiter, Rules};

use crate::{
    Bench,
    harness::os::cpu_time,
    table::{Checks, Row, grouped, median},
};

const CALLS_PER_READING: u32 = 10_000;

/// No key reaches it, so every call is charged.
const PER_HOUR: u32 = 1_000_000_000;

/// Whether a call for this key is admitted. Governor's keys are `String`s, and it takes no `&str` for one.
type Call = Box<dyn Fn(&String) -> bool>;

/// Ours have a token bucket, which is what governor has, or the default fixed window.
pub fn beside_governor(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for count in [bench.scaled(100_000), 1] {
        let calls = [
            ("governor", governor()?),
            ("`check`, token bucket", owned("token_bucket")?),
            ("`check_one`, token bucket", borrowed("token_bucket")?),
            ("`check_one`, fixed window", borrowed("fixed_window")?),
        ];
        for (_, call) in &calls {
            let mut key = String::new();
            (0..count).for_each(|number| _ = call(spell(&mut key, number)));
        }
        let mut times = calls.each_ref().map(|_| Vec::new());
        let mut checks = calls.each_ref().map(|_| Checks::default());
        for index in (0..bench.options.rounds).flat_map(|_| 0..calls.len()) {
            times[index].push(time(&calls[index].1, count, bench.options.round / 4, &mut checks[index])?);
        }
        let times = times.map(median);
        let keys = if count == 1 { "one key".to_owned() } else { format!("{} keys", grouped(count)) };
        for (index, (name, _)) in calls.iter().enumerate().skip(1) {
            let target = if name.contains("check_one") { "2× governor's time at most" } else { "" };
            let text = format!("{:.0} ns", times[index]);
            let mut row = Row::new(format!("Library, {keys}: {name}"), text, checks[index], target);
            row.ours.checks.errors += checks[0].wrongly_refused;
            row.comparisons.push(format!("{:.2}× governor's {:.0} ns", times[index] / times[0], times[0]));
            rows.push(row);
        }
    }
    Ok(rows)
}

fn governor() -> Result<Call> {
    let limiter = RateLimiter::keyed(Quota::per_hour(NonZeroU32::new(PER_HOUR).context("the limit is 0")?));
    Ok(Box::new(move |key| limiter.check_key(key).is_ok()))
}

/// It builds its descriptor for each call, as a program must.
fn owned(algorithm: &str) -> Result<Call> {
    let limiter = limiter(algorithm)?;
    Ok(Box::new(move |key| black_box(limiter.check("shop", &[Descriptor::new([("user", key)])])).admitted))
}

fn borrowed(algorithm: &str) -> Result<Call> {
    let limiter = limiter(algorithm)?;
    Ok(Box::new(move |key| black_box(limiter.check_one("shop", &[("user", key)], 1)).admitted))
}

fn limiter(algorithm: &str) -> Result<Limiter> {
    let limit = format!("{{algorithm: {algorithm}, unit: hour, requests_per_unit: {PER_HOUR}}}");
    Ok(Limiter::new(Rules::from_yaml(&format!(
        "{{domain: shop, descriptors: [{{key: user, rate_limit: {limit}}}]}}"
    ))?))
}

/// The nanoseconds of CPU for a call with a key drawn at random.
fn time(call: &Call, keys: u32, length: Duration, checks: &mut Checks) -> Result<f64> {
    let mut key = String::new();
    let mut random = fastrand::Rng::new();
    let started = cpu_time(process::id())?;
    let mut spent = Duration::ZERO;
    let mut calls = 0;
    let mut admitted = 0;
    while spent < length {
        admitted +=
            (0..CALLS_PER_READING).filter(|_| call(spell(&mut key, random.u32(..keys)))).count() as u64;
        calls += u64::from(CALLS_PER_READING);
        spent = cpu_time(process::id())? - started;
    }
    let refused = calls - admitted;
    *checks += Checks { admitted, refused, wrongly_refused: refused, ..Checks::default() };
    Ok(spent.as_nanos() as f64 / calls as f64)
}

/// Writes a key just before its call, so that it is in the cache as a request's is. `format!` would take as long as
/// governor does, and so flatter the ratios.
fn spell(key: &mut String, number: u32) -> &String {
    key.clear();
    key.push_str("user-");
    for shift in [20, 16, 12, 8, 4, 0] {
        key.push(char::from(b'a' + (number >> shift & 15) as u8));
    }
    key
}
