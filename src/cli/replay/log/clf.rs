//! The common and combined formats of Apache and nginx:
//! `[VHOST] CLIENT IDENT USER [TIME] "REQUEST" STATUS BYTES ["REFERER" "AGENT" ["FORWARDED"]] ...`. Traefik and nginx
//! may put the request's duration at the dots.

use std::net::{IpAddr, SocketAddr};

use super::row::{Column, LogRow, is_number, is_number_or_absent, is_space, rsplit_once, split_once};
use crate::engine::requests::spelling::without_port;

pub fn read(line: &[u8], row: &mut LogRow) -> Option<()> {
    let (head, rest) = split_once(line, b"] \"")?;
    let (parties, time) = rsplit_once(head, b" [")?;
    row.set(Column::Time, time);
    read_parties(parties, row).or_else(|| read_parties_after_prefix(parties, row))?;

    let mut words = read_quoted(rest, Column::RequestLine, row).splitn(3, is_space);
    row.set(Column::Status, words.next().filter(|status| is_number_or_absent(status))?);
    words.next().filter(|size| is_number_or_absent(size))?;

    let mut rest = words.next().unwrap_or_default();
    for column in [Column::Referer, Column::UserAgent, Column::ForwardedFor] {
        let Some(opened) = rest.strip_prefix(b"\"") else { break };
        if matches!(column, Column::ForwardedFor)
            && rest.split(is_space).next().and_then(request_time).is_some()
        {
            break;
        }
        rest = read_quoted(opened, column, row);
    }
    read_duration(rest, row);
    Some(())
}

/// Traefik ends a line with `12ms`. Of nginx's times, the request's own comes before those of its upstreams.
fn read_duration(tail: &[u8], row: &mut LogRow) {
    let words = || tail.split(is_space);
    if let Some(millis) =
        words().next_back().and_then(|word| word.strip_suffix(b"ms")).filter(|it| is_number(it))
    {
        row.set(Column::DurationMillis, millis);
    } else if let Some(seconds) = words().find_map(request_time) {
        row.set(Column::RequestTime, seconds);
    }
}

/// nginx's `$request_time`, which has three decimals. It may have quotes, and a name such as `rt=`.
fn request_time(word: &[u8]) -> Option<&[u8]> {
    let names = [&b"rt="[..], b"request_time=", b"request_time:"];
    let value = names.iter().find_map(|name| word.strip_prefix(*name)).unwrap_or(word);
    let value = value.strip_prefix(b"\"").and_then(|value| value.strip_suffix(b"\"")).unwrap_or(value);
    let (whole, fraction) = split_once(value, b".")?;
    // `$msec` looks the same, but has ten digits.
    (is_number(whole) && whole.len() < 7 && is_number(fraction) && fraction.len() == 3).then_some(value)
}

fn read_parties(parties: &[u8], row: &mut LogRow) -> Option<()> {
    // Behind a proxy, X-Forwarded-For is often logged in the client's place.
    let (first, rest) = split_once(parties, b" ")?;
    if first.ends_with(b",") {
        let (clients, user) = split_once(parties, b" - ")?;
        row.set(Column::ForwardedFor, clients);
        row.set(Column::User, user);
        return Some(());
    }
    let (second, rest) = split_once(rest, b" ")?;
    let (host, client, user) = match split_once(rest, b" ") {
        // Only a user's name can have a space in it, and an ident is all but always absent.
        Some((b"-", user)) if second != b"-" => (Some(without_port(first)), second, user),
        Some(_) if second != b"-" => return None,
        _ => (None, first, rest),
    };
    // Or a prefix, such as a container's or a file's name, would be taken for the client.
    let has_ident = second != b"-" && second != client;
    if !is_address(client) && (has_ident || !is_host_name(client)) {
        return None;
    }
    if host.is_some_and(|host| !is_host_name(host.strip_prefix(b"*").unwrap_or(host)) && !is_address(host)) {
        return None;
    }
    row.set(Column::Host, host.unwrap_or_default());
    row.set(Column::Peer, client);
    set_user(user, row);
    Some(())
}

