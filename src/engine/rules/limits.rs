//! Validates one limit.

use jiff::tz::TimeZone;

use super::{
    LimitSettings, Options, concurrency,
    count_by::{count_by, fair_by},
    credit, lockout,
    problem::{Fault, Span, choose_from, closest, quoted},
    reserve,
    sizing::{LimitSize, SizeError},
    spec::{At, LimitSpec, refuse_beside, span_of},
};
use crate::engine::{
    Capabilities,
    algorithm::{Algorithm, CountRejected, Limit, Period, Unit},
    clock::{self, MICROS_PER_SECOND},
    duration,
};

pub const COUNT_REJECTED: [(&str, CountRejected); 3] =
    [("never", CountRejected::Never), ("own", CountRejected::Own), ("always", CountRejected::Always)];

/// `path` has the keys of the limit's rule and of those above it, from the top.
pub fn validate(
    spec: &LimitSpec,
    path: &[&str],
    options: Options,
    warnings: &mut Vec<Fault>,
) -> Result<LimitSettings, Fault> {
    let limit = match spec.unlimited {
        Some(_) => check_unlimited(spec, warnings).map(|()| None)?,
        None => Some(limit(spec, options, warnings)?),
    };
    if let Some(limit) = &limit {
        check_capabilities(spec, limit, options.capabilities)?;
    }
    let replaces = spec.replaces.first().map(|entry| entry.span);
    refuse_beside("dry_run", spec.dry_run, &[("replaces", replaces)])?;
    let count_rejected = span_of(&spec.count_rejected);
    let not_postpaid = [
        ("max_delay", span_of(&spec.max_delay)),
        ("count_rejected", count_rejected),
        ("on_reject", span_of(&spec.on_reject)),
    ];
    refuse_beside("postpaid", spec.postpaid, &not_postpaid)?;

    let name = spec.name.as_ref().map(checked_name).transpose()?.unwrap_or_default();
    let policy = |word| choose("`count_rejected` value", word, COUNT_REJECTED);
    let count_rejected = spec.count_rejected.as_ref().map(policy).transpose()?;
    let enqueue = enqueues(spec, count_rejected, options)?;
    let settings = LimitSettings {
        replaces: replaced_names(spec, &name)?,
        name,
        fair_by: fair_by(spec, limit.as_ref(), path)?.map(Box::new),
        lockout: lockout::policy(spec, limit.as_ref().map(|limit| limit.algorithm))?.map(Box::new),
        limit,
        size: size(spec),
        count_rejected: if enqueue || spec.fair_by.is_some() || spec.reserve.is_some() {
            Some(CountRejected::Never)
        } else {
            count_rejected
        },
        postpaid: spec.postpaid.is_some(),
        dry_run: spec.dry_run.is_some(),
        enqueue,
        metering: None,
        count_by: count_by(spec, path)?.map(Box::new),
    };
    credit::apply(spec, options, settings)
}

/// Refuses a limit that the store cannot serve.
fn check_capabilities(spec: &LimitSpec, limit: &Limit, store: Capabilities) -> Result<(), Fault> {
    let fields = [
        ("this algorithm", span_of(&spec.algorithm).filter(|_| limit.algorithm != Algorithm::FixedWindow)),
        ("`unit_multiplier`", span_of(&spec.unit_multiplier).filter(|_| limit.period.multiplier() != 1)),
        ("`timezone`", span_of(&spec.timezone)),
        ("`max_in_flight`", span_of(&spec.max_in_flight)),
        ("`lockout`", spec.lockout.first().map(|step| step.span)),
        ("`fair_by`", span_of(&spec.fair_by)),
        ("`reserve`", spec.reserve),
        ("`dry_run`", spec.dry_run),
        ("`count_by`", span_of(&spec.count_by)),
        ("`on_reject`", span_of(&spec.on_reject)),
    ];
    let first = fields.into_iter().find_map(|(what, span)| Some((span?, store.refuses_limit_with(what)?)));
    let metered = || Some((spec.metered?, store.refuses_shared("the records of a `metered` limit")?));
    first.or_else(metered).map_or(Ok(()), |(span, cause)| Err(beyond_the_store(cause, span)))
}

pub fn beyond_the_store(cause: String, span: Span) -> Fault {
    span.fault(cause, "remove it, or use Redis")
}

fn enqueues(
    spec: &LimitSpec,
    count_rejected: Option<CountRejected>,
    options: Options,
) -> Result<bool, Fault> {
    let Some(word) = &spec.on_reject else { return Ok(false) };
    choose("`on_reject` value", word, [("enqueue", ())])?;
    if let Some(span) = span_of(&spec.count_rejected).filter(|_| count_rejected != Some(CountRejected::Never))
    {
        return Err(span.fault("`on_reject` implies `count_rejected: never`", "remove one of them"));
    }
    options.no_queue.map_or(Ok(true), |(cause, remedy)| Err(word.span.fault(cause, remedy)))
}

