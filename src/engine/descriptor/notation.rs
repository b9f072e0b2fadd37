//! Descriptors as operators read and type them: `key=value,key=value`. Whatever is written here is safe
//! on a terminal and between a shell's single quotes, and reads back as the same bytes unless it is `short`.

use std::{iter, mem};

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;

use super::{
    escape::{Escaped, MAX_TEXT_BYTES},
    request::{Descriptor, Entry, OwnLimit, Request},
    subject::{Part, Pooling},
};

/// Ends a descriptor that was too long to keep. No descriptor can have it.
pub const CUT: &str = r"\…";

const MAX_DESCRIPTORS: usize = 64;
const MAX_SHORT_ENTRIES: usize = 16;

/// Writes a domain or a value.
pub fn write_text(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        let valid = chunk.valid().escape_debug().to_string();
        text += &valid.replace(r"\'", r"\x27").replace("\\\"", "\"").replace(',', r"\,");
        text += &chunk.invalid().escape_ascii().to_string();
    }
    if text.ends_with(' ') {
        text.replace_range(text.len() - 1.., r"\x20");
    }
    if text.starts_with(' ') {
        text.replace_range(..1, r"\x20");
    }
    text
}

/// Writes a domain or a value for a message, in which a caller's text is cut.
pub fn write_short_text(bytes: &[u8]) -> String {
    if bytes.len() <= MAX_TEXT_BYTES {
        return write_text(bytes);
    }
    let end = str::from_utf8(bytes).map_or(MAX_TEXT_BYTES, |text| text.floor_char_boundary(MAX_TEXT_BYTES));
    write_text(&bytes[..end]) + CUT
}

/// Writes `key=value` for a message.
pub fn write_short_entry(key: &[u8], value: &[u8]) -> String {
    write_entry(key, value, write_short_text)
}

/// Writes `key=value` so that it reads back.
pub fn write_whole_entry(key: &[u8], value: &[u8]) -> String {
    write_entry(key, value, write_text)
}

fn write_entry(key: &[u8], value: &[u8], text: fn(&[u8]) -> String) -> String {
    format!("{}={}", text(key).replace('=', r"\="), text(value))
}

/// Writes a descriptor so that it reads back.
pub fn write(descriptor: &Descriptor) -> String {
    join(descriptor.entries.iter().map(|entry| write_entry(&entry.key, &entry.value, write_text)), descriptor)
}

/// Writes a descriptor for a message.
pub fn write_short(descriptor: &Descriptor) -> String {
    let entries = descriptor.entries.iter().map(|entry| write_short_entry(&entry.key, &entry.value));
    let more = (descriptor.entries.len() > MAX_SHORT_ENTRIES).then(|| CUT.to_owned());
    join(entries.take(MAX_SHORT_ENTRIES).chain(more), descriptor)
}

/// A limit that the descriptor brings comes last, as `@100/minute` or `@100/5minute`.
fn join(entries: impl Iterator<Item = String>, descriptor: &Descriptor) -> String {
    let own_limit = descriptor.limit.iter().filter_map(|limit| {
        let times = limit.unit_multiplier.map(|times| times.to_string()).unwrap_or_default();
        Some(format!("@{}/{times}{}", limit.requests_per_unit, limit.unit?.name()))
    });
    entries.chain(own_limit).collect::<Vec<_>>().join(",")
}

/// Writes a call as one line for a log: its domain, and its first descriptors.
pub fn write_short_call(call: &Request) -> String {
    let descriptors = call.descriptors.iter().take(MAX_SHORT_ENTRIES).map(write_short);
    let more = (call.descriptors.len() > MAX_SHORT_ENTRIES).then(|| CUT.to_owned());
    iter::once(write_short_text(&call.domain)).chain(descriptors).chain(more).collect::<Vec<_>>().join(" ")
}

