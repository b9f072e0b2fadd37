//! Validates the fields of a limit that name keys of its rule's path.

use super::{
    problem::{Fault, quoted},
    spec::{At, LimitSpec, refuse_beside, span_of},
};
use crate::engine::{
    algorithm::{Algorithm, Limit, Unit},
    descriptor::CountBy,
};

/// `path` has the keys of the limit's rule and of those above it, from the top.
pub fn count_by(spec: &LimitSpec, path: &[&str]) -> Result<Option<CountBy>, Fault> {
    let Some(listed) = &spec.count_by else { return Ok(None) };
    let Some(name) = &spec.name else {
        let remedy = "add one; limits with the same name and keys share a counter";
        return Err(listed.span.fault("a limit with `count_by` needs a `name`", remedy));
    };
    let mut keys = Vec::new();
    for key in listed.iter() {
        let found = (key.value.clone(), place_of("count_by", key, path)?);
        if keys.contains(&found) {
            return Err(key.span.fault(format!("`count_by` lists {} twice", quoted(key)), "remove one"));
        }
        keys.push(found);
    }
    keys.sort_unstable();
    Ok(Some(CountBy { name: name.value.clone(), keys }))
}

/// The key of `fair_by`, and its place in the subject.
pub fn fair_by(
    spec: &LimitSpec,
    limit: Option<&Limit>,
    path: &[&str],
) -> Result<Option<(String, u8)>, Fault> {
    let Some(key) = &spec.fair_by else { return Ok(None) };
    let charges_refusals = spec.count_rejected.as_ref().filter(|word| !word.eq_ignore_ascii_case("never"));
    let others = [
        ("unlimited", spec.unlimited),
        ("lockout", spec.lockout.first().map(|first| first.span)),
        ("postpaid", spec.postpaid),
        ("on_reject", span_of(&spec.on_reject)),
        ("count_rejected", charges_refusals.map(|word| word.span)),
    ];
    refuse_beside("fair_by", Some(key.span), &others)?;
    let suits = |limit: &Limit| {
        limit.algorithm == Algorithm::FixedWindow && limit.period.seconds() <= Unit::Minute.seconds()
    };
    if !limit.is_some_and(suits) {
        let cause = "`fair_by` needs a fixed_window of a minute or less";
        return Err(key.span.fault(cause, "remove it, or change `algorithm` or `unit`"));
    }
    let place = place_of("fair_by", key, path)?;
    if spec.count_by.as_ref().is_none_or(|listed| listed.iter().any(|other| other.value == key.value)) {
        let cause =
            format!("each {} has a counter of its own, so `fair_by` has nothing to share", quoted(key));
        return Err(key
            .span
            .fault(cause, "add a `count_by` that leaves this key out, such as `count_by: []`"));
    }
    Ok(Some((key.value.clone(), place as u8)))
}

fn place_of(field: &str, key: &At<String>, path: &[&str]) -> Result<usize, Fault> {
    let mut places = (0..path.len()).filter(|&place| path[place] == key.value);
    let fault =
        |fact, remedy| key.span.fault(format!("`{field}` names {}, which {fact}", quoted(key)), remedy);
    match (places.next(), places.next()) {
        (Some(place), None) => Ok(place),
        (Some(_), Some(_)) => {
            Err(fault("is on this rule's path twice", "give the two entries different keys".to_owned()))
        }
        (None, _) => {
            let known: Vec<_> = path.iter().map(|key| quoted(key)).collect();
            Err(fault("is not on this rule's path", format!("choose from its keys: {}", known.join(", "))))
        }
    }
}
