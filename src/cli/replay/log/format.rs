//! Finds the request in a line: in any format, behind a prefix, or inside a log shipper's JSON.

use std::{borrow::Cow, collections::BTreeMap};

use serde_json::value::RawValue;

use super::{
    alb, clf, envoy,
    json::{JsonReader, MESSAGE_NAMES},
    row::{Column, LogRow, is_number, split_once},
    skipped::SkipCause,
    time,
};

/// Such as a search result, around a shipper's record, around Docker's, around the line.
const MAX_WRAPPERS: usize = 5;

/// Where shippers put a line that they have parsed.
const PARSED_NAMES: [&str; 4] = ["jsonPayload", "log_processed", "json", "_source"];

/// Fills `row`, which must be empty. `depth` is the number of wrappers around `text`.
pub fn read(json: &mut JsonReader, text: &[u8], row: &mut LogRow, depth: usize) -> Result<(), SkipCause> {
    let mut cause = SkipCause::UnknownFormat;
    if let Some((prefix, object)) = split_before_object(text) {
        match read_json(json, object, row, depth) {
            Err(SkipCause::BrokenJson) => cause = SkipCause::BrokenJson,
            outcome => {
                if let (None, Some(time)) = (row.get(Column::Time), time::find(prefix)) {
                    row.set(Column::Time, time);
                    row.set(Column::EndMark, b"");
                }
                return outcome;
            }
        }
    }
    for read_text in [envoy::read, clf::read, alb::read] {
        row.clear();
        if read_text(text, row).is_some() {
            let is_connection = row.get(Column::RequestLine).map(<[u8]>::trim_ascii) == Some(b"- - -");
            return if is_connection { Err(SkipCause::Connection) } else { Ok(()) };
        }
    }
    Err(if text.contains(&0) { SkipCause::NotText } else { cause })
}

/// The prefix, and the JSON object after it.
fn split_before_object(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let opens_object = |&at: &usize| text[at + 1..].trim_ascii_start().starts_with(b"\"");
    let start = memchr::memchr_iter(b'{', text).find(opens_object).or(text.starts_with(b"{").then_some(0))?;
    let (prefix, object) = text.split_at(start);
    // In a text format the client's own words come after a quote, and may be JSON too.
    let is_in_request = split_once(prefix, b" \"").is_some();
    // Fluent Bit writes `tag: [time, {...}]`.
    let object = object.strip_suffix(b"]").or(object.strip_suffix(b",")).unwrap_or(object);
    (!is_in_request).then_some((prefix, object))
}

fn read_json(json: &mut JsonReader, text: &[u8], row: &mut LogRow, depth: usize) -> Result<(), SkipCause> {
    let text = str::from_utf8(text).map_or_else(|_| String::from_utf8_lossy(text), Cow::Borrowed);
    json.read(&text, row).ok_or(SkipCause::BrokenJson)?;
    if has_method(row) {
        return if is_from_another_logger(row) { Err(SkipCause::NoRequest) } else { Ok(()) };
    }
    if is_connection(row) {
        return Err(SkipCause::Connection);
    }
    if json.may_be_wrapper
        && depth < MAX_WRAPPERS
        && let Some(outcome) = read_wrapped(json, &text, row, depth + 1)
    {
        return outcome;
    }
    if row.has(Column::Message) && !has_request_fields(row) { Err(SkipCause::NoRequest) } else { Ok(()) }
}

/// Puts the request that a field of `text` holds in place of `row`. `None` if no field holds one.
fn read_wrapped(
    json: &mut JsonReader,
    text: &str,
    row: &mut LogRow,
    depth: usize,
) -> Option<Result<(), SkipCause>> {
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
    let is_usual = |name: &str| {
        MESSAGE_NAMES.split(' ').chain(PARSED_NAMES).any(|usual| usual.eq_ignore_ascii_case(name))
    };
    let (usual, others): (Vec<_>, Vec<_>) = fields.iter().partition(|(name, _)| is_usual(name));
    if !usual.is_empty() {
        row.set(Column::Message, b"");
    }
    // If this may be a request itself, its other fields are the client's words.
    let others = if has_request_fields(row) { Vec::new() } else { others };

    let mut inner = row.empty_copy();
    for (place, (_, value)) in usual.iter().chain(&others).enumerate() {
        inner.clear();
        let outcome = match value.get() {
            object if object.starts_with('{') => read_json(json, object.as_bytes(), &mut inner, depth),
            // Every format has a quote.
            string if string.contains("\\\"") || string.contains("\\u0022") => {
                let Ok(line) = serde_json::from_str::<String>(string) else { continue };
                read(json, line.trim().as_bytes(), &mut inner, depth)
            }
            _ => continue,
        };
        // A shipper's notes, such as its own `host.ip`, look a little like a request.
        let is_request = match (place < usual.len(), inner.has(Column::Time) || inner.has(Column::NamedTime))
        {
            (true, has_time) => has_time || has_request_fields(&inner),
            (false, has_time) => has_method(&inner) || has_time && inner.has(Column::Peer),
        };
        match outcome {
            Ok(()) if is_request => {
                inner.inherit(row);
                *row = inner;
                return Some(Ok(()));
            }
            Err(SkipCause::Connection) => return Some(outcome),
            _ => {}
        }
    }
    None
}

fn has_method(row: &LogRow) -> bool {
    row.get(Column::Method).or(row.get(Column::RequestLine)).is_some_and(|text| text != b"- - -")
}

/// Wrappers have a time and a host too, and some have a `status` such as `info`.
fn has_request_fields(row: &LogRow) -> bool {
    use Column::{ForwardedFor, Method, Path, Peer, Referer, RequestLine, Status, Stream, User, UserAgent};
    [Peer, ForwardedFor, RequestLine, Method, Path, UserAgent, Referer, User].into_iter().any(|it| row.has(it))
        || row.get(Status).is_some_and(is_number)
        // On a container's line, a field that was asked for may be only the pod's name.
        || row.has_named_cell() && !row.has(Stream)
}

/// Envoy logs a TCP connection in the format of a request, with nothing for HTTP's fields.
fn is_connection(row: &LogRow) -> bool {
    if let Some(protocol) = row.get(Column::Protocol) {
        return protocol.eq_ignore_ascii_case(b"tcp") || protocol.eq_ignore_ascii_case(b"udp");
    }
    let has_no_status = row.get(Column::Status).is_none_or(|status| status == b"0");
    let has_http_names =
        row.has(Column::Method) || row.has(Column::RequestLine) || row.has(Column::ResponseCode);
    has_http_names && has_no_status && row.get(Column::Path).is_none()
}

/// Caddy repeats a request in its error log, and logs those of its admin port.
fn is_from_another_logger(row: &LogRow) -> bool {
    let others = [&b"http.log.error"[..], b"http.handlers.", b"admin.api"];
    row.get(Column::Logger).is_some_and(|name| others.iter().any(|other| name.starts_with(other)))
}