pub fn share_a_counter(one: &LimitSettings, other: &LimitSettings) -> bool {
    let (Some(a), Some(b)) = (&one.limit, &other.limit) else {
        return false;
    };
    (a.algorithm, a.period.micros(), a.period.timezone_name(), one.dry_run, &one.count_by)
        == (b.algorithm, b.period.micros(), b.period.timezone_name(), other.dry_run, &other.count_by)
}

fn choose<T: Copy, const N: usize>(
    what: &str,
    word: &At<String>,
    choices: [(&str, T); N],
) -> Result<T, Fault> {
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
    chosen.map(|(_, value)| *value).ok_or_else(|| {
        let names = choices.map(|(name, _)| name);
        word.span.fault(format!("unknown {what} {}", quoted(word)), choose_from(word, &names))
    })
}

fn unit(word: &At<String>) -> Result<Unit, Fault> {
    choose("unit", word, Unit::ALL.map(|unit| (unit.name(), unit)))
}

fn checked_name(name: &At<String>) -> Result<String, Fault> {
    if name.contains(char::is_control) {
        let cause = format!("the name {} has a control character", quoted(name));
        return Err(name.span.fault(cause, "remove it: names are sent in headers"));
    }
    Ok(name.value.clone())
}

fn replaced_names(spec: &LimitSpec, own_name: &str) -> Result<Vec<String>, Fault> {
    let remedy = "name another limit, as in `replaces: [{name: reads}]`";
    let names = spec.replaces.iter().map(|entry| match &entry.name {
        None => Err(entry.span.fault("an entry of `replaces` has no name", remedy)),
        Some(name) if name.value == own_name => {
            Err(name.span.fault("`replaces` names its own limit", remedy))
        }
        Some(name) => checked_name(name),
    });
    names.collect()
}

fn check_unlimited(spec: &LimitSpec, warnings: &mut Vec<Fault>) -> Result<(), Fault> {
    // The Go service takes a number here, and any word that is not a unit.
    let real_unit = spec.unit.as_ref().filter(|word| unit(word).is_ok());
    if let Some(rate) = spec.requests_per_unit.filter(|rate| rate.value > 0) {
        warnings.push(
            rate.span.fault("`requests_per_unit` has no effect beside `unlimited`", "remove one of them"),
        );
    }
    let needs_a_limit = [
        ("unit", real_unit.map(|word| word.span)),
        ("unit_multiplier", span_of(&spec.unit_multiplier)),
        ("algorithm", span_of(&spec.algorithm)),
        ("burst", span_of(&spec.burst)),
        ("max_delay", span_of(&spec.max_delay)),
        ("soft_percent", span_of(&spec.soft_percent)),
        ("timezone", span_of(&spec.timezone)),
        ("count_rejected", span_of(&spec.count_rejected)),
        ("postpaid", spec.postpaid),
        ("reserve", spec.reserve),
        ("dry_run", spec.dry_run),
        ("on_reject", span_of(&spec.on_reject)),
        ("count_by", span_of(&spec.count_by)),
        ("max_in_flight", span_of(&spec.max_in_flight)),
        ("lease", span_of(&spec.lease)),
    ];
    refuse_beside("unlimited", spec.unlimited, &needs_a_limit)
}

fn limit(spec: &LimitSpec, options: Options, warnings: &mut Vec<Fault>) -> Result<Limit, Fault> {
    let named =
        |word| choose("algorithm", word, Algorithm::NAMED.map(|algorithm| (algorithm.name(), algorithm)));
    let algorithm = spec.algorithm.as_ref().map(named).transpose()?.unwrap_or_default();
    check_fields_suit(spec, algorithm)?;
    if algorithm == Algorithm::Concurrency {
        return concurrency::limit(spec);
    }
    let period = period(spec, algorithm, options, warnings)?;
    if spec.requests_per_unit.is_none() && !period.is_lifetime() {
        let cause = "this limit has no `requests_per_unit`, so it refuses every call";
        warnings.push(spec.span.fault(cause, "add it; write 0 if that is meant"));
    }

    let mut limit = Limit { lease: reserve::lease(spec)?, ..Limit::new(algorithm, 0, period) };
    if let Some(text) = &spec.max_delay {
        limit.max_delay = delay(text)?;
    }
    let limit = size(spec).apply(&limit).map_err(|error| {
        let span = match error {
            SizeError::Rate => span_of(&spec.requests_per_unit),
            SizeError::Burst | SizeError::BurstWithoutRate => span_of(&spec.burst),
            SizeError::Reach => None,
        };
        span.unwrap_or(spec.span).fault(error.to_string(), error.remedy())
    })?;
    if let Some(most) = options.max_log_entries
        && algorithm == Algorithm::SlidingWindowLog
        && limit.ceiling > most as u64
    {
        let cause = format!(
            "in memory, a log of more than {most} calls outgrows its share of --max-counters, and may refuse a little early"
        );
        warnings.push(
            spec.span
                .fault(cause, "use sliding_window_counter for so large a limit, or raise --max-counters"),
        );
    }
    Ok(limit)
}