/// A prefix can be any words, so the client is known by what it looks like and by what follows it.
fn read_parties_after_prefix(parties: &[u8], row: &mut LogRow) -> Option<()> {
    let words: Vec<_> = parties.split(u8::is_ascii_whitespace).map(after_color_code).collect();
    // The client's place, unless the user's name has a space in it.
    let usual = words.len().checked_sub(3)?;
    let before_dash = (0..=usual).filter(|&place| words[place + 1] == b"-");
    let mut places = [usual].into_iter().chain(before_dash);
    let (place, client) =
        places.find_map(|place| Some((place, address_at_end(words[place])?))).or_else(|| {
            let name = words[usual];
            let is_name = name == b"localhost" || is_host_name(name) && name.contains(&b'.');
            (is_name && words[usual + 1] == b"-").then_some((usual, name))
        })?;

    let before = &words[..place];
    let forwarded = before.iter().rev().map_while(|word| address_at_end(word.strip_suffix(b",")?));
    let mut clients: Vec<_> = [client].into_iter().chain(forwarded).collect();
    if clients.len() > 1 {
        clients.reverse();
        row.set(Column::ForwardedFor, &clients.join(&b", "[..]));
    } else {
        row.set(Column::Peer, client);
    }
    // Only its port tells a virtual host from a container's name.
    if let Some((host, port)) = before.last().and_then(|word| split_once(word, b":"))
        && is_host_name(host)
        && is_number(port)
    {
        row.set(Column::Host, host);
    }
    set_user(&words[place + 2..].join(&b' '), row);
    Some(())
}

fn after_color_code(word: &[u8]) -> &[u8] {
    rsplit_once(word, b"\x1b[").and_then(|(_, code)| split_once(code, b"m")).map_or(word, |(_, rest)| rest)
}

/// `grep` joins a file's name to the line with a colon.
fn address_at_end(word: &[u8]) -> Option<&[u8]> {
    const LONGEST_ADDRESS: usize = 80;
    let follows_mark = |&at: &usize| at == 0 || b":|>=".contains(&word[at - 1]);
    let starts = word.len().saturating_sub(LONGEST_ADDRESS)..word.len();
    starts.filter(follows_mark).map(|at| &word[at..]).find(|end| is_address(end))
}

fn set_user(user: &[u8], row: &mut LogRow) {
    // Apache's spelling of an empty name.
    row.write(Column::User as usize, |bytes| unescape(if user == b"\"\"" { b"" } else { user }, bytes));
}

fn is_address(word: &[u8]) -> bool {
    let Ok(word) = str::from_utf8(word) else { return false };
    let without_zone = word.split_once('%').map_or(word, |(address, _)| address);
    without_zone.parse::<IpAddr>().is_ok() || word.parse::<SocketAddr>().is_ok() || word == "unix:"
}

fn is_host_name(word: &[u8]) -> bool {
    word.iter().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(byte))
}

/// Takes `text` up to its closing quote, or all of it if the line was cut short. Returns the rest.
pub fn read_quoted<'a>(text: &'a [u8], column: Column, row: &mut LogRow) -> &'a [u8] {
    let is_escaped = |at: usize| text[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1;
    // Old servers left quotes as they were, so one in the middle of a word closes nothing.
    let closes = |&at: &usize| text.get(at + 1).is_none_or(is_space) && !is_escaped(at);
    let end = memchr::memchr_iter(b'"', text).find(closes).unwrap_or(text.len());
    row.write(column as usize, |bytes| unescape(&text[..end], bytes));
    text.get(end + 2..).unwrap_or_default()
}

fn unescape(mut text: &[u8], output: &mut Vec<u8>) {
    let hex = |digit: &u8| char::from(*digit).to_digit(16).map(|value| value as u8);
    while let Some((plain, escape)) = split_once(text, b"\\") {
        output.extend_from_slice(plain);
        let (byte, length) = match escape {
            [b'x', high, low, ..] => hex(high).zip(hex(low)).map_or((b'\\', 0), |(a, b)| (a << 4 | b, 3)),
            [byte @ (b'"' | b'\\'), ..] => (*byte, 1),
            [b'n', ..] => (b'\n', 1),
            [b'r', ..] => (b'\r', 1),
            [b't', ..] => (b'\t', 1),
            [b'b', ..] => (0x08, 1),
            [b'v', ..] => (0x0b, 1),
            _ => (b'\\', 0),
        };
        output.push(byte);
        text = &escape[length..];
    }
    output.extend_from_slice(text);
}
