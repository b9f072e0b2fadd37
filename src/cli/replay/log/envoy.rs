//! The default text formats of Envoy and Istio:
//! `[TIME] "REQUEST" STATUS ... RECEIVED SENT DURATION UPSTREAM_TIME "FORWARDED" "AGENT" "ID" "HOST" "UPSTREAM" ...`.
//! Istio's releases differ in what they put at the dots. Envoy escapes nothing.

use super::row::{Column, LogRow, is_number, is_number_or_absent, is_space, rsplit_once, split_once};

const BETWEEN_QUOTED: &[u8] = b"\" \"";

/// Around the request and five more fields. Counting them is the quick way to pass over other formats.
const MIN_QUOTES: usize = 12;

pub fn read(line: &[u8], row: &mut LogRow) -> Option<()> {
    if memchr::memchr_iter(b'"', line).count() < MIN_QUOTES {
        return None;
    }
    let (head, rest) = split_once(line, b"] \"")?;
    let (_prefix, time) = rsplit_once(head, b"[")?;
    row.set(Column::Time, time);

    // A path may end in a quote, but it has no space.
    let request_length = memchr::memchr_iter(b' ', rest).nth(2)?;
    let (request, rest) = rest.split_at(request_length);
    row.set(Column::RequestLine, request.strip_suffix(b"\"")?);
    let (status, rest) = split_once(&rest[1..], b" ")?;
    row.set(Column::Status, is_number_or_absent(status).then_some(status)?);

    let opening = memchr::memchr_iter(b'"', rest).find(|&at| ends_with_measures(&rest[..at]))?;
    row.set(Column::Duration, rest[..opening].rsplit(is_space).nth(2)?);
    let (quoted, tail) = rsplit_once(&rest[opening + 1..], b"\"")?;
    // From both ends, which leaves the user agent whatever quotes it has.
    let (forwarded_for, quoted) = split_once(quoted, BETWEEN_QUOTED)?;
    let (quoted, _upstream) = rsplit_once(quoted, BETWEEN_QUOTED)?;
    let (quoted, host) = rsplit_once(quoted, BETWEEN_QUOTED)?;
    let (user_agent, _id) = rsplit_once(quoted, BETWEEN_QUOTED)?;
    row.set(Column::ForwardedFor, forwarded_for);
    row.set(Column::UserAgent, user_agent);
    row.set(Column::Host, host);

    // Istio goes on with the cluster, two local addresses, and the client's.
    row.set(Column::Peer, tail.trim_ascii_start().split(is_space).nth(3).unwrap_or_default());
    Some(())
}

fn ends_with_measures(text: &[u8]) -> bool {
    let Some(text) = text.strip_suffix(b" ") else { return false };
    let mut words = text.rsplit(is_space);
    [is_number_or_absent, is_number_or_absent, is_number, is_number]
        .iter()
        .all(|suits| words.next().is_some_and(suits))
}