fn size(spec: &LimitSpec) -> LimitSize {
    LimitSize {
        requests_per_unit: spec.requests_per_unit.or(spec.max_in_flight).map_or(0, |rate| rate.value),
        burst: spec.burst.map(|burst| burst.value),
        soft_percent: spec.soft_percent.map_or(0, |percent| percent.value),
    }
}

fn check_fields_suit(spec: &LimitSpec, algorithm: Algorithm) -> Result<(), Fault> {
    const BUCKETS: &str = "token_bucket or leaky_bucket";
    let fields = [
        ("burst", span_of(&spec.burst), algorithm.is_bucket(), BUCKETS),
        ("max_delay", span_of(&spec.max_delay), algorithm.is_bucket(), BUCKETS),
        ("timezone", span_of(&spec.timezone), algorithm == Algorithm::FixedWindow, "fixed_window"),
        ("max_in_flight", span_of(&spec.max_in_flight), algorithm == Algorithm::Concurrency, "concurrency"),
        ("reserve", spec.reserve, algorithm.can_reserve(), "fixed_window or token_bucket"),
        ("postpaid", spec.postpaid, algorithm != Algorithm::LeakyBucket, "token_bucket or a window"),
    ];
    for (field, span, suits, algorithms) in fields {
        if let Some(span) = span.filter(|_| !suits) {
            let cause = format!("`{field}` does not go with {}", algorithm.name());
            return Err(span.fault(cause, format!("remove it, or set `algorithm` to {algorithms}")));
        }
    }
    Ok(())
}

/// In microseconds.
fn delay(text: &At<String>) -> Result<u64, Fault> {
    let micros = duration::parse(text).map(clock::micros);
    micros.filter(|micros| *micros <= Period::MAX_SECONDS * MICROS_PER_SECOND).ok_or_else(|| {
        let cause = format!("`max_delay` cannot be {}", quoted(text));
        text.span.fault(cause, "give a duration with its unit, such as 250ms, 2s or 1m")
    })
}

fn period(
    spec: &LimitSpec,
    algorithm: Algorithm,
    options: Options,
    warnings: &mut Vec<Fault>,
) -> Result<Period, Fault> {
    let Some(word) = &spec.unit else {
        let remedy = "add one, as in `unit: minute`, or set `unlimited: true`";
        return Err(spec.span.fault("this limit has no `unit`", remedy));
    };
    let unit = unit(word)?;
    let lifetime = Some(word.span).filter(|_| unit == Unit::Lifetime);
    refuse_beside("unit: lifetime", lifetime, &[("unit_multiplier", span_of(&spec.unit_multiplier))])?;
    let multiplier = spec.unit_multiplier.unwrap_or(At { value: 1, span: word.span });
    let period = u32::try_from(multiplier.value).ok().and_then(|multiplier| Period::new(unit, multiplier));
    let period = period.ok_or_else(|| {
        let most = Period::MAX_SECONDS / unit.seconds();
        let remedy = format!("use a number from 1 to {most}: a period is 10 years at most");
        multiplier.span.fault("`unit_multiplier` is out of range", remedy)
    })?;

    if let Some(name) = &spec.timezone {
        return Period::calendar(unit, timezone(name)?).filter(|_| multiplier.value == 1).ok_or_else(|| {
            let cause = "`timezone` needs a period of one day, week, month or year";
            name.span.fault(cause, "remove it, or change `unit` and leave out `unit_multiplier`")
        });
    }
    if algorithm == Algorithm::FixedWindow
        && let Some(window) = options.calendar.window(&period)
    {
        return Ok(window);
    }
    if matches!(unit, Unit::Month | Unit::Year) && !spec.lacks_timezone_field {
        let days = unit.seconds() / Unit::Day.seconds();
        let cause = format!("without `timezone`, a {} is {days} days and not the calendar's", unit.name());
        let in_days = format!("write `unit: day` and `unit_multiplier: {}`", days * multiplier.value);
        let remedy = match (algorithm, multiplier.value) {
            (Algorithm::FixedWindow, 1) => format!(
                "add `timezone: UTC`, which starts the count afresh, or {in_days}; \
                 on envoyproxy/ratelimit's Redis keys, either starts a new count that its replicas do not share"
            ),
            _ => format!("if that is meant, {in_days}"),
        };
        warnings.push(word.span.fault(cause, remedy));
    }
    Ok(period)
}

fn timezone(name: &At<String>) -> Result<TimeZone, Fault> {
    TimeZone::get(name).ok().filter(|zone| zone.iana_name().is_some()).ok_or_else(|| {
        let known: Vec<_> = jiff::tz::db().available().map(|zone| zone.to_string()).collect();
        let remedy = match closest(name, known.iter().map(String::as_str)) {
            Some(zone) => format!("use an IANA name; did you mean `{zone}`?"),
            None => "use an IANA name, such as UTC or Asia/Seoul".to_owned(),
        };
        name.span.fault(format!("unknown time zone {}", quoted(name)), remedy)
    })
}