/// The pool in which a caller is counted, if it shares its counters.
pub fn write_pool(subject: &[Part<'_>]) -> Option<String> {
    let parts = subject.iter().map(|part| write_entry(part.key, &part.value, write_text));
    subject.iter().any(|part| part.pooling != Pooling::None).then(|| parts.collect::<Vec<_>>().join(","))
}

/// Reads a call that costs one hit.
pub fn read_call(domain: &str, descriptors: &[String]) -> anyhow::Result<Request> {
    ensure!(!domain.trim().is_empty(), "name a domain");
    ensure!(!descriptors.is_empty(), "name a descriptor, as key=value,key=value");
    ensure!(descriptors.len() <= MAX_DESCRIPTORS, "name at most {MAX_DESCRIPTORS} descriptors");
    let descriptors = descriptors.iter().map(|text| read(text)).collect::<anyhow::Result<_>>()?;
    Ok(Request { domain: read_text(domain)?, descriptors, hits_addend: 0 })
}

/// Reads one descriptor.
pub fn read(text: &str) -> anyhow::Result<Descriptor> {
    let mut descriptor = Descriptor::default();
    let mut entries = split_entries(text).peekable();
    while let Some((key, value)) = entries.next() {
        match (value, key.trim().strip_prefix('@')) {
            (Some(value), _) => {
                descriptor.entries.push(Entry { key: read_text(key)?, value: read_text(value)? });
            }
            (None, Some(limit)) if entries.peek().is_none() => {
                descriptor.limit =
                    Some(read_limit(limit).context("write a limit as @100/minute or @100/5minute")?);
            }
            _ => bail!(r"`{}` is not key=value; write a comma in a value as \,", Escaped(key.as_bytes())),
        }
    }
    Ok(descriptor)
}

/// Splits a descriptor or a template into keys and values, with their escapes still in them. An entry
/// without `=` has no value.
pub(super) fn split_entries(text: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let mut rest = Some(text);
    iter::from_fn(move || {
        let entry;
        (entry, rest) = split(rest?, ',');
        Some(split(entry, '='))
    })
}

/// Splits at the first `mark` that is not escaped.
fn split(text: &str, mark: char) -> (&str, Option<&str>) {
    let mut escaped = false;
    let found = text.split_once(|c| {
        let was_escaped = mem::take(&mut escaped);
        escaped = c == '\\' && !was_escaped;
        c == mark && !was_escaped
    });
    found.map_or((text, None), |(before, after)| (before, Some(after)))
}

/// Reads what follows the `@` of a descriptor's own limit.
fn read_limit(text: &str) -> Option<OwnLimit> {
    let (rate, period) = text.split_once('/')?;
    let (times, unit) = period.split_at(period.find(|c: char| !c.is_ascii_digit())?);
    let unit = OwnLimit::UNITS.into_iter().find(|known| known.name().eq_ignore_ascii_case(unit))?;
    let unit_multiplier = if times.is_empty() { None } else { Some(times.parse().ok()?) };
    Some(OwnLimit { requests_per_unit: rate.parse().ok()?, unit: Some(unit), unit_multiplier })
}

/// Reads a domain, a key or a value, without the spaces around it.
fn read_text(text: &str) -> anyhow::Result<Bytes> {
    Ok(read_text_until(text.trim_ascii(), &[])?.0)
}

/// Reads up to the first of `marks` that is not escaped. Returns the bytes, and the rest from that mark on.
pub(super) fn read_text_until<'a>(text: &'a str, marks: &[char]) -> anyhow::Result<(Bytes, &'a str)> {
    let mut bytes = Vec::new();
    let mut rest = text;
    loop {
        let plain;
        (plain, rest) = rest.split_at(rest.find(|c| c == '\\' || marks.contains(&c)).unwrap_or(rest.len()));
        bytes.extend(plain.bytes());
        let Some(escape) = rest.strip_prefix('\\') else { return Ok((bytes.into(), rest)) };
        ensure!(!escape.starts_with('…'), "this descriptor was cut short; give the whole value");
        rest = read_escape(escape, &mut bytes).ok_or_else(|| {
            anyhow!(r"`{}` has an unknown escape; write a backslash as \\", Escaped(text.as_bytes()))
        })?;
    }
}

/// Takes what follows a backslash, and returns the rest.
fn read_escape<'a>(text: &'a str, bytes: &mut Vec<u8>) -> Option<&'a str> {
    if let Some((digits, rest)) = text.strip_prefix("u{").and_then(|text| text.split_once('}')) {
        bytes.extend(char::from_u32(u32::from_str_radix(digits, 16).ok()?)?.to_string().bytes());
        return Some(rest);
    }
    let (byte, length) = match *text.as_bytes().first()? {
        b'x' => (u8::from_str_radix(text.get(1..3)?, 16).ok()?, 3),
        b'n' => (b'\n', 1),
        b'r' => (b'\r', 1),
        b't' => (b'\t', 1),
        b'0' => (0, 1),
        itself @ (b'\\' | b',' | b'=' | b'{' | b'}' | b'"' | b'\'') => (itself, 1),
        _ => return None,
    };
    bytes.push(byte);
    text.get(length..)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_are_written_as_harmless_text_and_read_back() {
        let marks = [
            " ", ",", "=", "\\", "'", "\"", "@", "x", "u{", "1", "…", "\n", "\0", "\x1b", "\u{202e}",
            "\u{301}", "서",
        ];
        let pieces: Vec<&[u8]> = marks.iter().map(|mark| mark.as_bytes()).chain([&b"\xff"[..]]).collect();
        let mut random = fastrand::Rng::with_seed(7);
        let mut text = || -> Bytes {
            (0..random.usize(..6)).flat_map(|_| pieces[random.usize(..pieces.len())]).copied().collect()
        };
        for round in 0..5_000 {
            let limit = OwnLimit {
                requests_per_unit: round,
                unit: Some(crate::engine::algorithm::Unit::Hour),
                unit_multiplier: Some(2),
            };
            let entries = (0..=round % 3).map(|_| Entry { key: text(), value: text() }).collect();
            let descriptor =
                Descriptor { entries, limit: (round % 2 == 0).then_some(limit), ..Default::default() };
            let written = write(&descriptor);
            assert!(!written.contains(|c: char| c.is_control() || "'\u{202e}".contains(c)), "{written}");
            assert_eq!(read(&written).unwrap(), descriptor, "{written}");
        }
    }

    #[test]
    fn spaces_around_entries_are_dropped_and_mistakes_get_a_remedy() {
        assert_eq!(write(&read(" path = /a?b=c, user=A B\r").unwrap()), "path=/a?b=c,user=A B");
        for (text, remedy) in [
            ("agent=KHTML, like Gecko", r"as \,"),
            ("", "key=value"),
            (r"user=CORP\ann", r"as \\"),
            (r"user=a\x서", r"as \\"),
            ("user=a,@5/fortnight", "@100/minute"),
            (r"user=aaa\…", "whole value"),
        ] {
            assert!(read(text).unwrap_err().to_string().contains(remedy), "{text}");
        }
    }
}
